"""`check` and `make-data`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import whatwhere
from whatwhere.cli.options import Count, NewFolder

app = typer.Typer()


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
