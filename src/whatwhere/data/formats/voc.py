"""Pascal VOC: one XML file for each image."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import ParseError, XMLParser

from whatwhere.data.folder import Folder, malformed, parts_of, stem_of
from whatwhere.data.records import RawBox, Record, number


def read(folder: Folder) -> Iterator[Record]:
    """A record for each VOC file."""
    for path in folder.annotation_files(".xml"):
        root, lines = _parse(path)
        if root.tag != "annotation":
            continue
        boxes = []
        for obj in root.iterfind("object"):
            x0, y0, x1, y1 = (number(obj.findtext(f"bndbox/{key}")) for key in ("xmin", "ymin", "xmax", "ymax"))
            boxes.append(RawBox(obj.findtext("name", ""), (x0, y0, x1, y1), lines[obj]))
        size = number(root.findtext("size/width")), number(root.findtext("size/height"))
        yield Record(path, _image_names(path, root), boxes, size=size, own_file=True)


def _image_names(path: Path, root: Element) -> tuple[str, ...]:
    """The XML file's own name outranks those inside it, which go stale when files are renamed."""
    inside = [name for key in ("filename", "path") if parts_of(name := root.findtext(key, "").strip())]
    alike = [name for name in inside if stem_of(parts_of(name)[-1]) == stem_of(path.stem)]
    return tuple(dict.fromkeys([*alike[:1], path.stem, *inside]))


def _parse(path: Path) -> tuple[Element, dict[Element, int]]:
    """The document, and the line on which each element starts."""
    lines = {}

    def make_element(tag: str, attributes: dict[str, str]) -> Element:
        element = Element(tag.rpartition("}")[2], attributes)
        lines[element] = parser.parser.CurrentLineNumber
        return element

    parser: Any = XMLParser(target=TreeBuilder(element_factory=make_element))
    try:
        parser.feed(path.read_bytes())
        return parser.close(), lines
    except DefusedXmlException as error:
        raise malformed(path, "declares XML entities, which are refused as unsafe") from error
    except (ParseError, ValueError, LookupError) as error:
        raise malformed(path, f"is not valid XML ({error})") from error
