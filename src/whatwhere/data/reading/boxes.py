"""From boxes as they are written to a scene's objects: in fractions of the upright image, clipped and checked."""

import itertools
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from whatwhere.data.dataset import Problem
from whatwhere.data.feeding.augment import LEAST_VISIBLE
from whatwhere.data.images import Crop, ImageInfo
from whatwhere.data.reading.records import Corners, Points, Record
from whatwhere.errors import WhatwhereError
from whatwhere.scene import MAX_OBJECTS

_LEAST = 1e-9  # A side below this fraction is only rounding.
_FRACTIONS_UP_TO = 1.5
_JUDGED = 2000  # The boxes from which their unit is told.
_SAME_SHAPE = 0.02  # How far rounding to whole pixels moves the aspect ratio of a resized image.


class Labelled(NamedTuple):
    """An object that passed the checks."""

    label: str
    box: tuple[float, float, float, float]
    """x, y, width, height, as in a scene."""
    points: Points = ()
    """Nothing, unless at least one is visible."""
    captions: tuple[str, ...] = ()


def fractions_in(records: Iterable[Record]) -> Path | None:
    """If most of the boxes that are taken for pixels look like fractions of the image, a file that has some."""
    boxes = ((record.source, raw.corners) for record in records if not record.fractions for raw in record.boxes or ())
    pixels, examples = 0, []
    for source, corners in itertools.islice(boxes, _JUDGED):
        if in_pixel_range(corners):
            pixels += 1
        elif any(value % 1 > 0 for value in corners):
            examples.append(source)
    return examples[0] if len(examples) > pixels else None


def in_pixel_range(corners: Corners) -> bool:
    """Whether a box has a number too large to be a fraction."""
    return any(_FRACTIONS_UP_TO < abs(value) < math.inf for value in corners)


def refuse_fractions(records: Iterable[Record]) -> None:
    """Stop if a format that is in pixels has been filled with fractions, which would put every box in one corner."""
    if example := fractions_in(records):
        raise WhatwhereError(
            f"The boxes in {example} look like fractions of the image, but its format is in pixels. "
            "Multiply them by the image's width and height."
        )


def refuse_crowded(source: Path, image: str, count: int) -> None:
    """Stop if an image has more objects than a scene may hold."""
    if count > MAX_OBJECTS:
        raise WhatwhereError(
            f"{source} gives the image {image!r} {count:,} objects, "
            f"and the limit is {MAX_OBJECTS:,}. Cut the image into tiles, or leave it out."
        )


def clean_boxes(record: Record, image: ImageInfo, problems: list[Problem]) -> list[Labelled]:
    """The usable boxes of a record, in their order. The others are added to `problems`."""
    if not record.boxes:
        return []
    if record.at_size:
        record = record.at_size(record, image.size)
    width, height, orientation = _frame(record, image, problems)

    def placed(x: float, y: float) -> tuple[float, float]:
        return _upright(x / width, y / height, orientation)

    kept: dict[Labelled, None] = {}
    for raw in record.boxes or ():
        x0, y0, x1, y1 = raw.corners
        x0, y0, x1, y1 = x0 / width, y0 / height, x1 / width, y1 / height
        if orientation > 1:
            (x0, y0), (x1, y1) = _upright(x0, y0, orientation), _upright(x1, y1, orientation)
        (left, across), (top, down) = _span(x0, x1), _span(y0, y1)
        found = Labelled(
            raw.label.strip(), (left, top, across, down), raw.points and _moved(raw.points, placed), raw.captions
        )
        if not math.isfinite(x0 + y0 + x1 + y1):
            fault = "box without four finite numbers"
        elif abs(x1 - x0) < _LEAST or abs(y1 - y0) < _LEAST:
            fault = "box of zero size"
        elif across < _LEAST or down < _LEAST:
            fault = "box outside the image"
        elif not found.label:
            fault = "box without a label"
        elif found in kept:
            fault = "duplicate box"
        else:
            kept[found] = None
            continue
        problems.append(Problem(fault, record.source, ", ".join(filter(None, (found.label, raw.place))), raw.line))
    return list(kept)


def cropped(objects: list[Labelled], corners: Corners, size: tuple[int, int]) -> tuple[list[Labelled], Crop | None]:
    """The objects as seen in a part of the image, and that part. An image is left whole if none would be seen."""
    left, top, right, bottom = (round(min(max(value, 0), side)) for value, side in zip(corners, size * 2, strict=True))
    if right <= left or bottom <= top or (right - left, bottom - top) == size:
        return objects, None

    def placed(x: float, y: float) -> tuple[float, float]:
        return (x * size[0] - left) / (right - left), (y * size[1] - top) / (bottom - top)

    seen = []
    for found in objects:
        x, y, width, height = found.box
        (x0, y0), (x1, y1) = placed(x, y), placed(x + width, y + height)
        (x, width), (y, height) = _span(x0, x1), _span(y0, y1)
        if width > 0 and width * height >= LEAST_VISIBLE * min(x1 - x0, 1) * min(y1 - y0, 1):
            seen.append(found._replace(box=(x, y, width, height), points=_moved(found.points, placed)))
    return (seen, (left, top, right, bottom)) if seen else (objects, None)


def _moved(points: Points, placed: Callable[[float, float], tuple[float, float]]) -> Points:
    """Those that end up outside the image are hidden."""
    places = ((name, point and placed(*point)) for name, point in points)
    moved = tuple((name, at if at and 0 <= at[0] <= 1 and 0 <= at[1] <= 1 else None) for name, at in places)
    return moved if any(at for _, at in moved) else ()


def _span(a: float, b: float) -> tuple[float, float]:
    """The start and length of what lies within 0 to 1 between two ends, given in either order."""
    if a > b:
        a, b = b, a
    start = a if a > 0 else 0.0
    return start, (b if b < 1 else 1.0) - start


def same_shape(first: tuple[float, float], second: tuple[float, float]) -> bool:
    """Whether two sizes have one aspect ratio."""
    return math.isclose(first[0] / first[1], second[0] / second[1], rel_tol=_SAME_SHAPE)


def _frame(record: Record, image: ImageInfo, problems: list[Problem]) -> tuple[float, float, int]:
    """The width and height that the boxes are measured in, and the EXIF orientation that makes them upright."""
    if record.fractions:
        unturned = image.orientation >= 5 and image.size != record.size == image.size[::-1]
        return 1, 1, image.orientation if unturned else 1
    declared = record.size
    if declared is None or declared == image.size or not all(0 < side < math.inf for side in declared):
        return *image.size, 1
    frames = [(image.size, 1)]
    if image.orientation >= 5:
        frames.append((image.size[::-1], image.orientation))
        if declared == image.size[::-1]:
            return *declared, image.orientation
    frame: tuple[float, float, int] = (*image.size, 1)
    outcome = "boxes taken as the image's own pixels"
    for (width, height), orientation in reversed(frames):
        if same_shape(declared, (width, height)):
            frame, outcome = (*declared, orientation), "boxes scaled to the image"
    sizes = f"{declared[0]:g}x{declared[1]:g} declared, {image.size[0]}x{image.size[1]} found"
    detail = f"{record.names[0]}: {sizes}; {outcome}"
    problems.append(Problem("image size is not as declared", record.source, detail, record.line))
    return frame


def _upright(x: float, y: float, orientation: int) -> tuple[float, float]:
    """Move a point, in fractions, along with pixels that are turned on their side by EXIF orientations 5 to 8."""
    if orientation < 5:
        return x, y
    return 1 - y if orientation in (6, 7) else y, 1 - x if orientation in (7, 8) else x
