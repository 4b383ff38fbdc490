"""Layouts are learned and made in the usual view, and then follow the camera of the picture that they are for."""

import numpy as np

from whatwhere.models.layouts.boxes import sides, touching
from whatwhere.models.layouts.dice import Floats


class Camera:
    """One that never moves. Boxes are left, top, right and bottom, along the first axis."""

    def shifts(self, points: Floats) -> Floats:
        """The way from each point of the picture to its place in the usual view. The first axis is x and y."""
        return np.zeros_like(points)

    def _edge_shifts(self, boxes: Floats) -> Floats:
        x, y = (boxes[:2] + boxes[2:]) / 2
        shifts = self.shifts(np.array([[boxes[0], x, boxes[2], x], [y, boxes[1], y, boxes[3]]]))
        return shifts[[0, 1, 0, 1], range(4)]

    def to_usual(self, boxes: Floats) -> Floats:
        return boxes if self is STILL else _inside(boxes + self._edge_shifts(boxes), boxes)

    def from_usual(self, boxes: Floats) -> Floats:
        return boxes if self is STILL else _inside(boxes - self._edge_shifts(boxes - self._edge_shifts(boxes)), boxes)


STILL = Camera()


def _inside(moved: Floats, before: Floats) -> Floats:
    """Pushed back into the picture. A box that an edge cut off stays at that edge."""
    first, last = touching(before).reshape(2, 2, -1) > 0
    extent = np.where(first & last, sides(before), sides(moved).clip(sides(before) / 2, 1))
    start = np.where(first, before[:2], np.where(last, before[2:] - extent, moved[:2])).clip(0, 1 - extent)
    return np.concatenate([start, start + extent])
