"""Which objects can be seen. One that is mostly hidden is better left out than drawn without a label."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from whatwhere.nn.composite import Patch
from whatwhere.pixels import LEVELS_PER_UNIT, Canvas
from whatwhere.scene import Point, SceneObject

LEAST_SEEN = 0.5
"""The share of a drawn object that must show."""
MOST_BURIED = 0.25
"""The share of a real object's box that drawn ones may cover."""

_FAINT = 4 / LEVELS_PER_UNIT  # A smaller change of colour cannot be seen.
_LEAST_CHANGED = 0.02  # Of a patch's pixels.
_GRID = (512, 512)  # On which boxes alone are compared.


class Visibility(NamedTuple):
    places: list[int]
    """Those of the objects that are to be drawn."""
    objects: list[SceneObject]
    """The labels: what was beneath, and then those objects. A keypoint that another object covers is hidden."""


def stands_out(patch: Patch, beneath: Canvas) -> bool:
    """Whether laying a patch on its window of the background would change that to the eye."""
    change = np.abs(patch.colour - patch.opacity * beneath).max(0)
    return bool(np.count_nonzero(change > _FAINT) >= _LEAST_CHANGED * change.size)


def _solid(obj: SceneObject, size: tuple[int, int]) -> Patch:
    """An object's box as an opaque patch, of at least one pixel."""
    assert obj.box is not None
    left, top = (min(math.floor(start * side + 0.5), side - 1) for start, side in zip(obj.box[:2], size, strict=True))
    width = max(min(round((obj.box[0] + obj.box[2]) * size[0]), size[0]) - left, 1)
    height = max(min(round((obj.box[1] + obj.box[3]) * size[1]), size[1]) - top, 1)
    opacity = np.broadcast_to(np.float32(1), (height, width))
    return Patch(top, left, opacity[None], opacity)


def _uncovered(obj: SceneObject, clear: NDArray[np.float32]) -> SceneObject:
    if not obj.keypoints:
        return obj
    height, width = clear.shape

    def shows(point: Point) -> bool:
        return bool(clear[min(int(point[1] * height), height - 1), min(int(point[0] * width), width - 1)] >= 0.5)

    points = {name: point if point and shows(point) else None for name, point in obj.keypoints.items()}
    return obj.model_copy(update={"keypoints": points})


def _overlap(one: Patch, other: Patch) -> bool:
    return all(a.start < b.stop and b.start < a.stop for a, b in zip(one.window, other.window, strict=True))


def seen_by_opacity(
    objects: Sequence[SceneObject],
    patches: Sequence[Patch | None],
    size: tuple[int, int],
    beneath: Sequence[SceneObject] = (),
) -> Visibility:
    """Leave out the objects that have no patch, that later ones mostly hide, or that would bury one `beneath`.

    It goes from front to back, so an object that is left out hides nothing.
    """
    clear = np.ones(size[::-1], np.float32)
    real = [_solid(obj, size) for obj in beneath]
    kept: dict[int, SceneObject] = {}
    for place in reversed(range(len(objects))):
        if (patch := patches[place]) is None:
            continue
        window, opacity = clear[patch.window], patch.opacity.clip(0)
        if (showing := window * opacity).sum() < LEAST_SEEN * opacity.sum():
            continue
        labelled, before = _uncovered(objects[place], clear), window.copy()
        window -= showing
        if any(_overlap(patch, box) and clear[box.window].mean() < 1 - MOST_BURIED for box in real):
            window[:] = before
        else:
            kept[place] = labelled
    return Visibility(list(reversed(kept)), [*(_uncovered(obj, clear) for obj in beneath), *reversed(kept.values())])


def seen_by_boxes(objects: Sequence[SceneObject], beneath: Sequence[SceneObject] = ()) -> Visibility:
    """As `seen_by_opacity`, where each object is taken to fill its box."""
    return seen_by_opacity(objects, [_solid(obj, _GRID) for obj in objects], _GRID, beneath)
