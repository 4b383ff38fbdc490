"""The rival that synthetic data has to beat: real objects, cut out and pasted onto real photos."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from whatwhere.data.dataset import Sample
from whatwhere.evaluation.boxes import Floats, areas, shared
from whatwhere.evaluation.detector.views import Example
from whatwhere.models.layouts.camera import Camera
from whatwhere.models.model import Model
from whatwhere.scene import Box, Scene, SceneObject
from whatwhere.synthesis.visibility import seen_by_boxes

_RIM = 0.12  # Of the box, on each side. The crop fades out over it, so the object itself stays whole.
_CHOICES = 8  # A box takes one of so many crops that suit it best.
_ROUNDS = 6  # The most layouts that one photo takes objects from.
_SHORT = 0.02  # Labels whose shares are short by less than this in all are balanced well enough.


class _Crops(NamedTuple):
    """The objects of one label."""

    images: Sequence[Image.Image]
    corners: Floats
    """In pixels."""
    covered: Floats
    """The share of each that lies in other boxes."""


def _gather(examples: Sequence[Example], labels: Sequence[str]) -> dict[str, _Crops]:
    rows = defaultdict(list)
    for image, (corners, numbers, _) in examples:
        covered = (shared(corners, corners).sum(1) / areas(corners).clip(1e-12) - 1).clip(0, 1)
        for box, number, share in zip(corners, numbers, covered, strict=True):
            rows[labels[number]].append((image, box * (image.size * 2), share))
    columns = {label: tuple(zip(*found, strict=True)) for label, found in rows.items()}
    return {
        label: _Crops(images, np.array(boxes), np.array(shares)) for label, (images, boxes, shares) in columns.items()
    }


def _paste(photo: Image.Image, box: Box, crops: _Crops, rng: np.random.Generator) -> None:
    """Crops that need the least stretching, and hold the least of other objects, are preferred."""
    start, extent = np.multiply(box, photo.size * 2).reshape(2, 2)
    sizes = (crops.corners[:, 2:] - crops.corners[:, :2]).clip(1e-3)
    misfit = np.abs(np.log(sizes / extent)).sum(1) + crops.covered
    best = np.argsort(misfit, kind="stable")[:_CHOICES]
    number = best[(misfit[best] + rng.uniform(0, 0.5, len(best))).argmin()]

    rim = np.maximum(_RIM * extent, 1.5)
    first, last = np.floor(start - rim), np.ceil(start + extent + rim)
    source, scale = crops.images[number], sizes[number] / extent
    origin, size = crops.corners[number, :2] + (first - start) * scale, (last - first).astype(int)
    span = (*origin, *(origin + size * scale))
    patch = source.transform(tuple(size), Image.Transform.EXTENT, span, Image.Resampling.BICUBIC)
    fades = []
    for axis in (0, 1):
        pixels = np.arange(size[axis]) + 0.5
        beyond = np.abs(first[axis] + pixels - start[axis] - extent[axis] / 2) - extent[axis] / 2
        there = np.abs(origin[axis] + pixels * scale[axis] - source.size[axis] / 2) < source.size[axis] / 2
        fades.append((1 - beyond / rim[axis]).clip(0, 1) * there)
    mask = Image.fromarray((255 * fades[1][:, None] * fades[0]).astype(np.uint8))
    photo.paste(patch.convert(photo.mode), (int(first[0]), int(first[1])), mask)


def _shortfalls(counts: Counter[str], shares: Mapping[str, float]) -> dict[str, float]:
    """By how much each label is short of its share. The sum is the total variation between the two."""
    total = max(counts.total(), 1)
    return {label: max(share - counts[label] / total, 0) for label, share in shares.items()}


def copy_paste(
    model: Model,
    samples: Sequence[Sample],
    examples: Sequence[Example],
    labels: Sequence[str],
    seed: int,
    balance: float,
    shares: Mapping[str, float],
) -> Iterator[tuple[Image.Image, Scene]]:
    """Endless photos with objects added where the model's layouts put them. `examples` are the `samples`, decoded.

    Labels that are short of their `shares` are added first, so that the whole, with the photos' own, comes to those.
    """
    crops, rng, counts = _gather(examples, labels), np.random.default_rng(seed), Counter[str]()

    @functools.cache
    def camera(number: int) -> Camera:
        return model.camera_in(examples[number].image, samples[number].scene.objects)

    def additions(number: int) -> list[SceneObject]:
        own, size = samples[number].scene.objects, examples[number].image.size
        added, offered = list[SceneObject](), list[SceneObject]()
        tally = counts + Counter(str(obj.label) for obj in own)
        for attempt in range(_ROUNDS):
            wanted = 1 if attempt else balance
            drawn = int(rng.integers(2**63))
            scene = model.invent(drawn, balance=wanted, beside=[*own, *added], size=size, camera=camera(number))
            for obj in (obj for obj in scene.objects if obj.label in crops):
                offered.append(obj)
                if _shortfalls(tally, shares).get(str(obj.label)):
                    added.append(obj)
                    tally[str(obj.label)] += 1
            if added and sum(_shortfalls(tally, shares).values()) < _SHORT:
                break
        return sorted(added or offered[:1], key=lambda obj: obj.bottom)

    while True:
        for number in rng.permutation(len(samples)).tolist():
            own, photo = samples[number].scene.objects, examples[number].image.copy()
            added = additions(number)
            seen = seen_by_boxes(added, own)
            for obj in (added[place] for place in seen.places):
                assert obj.box is not None
                _paste(photo, obj.box, crops[str(obj.label)], rng)
            counts.update(str(obj.label) for obj in seen.objects)
            yield photo, Scene(objects=seen.objects)
