"""What a format's reader yields: annotations as they are written, before anything is checked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whatwhere.data.dataset import AttributeGroups, Split

Corners = tuple[float, float, float, float]
"""x and y of one corner of a box, then of the opposite one."""

NO_CORNERS: Corners = (math.nan,) * 4
"""Stands for a box whose numbers are missing."""


class RawBox(NamedTuple):
    """One object, with its place in the file for reports."""

    label: str
    corners: Corners
    line: int | None = None
    place: str = ""
    """Where it is in a file that has no useful lines, such as `annotation 12`."""


@dataclass(slots=True)
class Record:
    """What one file says about one image."""

    source: Path
    names: tuple[str, ...]
    """What the file calls the image. The first name that is found counts."""
    boxes: Sequence[RawBox] | None = None
    """`None` if the file does not deal in boxes, as with captions and split lists."""
    fractions: bool = False
    """Whether the boxes are in fractions of the image rather than in pixels."""
    size: tuple[float, float] | None = None
    """The width and height that the file declares."""
    captions: Sequence[str] = ()
    split: Split | None = None
    """The split that the file assigns by its contents. This outranks the names of files and folders."""
    own_file: bool = False
    """Whether the format has one file for each image, so that an image without one is a background."""
    partial: bool = False
    """Whether the file repeats some labels of a fuller one, as COCO's keypoint files do."""
    attributes: AttributeGroups = ()
    """The groups that the file's labels are made of."""
    text_vectors: NDArray[np.float32] | None = None


def number(value: Any) -> float:
    """A number from a file. Anything else gives NaN, which is reported when the box is checked."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def corners_around(points: Sequence[float]) -> Corners:
    """The box around x, y, x, y, ..."""
    if len(points) < 4 or math.isnan(sum(points)):
        return NO_CORNERS
    xs, ys = points[0::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)
