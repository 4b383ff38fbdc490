"""Cutting a canvas out of an image, and mirroring it, with the boxes kept on their objects."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LEAST_VISIBLE = 0.2
"""An object with less than this share of its box inside the cut is no longer labelled."""


class View(NamedTuple):
    pixels: NDArray[np.uint8]
    boxes: NDArray[np.float32]
    """The boxes that are still in view, in fractions of the view."""
    kept: NDArray[np.bool_]
    """Which of the original boxes those are."""


def cut_view(
    pixels: NDArray[np.uint8],
    boxes: NDArray[np.float32],
    size: tuple[int, int],
    position: tuple[float, float] = (0.5, 0.5),
    mirror: bool = False,
) -> View:
    """Cut `size` (width, height) out of `pixels`. `position` runs from 0, the top left, to 1, the bottom right."""
    kept = np.ones(len(boxes), dtype=bool)
    whole = np.array(pixels.shape[1::-1])
    if pixels.shape[1::-1] != size:
        left, top = offset = np.minimum(np.multiply(position, whole - size + 1).astype(int), whole - size)
        pixels = pixels[top : top + size[1], left : left + size[0]]
        start, extent = (boxes[:, :2] * whole - offset) / size, boxes[:, 2:] * whole / size
        inside = (start + extent).clip(0, 1) - start.clip(0, 1)
        # A box larger than the view counts as whole when it fills the view.
        kept = inside.prod(1) >= LEAST_VISIBLE * extent.clip(max=1).prod(1)
        boxes = np.concatenate([start.clip(0, 1), inside], axis=1, dtype=np.float32)[kept]
    if mirror:
        pixels, boxes = pixels[:, ::-1], boxes.copy()
        boxes[:, 0] = 1 - boxes[:, 0] - boxes[:, 2]
    return View(pixels, boxes, kept)
