"""`demo`, `draw`, `animate` and `export`."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Argument, Option
from typer.core import TyperCommand

import whatwhere
from whatwhere.cli.options import DrawingDevice, ModelName
from whatwhere.scene_files import OBJECT_OPTIONS, one_or_all, parse_objects

app = typer.Typer()


class _ObjectsInOrder(TyperCommand):
    """Typer gathers each option's values apart. This also keeps those that describe objects in the order typed."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, order = self.make_parser(ctx).parse_args(list(args))
        kept = [option for option in order if option.opts[0] in OBJECT_OPTIONS]
        ctx.meta["objects"] = [(option.opts[0], values[str(option.name)].pop(0)) for option in kept]
        return super().parse_args(ctx, args)


@app.command()
def demo(out: Annotated[Path, Option("--out", "-o", help="The PNG to write.")] = Path("demo.png")) -> None:
    """Draw sample scenes with the bundled models into one sheet."""
    whatwhere.save_png(whatwhere.demo(), out)
    print(f"Wrote {out}")


@app.command(cls=_ObjectsInOrder)
def draw(
    context: typer.Context,
    model: ModelName,
    out: Annotated[Path, Option("--out", "-o", help="The PNG to write, or a new folder for a .jsonl.")],
    scenes: Annotated[
        Path | None, Argument(metavar="[SCENES]", help="A .json (one scene) or .jsonl (one a line).")
    ] = None,
    objects: Annotated[
        list[str] | None,
        Option(
            "--object",
            metavar="LABEL@x,y,w,h",
            help="An object, in fractions of the image. Later ones are in front. A label alone gets a likely box.",
        ),
    ] = None,
    point: Annotated[
        list[str] | None, Option(metavar="NAME@x,y", help="A keypoint of the --object before it. NAME@hidden hides it.")
    ] = None,
    object_caption: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Describes the --object before it.")
    ] = None,
    object_seed: Annotated[
        list[int] | None, Option(metavar="N", help="Fixes the look of the --object before it.")
    ] = None,
    caption: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Describes the scene. Several are averaged.")
    ] = None,
    seed: Annotated[int | None, Option(help="The scene's seed. In a .jsonl it counts up line by line.")] = None,
    background: Annotated[
        Path | None, Option(metavar="IMAGE", help="Draw the objects onto this photo, at its own size.")
    ] = None,
    off: Annotated[str | None, Option(metavar="object|global", help="Draw with this pathway switched off.")] = None,
    device: DrawingDevice = "cpu",
) -> None:
    """Draw objects where you ask for them."""
    added, text = parse_objects(context.meta["objects"]), one_or_all(caption or [])

    from whatwhere.drawing import draw_files

    loaded = whatwhere.load(model).to(device)
    drawn = draw_files(loaded, out, scenes, added, text, seed, cast("Any", off), background)
    print(f"Wrote {out} " + (f"(seed {drawn[0].seed})" if len(drawn) == 1 else f"({len(drawn):,} pictures)"))


@app.command()
def animate(
    model: ModelName,
    scenes: Annotated[Path, Argument(metavar="SCENES", help="The key scenes: a .jsonl (one a line) or a .json list.")],
    out: Annotated[Path, Option("--out", "-o", help="The .gif or .webp to write.")],
    frames: Annotated[int, Option(help="From one key scene to the next. With 1, each scene is a frame.")] = 20,
    fps: Annotated[float, Option(help="Frames a second, up to 50.")] = 20,
    loop: Annotated[str, Option(metavar="repeat|bounce|once", help="bounce plays it there and back.")] = "repeat",
    seed: Annotated[int | None, Option(help="Replaces the scenes' seeds.")] = None,
    device: DrawingDevice = "cpu",
) -> None:
    """Move between key scenes with the noise fixed."""
    loaded = whatwhere.load(model).to(device)
    drawn = whatwhere.animate(loaded, scenes, out, frames=frames, fps=fps, loop=cast("Any", loop), seed=seed)
    print(f"Wrote {out} ({len(drawn):,} frames, seed {drawn[0].seed})")


@app.command()
def export(model: ModelName, out: Annotated[Path, Option("--out", "-o", help="The .onnx file to write.")]) -> None:
    """Write a model's generator as ONNX, to draw without PyTorch."""
    difference = whatwhere.export(model, out)
    print(f"Wrote {out}. On sample scenes, onnxruntime differs from PyTorch by at most {difference:.1e}.")
