"""Measures on poses, and the mean poses that a model has to beat."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from whatwhere.data.keypoints import VISIBLE

Poses = NDArray[np.floating]
"""... x parts x (x, y), in fractions of a square picture. A hidden part is NaN."""
Figures = NDArray[np.floating]
"""NaN where there is nothing to measure."""


def as_poses(points: NDArray[np.float32]) -> Poses:
    """From what `point_array` gives."""
    return np.where(points[..., 2:] == VISIBLE, points[..., :2], np.nan)


def known_mean(values: Figures, axis: int | None = None) -> Figures:
    """The mean of what is not NaN. Where all is, the result is too, with no warning."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / (~np.isnan(values)).sum(axis)


def distances(a: Poses, b: Poses) -> Figures:
    return np.linalg.norm(a - b, axis=-1)


def error(guess: Poses, truth: Poses, fallback: Poses) -> Figures:
    """The mean distance over the parts that `truth` shows.

    A part that `guess` hides costs as much as `fallback` is off on it, and at least the mean of the parts that `guess`
    shows. So the result is never below that mean.
    """
    apart = distances(guess, truth)
    charge = np.fmax(distances(fallback, truth), known_mean(apart, -1)[..., None])
    return known_mean(np.where(np.isnan(guess[..., 0]) & ~np.isnan(truth[..., 0]), charge, apart), -1)


def spread(samples: Poses) -> Figures:
    """The mean distance between two of the samples along the first axis, over the parts that both show."""
    return known_mean(np.stack([known_mean(distances(a, b), -1) for a, b in itertools.combinations(samples, 2)]), 0)


def lead(poses: Poses, front: Sequence[int], rear: Sequence[int]) -> Figures:
    """How far the visible `front` parts lie to the right of the visible `rear` ones."""
    return known_mean(poses[..., front, 0], -1) - known_mean(poses[..., rear, 0], -1)


def aligned(template: Poses, poses: Poses, ends: Sequence[int]) -> Poses:
    """`template`, moved, turned and scaled so that its two `ends` fall on those of each pose."""
    source, target = (points[..., 0] + 1j * points[..., 1] for points in (template, poses))
    (start, end), (new_start, new_end) = ([points[..., [part]] for part in ends] for points in (source, target))
    moved = new_start + (source - start) * (new_end - new_start) / (end - start)
    return np.stack([moved.real, moved.imag], -1)


def aligned_by_facing(training: Poses, poses: Poses, ends: Sequence[int], mirrored: Sequence[int]) -> Poses:
    """As `aligned`, from the mean of the training poses once all are mirrored to face as each of `poses` does."""

    def mirror(points: Poses) -> Poses:
        return points[..., mirrored, :] * (-1, 1) + (1, 0)

    sides, asked = (lead(points, ends[:1], ends[1:]) for points in (training, poses))
    rightward = known_mean(np.concatenate([training[sides >= 0], mirror(training[sides < 0])]), 0)
    return aligned(np.where(asked[:, None, None] >= 0, rightward, mirror(rightward)), poses, ends)


def into_boxes(poses: Poses, boxes: NDArray[np.floating]) -> Poses:
    """From fractions of the picture to fractions of each pose's box."""
    return (poses - boxes[:, None, :2]) / boxes[:, None, 2:]


def out_of_boxes(poses: Poses, boxes: NDArray[np.floating]) -> Poses:
    return boxes[:, None, :2] + poses * boxes[:, None, 2:]


def correct_parts(guess: Poses, truth: Poses, boxes: NDArray[np.floating], reach: float = 0.1) -> Figures:
    """1 for a visible part guessed within `reach` times its box's longer side, and else 0. Their mean is the PCK."""
    near = distances(guess, truth) <= reach * boxes[:, 2:].max(1, keepdims=True)
    return np.where(np.isnan(truth[..., 0]), np.nan, near)
