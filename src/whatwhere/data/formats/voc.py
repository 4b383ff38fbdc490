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
    for obj in root.findall("object"):
        corners = NO_CORNERS
        if (box := obj.find("bndbox")) is not None:
            value = box.findtext
            corners = number(value("xmin")), number(value("ymin")), number(value("xmax")), number(value("ymax"))
        boxes.append(RawBox(obj.findtext("name", ""), corners, lines[obj]))
    sides = root.find("size")
    size = None if sides is None else (number(sides.findtext("width")), number(sides.findtext("height")))
    names = own_names(path, root.findtext("filename", ""), root.findtext("path", ""))
    yield Record(path, names, boxes, size=size, own_file=True)
