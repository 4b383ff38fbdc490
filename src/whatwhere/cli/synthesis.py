"""`synth`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import whatwhere
from whatwhere.cli.options import Count, DrawingDevice, ModelName, NewFolder

app = typer.Typer()


@app.command()
def synth(
    model: ModelName,
    count: Count,
    out: NewFolder,
    format: Annotated[str, Option(metavar="coco|yolo|voc", help="The form of the labels.")] = "coco",
    seed: Annotated[int, Option(min=0, help="The same seed gives the same set, and another one a new set.")] = 0,
    balance: Annotated[
        float | None, Option(help="From 0 (labels as common as in the data) to 1 (favour rare ones). [default: 0.5]")
    ] = None,
    onto: Annotated[
        Path | None, Option(metavar="DATA", help="Add objects to its training images, and keep their labels.")
    ] = None,
    with_data: Annotated[
        Path | None,
        Option("--with", metavar="DATA", help="Include its training images, and validate on its held-out ones."),
    ] = None,
    whole: Annotated[
        bool, Option("--whole", help="Draw whole scenes, where --with would add objects to its training images.")
    ] = False,
    captions: Annotated[Path | None, Option(metavar="FILE", help="Captions to draw in turn, one a line.")] = None,
    image_format: Annotated[
        str | None, Option(metavar="png|jpg", help="Of the drawn images. [default: png, and jpg for voc]")
    ] = None,
    device: DrawingDevice = "cpu",
) -> None:
    """Invent layouts, draw them, and write a labelled data set."""
    from whatwhere.hardware import keep_freed_memory

    keep_freed_memory()
    options: dict[str, Any] = {"format": format, "seed": seed, "whole": whole, "image_format": image_format}
    options |= {} if balance is None else {"balance": balance}
    loaded = whatwhere.load(model).to(device)
    made = whatwhere.synth(loaded, out, count, onto=onto, with_data=with_data, captions=captions, **options)
    print(f"Wrote {made.images:,} images with {sum(made.labels.values()):,} objects to {out} (seed {made.seed})")
    if made.real:
        print("Real images: " + ", ".join(f"{number:,} in {split}" for split, number in sorted(made.real.items())))
