"""Where two pictures differ."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from whatwhere.evaluation.section import figure
from whatwhere.scene import SceneObject


def _covered(objects: Iterable[SceneObject], size: tuple[int, int]) -> NDArray[np.bool_]:
    mask = np.zeros(size[::-1], bool)
    for obj in objects:
        left, top, right, bottom = np.rint(np.reshape(obj.box or (), (2, 2)).cumsum(0) * size).astype(int).ravel()
        mask[top:bottom, left:right] = True
    return mask


def change(pairs: Iterable[tuple[Image.Image, Image.Image, Sequence[SceneObject]]]) -> dict[str, float | None]:
    """The mean difference of a pixel, from 0 to 255, `inside` the objects' boxes and `outside` them."""
    sums, counts = np.zeros(2), np.zeros(2)
    for first, second, objects in pairs:
        gaps = np.abs(np.asarray(first.convert("RGB"), float) - np.asarray(second.convert("RGB"))).mean(2)
        places = _covered(objects, first.size).ravel().astype(int)
        sums, counts = sums + np.bincount(places, gaps.ravel(), 2), counts + np.bincount(places, minlength=2)
    outside, inside = (figure(total / count) if count else None for total, count in zip(sums, counts, strict=True))
    return {"inside": inside, "outside": outside}
