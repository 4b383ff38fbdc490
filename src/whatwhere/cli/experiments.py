"""`reproduce`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import whatwhere
from whatwhere.cli.options import Device, Json, Precision
from whatwhere.tables import Table

app = typer.Typer()


@app.command()
def reproduce(
    name: Annotated[str, Argument(metavar="NAME", help="A study, or one of its experiments.")],
    out: Annotated[Path, Option("--out", "-o", help="The folder for models and pages. The same command resumes.")],
    scale: Annotated[str, Option(metavar="cpu|paper", help="cpu has narrow networks and short runs.")] = "cpu",
    data: Annotated[list[Path] | None, Option(help="For coco, birds and poses. Repeat it for several files.")] = None,
    mnist: Annotated[Path | None, Option(metavar="DIR", help="MNIST's IDX files. [default: download them]")] = None,
    minutes: Annotated[float | None, Option(help="The most for a model at the cpu scale. [default: 15]")] = None,
    network: Annotated[str | None, Option(help="For IS and FID, as in evaluate.")] = None,
    detector: Annotated[str | None, Option(help="For the detector test, as in evaluate.")] = None,
    precision: Precision = "auto",
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Run the papers' experiments, and write their tables and figures.

    \b
    multi-mnist  digit-count, box-size, split-digits, empty-half, ablations
    shapes       more-objects, cogent, overlap
    coco         coco-samples, coco-pathways, coco-boxes, coco-scores, coco-detector
    birds        bird-boxes, bird-keypoints, bird-comparison
    poses
    """
    from whatwhere.hardware import keep_freed_memory

    keep_freed_memory()
    results = whatwhere.reproduce(
        name,
        out,
        scale=scale,
        data=data,
        mnist=mnist,
        minutes=minutes,
        network=network,
        detector=detector,
        precision=precision,
        device=device,
    )
    if as_json:
        print(json.dumps(results))
        return
    for result in results.values():
        tables = [f"{table['title']}\n{Table(**table).markdown(escaped=False)}" for table in result["tables"][:1]]
        print(result["title"], *tables, f"Wrote {result['page']}\n", sep="\n\n")
    print(result["scale"])
