"""Writing Pascal VOC."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import get_args
from xml.sax.saxutils import escape

from whatwhere.data.dataset import Split
from whatwhere.data.writers.saving import ImageFormat, Item, Labelled, Labels, Row, saved_images
from whatwhere.errors import WhatwhereError

_HOME = "JPEGImages"
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_voc(
    items: Iterable[Item], out: str | Path, labels: Labels, description: str = "", image_format: ImageFormat = "jpg"
) -> None:
    """Write `out/JPEGImages/00000.jpg`, `out/Annotations/00000.xml`, ... and the lists in `out/ImageSets/Main/`.

    `out` must be new or empty. Boxes are in whole pixels, counted from 1 and with both ends included, as VOC defines
    them. An object's keypoints and its own captions go into its element, and the scenes' captions to `out/captions/`.
    """
    with saved_images(items, out, labels, dict.fromkeys(get_args(Split), _HOME), image_format) as saved:
        for split in saved.splits:
            saved.write(f"ImageSets/Main/{split}.txt", (row.stem for row in saved.rows(split)))
            for row in saved.rows(split):
                saved.write(f"Annotations/{row.stem}.xml", _document(row, description, saved.parts))
                saved.write_captions("captions", row)


def _text(text: str) -> str:
    if _NOT_XML.search(text):
        raise WhatwhereError(f"{text!r} has a control character, which XML cannot hold. Use COCO or YOLO.")
    return escape(text, {"\r": "&#13;"})


def _document(row: Row, description: str, parts: Mapping[str, Iterable[str]]) -> Iterator[str]:
    yield "<annotation>"
    yield f"  <folder>{_HOME}</folder>"
    yield f"  <filename>{row.name}</filename>"
    yield f"  <source><database>{_text(description)}</database><annotation>whatwhere</annotation></source>"
    yield f"  <size><width>{row.size[0]}</width><height>{row.size[1]}</height><depth>{row.depth}</depth></size>"
    yield "  <segmented>0</segmented>"
    for obj in row.objects:
        yield from _object(obj, parts[obj.label], *row.size)
    yield "</annotation>"


def _ends(start: float, length: float, side: int) -> tuple[int, int]:
    """The first and the last pixel. They differ, as readers that take them for corners would else see no box."""
    first = max(min(round(start * side) + 1, side - 1), 1)
    return first, min(max(round((start + length) * side), first + 1), side)


def _object(obj: Labelled, parts: Iterable[str], width: int, height: int) -> Iterator[str]:
    (left, right), (top, bottom) = _ends(*obj.box[0::2], width), _ends(*obj.box[1::2], height)
    truncated = int(left == 1 or top == 1 or right == width or bottom == height)
    yield "  <object>"
    yield f"    <name>{_text(obj.label)}</name>"
    yield f"    <pose>Unspecified</pose><truncated>{truncated}</truncated><difficult>0</difficult>"
    yield f"    <bndbox><xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox>"
    for name in parts if obj.keypoints else ():
        point = obj.keypoints.get(name)
        place = f"<x>{point[0] * width:.3f}</x><y>{point[1] * height:.3f}</y>" if point else ""
        yield f"    <keypoint><part_name>{_text(name)}</part_name>{place}</keypoint>"
    for caption in [obj.caption] if isinstance(obj.caption, str) else obj.caption or ():
        yield f"    <caption>{_text(caption)}</caption>"
    yield "  </object>"
