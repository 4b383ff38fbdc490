"""Places that all labels favour, such as the squares of a board."""

import numpy as np

from whatwhere.models.layouts.boxes import touching
from whatwhere.models.layouts.dice import Floats, Ints
from whatwhere.models.layouts.tables import Spots

_REACH, _CLIMBS = 1.5, 3  # In cells.


def anchors(boxes: Floats, anchor: float) -> Floats:
    """The x and y at which each box stands."""
    return np.stack([(boxes[0] + boxes[2]) / 2, boxes[1] + anchor * (boxes[3] - boxes[1])])


def cells(boxes: Floats, anchor: float, side: int) -> Ints:
    """Where each box stands in a square grid, row by row. A box that is cut off is in one more cell, at the end."""
    x, y = (anchors(boxes, anchor) * side).astype(np.int64)
    return np.where(touching(boxes).any(0), side**2, y * side + x)


def summits(density: Floats) -> Floats:
    """For each cell of a square map, the x and y that a few steps uphill lead to (mean shift)."""
    side = len(density)
    middles = np.arange(side) + 0.5
    near = np.exp(-(((middles[:, None] - middles) / _REACH) ** 2) / 2)
    places = np.stack(np.meshgrid(middles, middles))
    step: Floats = (near @ (density * places) @ near / (near @ density @ near)).reshape(2, -1)
    reached = step
    for _ in range(_CLIMBS - 1):
        x, y = reached.astype(np.int64)
        reached = step[:, y * side + x]
    return reached / side


class SpotOdds:
    def __init__(self, spots: Spots | None) -> None:
        self._spots, self._odds = spots, np.append(spots.odds if spots else [], 0) / 10
        self._summits = summits(np.exp(np.divide(spots.odds, 10))) if spots else np.empty((2, 0))

    def __call__(self, boxes: Floats) -> Floats:
        if self._spots is None:
            return np.zeros(boxes.shape[1:])
        return self._odds[cells(boxes, self._spots.anchor, len(self._spots.odds))]

    def drawn_in(self, boxes: Floats) -> Floats:
        """Moved towards their spots, which undoes the blur of the map. One that would touch an edge stays."""
        if self._spots is None:
            return boxes
        places = cells(boxes, self._spots.anchor, len(self._spots.odds))
        way = self._summits.take(places, axis=1, mode="clip") - anchors(boxes, self._spots.anchor)
        moved = boxes + self._spots.pull * np.concatenate([way, way])
        return np.where((touching(boxes) + touching(moved)).any(0), boxes, moved)
