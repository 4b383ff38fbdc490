"""LabelMe: one JSON file for each image, which may hold the image too."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from whatwhere.data.formats.line_numbers import key_lines
from whatwhere.data.formats.outlines import Drawing, Mark
from whatwhere.data.reading.folder import Folder, malformed, own_names
from whatwhere.data.reading.records import (
    NO_CORNERS,
    Corners,
    RawBox,
    Record,
    corners_around,
    flat_points,
    number,
    text,
)

_NOT_OBJECTS = ("__ignore__", "_background_")


def recognises(document: Any) -> bool:
    """Whether parsed JSON is meant as LabelMe."""
    return isinstance(document, dict) and "shapes" in document and bool(document.keys() & {"imagePath", "imageData"})


def records(folder: Folder, path: Path, document: dict[str, Any]) -> Iterator[Record]:
    """The file's one record."""
    shapes = document["shapes"] or []
    if not isinstance(shapes, list) or not all(isinstance(shape, dict) for shape in shapes):
        raise malformed(path, "is not LabelMe: 'shapes' must be a list of objects")
    names = own_names(path, text(document.get("imagePath")))
    if document.get("imageData") and not any(folder.find(name, path, nearby=True) for name in names):
        names = (folder.add_embedded(path),)
    drawing = Drawing(path, names[0], folder.problems)
    for index, (shape, line) in enumerate(zip(shapes, key_lines(path, "label", len(shapes)), strict=True)):
        label, kind, place = text(shape.get("label")), shape.get("shape_type"), f"shapes[{index}]"
        values, group = flat_points(shape.get("points")), text(shape.get("group_id")) or None
        if label in _NOT_OBJECTS:
            continue
        if kind in ("point", "points") and len(values) == 2:
            drawing.add_mark(Mark(label, values[0], values[1], line=line, place=place), group)
        else:
            corners = _circle(values) if kind == "circle" else corners_around(values)
            drawing.add_box(RawBox(label, corners, line, place), group)
    size = number(document.get("imageWidth")), number(document.get("imageHeight"))
    yield Record(path, names, drawing.objects(), size=size, own_file=True, nearby=True, drawn=True)


def _circle(values: list[float]) -> Corners:
    """A circle is its centre and a point on its edge."""
    if len(values) != 4:
        return NO_CORNERS
    (x, y), radius = values[:2], math.dist(values[:2], values[2:])
    return x - radius, y - radius, x + radius, y + radius
