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
    window: tuple[float, ...] = (0, 0, 1, 1)
    """The part of the image that it shows, as a box. In a mirror image, the width is negative."""

    def placed(self, boxes: NDArray[np.float32]) -> NDArray[np.float32]:
        """Boxes of the whole image in fractions of the view, and not clipped."""
        start, extent = (boxes[:, :2] - self.window[:2]) / self.window[2:], boxes[:, 2:] / self.window[2:]
        return np.concatenate([np.minimum(start, start + extent), np.abs(extent)], axis=1, dtype=np.float32)


def in_mirror(
    boxes: NDArray[np.float32], points: NDArray[np.float32], mirrored: Sequence[int]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Boxes and their keypoints, with left and right exchanged."""
    boxes, points = boxes.copy(), points[:, list(mirrored)] if len(mirrored) else points.copy()
    boxes[:, 0] = 1 - boxes[:, 0] - boxes[:, 2]
    np.subtract(1, points[:, :, 0], out=points[:, :, 0], where=points[:, :, 2] == VISIBLE)
    return boxes, points


def cover(size: tuple[int, int], canvas: tuple[int, int], padded: bool = False) -> tuple[int, int]:
    """The smallest size with the aspect ratio of `size` that covers `canvas`. If `padded`, it is at most as long."""
    scale = max(canvas[0] / size[0], canvas[1] / size[1])
    scale = min(scale, max(canvas) / max(size)) if padded else scale
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def aimed(
    position: tuple[float, float], boxes: NDArray[np.float32], whole: Sequence[int], size: tuple[int, int]
) -> tuple[float, float]:
    """The `position` nearest to the given one at which a cut of `size` holds a box, or as much of it as fits."""
    if not len(boxes) or tuple(whole) == size:
        return position
    start, room = boxes[:, :2] * whole, np.maximum(np.subtract(whole, size), 1)
    ends = np.sort([start + boxes[:, 2:] * whole - size, start], axis=0) / room
    choices = np.clip(position, *ends).clip(0, 1)
    chosen = np.abs(choices - position).sum(1).argmin()
    # An image that is padded lies against the side that the box is nearer to, so a cut-off object stays at an edge.
    sides = (boxes[chosen, :2] + boxes[chosen, 2:] / 2).round()
    x, y = np.where(np.less(whole, size), sides, choices[chosen]).tolist()
    return x, y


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

    Where the image is too small, its edge is repeated.
    `points` is as `point_array` gives it, and `mirrored` says which part becomes which in a mirror.
    """
    kept = np.ones(len(boxes), dtype=bool)
    points = np.empty((len(boxes), 0, 3), np.float32) if points is None else points.copy()
    places, visible = points[:, :, :2], points[:, :, 2] == VISIBLE
    whole, left, top = np.array(pixels.shape[1::-1]), 0, 0
    if pixels.shape[1::-1] != size:
        spare = whole - size
        left, top = offset = np.sign(spare) * np.minimum(np.multiply(position, abs(spare) + 1).astype(int), abs(spare))
        if spare.min() < 0:
            pixels = pixels.take(top + np.arange(size[1]), 0, mode="clip").take(
                left + np.arange(size[0]), 1, mode="clip"
            )
        else:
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
    window = np.divide([left + mirror * size[0], top, -size[0] if mirror else size[0], size[1]], np.tile(whole, 2))
    return View(pixels, boxes, kept, points[kept], tuple(window))
