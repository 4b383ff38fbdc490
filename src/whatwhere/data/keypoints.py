"""Keypoints as arrays, and which part becomes which in a mirror."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from whatwhere.scene import Box, Point, SceneObject

VISIBLE, HIDDEN, OPEN = 1, 0, -1
"""The third number of a point. An open part was not annotated, or is left to the model."""
LEAST_SIDE = 0.01
"""Of a box that a model chooses."""

_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])|(?-i:(?<![A-Za-z])[LlRr](?=[A-Z][a-z]))", re.IGNORECASE)
_OTHER = {"left": "right", "right": "left", "l": "r", "r": "l"}


def point_array(objects: Sequence[SceneObject], parts: Sequence[str]) -> NDArray[np.float32]:
    """Objects x parts x (x, y, state). Where a part is not visible, x and y are 0."""
    points = np.zeros((len(objects), len(parts), 3), np.float32)
    points[:, :, 2] = OPEN
    for row, obj in zip(points, objects, strict=True) if parts else ():
        if given := obj.keypoints:
            for number, name in enumerate(parts):
                if name in given:
                    row[number] = (0, 0, HIDDEN) if (point := given[name]) is None else (*point, VISIBLE)
    return points


def clipped_box(corners: NDArray[np.float64]) -> Box:
    """The part of the box between two corners that is in the image, or a sliver at its edge."""
    x, y = corner = corners[0].clip(0, 1 - LEAST_SIDE).round(4)
    width, height = (corners[1].clip(corner + LEAST_SIDE, 1).round(4) - corner).round(4)
    return float(x), float(y), float(width), float(height)


def shown(point: Point | None) -> Point | None:
    """A part that lies outside the image is hidden."""
    return point if point and 0 <= min(point) <= max(point) <= 1 else None


def mirror_order(parts: Sequence[str], declared: Iterable[tuple[str, str]] = ()) -> list[int]:
    """For each part, the one that takes its place in a mirror image. Empty if that cannot be told.

    Declared pairs come first. Else names tell, as `left_eye`, `r ankle` and `LWrist` do and `7` or `kp_7` do not.
    """
    partners: Mapping[str, str] = {a: b for pair in declared for a, b in (pair, pair[::-1])}
    numbers = {name.casefold(): number for number, name in enumerate(parts)}

    def partner(name: str) -> str:
        swaps = (name[: side.start()] + _OTHER[side[0].lower()] + name[side.end() :] for side in _SIDE.finditer(name))
        return partners.get(name) or next((swap for swap in swaps if swap.casefold() in numbers), name)

    order = [numbers.get(partner(name).casefold(), number) for number, name in enumerate(parts)]
    # `kp_3` may be either side's, while `left_toe_3` has found its partner.
    lone = (name for number, name in enumerate(parts) if order[number] == number and name not in partners)
    return [] if any(name[-1].isdigit() for name in lone) else order
