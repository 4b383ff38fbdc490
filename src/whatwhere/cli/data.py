"""`check` and `make-data`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import whatwhere
from whatwhere.cli.options import Count, Json, NewFolder
from whatwhere.errors import WhatwhereError

app = typer.Typer()


@app.command()
def check(
    data: Annotated[list[str], Argument(metavar="DATA...", help="A folder or an annotation file. Several are merged.")],
    out: Annotated[
        Path | None, Option("--out", "-o", help="The sheet, a PNG. [default: whatwhere-check-NAME.png]")
    ] = None,
    size: Annotated[int | None, Option(help="The longer side to train at. [default: the data's, up to 256]")] = None,
    everything: Annotated[bool, Option("--all", help="List every label and every problem.")] = False,
    no_sheet: Annotated[bool, Option("--no-sheet", help="Write no sheet.")] = False,
    as_json: Json = False,
) -> None:
    """Report what is in a data set and all that is wrong with it, and draw a sheet of its annotations."""
    if out and no_sheet:
        raise WhatwhereError("--out names the sheet that --no-sheet leaves out. Give only one of them.")
    from whatwhere.files import Unwritable

    report, sheet = whatwhere.check(data, size=size), None
    if not as_json:
        print(report.text(everything))
    try:
        sheet = None if no_sheet else report.save_sheet(out)
    except Unwritable as error:
        if out:
            raise
        print(f"Note: {error} -o FILE puts the sheet elsewhere.", file=sys.stderr)
    if as_json:
        print(json.dumps(report.to_dict() | {"sheet": sheet and str(sheet)}, indent=2))
    elif sheet:
        print(f"\nDrew the annotations in {sheet}")
    if not report.usable:
        raise WhatwhereError(
            f"{report.data.name} has no objects or captions to learn from. Label some, and export again."
        )


make_data = typer.Typer(help="Build a synthetic data set, as an ordinary COCO folder.", no_args_is_help=True)
app.add_typer(make_data, name="make-data")


@make_data.command()
def multi_mnist(
    count: Count,
    out: NewFolder,
    variant: Annotated[str, Option(metavar="normal|split-digits|top-half", help="Where digits may lie.")] = "normal",
    mnist: Annotated[Path | None, Option(help="A folder with MNIST's IDX files. [default: download them]")] = None,
    part: Annotated[str, Option(metavar="train|test", help="The part of MNIST to take digits from.")] = "train",
    seed: Annotated[int, Option(min=0, help="Fixes the digits and their places.")] = 0,
) -> None:
    """Three handwritten digits on a black 64x64 canvas."""
    whatwhere.make_multi_mnist(out, count, variant=variant, mnist=mnist, part=part, seed=seed)
    print(f"Wrote {count:,} images to {out}")


@make_data.command()
def shapes(
    count: Count,
    out: NewFolder,
    variant: Annotated[str, Option(metavar="normal|cogent-a|cogent-b", help="Which colours shapes have.")] = "normal",
    size: Annotated[int, Option(help="The side of a picture, in pixels.")] = 128,
    objects: Annotated[tuple[int, int], Option(metavar="LEAST MOST", help="Objects in a scene.")] = (2, 4),
    seed: Annotated[int, Option(min=0, help="Fixes the scenes.")] = 0,
) -> None:
    """Rendered cubes, spheres and cylinders in 8 colours, with shadows, boxes and captions."""
    from whatwhere.progress import Reporter

    with Reporter().bar() as show:
        options: dict[str, Any] = {"variant": variant, "size": size, "objects": objects, "seed": seed}
        whatwhere.make_shapes(out, count, **options, progress=lambda share: show("rendering", share, None))
    print(f"Wrote {count:,} images to {out}")
