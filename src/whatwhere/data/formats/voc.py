"""Pascal VOC: one XML file for each image."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

from whatwhere.data.folder import Folder, own_names
from whatwhere.data.records import NO_CORNERS, RawBox, Record, number


def recognises(root: Element) -> bool:
    """Whether a document is meant as VOC."""
    return root.tag == "annotation"


def records(folder: Folder, path: Path, root: Element, lines: Mapping[Element, int]) -> Iterator[Record]:
    """The file's one record."""
    boxes = []
    # Tools disagree on whether pixels count from 0 or from 1. Our own files say that they follow VOC.
    first = 1 if root.findtext("source/annotation") == "whatwhere" else 0
    for obj in root.findall("object"):
        corners = NO_CORNERS
        if (box := obj.find("bndbox")) is not None:
            value = box.findtext
            left, top = number(value("xmin")) - first, number(value("ymin")) - first
            corners = left, top, number(value("xmax")), number(value("ymax"))
        points = tuple(
            (name, None if part.find("x") is None else (number(part.findtext("x")), number(part.findtext("y"))))
            for part in obj.findall("keypoint")
            if (name := part.findtext("part_name", "").strip())
        )
        captions = tuple(text for caption in obj.findall("caption") if (text := (caption.text or "").strip()))
        boxes.append(RawBox(obj.findtext("name", ""), corners, lines[obj], points=points, captions=captions))
    sides = root.find("size")
    size = None if sides is None else (number(sides.findtext("width")), number(sides.findtext("height")))
    names = own_names(path, root.findtext("filename", ""), root.findtext("path", ""))
    yield Record(path, names, boxes, size=size, own_file=True)
