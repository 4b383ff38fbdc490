"""Batches of tensors. A batch holds only real objects, in one flat list, so nothing is padded through a network."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.feeding.augment import aimed, cover, cut_view
from whatwhere.data.feeding.cache import ImageCache, closeups
from whatwhere.data.keypoints import VISIBLE, point_array
from whatwhere.data.spec import DataSpec
from whatwhere.pixels import signed

_WHOLE = np.array([[0, 0, 1, 1]], np.float32)
_LEAST_BOX = np.array([0, 0, 1e-5, 1e-5], np.float32)  # Warps divide by the width and height.


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """A blocking copy would wait until the GPU had finished the step before."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@dataclass(frozen=True)
class Layout:
    """What goes where in `count` images. Objects are listed image by image, each image's from back to front."""

    count: int
    index: Tensor
    """For each object, the image that it is in."""
    labels: Tensor
    boxes: Tensor
    points: Tensor
    """Objects x parts x (x, y, state), as `point_array` gives them."""

    @classmethod
    def of(
        cls,
        counts: Sequence[int],
        labels: NDArray[np.int64],
        boxes: NDArray[np.float32],
        points: NDArray[np.float32] | None = None,
    ) -> Self:
        """A layout with `counts[i]` objects in image i."""
        index = np.repeat(np.arange(len(counts), dtype=np.int64), counts)
        boxes = np.maximum(boxes, _LEAST_BOX)
        points = np.empty((len(boxes), 0, 3), np.float32) if points is None else points
        return cls(len(counts), *map(torch.from_numpy, (index, labels, boxes, points)))

    def take(self, objects: Tensor | slice) -> Layout:
        """The same images with only some of the objects, or in another order."""
        return Layout(self.count, self.index[objects], self.labels[objects], self.boxes[objects], self.points[objects])

    def to(self, device: torch.device) -> Layout:
        return Layout(self.count, *(send(part, device) for part in (self.index, self.labels, self.boxes, self.points)))


@dataclass(frozen=True)
class Batch:
    images: Tensor
    """From -1 to 1."""
    layout: Layout
    sources: Tensor
    """Each image's place in the data set."""
    captions: Sequence[Sequence[str]] = ()
    """Each image's, in a random order."""
    text_vectors: Tensor | None = None
    """One of each image's, if all have some."""
    object_captions: Sequence[Sequence[str]] = ()
    """Each object's own, in a random order."""
    closeups: Closeups | None = None
    extents: Tensor | None = None
    """For each image, the box of the whole photo. What lies outside it is padding."""
    outline: Batch | None = None
    """For a batch on a GPU, its layout and extents on the CPU, with images of no channels."""


class Closeups(NamedTuple):
    """Each object, cut from the original pixels."""

    pixels: Tensor
    regions: Tensor
    """The box that each shows, in fractions of its image. It may reach outside."""

    def take(self, objects: Tensor) -> Closeups:
        return Closeups(self.pixels[objects], self.regions[objects])


class Feed(NamedTuple):
    """How images become batches."""

    size: tuple[int, int]
    """Width and height, or (0, 0) for batches of text alone."""
    batch_size: int
    flip: bool = False
    zoom: float = 1
    squash: bool = False
    """Stretch an image to the shape of the canvas, where otherwise it would be cut."""
    least: int = 1
    """The fewest images that one process can learn from."""
    pixels: bool = True
    """False gives the layouts of the same cuts, with images of no channels."""
    captioned: bool = False
    """Take only the images that have a caption."""
    closeup: int = 0
    """The side of each object's closeup, or 0 for none."""
    margin: float = 0
    """By which share of a box its closeup reaches past each side."""
    busy: bool = False
    """Take an image with many objects more often."""
    padded: bool = False
    """Never enlarge an image past the canvas's longer side to cover it, but pad it. And cut it around an object."""

    def scaled(self, size: tuple[int, int]) -> tuple[int, int]:
        """The size at which an image of this size is cut."""
        canvas = round(self.size[0] * self.zoom), round(self.size[1] * self.zoom)
        return canvas if self.squash else cover(size, canvas, self.padded)


