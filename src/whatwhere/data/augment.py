"""Cutting a canvas out of an image, and mirroring it, with boxes and keypoints kept on their objects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from whatwhere.data.keypoints import HIDDEN, VISIBLE

LEAST_VISIBLE = 0.2
"""An object with less than this share of its box inside the cut is no longer labelled."""


class View(NamedTuple):
    pixels: NDArray[np.uint8]
    boxes: NDArray[np.float32]
    """The boxes that are still in view, in fractions of the view."""
    kept: NDArray[np.bool_]
    """Which of the original boxes those are."""
    points: NDArray[np.float32]
    """Their keypoints. One that is cut away is hidden."""


def in_mirror(
    boxes: NDArray[np.float32], points: NDArray[np.float32], mirrored: Sequence[int]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Boxes and their keypoints, with left and right exchanged."""
    boxes, points = boxes.copy(), points[:, list(mirrored)] if len(mirrored) else points.copy()
    boxes[:, 0] = 1 - boxes[:, 0] - boxes[:, 2]
    np.subtract(1, points[:, :, 0], out=points[:, :, 0], where=points[:, :, 2] == VISIBLE)
    return boxes, points


def cut_view(
    pixels: NDArray[np.uint8],
    boxes: NDArray[np.float32],
    size: tuple[int, int],
    position: tuple[float, float] = (0.5, 0.5),
    mirror: bool = False,
    points: NDArray[np.float32] | None = None,
    mirrored: Sequence[int] = (),
) -> View:
    """Cut `size` (width, height) out of `pixels`. `position` runs from 0, the top left, to 1, the bottom right.

    `points` is as `point_array` gives it, and `mirrored` says which part becomes which in a mirror.
    """
    kept = np.ones(len(boxes), dtype=bool)
    points = np.empty((len(boxes), 0, 3), np.float32) if points is None else points.copy()
    places, visible = points[:, :, :2], points[:, :, 2] == VISIBLE
    whole = np.array(pixels.shape[1::-1])
    if pixels.shape[1::-1] != size:
        left, top = offset = np.minimum(np.multiply(position, whole - size + 1).astype(int), whole - size)
        pixels = pixels[top : top + size[1], left : left + size[0]]
        start, extent = (boxes[:, :2] * whole - offset) / size, boxes[:, 2:] * whole / size
        inside = (start + extent).clip(0, 1) - start.clip(0, 1)
        # A box larger than the view counts as whole when it fills the view.
        kept = inside.prod(1) >= LEAST_VISIBLE * extent.clip(max=1).prod(1)
        boxes = np.concatenate([start.clip(0, 1), inside], axis=1, dtype=np.float32)[kept]
        places[visible] = (places[visible] * whole - offset) / size
        points[((places < 0) | (places > 1)).any(2)] = 0, 0, HIDDEN
    if mirror:
        pixels, (boxes, points) = pixels[:, ::-1], in_mirror(boxes, points, mirrored)
    return View(pixels, boxes, kept, points[kept])
