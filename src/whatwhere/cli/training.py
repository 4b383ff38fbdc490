"""`train`, `info` and `import`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import whatwhere
from whatwhere.cli.options import Device, Json, Precision, Settings, parse_settings
from whatwhere.errors import WhatwhereError

app = typer.Typer()


def _merges(given: list[str] | None) -> str | dict[str, str] | None:
    if not given:
        return None
    if all("=" in merge for merge in given):
        return dict(merge.rsplit("=", 1) for merge in given)
    if len(given) > 1:
        raise WhatwhereError("Give --merge-labels one NAME for all objects, or else only OLD=NEW pairs.")
    return given[0]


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
    precision: Precision = "auto",
    device: Device = "auto",
    seed: Annotated[int | None, Option(help="Fixes the first weights and the order of images. [default: 0]")] = None,
    init: Annotated[
        str | None, Option(metavar="MODEL", help="Start from this model's weights. The labels may be new.")
    ] = None,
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
    chosen, dataset = parse_settings(settings), whatwhere.read_dataset(*data)

    from whatwhere.hardware import keep_freed_memory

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
        init=init,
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
    if facts["started_from"]:
        lines["started"] = f"from a model of {', and that from one of '.join(facts['started_from'])}"
    return lines | {"credit": facts["credit"] or "not stated", "terms": facts["terms"] or "not stated"}


@app.command()
def info(
    model: Annotated[str, Argument(metavar="MODEL|PRESET", help="A bundled model, model file, run folder or preset.")],
    as_json: Json = False,
) -> None:
    """Show a model's labels, keypoints, size, training data and terms of use."""
    from whatwhere.data.dataset import printable

    facts = whatwhere.info(model)
    lines = (f"{name:<12}{printable(text)}" for name, text in _readable(facts).items())
    print(json.dumps(facts) if as_json else "\n".join(lines))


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
        settings=parse_settings(settings),
    )
    print(f"Wrote {out}")
