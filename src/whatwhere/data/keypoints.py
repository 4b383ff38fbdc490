"""Keypoints as arrays, and which part becomes which in a mirror."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from whatwhere.scene import SceneObject

VISIBLE, HIDDEN, OPEN = 1, 0, -1
"""The third number of a point. An open part was not annotated, or is left to the model."""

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


def mirror_order(parts: Sequence[str], declared: Iterable[tuple[str, str]] = ()) -> list[int]:
    """For each part, the one that takes its place in a mirror image. Empty if that cannot be told.

    Declared pairs come first. Else names tell, as `left_eye`, `r ankle` and `LWrist` do and numbers do not.
    """
    partners: Mapping[str, str] = {a: b for pair in declared for a, b in (pair, pair[::-1])}
    if any(name.isdigit() and name not in partners for name in parts):
        return []
    numbers = {name.casefold(): number for number, name in enumerate(parts)}

    def partner(name: str) -> str:
        swaps = (name[: side.start()] + _OTHER[side[0].lower()] + name[side.end() :] for side in _SIDE.finditer(name))
        return partners.get(name) or next((swap for swap in swaps if swap.casefold() in numbers), name)

    return [numbers.get(partner(name).casefold(), number) for number, name in enumerate(parts)]
