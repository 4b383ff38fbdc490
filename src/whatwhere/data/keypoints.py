"""Keypoints as arrays, and which part becomes which in a mirror."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from whatwhere.scene import SceneObject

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


def filled_in(
    obj: SceneObject,
    parts: Sequence[str],
    corners: NDArray[np.float64],
    places: NDArray[np.float64],
    visible: NDArray[np.bool_],
) -> SceneObject:
    """`obj`, with what it leaves open taken from a pose. A part that lies outside the image is hidden."""
    corner = corners[0].clip(0, 1 - LEAST_SIDE).round(4)
    extent = (corners[1].clip(corner + LEAST_SIDE, 1).round(4) - corner).round(4)
    shown = visible & ((places >= 0) & (places <= 1)).all(1)
    rows = zip(parts, places.round(4).tolist(), shown, strict=True)
    made = {name: tuple(place) if there else None for name, place, there in rows}
    box = obj.box or (*corner.tolist(), *extent.tolist())
    return obj.model_copy(update={"box": box, "keypoints": made | (obj.keypoints or {})})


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
