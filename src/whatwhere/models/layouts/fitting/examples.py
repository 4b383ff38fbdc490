"""Training layouts as flat arrays, cut and mirrored as the networks see them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.feeding.augment import aimed, cut_view
from whatwhere.data.feeding.batches import Feed
from whatwhere.data.spec import DataSpec
from whatwhere.models.layouts.camera import Camera
from whatwhere.models.layouts.dice import Floats, Ints

Cameras = Callable[[Sequence[Sample]], Sequence[Camera]]

_MOST_IMAGES, _MOST_OBJECTS = 20_000, 200_000
_ENOUGH = 2  # Until so many objects of a label are in view, cuts are made around them.


class Examples(NamedTuple):
    samples: list[Sample]
    totals: Ints
    """The number of objects in each image."""
    images: Ints
    """For each object, the image that it is in. Objects are listed image by image, in the data's order."""
    labels: Ints
    boxes: Floats


def stored(numbers: ArrayLike, digits: int = 3) -> Any:
    """Lists of numbers that are short in JSON."""
    return np.round(np.asarray(numbers, np.float64), digits).tolist()


def _chosen(data: Dataset, objects: int, rng: np.random.Generator) -> list[Sample]:
    """A random part of a large set, and an image for every label that this would miss."""
    share = min(_MOST_IMAGES / len(data), _MOST_OBJECTS / objects)
    taken = (rng.random(len(data)) < share).tolist()
    samples = [sample for sample, take in zip(data, taken, strict=True) if take]
    seen = {obj.label for sample in samples for obj in sample.scene.objects}
    for sample in data:
        if any(obj.label not in seen for obj in sample.scene.objects):
            samples.append(sample)
            seen |= {obj.label for obj in sample.scene.objects}
    return samples


def examples_of(
    data: Dataset, spec: DataSpec, feed: Feed, rng: np.random.Generator, cameras: Cameras | None
) -> Examples:
    numbers = {label: number for number, label in enumerate(spec.labels)}
    samples = _chosen(data, sum(len(sample.scene.objects) for sample in data), rng)
    labels, boxes, in_view = [], [], np.zeros(len(numbers), np.int64)
    for sample, (x, y, coin) in zip(samples, rng.random((len(samples), 3)).tolist(), strict=True):
        objects = sample.scene.objects
        whole = np.array([obj.box for obj in objects], np.float32).reshape(-1, 4)
        own = np.array([numbers[str(obj.label)] for obj in objects], np.int64)
        if in_view[own].min(initial=_ENOUGH) < _ENOUGH:
            x, y = whole[in_view[own].argmin()].reshape(2, 2).T @ (1, 0.5)
        width, height = feed.scaled(sample.size)
        x, y = aimed((x, y), whole, (width, height), feed.size) if feed.padded else (x, y)
        mirror = feed.flip and spec.flippable and coin < 0.5
        view = cut_view(np.empty((height, width, 0), np.uint8), whole, feed.size, (x, y), mirror)
        labels.append(own[view.kept])
        in_view[labels[-1]] += 1
        boxes.append(view.boxes)
    totals = np.array([len(some) for some in labels])
    start, extent = np.concatenate(boxes).astype(np.float64).T.reshape(2, 2, -1)
    corners = np.concatenate([start, start + extent.clip(min=1e-4)])
    if cameras:
        parts = zip(cameras(samples), np.split(corners, totals.cumsum()[:-1], axis=1), strict=True)
        corners = np.concatenate([camera.to_usual(part) for camera, part in parts], axis=1)
    return Examples(samples, totals, np.repeat(np.arange(len(samples)), totals), np.concatenate(labels), corners)
