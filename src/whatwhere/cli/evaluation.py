"""`evaluate`."""

import json
import re
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import whatwhere
from whatwhere.cli.options import Device, Json, Precision

app = typer.Typer()


def _metrics(figures: dict[str, Any]) -> list[str]:
    from whatwhere.evaluation.papers.summary import tables

    lines = ["{model} beside {images:,} real photos of {data}".format(**figures)]
    return lines + [f"\n{table.markdown(escaped=False)}" for table in tables(figures["metrics"])]


def _checks(figures: dict[str, Any]) -> list[str]:
    lines = ["{model} on {images:,} held-out photos of {data} ({split})\n".format(**figures)]
    for finding in figures["findings"].values():
        answer = {True: "yes", False: "NO", None: "unclear"}[finding["passed"]]
        lines += [f"{answer:<9}{finding['question']}", textwrap.indent(textwrap.fill(finding["text"], 100), " " * 9)]
    rows = {
        f"{kind} pictures": [figures[name][kind] for name in ("ap50", "ap")]
        for kind in ("real", "drawn")
        if "ap" in figures
    }
    arms = {
        name: [arm["ap50"], arm["ap"]] for name, arm in figures.get("usefulness", {}).items() if isinstance(arm, dict)
    }
    for title, table in (("Real-trained detector on", rows), ("On real, when trained on", arms)):
        lines += [f"\n{title:<26}  AP50  AP50-95"] * bool(table)
        lines += [f"  {name:<24}{ap50 or 0:6.3f}{ap or 0:9.3f}" for name, (ap50, ap) in table.items()]
    return lines


def _readable(figures: dict[str, Any]) -> str:
    lines = _metrics(figures) if "metrics" in figures else _checks(figures)
    notes = "".join(f"\nNote: {caution}" for caution in figures["cautions"])
    return "\n".join([*lines, f"{notes}\nWrote {figures['report']}"])


@app.command()
def evaluate(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A bundled model's name, a model file, a run folder or a folder of images.")
    ],
    data: Annotated[list[Path], Argument(metavar="DATA...", help="The data that it was trained on, with its splits.")],
    out: Annotated[
        Path | None, Option("--out", "-o", help="The report. [default: report.html in a run, else MODEL-report.html]")
    ] = None,
    split: Annotated[str | None, Option(metavar="val|test", help="[default: val, else test]")] = None,
    usefulness: Annotated[
        bool, Option("--usefulness", help="Also measure whether its pictures help a detector.")
    ] = False,
    minutes: Annotated[float | None, Option(help="How long --usefulness takes. [default: 30]")] = None,
    share: Annotated[float | None, Option(help="The synthetic part of a batch in --usefulness. [default: 0.5]")] = None,
    balance: Annotated[float | None, Option(min=0, max=1, help="As in synth, for --usefulness.")] = None,
    whole: Annotated[bool, Option("--whole", help="For --usefulness, mix in whole drawn scenes.")] = False,
    seed: Annotated[int, Option(help="Fixes what is drawn.")] = 0,
    detector_steps: Annotated[int | None, Option(help="Fewer give a quick look, with a weaker detector.")] = None,
    backbone: Annotated[str | None, Option(help="The detector's ResNet: a timm name or a folder.")] = None,
    features: Annotated[str | None, Option(help="A DINOv2: a hub name or a folder.")] = None,
    metrics: Annotated[
        list[str] | None,
        Option(metavar="is,fid,detector,soa,r-precision|all", help="The papers' metrics, in place of the checks."),
    ] = None,
    samples: Annotated[int | None, Option(help="Pictures for a metric. [default: one a caption, up to 30,000]")] = None,
    network: Annotated[
        str | None, Option(help="For IS and FID: a timm name, a folder, or Inception's .pth. [default: the standard]")
    ] = None,
    detector: Annotated[str | None, Option(help="For the detector test and SOA: a hub name or a folder.")] = None,
    soa_captions: Annotated[Path | None, Option(metavar="DIR", help="SOA's list of captions for each class.")] = None,
    damsm: Annotated[str | None, Option(metavar="MODEL", help="For R-precision. [default: the model's own]")] = None,
    precision: Precision = "auto",
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Measure a model, or a folder of images, against held-out photos, and write a report."""
    trial = {"minutes": minutes, "share": share, "balance": balance, "whole": whole}
    options: dict[str, Any] = trial | {"split": split, "detector_steps": detector_steps}
    options |= {"backbone": backbone, "features": features}
    options |= {"metrics": metrics, "samples": samples, "network": network, "detector": detector}
    options |= {"soa_captions": soa_captions, "damsm": damsm}
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}

    from whatwhere.files import RUN_RECORD
    from whatwhere.hardware import keep_freed_memory

    keep_freed_memory()
    run = Path(model).expanduser().absolute()
    name = "-".join(re.findall(r"\w+", " ".join(["metrics", *metrics]).lower())) + ".html" if metrics else "report.html"
    out = out or (Path(model, name) if (run / RUN_RECORD).is_file() else Path(f"{run.stem}-{name}"))
    figures = whatwhere.evaluate(
        model, data, out, usefulness=usefulness, seed=seed, precision=precision, device=device, **given
    )
    print(json.dumps(figures) if as_json else _readable(figures))
