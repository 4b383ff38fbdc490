"""What these networks take from a data set. They have no input for a label, and can do without text."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.holdout import select
from whatwhere.errors import WhatwhereError
from whatwhere.scene import SceneObject

if TYPE_CHECKING:
    from whatwhere.models.gawwn.config import GawwnConfig

_ANY_LABEL = "object"
_LEAST_UNCAPTIONED = 0.05  # From a smaller share of the training images, drawing without text could not be learned.


def _kind(sample: Sample, obj: SceneObject) -> str:
    return sample.kind or str(obj.label)


def _only(data: Dataset, wanted: Callable[[Sample, SceneObject], bool], **changes: object) -> Dataset:
    """The wanted objects, changed, in the images that have any."""
    samples = []
    for sample in data:
        if objects := [obj.model_copy(update=changes) for obj in sample.scene.objects if wanted(sample, obj)]:
            samples.append(replace(sample, attributes=(), scene=sample.scene.model_copy(update={"objects": objects})))
    return data.with_samples(samples)


def with_boxes(data: Dataset) -> Dataset:
    """Every object, under one label."""
    kinds = {_kind(sample, obj) for sample in data for obj in sample.scene.objects}
    return _only(data, lambda *_: True, label=kinds.pop() if len(kinds) == 1 else _ANY_LABEL, keypoints=None)


def with_poses(data: Dataset) -> Dataset:
    """The objects with keypoints, of the kind that has most of them."""
    kinds = Counter(_kind(sample, obj) for sample in data for obj in sample.scene.objects if obj.keypoints)
    if not kinds:
        raise WhatwhereError(
            f"This preset learns from keypoints, and {data.name} has none. Add them, or use gawwn-box or compact."
        )
    label = max(sorted(kinds), key=kinds.__getitem__)
    return _only(data, lambda sample, obj: bool(obj.keypoints) and _kind(sample, obj) == label, label=label)


def _lent_caption(sample: Sample) -> Sample:
    """An image without a caption takes that of its largest captioned object. The other objects do not inherit it."""
    scene = sample.scene
    if scene.captions or not (told := [obj for obj in scene.objects if obj.captions]):
        return sample
    largest = max(told, key=lambda obj: obj.area)
    objects = [obj if obj.captions else obj.model_copy(update={"caption": ""}) for obj in scene.objects]
    return replace(sample, scene=scene.model_copy(update={"caption": largest.caption, "objects": objects}))


def described(training: Dataset, config: GawwnConfig) -> Dataset:
    """The images whose text is learned. Having none is an error only where an encoder was asked for."""
    asked = config.text_encoder or config.text_from
    if config.reads_text and (asked or any(s.scene.captions or s.text_vectors is not None for s in training)):
        return config.with_text(training)
    return training[:0]


def for_text(data: Dataset, config: GawwnConfig) -> Dataset:
    """Images without text stay if there are enough of them to learn from. Text vectors must be there for all."""
    data = data.with_samples(map(_lent_caption, data))
    training = select(data, "train") or data
    if not (told := described(training, config)):
        return data
    enough = len(training) - len(told) >= _LEAST_UNCAPTIONED * len(training)
    return data if enough and config.encoder_for(training) != "vectors" else config.with_text(data)


def notes(data: Dataset, placed: Dataset, usable: Dataset, config: GawwnConfig) -> list[str]:
    """What became of the data on its way to `placed`, and how the text of `usable` is learned."""
    lines, (label,) = [], usable.labels
    if skipped := len(data) - len(placed):
        lacking = f"the keypoints of any {label!r}" if usable.keypoints else "a box"
        lines.append(f"Images without {lacking}, which this preset skips: {skipped:,}")
    if data.labels.keys() != {label}:
        lines.append(f"This preset has no input for a label, so every object that it learns is called {label!r}")
    training = select(usable, "train")
    if not config.reads_text:
        lines.append("It learns without text, and so will draw without")
    elif config.text_encoder != "vectors" and (bare := sum(not sample.scene.captions for sample in training)):
        lines.append(f"Training images without a caption, from which it learns to draw without one: {bare:,}")
    if usable.keypoints and any(obj.captions for sample in training for obj in sample.scene.objects):
        lines.append("It reads one text for each image: the image's caption, or else that of its largest object")
    return lines
