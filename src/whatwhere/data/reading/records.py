"""What a format's reader yields: annotations as they are written, before anything is checked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whatwhere.data.dataset import AttributeGroups, Classes, Split
from whatwhere.errors import WhatwhereError

Corners = tuple[float, float, float, float]
"""x and y of one corner of a box, then of the opposite one."""

NO_CORNERS: Corners = (math.nan,) * 4
"""Stands for a box whose numbers are missing."""

UNNAMED = "object"
"""The label of objects in a file that gives none."""

PIXELS_FROM = 2
"""No box is twice as large as its image, so a longer side is not a fraction."""


Points = tuple[tuple[str, tuple[float, float] | None], ...]
"""Every part of an object by name, with its x and y, or `None` where it is hidden or was not annotated."""


class RawBox(NamedTuple):
    """One object, with its place in the file for reports."""

    label: str
    corners: Corners
    line: int | None = None
    place: str = ""
    """Where it is in a file that has no useful lines, such as `annotation 12`."""
    points: Points = ()
    """In the same units as the corners."""
    captions: tuple[str, ...] = ()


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
    omits_empty: bool = False
    """Whether the format lists only boxes, so that an image that is not listed but lies with these is a background."""
    unknown: bool = False
    """Whether the image has objects that the file does not give, so that it is no background."""
    drawn: bool = False
    """Whether its objects name only the keypoints that were drawn, and not every part of their kind."""
    line: int | None = None
    """Where the file names the image."""
    partial: bool = False
    """Whether the file repeats some labels of a fuller one, as COCO's keypoint files do."""
    guessed: bool = False
    """Whether the boxes have scores, as a detector's do. Such a file counts only where no other gives boxes."""
    attributes: AttributeGroups = ()
    """The groups that the file's labels are made of."""
    mirrored: tuple[tuple[str, str], ...] = ()
    classes: Classes = ()
    kind: str = ""
    """This, `mirrored` and `classes` are as in `Sample`."""
    crop: Corners | None = None
    """The part of the upright image that is the sample, in pixels. It may reach past the edges."""
    text_vectors: NDArray[np.float32] | None = None
    nearby: bool = False
    """Whether the image lies with the file, so that a namesake in a data set next to it is another picture."""
    at_size: Callable[[Record, tuple[int, int]], Record] | None = None
    """Completes a record whose boxes depend on the width and height of the image."""


def number(value: Any) -> float:
    """A number from a file. Anything else gives NaN, which is reported when the box is checked."""
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        return math.nan


def text(value: Any) -> str:
    """A name from a JSON file. A number is taken as its text, and anything else as no name."""
    return str(value).strip() if isinstance(value, str | int | float) else ""


def flat_points(points: Any) -> list[float]:
    """x, y, x, y, ... from a list of pairs. Nothing if it is anything else."""
    if not isinstance(points, list) or not all(isinstance(point, list) and len(point) == 2 for point in points):
        return []
    return [number(value) for point in points for value in point]


def corners_of_xywh(box: Any) -> Corners:
    """The corners of a list of x, y, width, height."""
    if not isinstance(box, list) or len(box) != 4:
        return NO_CORNERS
    x, y, width, height = map(number, box)
    return x, y, x + width, y + height


def in_pixels(place: str, box: Sequence[float], form: str) -> WhatwhereError:
    """The error for a box in pixels, in a format that is in fractions."""
    return WhatwhereError(
        f"{place}: {' '.join(f'{value:g}' for value in box)} looks like pixels, but {form} "
        "coordinates are fractions of the image, from 0 to 1. Divide them by the image's width and height."
    )


def corners_around(points: Sequence[float]) -> Corners:
    """The box around x, y, x, y, ..."""
    if len(points) < 4 or math.isnan(sum(points)):
        return NO_CORNERS
    xs, ys = points[0::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)