class _Pick(NamedTuple):
    """An image, and the arguments of `cut_view` for it."""

    image: int
    position: tuple[float, float] = (0.5, 0.5)
    mirror: bool = False


def turns_of(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """How often a `busy` feed takes each image in one pass, given their numbers of objects."""
    return np.round(counts / max(counts.mean(), 1)).clip(1, 4).astype(np.int64)


@lru_cache(maxsize=2)
def _shuffle(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


class Batches:
    """The training images. A batch is a pure function of the seed and the step, so resuming needs no state.

    Of several processes, each takes its own part of every batch: `part` is its rank and their number.
    """

    def __init__(
        self,
        data: Dataset,
        spec: DataSpec,
        cache: Path,
        feed: Feed,
        *,
        seed: int = 0,
        part: tuple[int, int] = (0, 1),
        device: torch.device | str = "cpu",
        decoded: Callable[[float], object] = lambda share: None,
    ) -> None:
        self._data, self._size, self._seed, self._mirrored = data, feed.size, seed, spec.mirrored
        self._flip = feed.flip and spec.flippable
        self._device, (self._rank, self._ranks) = torch.device(device), part
        self._own = max(math.ceil(feed.batch_size / self._ranks), feed.least)
        sizes = [feed.scaled(sample.size) for sample in data]
        self._images = ImageCache(data, sizes, spec.channels, cache, decoded) if all(feed.size) else None
        numbers = {name: number for number, name in enumerate(spec.labels)}
        objects = [obj for sample in data for obj in sample.scene.objects]
        self._starts = np.cumsum([0, *(len(sample.scene.objects) for sample in data)])
        self._boxes = np.array([obj.box for obj in objects], dtype=np.float32).reshape(-1, 4)
        self._labels = np.array([numbers[str(obj.label)] for obj in objects], dtype=np.int64)
        self._points = point_array(objects, spec.keypoints)
        self._captions = [obj.captions for obj in objects]
        self._channels = spec.channels if feed.pixels else 0
        self._aimed, self._closeups = feed.padded, None
        self._regions = self._boxes + feed.margin * self._boxes[:, [2, 3, 2, 3]] * np.array([-1, -1, 2, 2], np.float32)
        if feed.closeup:
            regions = np.split(self._regions, self._starts[1:-1])
            self._closeups = closeups(data, regions, feed.closeup, spec.channels, cache, decoded)
        turns = turns_of(np.diff(self._starts)) if feed.busy else 1
        taken = np.array([not feed.captioned or bool(sample.scene.captions) for sample in data], int)
        self._pool = np.repeat(np.arange(len(data)), taken * turns)

    def __len__(self) -> int:
        """The number of images."""
        return len(self._starts) - 1

    def at(self, step: int) -> Batch:
        """The augmented batch for `step`. Every image has had its turns before any has more."""
        number = step * self._ranks + self._rank
        places = (divmod(number * self._own + i, len(self._pool)) for i in range(self._own))
        chosen = [self._pool[_shuffle(self._seed, epoch, len(self._pool))[place]] for epoch, place in places]
        rng = np.random.default_rng([self._seed, 1, number])
        draws = rng.random((len(chosen), 3)).tolist()
        return self._collate(
            [_Pick(i, (x, y), self._flip and coin < 0.5) for i, (x, y, coin) in zip(chosen, draws, strict=True)], rng
        )

    def survey(self, most: int, batch_size: int) -> Iterator[Batch]:
        """About `most` views of different images, which between them show every label."""
        assert self._images is not None
        counts = np.bincount(self._labels)
        owners = np.repeat(np.arange(len(self)), np.diff(self._starts))
        centres = (self._boxes[:, :2] + self._boxes[:, 2:] / 2).tolist()
        posed_first = np.argsort(~(self._points[:, :, 2] == VISIBLE).any(1), kind="stable")
        picks: dict[_Pick, None] = {}
        for label in np.argsort(counts, kind="stable"):
            for obj in posed_first[self._labels[posed_first] == label][: max(most // (2 * len(counts)), 1)]:
                # An image that has to be cut is cut around the object.
                fits = self._images[owners[obj]].shape[1::-1] == self._size
                picks[_Pick(owners[obj]) if fits else _Pick(owners[obj], tuple(centres[obj]))] = None
        shown = {pick.image for pick in picks}
        rest = [_Pick(image) for image in _shuffle(self._seed, 0, len(self))[:most] if image not in shown]
        chosen = [*picks, *rest[: max(most - len(picks), 0)]]
        rng = np.random.default_rng([self._seed, 2])
        rng.shuffle(chosen)
        for start in range(0, len(chosen), batch_size):
            yield self._collate(chosen[start : start + batch_size], rng)

    def views(self, samples: Sequence[Sample], batch_size: int) -> Iterator[Batch]:
        """These images as they are, in this order, without their scenes' captions."""
        numbers = {sample.digest: number for number, sample in enumerate(self._data)}
        for start in range(0, len(samples), batch_size):
            yield self._pictures([_Pick(numbers[sample.digest]) for sample in samples[start : start + batch_size]])

    def _collate(self, picks: Sequence[_Pick], rng: np.random.Generator) -> Batch:
        samples, shuffler = [self._data[pick.image] for pick in picks], random.Random(int(rng.integers(2**63)))
        captions = [shuffler.sample(texts, len(texts)) for texts in (sample.scene.captions for sample in samples)]
        vectors = [shuffler.choice(list(s.text_vectors)) for s in samples if s.text_vectors is not None]
        pictures = self._pictures(picks)
        return replace(
            pictures,
            captions=captions,
            text_vectors=self._sent(np.stack(vectors)) if len(vectors) == len(picks) else None,
            object_captions=[
                shuffler.sample(texts, len(texts)) if texts else texts for texts in pictures.object_captions
            ],
        )

    def _pictures(self, picks: Sequence[_Pick]) -> Batch:
        sources = send(places := torch.tensor([int(pick.image) for pick in picks]), self._device)
        if self._images is None:
            empty = Layout.of([0] * len(picks), self._labels[:0], self._boxes[:0])
            return Batch(torch.empty(len(picks), 0, 0, 0), empty, sources)
        views, labels, captions, near, regions = [], [], list[list[str]](), [], []
        for image, position, mirror in picks:
            objects = slice(self._starts[image], self._starts[image + 1])
            boxes, points = self._boxes[objects], self._points[objects]
            whole = self._images[image][:, :, : self._channels]
            if self._aimed:
                position = aimed(position, boxes, whole.shape[1::-1], self._size)
            view = cut_view(whole, boxes, self._size, position, mirror, points, self._mirrored)
            views.append(view)
            labels.append(self._labels[objects][view.kept])
            captions += itertools.compress(self._captions[objects], view.kept)
            if self._closeups is not None:
                near.append(self._closeups[objects][view.kept][:, :, :: -1 if mirror else 1])
                regions.append(view.placed(self._regions[objects][view.kept]))
        boxes, points = np.concatenate([v.boxes for v in views]), np.concatenate([v.points for v in views])
        layout = Layout.of(list(map(len, labels)), np.concatenate(labels), boxes, points)
        extents = torch.from_numpy(np.concatenate([view.placed(_WHOLE) for view in views])) if self._aimed else None
        outline = Batch(torch.empty(len(picks), 0, *self._size[::-1]), layout, places, extents=extents)
        return Batch(
            self._scaled(np.stack([view.pixels for view in views])),
            layout.to(self._device),
            sources,
            object_captions=captions,
            closeups=Closeups(self._scaled(np.concatenate(near)), self._sent(np.concatenate(regions)))
            if near
            else None,
            extents=None if extents is None else send(extents, self._device),
            outline=None if sources.is_cpu else outline,
        )

    def _sent(self, values: np.ndarray) -> Tensor:
        return send(torch.from_numpy(values), self._device)

    def _scaled(self, levels: NDArray[np.uint8]) -> Tensor:
        return signed(self._sent(levels).permute(0, 3, 1, 2).contiguous())
