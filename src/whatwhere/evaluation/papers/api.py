"""`evaluate` with `metrics`: what was asked for is checked, measured and reported."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from whatwhere.data.dataset import Dataset
from whatwhere.data.holdout import select
from whatwhere.data.reading.api import Data, as_dataset
from whatwhere.errors import WhatwhereError
from whatwhere.evaluation import report
from whatwhere.evaluation.papers import soa
from whatwhere.evaluation.papers.coco_labels import TESTED
from whatwhere.evaluation.papers.detection import DETECTOR
from whatwhere.evaluation.papers.folders import holds_pictures, read_pictures
from whatwhere.evaluation.papers.metrics import Figures, Metrics
from whatwhere.evaluation.papers.retrieval import damsm_of
from whatwhere.evaluation.papers.sources import Drawn, Source, Stored, images_of
from whatwhere.evaluation.papers.summary import tables
from whatwhere.evaluation.section import Strip, some
from whatwhere.evaluation.splits import held_out_split
from whatwhere.hardware import Hardware
from whatwhere.models.model import Model, as_model, name_of
from whatwhere.models.pairing import as_trained, doubt
from whatwhere.progress import Reporter
from whatwhere.scene import suggest

METRICS = ("is", "fid", "detector", "soa", "r-precision")
MOST_SAMPLES = 200_000
_NEEDED_BY = {
    "network": ("is", "fid"),
    "detector": ("detector", "soa"),
    "soa_captions": ("soa",),
    "damsm": ("r-precision",),
}
_TELL = "Give each its caption in a text file of the same name, or annotate the folder as a data set."


class Asked(NamedTuple):
    metrics: str | Sequence[str] | None = None
    samples: int | None = None
    network: str | Path | None = None
    detector: str | None = None
    soa_captions: str | Path | None = None
    damsm: str | Path | Model | None = None

    def names(self) -> tuple[list[str], bool]:
        """The metrics, and whether those that do not apply may be passed over."""
        given = "is,fid" if self.metrics is None else self.metrics
        words = (
            ",".join([given] if isinstance(given, str) else given).lower().replace("_", "-").replace(",", " ").split()
        )
        words = ["fid" if word == "kid" else word for word in words]
        for word in words or [""]:
            if word not in (*METRICS, "all"):
                raise WhatwhereError(f"There is no metric {word!r}. {suggest(word, [*METRICS, 'all'])}")
        names = [name for name in METRICS if name in words or "all" in words]
        for option, users in _NEEDED_BY.items():
            if getattr(self, option) is not None and set(users).isdisjoint(names):
                flag = option.replace("_", "-")
                raise WhatwhereError(f"--{flag} applies to --metrics {' and '.join(users)}. Add one, or leave it out.")
        if self.samples is not None and not 1 <= self.samples <= MOST_SAMPLES:
            raise WhatwhereError(f"samples is from 1 to {MOST_SAMPLES:,}, not {self.samples}.")
        return names, "all" in words


class _Inapplicable(WhatwhereError):
    """A metric lacks something that it needs."""


def _detector_test(metrics: Metrics) -> Callable[[], Figures]:
    if not any(metrics.drawn.mentioning(row.words) for row in TESTED.values()):
        remedy = "Give data with COCO's captions." if isinstance(metrics.drawn, Drawn) else _TELL
        raise _Inapplicable(f"The detector test needs captions that name some of its 30 COCO labels. {remedy}")
    return metrics.detector_test


def _object_accuracy(metrics: Metrics, given: str | Path | None, everything: Dataset) -> Callable[[], Figures]:
    lists, source = None if given is None else soa.read_lists(given), metrics.drawn
    if not isinstance(source, Drawn):
        if not any((prompts := soa.stored_for(lists, source.data)).values()):
            raise _Inapplicable(
                "SOA needs the pictures in a folder for each class, such as label_16_dog, or else --soa-captions and "
                f"pictures with those captions. {_TELL}"
            )
        return partial(metrics.object_accuracy, prompts)
    if lists is None:
        raise _Inapplicable("SOA needs a list of captions for each class. Give their folder with --soa-captions.")
    if "caption" not in source.model.generator.inputs:
        raise _Inapplicable("SOA draws from captions, and this model reads none. Leave it out.")
    prompts = soa.drawn_from(lists, everything)
    listed, kept = sum(map(len, lists.values())), [prompt for some in prompts.values() for prompt in some]
    if not kept:
        raise _Inapplicable("All of SOA's captions are of photos that the model was trained on. Give other lists.")
    if len(kept) < listed:
        metrics.cautions.append(f"SOA leaves out {listed - len(kept):,} captions of photos in the training split.")
    if (lone := sum(prompt.sample is None for prompt in kept)) and "objects" in source.model.generator.inputs:
        layout = "boxes from the model's own layouts" if source.model.header.layouts else "no boxes"
        metrics.cautions.append(
            f"For {lone:,} of SOA's {len(kept):,} captions the data has no photo, so they get {layout}."
        )
    return partial(metrics.object_accuracy, prompts)


def _r_precision(metrics: Metrics, given: str | Path | Model | None) -> Callable[[], Figures]:
    source = metrics.drawn
    judge = source.model if given is None and isinstance(source, Drawn) else given
    judge = None if judge is None else as_model(judge, metrics.hardware.device.type)
    if judge is None or damsm_of(judge) is None:
        raise (_Inapplicable if given is None else WhatwhereError)(
            "R-precision needs a DAMSM with its image side. With --damsm, give a model that was trained with "
            "text_encoder=damsm, or an AttnGAN that was imported with --image-encoder."
        )
    for data in (metrics.real.data, source.data):
        if not any(sample.scene.captions for sample in data):
            remedy = "Give data that has some." if data is metrics.real.data else _TELL
            raise _Inapplicable(f"R-precision needs captions, and {data.name} has none. {remedy}")
    return partial(metrics.r_precision, judge, "the model" if given is None else name_of(given))


def measure(
    given: str | Path | Model,
    data: Data,
    out: Path | None,
    asked: Asked,
    split: str | None,
    seed: int,
    hardware: Hardware,
    reporter: Reporter,
) -> dict[str, Any]:
    (names, optional), cautions = asked.names(), []
    drawn: Source
    if not isinstance(given, Model) and holds_pictures(given):
        pictures = read_pictures(given, everything := as_dataset(data))
        if pictures.problems:
            cautions.append(f"{pictures.name} has {len(pictures.problems):,} problems, such as {pictures.problems[0]}.")
        split = held_out_split(everything, split) if split or select(everything, "val", "test") else None
        real, drawn = select(everything, split) if split else everything, Stored(pictures, asked.samples)
    else:
        model = as_model(given, hardware.device.type)
        everything = as_trained(model.header, data)
        real = select(everything, split := held_out_split(everything, split))
        drawn = Drawn(model, real, asked.samples, seed)
        if select(everything, "train") and (note := doubt(model.header, everything)):
            cautions.append(note)
    metrics = Metrics(drawn, Stored(real, None), asked.network, asked.detector or DETECTOR, hardware, reporter, seed)
    plans: dict[str, Callable[[], Callable[[], Figures]]] = {
        "is": lambda: metrics.inception_score,
        "fid": lambda: metrics.distances,
        "detector": partial(_detector_test, metrics),
        "soa": partial(_object_accuracy, metrics, asked.soa_captions, everything),
        "r-precision": partial(_r_precision, metrics, asked.damsm),
    }
    work = {}
    for name in names:
        try:
            work[name] = plans[name]()
        except _Inapplicable as error:
            if not optional:
                raise
            cautions.append(f"Not measured. {error}")
    metrics.load(work)

    found: Figures = {}
    figures: dict[str, Any] = {"model": name_of(given), "data": everything.name, "split": split, "images": len(real)}
    figures |= {"seed": seed, "device": hardware.name, "report": out and str(out), "metrics": found}
    shown = some(drawn.everything(), 6)
    strip = Strip("Drawn", list(images_of(drawn, shown)), [prompt.caption or "" for prompt in shown])
    for step in work.values():
        found |= step()
        figures["cautions"] = cautions + metrics.cautions
        if out:  # After each, so that a long run that is stopped leaves what it has.
            report.write(out, "metrics.html", f=figures, pictures={"samples": [strip]}, tables=tables(found))
    return figures
