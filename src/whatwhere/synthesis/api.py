"""`synth`: from a model to a labelled data set on disk."""

import itertools
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from whatwhere.data.dataset import Dataset, attribute_values
from whatwhere.data.holdout import select
from whatwhere.data.reading.api import Data
from whatwhere.data.reading.folder import lines_of, read_text
from whatwhere.data.writers.coco import write_coco
from whatwhere.data.writers.saving import ImageFormat, Item
from whatwhere.data.writers.voc import write_voc
from whatwhere.data.writers.yolo import write_yolo
from whatwhere.errors import WhatwhereError
from whatwhere.files import SYNTH_RECORD, new_folder
from whatwhere.models.model import Model, as_model
from whatwhere.models.pairing import as_trained, doubt
from whatwhere.progress import Reporter
from whatwhere.scene import suggest
from whatwhere.synthesis.classes import numbered
from whatwhere.synthesis.photos import Additions
from whatwhere.synthesis.plan import DEFAULT_BALANCE, SceneSource
from whatwhere.synthesis.stream import Pair, checked, drawn

Format = Literal["coco", "yolo", "voc"]

_WRITERS: dict[str, Callable[..., None]] = {"coco": write_coco, "yolo": write_yolo, "voc": write_voc}


@dataclass
class Summary:
    """What `synth` wrote."""

    images: int
    """Those that were drawn, or drawn onto."""
    seed: int
    balance: float
    labels: dict[str, int] = field(default_factory=dict)
    """How many objects in those images carry each label."""
    real: dict[str, int] = field(default_factory=dict)
    """The real images that are included, by split."""
    notes: list[str] = field(default_factory=list)


def synth(
    model: Model | str | Path,
    out: str | Path,
    count: int,
    *,
    format: Format = "coco",
    seed: int = 0,
    balance: float = DEFAULT_BALANCE,
    onto: Data | None = None,
    with_data: Data | None = None,
    whole: bool = False,
    captions: Sequence[str] | Path | None = None,
    image_format: ImageFormat | None = None,
    quiet: bool = False,
) -> Summary:
    """Invent `count` layouts, draw them, and write them with their labels into `out`, which must be new or empty.

    `balance`, from 0 to 1, favours rare labels. With `onto`, objects are added to that data's training images.
    `with_data` adds real images: those for training beside the drawn ones, and the held-out ones in their own splits.
    Its training images are also the ones to draw onto, which helps a detector more, unless `whole` asks for scenes.
    `captions`, a list or the `Path` of a file with one a line, are taken in turn. Images are PNG, or JPEG for VOC.
    """
    if format not in _WRITERS:
        raise WhatwhereError(f"There is no format {format!r}. {suggest(format, _WRITERS)}")
    model = as_model(model)
    plan = SceneSource(model, seed, balance, _read_captions(captions) if isinstance(captions, Path) else captions or ())
    summary, reporter = Summary(checked(count), seed, balance), Reporter(quiet)
    if onto is not None:
        if whole:
            raise WhatwhereError("whole asks for scenes that are drawn from nothing. Give that or onto, not both.")
        model.onto.require_layers()
    with new_folder(Path(out)) as folder:
        real = Dataset(()) if with_data is None else as_trained(model.header, with_data)
        photos = Dataset(()) if onto is None else real if onto == with_data else as_trained(model.header, onto)
        if onto is None and not (whole or plan.captions) and model.generator.layered and _for_training(real, real):
            photos = real
        additions = Additions(plan, _for_training(photos, real)) if photos or onto is not None else None
        real = _validated(real, summary)
        if select(real, "val") and (note := doubt(model.header, real)):
            summary.notes.append(note)
        summary.real = dict(Counter(str(sample.split) for sample in real))
        pairs = itertools.islice(drawn(plan) if additions is None else additions, count)
        items: Iterator[Item] = itertools.chain(_counted(pairs, summary, reporter), real)
        _writer(model, format, Dataset([*real, *photos]), seed, image_format)(items, folder)
        summary.notes += _notes(additions, count) if additions else []
        origin = model.header.provenance
        facts = origin.model_dump(include={"data", "steps"})
        facts |= {"credit": origin.in_full("credit"), "terms": origin.in_full("terms")}
        record = asdict(summary) | {"format": format, "model": {"preset": model.header.preset} | facts}
        (folder / SYNTH_RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")
    for note in summary.notes:
        reporter.say(f"Note: {note}")
    return summary


def _read_captions(path: Path) -> list[str]:
    if not path.is_file() or not (lines := lines_of(read_text(path))):
        raise WhatwhereError(f"There are no captions in {path}. Give a text file with one on each line.")
    return lines


def _for_training(photos: Dataset, real: Dataset) -> Dataset:
    """Never a photo that either data set holds out."""
    held_out = {sample.file_digest for sample in select(real, "val", "test")}
    return Dataset(sample for sample in select(photos, "train") if sample.file_digest not in held_out)


def _validated(real: Dataset, summary: Summary) -> Dataset:
    """With something to validate on, if anything is held out."""
    if not real or select(real, "val"):
        return real
    if not select(real, "test"):
        summary.notes.append(
            f"No image of {real.name} is held out, so there is nothing to validate on. "
            "Put some that the model was not trained on into a folder named val."
        )
        return real
    summary.notes.append(f"{real.name} has no validation images, so its test images take their place.")
    return Dataset(replace(sample, split="val") if sample.split == "test" else sample for sample in real)


def _writer(
    model: Model, format: str, data: Dataset, seed: int, image_format: ImageFormat | None
) -> Callable[[Iterator[Item], Path], None]:
    labels, groups = numbered(model.labels, data), model.header.spec.attributes
    options: dict[str, Any] = {} if image_format is None else {"image_format": image_format}
    if format == "coco" and all(attribute_values(label, groups) for label in labels.values()):
        options["attributes"] = groups
    description = f"Drawn by whatwhere with seed {seed}, by a model of {model.header.provenance.data}"
    return partial(_WRITERS[format], labels=labels, description=description, **options)


def _counted(pairs: Iterator[Pair], summary: Summary, reporter: Reporter) -> Iterator[Pair]:
    labels, start = Counter[str](), time.monotonic()
    with reporter.bar() as show:
        for done, (image, scene) in enumerate(pairs, 1):
            labels.update(str(obj.label) for obj in scene.objects)
            show("drawing", done / summary.images, (time.monotonic() - start) * (summary.images / done - 1))
            yield image, scene
    summary.labels = dict(sorted(labels.items()))


def _notes(additions: Additions, count: int) -> Iterator[str]:
    if additions.scaled:
        yield (
            f"{additions.scaled:,} of {count:,} photos were scaled down, the smallest to {additions.least_scale:.0%} "
            "of its width, since the added objects would else be blurrier than the photo. "
            "A model trained on the full-size photos, with --set frame=128, needs less of that."
        )
    if additions.unchanged:
        yield (
            f"{additions.unchanged:,} of {count:,} photos had no room for another object, and are left as they are. "
            "--whole draws new scenes instead."
        )
