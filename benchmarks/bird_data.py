"""CUB's whole photos and crops as a square model sees them, split as for the `birds` model."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import whatwhere
from benchmarks.poses import Poses, as_poses
from whatwhere import Model, Scene, SceneObject
from whatwhere.data.dataset import Sample
from whatwhere.data.feeding.augment import View, cover, cut_view
from whatwhere.data.holdout import resplit
from whatwhere.data.keypoints import point_array

SIDE = 128
HELD_OUT_SHARE = 0.1
WHOLE, CROPS = "whole photos", "crops"
ENDS = ("beak", "tail")


class Bird:
    """One annotation, in the square of its photo that is most nearly centred on the box. What is cut off is hidden."""

    def __init__(self, sample: Sample, source: str, parts: Sequence[str]) -> None:
        self.sample, self.source, self.parts = sample, source, parts
        self.name, self.captions = sample.path.stem, sample.scene.captions
        self.species = sample.scene.objects[0].label
        self._size = cover(sample.size, (SIDE, SIDE))

    def _cut(self, pixels: NDArray[np.uint8]) -> View:
        (obj,) = self.sample.scene.objects
        boxes, size = np.array([obj.box], np.float32), np.array(self._size)
        corner = (boxes[0, :2] + boxes[0, 2:] / 2) * size - SIDE / 2
        position = (corner / np.maximum(size - SIDE, 1)).clip(0, 1)
        return cut_view(pixels, boxes, (SIDE, SIDE), tuple(position), points=point_array([obj], self.parts))

    @cached_property
    def _annotation(self) -> View:
        return self._cut(np.empty((*self._size[::-1], 0), np.uint8))

    @property
    def box(self) -> NDArray[np.float32]:
        return self._annotation.boxes[0]

    @cached_property
    def pose(self) -> Poses:
        return as_poses(self._annotation.points[0])

    @property
    def image(self) -> Image.Image:
        scaled = self.sample.image.convert("RGB").resize(self._size, Image.Resampling.LANCZOS)
        return Image.fromarray(self._cut(np.asarray(scaled)).pixels)

    def shows(self, *parts: str) -> bool:
        return not np.isnan(self.pose[[self.parts.index(part) for part in parts]]).any()

    def posed(self, only: Sequence[str] = ()) -> SceneObject:
        """The box and every part, or `only` those parts and no box."""
        places = zip(self.parts, self.pose.tolist(), strict=True)
        points = {part: None if np.isnan(x) else (x, y) for part, (x, y) in places}
        if only:
            return SceneObject(keypoints={part: points[part] for part in only})
        return SceneObject(box=self.box.tolist(), keypoints=points)

    def scene(self, seed: int, only: Sequence[str] = ()) -> Scene:
        """`posed`, with the bird's first caption if it has any."""
        return Scene(seed=seed, caption=self.captions[0] if self.captions else None, objects=[self.posed(only)])


class Birds(NamedTuple):
    training: list[Bird]
    held_out: list[Bird]

    @property
    def parts(self) -> Sequence[str]:
        return self.training[0].parts

    def as_seen_by(self, model: Model) -> Birds:
        """The images that `model` was trained on, and the birds that it saw neither as a whole photo nor as a crop."""
        digests, birds = set(model.header.provenance.image_hashes), self.training + self.held_out
        training = [bird for bird in birds if bird.sample.digest in digests]
        seen = {bird.name for bird in training}
        return Birds(training, [bird for bird in birds if bird.name not in seen])


def read_birds(cub: Path, crops: Path) -> Birds:
    data = resplit(whatwhere.read_dataset(cub, crops), HELD_OUT_SHARE)
    parts, folder = data.keypoints, crops.resolve()
    birds = [Bird(sample, CROPS if sample.path.resolve().is_relative_to(folder) else WHOLE, parts) for sample in data]
    return Birds(*([bird for bird in birds if (bird.sample.split == "train") == side] for side in (True, False)))


def poses_of(birds: Iterable[Bird]) -> Poses:
    return np.stack([bird.pose for bird in birds])


def boxes_of(birds: Iterable[Bird]) -> NDArray[np.float32]:
    return np.stack([bird.box for bird in birds])


def spaced(birds: Sequence[Bird], most: int) -> list[Bird]:
    """At most so many whole photos and as many crops, evenly spaced through each."""
    groups = [[bird for bird in birds if bird.source == source] for source in (WHOLE, CROPS)]
    return [group[n] for group in groups for n in np.linspace(0, len(group), min(most, len(group)), False, dtype=int)]
