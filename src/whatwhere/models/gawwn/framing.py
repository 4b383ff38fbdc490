"""Between a pose and its box."""

import numpy as np
from numpy.typing import NDArray

from whatwhere.data.keypoints import VISIBLE

Array = NDArray[np.float32]
"""Points are parts x (x, y, state). Margins are (start and end) x (x and y), as shares of the box's sides."""

_MOST_MARGIN = 0.4


def _extent(points: Array) -> Array:
    """The top left and bottom right of the visible points, of which there must be one."""
    places = points[points[:, 2] == VISIBLE, :2]
    return np.stack([places.min(0), places.max(0)])


def usual_margins(boxes: Array, poses: Array) -> Array:
    """The median gaps between the edges of a box and the outermost of its points."""
    gaps = [
        np.stack([start - box[:2], box[:2] + box[2:] - end]) / box[2:]
        for box, points in zip(boxes, poses, strict=True)
        if (points[:, 2] == VISIBLE).any()
        for start, end in [_extent(points)]
    ]
    return np.median(gaps, axis=0).clip(0, _MOST_MARGIN) if gaps else np.zeros((2, 2), np.float32)


def box_around(points: Array, margins: Array) -> Array:
    start, end = _extent(points)
    sides = (end - start) / (1 - margins.sum(0))
    return np.concatenate([start - margins[0] * sides, sides])


def fit_into(box: Array, poses: Array, given: NDArray[np.bool_], margins: Array) -> Array:
    """Of several poses, take the one that comes nearest to filling `box`, and stretch it until it does.

    The `given` parts stay where they are, and the others keep their order among them along each axis.
    """
    room = np.stack([box[:2] + margins[0] * box[2:], box[:2] + (1 - margins[1]) * box[2:]])
    points = min(poses, key=lambda pose: float(np.abs(_extent(pose) - room).sum())).copy()
    visible, extent = points[:, 2] == VISIBLE, _extent(points)
    for axis in range(2):
        (first, last), (start, end) = extent[:, axis], room[:, axis]
        pinned = np.unique(points[visible & given, axis]).tolist()
        knots = {place: place for place in pinned}
        knots.setdefault(float(first), min([start, *pinned]))
        knots.setdefault(float(last), max([end, *pinned]))
        old, new = zip(*sorted(knots.items()), strict=True)
        moved = np.interp(points[visible & ~given, axis], old, new)
        points[visible & ~given, axis] = moved.clip(box[axis], box[axis] + box[axis + 2])
    return points
