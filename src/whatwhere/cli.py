"""The command line: arguments and presentation only. Each command imports what it needs, which keeps `--help` quick."""

import json
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Argument, Option
from typer.core import TyperCommand

import whatwhere
from whatwhere.errors import UnreadText, WhatwhereError
from whatwhere.scene_files import one_or_all, parse_objects

app = typer.Typer(
    help="Say what goes where, and get that image.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
make_data = typer.Typer(help="Build a synthetic data set, as an ordinary COCO folder.", no_args_is_help=True)
app.add_typer(make_data, name="make-data")

# A string and not a Path, which would turn ./digits (the user's own run) into digits (the bundled model).
ModelName = Annotated[str, Argument(metavar="MODEL", help="A bundled model's name, a model file or a run folder.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting that `whatwhere info PRESET` lists.")
]
NewFolder = Annotated[Path, Option("--out", "-o", help="A new folder.")]
Count = Annotated[int, Option("--count", "-n", min=1, help="How many images.")]
DrawingDevice = Annotated[str, Option(metavar="cpu|cuda|mps|auto", help="Where to draw.")]


class _ObjectsInOrder(TyperCommand):
    """Typer gathers each option's values apart. This also keeps those that describe objects in the order typed."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, order = self.make_parser(ctx).parse_args(list(args))
        kept = [option for option in order if option.opts[0] in ("--object", "--point", "--object-caption")]
        ctx.meta["objects"] = [(option.opts[0], values[str(option.name)].pop(0)) for option in kept]
        return super().parse_args(ctx, args)


def _settings(given: list[str] | None) -> dict[str, str]:
    for setting in given or []:
        if "=" not in setting:
            raise WhatwhereError(f"Cannot read the setting {setting!r}. Write KEY=VALUE, such as width=2.")
    return dict(setting.split("=", 1) for setting in given or [])


def _merges(given: list[str] | None) -> str | dict[str, str] | None:
    if not given:
        return None
    if all("=" in merge for merge in given):
        return dict(merge.rsplit("=", 1) for merge in given)
    if len(given) > 1:
        raise WhatwhereError("Give --merge-labels one NAME for all objects, or else only OLD=NEW pairs.")
    return given[0]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"whatwhere {whatwhere.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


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
            help="An object, in fractions of the image. Later ones are in front. A label with keypoints needs no box.",
        ),
    ] = None,
    point: Annotated[
        list[str] | None, Option(metavar="NAME@x,y", help="A keypoint of the --object before it. NAME@hidden hides it.")
    ] = None,
    object_caption: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Describes the --object before it.")
    ] = None,
    caption: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Describes the scene. Several are averaged.")
    ] = None,
    seed: Annotated[int | None, Option(help="The scene's seed. In a .jsonl it counts up line by line.")] = None,
    off: Annotated[str | None, Option(metavar="object|global", help="Draw with this pathway switched off.")] = None,
    device: DrawingDevice = "cpu",
) -> None:
    """Draw objects where you ask for them."""
    added, text = parse_objects(context.meta["objects"]), one_or_all(caption or [])

    from whatwhere.drawing import draw_files

    loaded = whatwhere.load(model).to(device)
    drawn = draw_files(loaded, out, scenes, added, text, seed, cast("Any", off))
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
def train(
    data: Annotated[list[Path], Argument(metavar="DATA...", help="Annotated folders, or annotation files.")],
    out: Annotated[Path, Option("--out", "-o", help="The run folder. The same command again resumes it.")],
    preset: Annotated[
        str,
        Option(
            help="compact, op-mnist, op-clevr, op-stackgan-1, op-stackgan-2, op-attngan, gawwn-box, gawwn-keypoints "
            "or gawwn-pose."
        ),
    ] = "compact",
    minutes: Annotated[
        float | None, Option(help="How long to train in all. [default: 10 for compact, else the paper's schedule]")
    ] = None,
    steps: Annotated[int | None, Option(help="How many steps to train in all, in place of --minutes.")] = None,
    batch_size: Annotated[int | None, Option(help="Images in a step. [default: the preset's]")] = None,
    size: Annotated[int | None, Option(help="The longer side, 64 to 512. [default: the data's, up to 256]")] = None,
    precision: Annotated[
        str, Option(metavar="auto|fp32|bf16", help="auto takes bf16 if the hardware has it.")
    ] = "auto",
    device: Annotated[str, Option(metavar="auto|cuda|mps|cpu", help="auto takes the first that is there.")] = "auto",
    seed: Annotated[int | None, Option(help="Fixes the first weights and the order of images. [default: 0]")] = None,
    settings: Settings = None,
    merge_labels: Annotated[
        list[str] | None,
        Option(metavar="NAME|OLD=NEW", help="One label for every object, or a new one for each OLD. Repeat OLD=NEW."),
    ] = None,
    resplit: Annotated[
        float | None, Option(metavar="SHARE", help="Pool the data's splits and hold out this share, such as 0.1.")
    ] = None,
    credit: Annotated[str, Option(help="Whose data this is; stored in the model.")] = "",
    terms: Annotated[str, Option(help="The data's terms of use; stored in the model.")] = "",
) -> None:
    """Learn to draw from an annotated folder."""
    chosen, dataset = _settings(settings), whatwhere.read_dataset(*data)

    from whatwhere.training.hardware import keep_freed_memory

    keep_freed_memory()
    whatwhere.train(
        dataset,
        out,
        preset=preset,
        minutes=minutes,
        steps=steps,
        batch_size=batch_size,
        size=size,
        seed=seed,
        settings=chosen,
        merge_labels=_merges(merge_labels),
        resplit=resplit,
        precision=precision,
        device=device,
        credit=credit,
        terms=terms,
    )


def _typed(value: object) -> str:
    """A setting as `--set` takes it."""
    return "auto" if value is None else ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _readable(facts: dict[str, Any]) -> dict[str, str]:
    lines = {
        "preset": facts["preset"],
        "size": "{}x{}, ".format(*facts["size"]) + ("grey" if facts["channels"] == 1 else "colour"),
        "labels": ", ".join(facts["labels"]),
        "keypoints": ", ".join(facts["keypoints"]) or "none",
        "parameters": ", ".join(f"{name} {count:,}" for name, count in facts["parameters"].items()),
        "settings": " ".join(f"{key}={_typed(value)}" for key, value in facts["config"].items()),
    }
    if "training" not in facts:
        return lines | {"note": "Size, labels and parameters follow the data. These are for an example."}
    training = facts["training"]
    lines["data"] = training["data"]
    if training["steps"]:
        lines["data"] += ": {images:,} images, {objects:,} objects".format(**training)
        lines["training"] = "{steps:,} steps in {seconds:.0f} s on {device}, in {precision}".format(**training)
    return lines | {"credit": facts["credit"] or "not stated", "terms": facts["terms"] or "not stated"}


@app.command()
def info(
    model: Annotated[str, Argument(metavar="MODEL|PRESET", help="A bundled model, model file, run folder or preset.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Show a model's labels, keypoints, size, training data and terms of use."""
    facts = whatwhere.info(model)
    print(json.dumps(facts) if as_json else "\n".join(f"{name:<12}{text}" for name, text in _readable(facts).items()))


@app.command("import")
def import_checkpoint(
    checkpoint: Annotated[Path, Argument(metavar="CHECKPOINT", help="A .pth file that Hinz et al.'s code wrote.")],
    preset: Annotated[str, Option(help="Its system: op-mnist, op-clevr, op-stackgan-1, op-stackgan-2 or op-attngan.")],
    out: Annotated[Path, Option("--out", "-o", help="The new model file.")],
    text_encoder: Annotated[Path | None, Option(help="AttnGAN's text_encoder100.pth. [default: beside it]")] = None,
    vocabulary: Annotated[Path | None, Option(help="AttnGAN's captions.pickle. [default: beside it]")] = None,
    image_encoder: Annotated[Path | None, Option(help="AttnGAN's image_encoder100.pth, to train with it.")] = None,
    settings: Settings = None,
) -> None:
    """Turn one of the authors' checkpoints into a model file."""
    whatwhere.import_checkpoint(
        checkpoint,
        out,
        preset=preset,
        text_encoder=text_encoder,
        vocabulary=vocabulary,
        image_encoder=image_encoder,
        settings=_settings(settings),
    )
    print(f"Wrote {out}")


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
    from whatwhere.training.reporting import Reporter

    with Reporter().bar() as show:
        options: dict[str, Any] = {"variant": variant, "size": size, "objects": objects, "seed": seed}
        whatwhere.make_shapes(out, count, **options, progress=lambda share: show("rendering", share, None))
    print(f"Wrote {count:,} images to {out}")


def _show_warning(shown: set[str], message: Warning | str, category: type[Warning], *place: Any) -> None:
    line = f"Note: {message}" if category is UnreadText else f"{category.__name__}: {message}"
    if line not in shown:
        shown.add(line)
        print(line, file=sys.stderr)


def main() -> None:
    try:
        with warnings.catch_warnings(action="always", category=UnreadText):
            warnings.showwarning = partial(_show_warning, set())
            app(prog_name="whatwhere")
    except WhatwhereError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        place = f"{error.filename2 or error.filename}: " if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}. Check the path, its permissions and the free space.")
