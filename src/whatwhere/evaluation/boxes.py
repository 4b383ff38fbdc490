"""Boxes as arrays of corners: left, top, right, bottom."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from whatwhere.corners import common, intersection_over_union
from whatwhere.data.keypoints import point_array
from whatwhere.scene import Scene

Floats = NDArray[np.float32]


class Truth(NamedTuple):
    """The objects of one image, in fractions of it."""

    corners: Floats
    labels: NDArray[np.int64]
    points: Floats
    """As `point_array` gives them."""

    @classmethod
    def of(cls, scene: Scene, numbers: Mapping[str, int], parts: Sequence[str] = ()) -> Self:
        """Objects whose label has no number are left out."""
        objects = [obj for obj in scene.objects if obj.label in numbers]
        corners = np.array([obj.box for obj in objects], np.float32).reshape(-1, 2, 2).cumsum(1).reshape(-1, 4)
        labels = np.array([numbers[str(obj.label)] for obj in objects], np.int64)
        return cls(corners, labels, point_array(objects, parts))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))


class Found(NamedTuple):
    """What a detector found in one image, in fractions of it, the surest first."""

    corners: Floats
    labels: NDArray[np.int64]
    scores: Floats

    def above(self, score: float) -> Found:
        sure = self.scores >= score
        return Found(self.corners[sure], self.labels[sure], self.scores[sure])


def areas(corners: Floats) -> Floats:
    """0 for a box that is inside out."""
    return common(corners.T, corners.T)


def shared(some: Floats, others: Floats) -> Floats:
    """The area that each of `some` has in common with each of `others`."""
    return common(some.T[:, :, None], others.T[:, None])


def iou(some: Floats, others: Floats) -> Floats:
    """Copied, since NumPy would else run its inner loop over the four corners."""
    return intersection_over_union(some.T.copy()[:, :, None], others.T.copy()[:, None])
