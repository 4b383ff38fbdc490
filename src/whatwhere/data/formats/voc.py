"""Pascal VOC: one XML file for each image."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

from whatwhere.data.reading.folder import Folder, own_names
from whatwhere.data.reading.records import NO_CORNERS, RawBox, Record, number


def recognises(root: Element) -> bool:
    """Whether a document is meant as VOC."""
    return root.tag == "annotation"


def _with_details(box: RawBox, obj: Element) -> RawBox:
    """The keypoints and captions that our own files add."""
    points = tuple(
        (name, None if part.find("x") is None else (number(part.findtext("x")), number(part.findtext("y"))))
        for part in obj.findall("keypoint")
        if (name := part.findtext("part_name", "").strip())
    )
    captions = tuple(text for caption in obj.findall("caption") if (text := (caption.text or "").strip()))
    return box._replace(points=points, captions=captions)


def records(folder: Folder, path: Path, root: Element, lines: Mapping[Element, int]) -> Iterator[Record]:
    """The file's one record."""
    boxes = []
    # Tools disagree on whether pixels count from 0 or from 1. Our own files say that they follow VOC.
    source = root.find("source")
    ours = source is not None and source.findtext("annotation") == "whatwhere"
    first = int(ours)
    for obj in root.findall("object"):
        corners = NO_CORNERS
        if (box := obj.find("bndbox")) is not None:
            value = box.findtext
            left, top = number(value("xmin")) - first, number(value("ymin")) - first
            corners = left, top, number(value("xmax")), number(value("ymax"))
        found = RawBox(obj.findtext("name", ""), corners, lines[obj])
        boxes.append(_with_details(found, obj) if ours else found)
    sides = root.find("size")
    size = None if sides is None else (number(sides.findtext("width")), number(sides.findtext("height")))
    names = own_names(path, root.findtext("filename", ""), root.findtext("path", ""))
    yield Record(path, names, boxes, size=size, own_file=True)
