"""Batches of tensors. A batch holds only real objects, in one flat list, so nothing is padded through a network."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from whatwhere.data.augment import cut_view
from whatwhere.data.cache import ImageCache
from whatwhere.data.dataset import Dataset
from whatwhere.data.spec import DataSpec

_LEAST_BOX = np.array([0, 0, 1e-5, 1e-5], np.float32)  # Warps divide by the width and height.


@dataclass(frozen=True)
class Layout:
    """What goes where in `count` images. Objects are listed image by image, each image's from back to front."""

    count: int
    index: Tensor
    """For each object, the image that it is in."""
    labels: Tensor
    boxes: Tensor

    @classmethod
    def of(cls, counts: Sequence[int], labels: NDArray[np.int64], boxes: NDArray[np.float32]) -> Self:
        """A layout with `counts[i]` objects in image i."""
        index = np.repeat(np.arange(len(counts), dtype=np.int64), counts)
        boxes = np.maximum(boxes, _LEAST_BOX)
        return cls(len(counts), torch.from_numpy(index), torch.from_numpy(labels), torch.from_numpy(boxes))

    def take(self, objects: Tensor | slice) -> "Layout":
        """The same images with only some of the objects, or in another order."""
        return Layout(self.count, self.index[objects], self.labels[objects], self.boxes[objects])

    def to(self, device: torch.device) -> "Layout":
        return Layout(self.count, self.index.to(device), self.labels.to(device), self.boxes.to(device))


@dataclass(frozen=True)
class Batch:
    images: Tensor
    """From -1 to 1."""
    layout: Layout


class _Pick(NamedTuple):
    """An image, and the arguments of `cut_view` for it."""

    image: int
    position: tuple[float, float] = (0.5, 0.5)
    mirror: bool = False


@lru_cache(maxsize=2)
def _shuffle(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


class Batches:
    """The training images. A batch is a pure function of the seed and the step, so resuming needs no state."""

    def __init__(
        self,
        data: Dataset,
        spec: DataSpec,
        cache: Path,
        *,
        batch_size: int,
        seed: int = 0,
        flip: bool = False,
        zoom: float = 1,
        device: torch.device | str = "cpu",
        decoded: Callable[[float], object] = lambda share: None,
    ) -> None:
        self._size, self._batch_size, self._seed, self._flip = spec.size, batch_size, seed, flip
        self._device = torch.device(device)
        canvas = round(spec.size[0] * zoom), round(spec.size[1] * zoom)
        self._images = ImageCache(data, canvas, spec.channels, cache, decoded)
        numbers = {name: number for number, name in enumerate(spec.labels)}
        objects = [obj for sample in data for obj in sample.scene.objects]
        self._starts = np.cumsum([0, *(len(sample.scene.objects) for sample in data)])
        self._boxes = np.array([obj.box for obj in objects], dtype=np.float32).reshape(-1, 4)
        self._labels = np.array([numbers[str(obj.label)] for obj in objects], dtype=np.int64)

    def __len__(self) -> int:
        """The number of images."""
        return len(self._starts) - 1

    def at(self, step: int) -> Batch:
        """The augmented batch for `step`. Every image is used once before any is used again."""
        places = (divmod(step * self._batch_size + i, len(self)) for i in range(self._batch_size))
        chosen = [_shuffle(self._seed, epoch, len(self))[place] for epoch, place in places]
        draws = np.random.default_rng([self._seed, 1, step]).random((len(chosen), 3)).tolist()
        return self._collate(
            [_Pick(i, (x, y), self._flip and coin < 0.5) for i, (x, y, coin) in zip(chosen, draws, strict=True)]
        )

    def survey(self, most: int, batch_size: int) -> Iterator[Batch]:
        """About `most` views of different images, which between them show every label."""
        counts = np.bincount(self._labels)
        owners = np.repeat(np.arange(len(self)), np.diff(self._starts))
        centres = (self._boxes[:, :2] + self._boxes[:, 2:] / 2).tolist()
        picks: dict[_Pick, None] = {}
        for label in np.argsort(counts, kind="stable"):
            for obj in np.flatnonzero(self._labels == label)[: max(most // (2 * len(counts)), 1)]:
                # An image that has to be cut is cut around the object.
                fits = self._images[owners[obj]].shape[1::-1] == self._size
                picks[_Pick(owners[obj]) if fits else _Pick(owners[obj], tuple(centres[obj]))] = None
        shown = {pick.image for pick in picks}
        rest = [_Pick(image) for image in _shuffle(self._seed, 0, len(self))[:most] if image not in shown]
        chosen = [*picks, *rest[: max(most - len(picks), 0)]]
        np.random.default_rng([self._seed, 2]).shuffle(chosen)
        for start in range(0, len(chosen), batch_size):
            yield self._collate(chosen[start : start + batch_size])

    def _collate(self, picks: Sequence[_Pick]) -> Batch:
        views, labels = [], []
        for image, position, mirror in picks:
            objects = slice(self._starts[image], self._starts[image + 1])
            view = cut_view(self._images[image], self._boxes[objects], self._size, position, mirror)
            views.append(view)
            labels.append(self._labels[objects][view.kept])
        layout = Layout.of(list(map(len, labels)), np.concatenate(labels), np.concatenate([v.boxes for v in views]))
        pixels = torch.from_numpy(np.stack([view.pixels for view in views])).to(self._device)
        images = pixels.permute(0, 3, 1, 2).contiguous() / 127.5 - 1
        return Batch(images, layout.to(self._device))
