"""`whatwhere.evaluate`: from a model and data to figures and a report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from whatwhere.data.dataset import Dataset, fingerprint
from whatwhere.data.holdout import select
from whatwhere.data.reading.api import Data
from whatwhere.errors import WhatwhereError
from whatwhere.evaluation import report
from whatwhere.evaluation.detector.model import Detector
from whatwhere.evaluation.detector.network import BACKBONE
from whatwhere.evaluation.detector.setup import BATCH, MOST_EXAMPLES, STEPS, Setup
from whatwhere.evaluation.features import FEATURES, Features
from whatwhere.evaluation.looks import looks
from whatwhere.evaluation.obedience import obedience
from whatwhere.evaluation.papers.api import Asked, measure
from whatwhere.evaluation.papers.folders import holds_pictures
from whatwhere.evaluation.section import Section, Strip, showable, some
from whatwhere.evaluation.splits import held_out_split
from whatwhere.evaluation.store import kept
from whatwhere.evaluation.twins import Easel, Twin
from whatwhere.evaluation.usefulness import ARMS, TOO_FEW, Trial, TrialOptions
from whatwhere.evaluation.verdict import LEAST_IMAGES
from whatwhere.hardware import Hardware
from whatwhere.models.model import Model, as_model, name_of
from whatwhere.models.pairing import as_trained, doubt, learned_from
from whatwhere.pictures import with_boxes
from whatwhere.progress import Reporter

MOST_HELD_OUT = 1000
_FEW = 20  # Held-out photos.


def _held_out(data: Dataset, name: str | None) -> tuple[str, Dataset]:
    split = held_out_split(data, name)
    if not select(data, "train"):
        raise WhatwhereError(f"{data.name} has no training images to compare with. Give the whole data set.")
    return split, Dataset(some(select(data, split), MOST_HELD_OUT), name=data.name)


def trained_detector(training: Dataset, setup: Setup, steps: int, hardware: Hardware, reporter: Reporter) -> Detector:
    """From the cache, if it is there."""
    detector = Detector(setup, hardware)

    def train() -> dict[str, Tensor]:
        reporter.say(f"Training a detector on {len(training):,} real photos. It is kept for the next time.")
        with reporter.bar() as show:
            pool = setup.examples(some(training, MOST_EXAMPLES))
            detector.learn([(pool, BATCH)], steps, lambda share: show("detector", share, None))
        return detector.network.state_dict()

    detector.network.load_state_dict(kept("detector", (fingerprint(training), setup, steps), train))
    return detector


def _cautions(model: Model, training: Dataset, held_out: Dataset, backbone: str) -> list[str]:
    """What a reader has to know before trusting the figures."""
    cautions, header = [], model.header
    if len(held_out) < _FEW:
        cautions.append(f"With so few held-out photos ({len(held_out)}), every figure is rough.")
    if note := doubt(header, training):
        cautions.append(f"{note} Copies of them cannot be found, and a gain may come from them.")
    if unknown := sorted(held_out.labels.keys() - training.labels.keys()):
        cautions.append(
            f"Labels that no training photo has are left out: {', '.join(unknown[:10])}{', ...' * bool(unknown[10:])}."
        )
    if learned_from(header, backbone):
        cautions.append("The detector's backbone was the model's critic in training, which flatters the model.")
    return cautions


def _samples(twins: list[Twin]) -> Section:
    shown = [twins[number] for number in showable([len(twin.scene.objects) for twin in twins])]
    strips = [
        Strip("Real", [with_boxes(twin.real, twin.scene, max(256 // max(twin.real.size), 1)) for twin in shown]),
        Strip("Drawn", [twin.drawn for twin in shown], [" ".join(twin.scene.captions) for twin in shown]),
    ]
    return Section(pictures={"samples": strips})


def evaluate(
    model: str | Path | Model,
    data: Data,
    out: str | Path | None = None,
    *,
    split: str | None = None,
    usefulness: bool = False,
    minutes: float | None = None,
    share: float | None = None,
    balance: float | None = None,
    whole: bool = False,
    seed: int = 0,
    detector_steps: int | None = None,
    backbone: str = BACKBONE,
    features: str = FEATURES,
    metrics: str | Sequence[str] | None = None,
    samples: int | None = None,
    network: str | Path | None = None,
    detector: str | None = None,
    soa_captions: str | Path | None = None,
    damsm: str | Path | Model | None = None,
    precision: str = "auto",
    device: str = "auto",
    quiet: bool = False,
) -> dict[str, Any]:
    """Measure `model` on the held-out images of `data`. Returns plain data, and writes the HTML report to `out`.

    `usefulness` spends about `minutes` (30) more on whether its pictures help a detector: `share` (0.5) is their part
    of each batch, and `balance` and `whole` are as in `synth`. `backbone` and `features` name the pretrained networks,
    or give folders that hold them.

    `metrics` gives the papers' metrics in place of those checks: any of `is`, `fid`, `detector`, `soa` and
    `r-precision`, or `all`. `model` may then be a folder of images. The options from `samples` to `damsm` are theirs.
    """
    given: dict[str, Any] = {"minutes": minutes, "share": share, "balance": balance, "whole": whole or None}
    given = {option: value for option, value in given.items() if value is not None}
    recipe, reporter = TrialOptions(seed=seed, **given), Reporter(quiet)
    recipe.check()
    if given and not usefulness:
        raise WhatwhereError(f"--{next(iter(given))} applies to --usefulness. Add that, or leave it out.")
    if not 0 <= seed < 2**24 or (detector_steps is not None and detector_steps < 1):
        raise WhatwhereError(f"Give a seed from 0 to {2**24 - 1:,}, and at least 1 step for the detector.")
    path = None if out is None else report.checked_path(out)
    hardware = Hardware.choose(device, precision)
    asked, name = Asked(metrics, samples, network, detector, soa_captions, damsm), name_of(model)
    if metrics is not None or (not isinstance(model, Model) and holds_pictures(model)):
        if usefulness or detector_steps or (backbone, features) != (BACKBONE, FEATURES):
            raise WhatwhereError(
                "--usefulness, --detector-steps, --backbone and --features are for a model's own checks. "
                "Leave them out with --metrics, and for a folder of images."
            )
        return measure(model, data, path, asked, split, seed, hardware, reporter)
    if idle := [option for option, value in asked._asdict().items() if value is not None]:
        raise WhatwhereError(f"--{idle[0].replace('_', '-')} applies to --metrics. Add that, or leave it out.")
    model = as_model(model, hardware.device.type)
    everything = as_trained(model.header, data)
    (split, held_out), training = _held_out(everything, split), select(everything, "train")
    boxed = bool(training.labels.keys() & held_out.labels.keys())
    if usefulness and not boxed:
        raise WhatwhereError(f"To measure usefulness, the {split} split needs boxes with labels that train has too.")
    trial = None
    if usefulness:
        if sum(bool(sample.scene.objects) for sample in held_out) < LEAST_IMAGES:
            reporter.say(f"Note: this will give figures, but no verdict. {TOO_FEW}")
        trial = Trial(model, training, held_out, Setup.of(training, backbone, False), hardware, recipe, reporter)

    easel, seeing = Easel(model), Features(features, hardware)
    twins = easel.twins(held_out, seed)
    found = _samples(twins) | Section({"ap50": {"real": None, "drawn": None}})
    if boxed:
        setup = Setup.of(training, backbone)
        steps = detector_steps or STEPS
        judge = trained_detector(training, setup, steps, hardware, reporter)
        found |= obedience(judge, twins, "objects" in model.generator.inputs, bool(model.keypoints))
        found.protocols["detector"] = (
            f"A centre-point detector on {backbone}, trained for {steps:,} steps of {BATCH} on "
            f"{min(len(training), MOST_EXAMPLES):,} real training photos. It sees every image at {setup.side} px."
        )
    reporter.say(f"Comparing {len(twins):,} drawn pictures with real ones...")
    found |= looks(easel, seeing, training, twins)

    facts: dict[str, Any] = {"model": name, "preset": model.header.preset, "data": everything.name, "split": split}
    facts |= {"images": len(held_out), "training_images": len(training), "seed": seed, "device": hardware.name}
    facts |= {"cautions": _cautions(model, training, held_out, backbone), "report": path and str(path)}

    def finish(found: Section) -> dict[str, Any]:
        findings = {finding.name: finding._asdict() for finding in found.findings}
        figures = facts | found.figures | {"findings": findings, "protocols": found.protocols}
        if path:
            report.write(path, "report.html", f=figures, pictures=found.pictures, header=model.header, arms=ARMS)
        return figures

    figures = finish(found)  # So that there is a report to read while the long part runs.
    return finish(trial.run() | found) if trial else figures
