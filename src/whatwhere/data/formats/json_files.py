"""JSON files, each parsed once and handed to the format that it is in."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from whatwhere.data.formats import clevr, coco, label_studio, labelme, mpii
from whatwhere.data.limits import read_bytes
from whatwhere.data.reading.folder import Folder, malformed
from whatwhere.data.reading.records import Record

_NOT_ANNOTATIONS = re.compile(r"CLEVR_\w+_questions")  # Hundreds of megabytes that say nothing of the pictures.


def read(folder: Folder) -> Iterator[Record]:
    """A record for each image of each COCO, LabelMe, CLEVR, MPII or Label Studio file."""
    paths = [path for path in folder.annotation_files(".json") if not _NOT_ANNOTATIONS.fullmatch(path.stem)]
    return folder.read_each(paths, _records)


def _records(folder: Folder, path: Path) -> Iterator[Record]:
    document = _parse(path)
    for form in (coco, labelme, clevr, mpii, label_studio):
        if form.recognises(document):
            yield from form.records(folder, path, document)
            break


def _parse(path: Path) -> Any:
    data = read_bytes(path)
    try:
        return json.loads(data)
    except UnicodeDecodeError as error:
        raise malformed(path, "is not UTF-8 text", data.count(b"\n", 0, error.start) + 1) from error
    except (ValueError, RecursionError) as error:
        raise malformed(path, f"is not valid JSON ({error})", getattr(error, "lineno", None)) from error
