"""XML files, each parsed once and handed to the format that it is in."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers.expat import ExpatError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import XMLParser

from whatwhere.data.formats import cvat, voc
from whatwhere.data.limits import read_bytes
from whatwhere.data.reading.folder import Folder, malformed
from whatwhere.data.reading.records import Record
from whatwhere.errors import WhatwhereError


def read(folder: Folder) -> Iterator[Record]:
    """A record for each image of each VOC or CVAT file."""
    return folder.read_each(folder.annotation_files(".xml"), _records)


def _records(folder: Folder, path: Path) -> Iterator[Record]:
    root, lines = _parse(path)
    for form in (voc, cvat):
        if form.recognises(root):
            yield from form.records(folder, path, root, lines)


def _parse(path: Path) -> tuple[Element, dict[Element, int]]:
    """The document, and the line on which each element starts."""
    lines, builder = dict[Element, int](), TreeBuilder()

    begin = builder.start

    def start(tag: str, attributes: dict[str, str]) -> None:
        lines[begin(tag.rpartition("}")[2] if "}" in tag else tag, attributes)] = parser.CurrentLineNumber

    # defusedxml's guards stay. Its handlers of elements are Python, and take most of the time on many small files.
    guarded: Any = XMLParser(target=builder)
    parser = guarded.parser
    parser.ordered_attributes, parser.StartElementHandler, parser.EndElementHandler = False, start, builder.end
    data = read_bytes(path)
    try:
        parser.Parse(data, True)
        return builder.close(), lines
    except DefusedXmlException as error:
        raise WhatwhereError(
            f"{path} declares XML entities, which are refused as unsafe. Write their text out, or remove the file."
        ) from error
    except (ExpatError, ValueError, LookupError) as error:
        raise malformed(path, f"is not valid XML ({error})", getattr(error, "lineno", None)) from error
    finally:
        parser.StartElementHandler = None  # Reference cycles would keep every document until the next collection.
        del guarded.parser, guarded._parser
