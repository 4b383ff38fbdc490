"""What `compact` measures of a data set before it trains, to choose the parts that it needs."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from whatwhere.data.bulk import in_threads
from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.spec import SMALL

_IMAGES, _SIDE = 24, 64
_LEAST_CLUTTER, _LEAST_PATTERN = 0.004, 0.015  # In fractions of the range from black to white.
_TWO_TONED = 0.77
_WORTH_CLOSEUPS = 1.5


def _background(sample: Sample) -> NDArray[np.float32]:
    """A grey thumbnail less its mean, with NaN in and just around the boxes."""
    image = sample.resized((_SIDE, _SIDE), True, Image.Resampling.BOX)
    levels = np.asarray(image, np.float32) / 255
    for x, y, width, height in (np.multiply(obj.box, _SIDE) for obj in sample.scene.objects if obj.box):
        levels[max(int(y - 1), 0) : int(y + height + 2), max(int(x - 1), 0) : int(x + width + 2)] = np.nan
    return levels - np.nansum(levels) / max(int(np.isfinite(levels).sum()), 1)


def _two_toned(levels: torch.Tensor) -> float:
    """The share of the variance that two tones explain (Otsu, 1979): 0.64 for noise, and 0.75 for an even slope."""
    known = levels[levels.isfinite()].sort().values
    if len(known) < 2:
        return 0
    darker = torch.arange(1, len(known))
    return float((known.cumsum(0)[:-1].square() / (darker * (len(known) - darker))).max() / (known.var() + 1e-9))


def kind_of_ground(data: Dataset) -> Literal["plain", "shared", "strewn", "varied"]:
    """Varied, if backgrounds differ by more than half of what they have in common. Shared, if that has a pattern."""
    count = min(len(data), _IMAGES)
    samples = (data[number * len(data) // count] for number in range(count))
    images = torch.from_numpy(np.stack(list(in_threads(_background, samples))))
    common = images.nanquantile(0.5, dim=0)
    if (images - common).abs().nanmean((1, 2)).nanmedian() - common.abs().nanmean() / 2 > _LEAST_CLUTTER:
        return "strewn" if statistics.median(map(_two_toned, images)) > _TWO_TONED else "varied"
    steps = torch.stack([common.diff(dim=0), common.diff(dim=1).T]).abs().nan_to_num()
    return "shared" if steps.mean() > _LEAST_PATTERN else "plain"


def magnification(data: Dataset, canvas: tuple[int, int], sides: Mapping[str, Sequence[float]], room: float) -> float:
    """How many times finer than the canvas the photos are, or 1 if a frame with `room` for a box would gain little.

    `sides` are each label's longer sides on the canvas. A label that is lost there counts however rare it is.
    """
    finer = statistics.median(max(sample.size) / max(canvas) for sample in data)
    many = room / np.quantile(np.concatenate(list(sides.values())), 0.25) >= _WORTH_CLOSEUPS
    lost = min(map(statistics.median, sides.values())) < SMALL
    return round(finer, 2) if finer >= _WORTH_CLOSEUPS and (many or lost) else 1.0
