"""The rows of YOLO label files: a class, then a box, a polygon or a pose, and perhaps a confidence."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from whatwhere.data.reading.records import PIXELS_FROM, Corners, corners_around, in_pixels
from whatwhere.errors import WhatwhereError

Reading = Literal["polygon", "pose"]

BOX = 5  # The most numbers that a plain box has: four and a confidence.
_ROUNDING = 1e-3
_MOSTLY = 0.9  # Annotators put a few keypoints just outside the box.


class Row(NamedTuple):
    """One line of a label file."""

    path: Path
    line: int
    class_id: int
    values: Sequence[float]


def guess_reading(rows: Sequence[Row]) -> Reading:
    """What a data set's long rows are, where nothing states it. If they could be either, stop and ask."""
    long = [row for row in rows if len(row.values) > BOX]
    if not long:
        return "polygon"
    values = [row.values for row in long]
    if any(has_flags(row) and 2 in row[6::3] for row in values):  # No corner of a polygon lies at 2.
        return "pose"
    flagged = all(has_flags(row) for row in values)
    steps = [step for step in (3, 2) if (flagged and step == 3) or _points_in_boxes(values, step)]
    if not steps:
        return "polygon"
    if any(len(row) % 2 for row in values):
        return "pose"
    shape = f"[{(len(values[0]) - 4) // steps[0]}, {steps[0]}]"
    raise WhatwhereError(
        f"{long[0].path}:{long[0].line}: rows of {len(values[0]) + 1} numbers could be polygons or poses. "
        f"State which in data.yaml: 'task: segment' for polygons, or 'kpt_shape: {shape}' for keypoints."
    )


def has_flags(values: Sequence[float]) -> bool:
    """Whether a box is followed by x, y, visibility for each keypoint, and perhaps a confidence."""
    return len(values) >= 7 and (len(values) - 4) % 3 < 2 and all(flag in (0, 1, 2) for flag in values[6::3])


def _points_in_boxes(rows: Sequence[Sequence[float]], step: int) -> bool:
    """Whether the rows make sense as boxes within the image, each with as many keypoints inside it."""
    if len({len(row) for row in rows}) > 1 or (len(rows[0]) - 4) % step:
        return False
    inside = []
    for row in rows:
        x0, y0, x1, y1 = _centred(row)
        fits = min(x0, y0) > -0.05 and max(x1, y1) < 1.05
        points = zip(row[4::step], row[5::step], strict=True)
        inside += [fits and max(x0 - x, x - x1, y0 - y, y - y1) < _ROUNDING for x, y in points if x > 0 or y > 0]
    return sum(inside) >= _MOSTLY * len(inside)


def _centred(values: Sequence[float]) -> Corners:
    x, y, width, height = values[:4]
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def corners_of(row: Row, reading: Reading) -> Corners:
    """The box of a row, in fractions. Pixels are refused."""
    values = row.values
    polygon = reading == "polygon" and len(values) > BOX
    x0, y0, x1, y1 = corners_around(values[: len(values) // 2 * 2]) if polygon else _centred(values)
    if PIXELS_FROM < max(abs(x1 - x0), abs(y1 - y0)) < math.inf:
        raise in_pixels(f"{row.path}:{row.line}", values[:4], "YOLO")
    return x0, y0, x1, y1
