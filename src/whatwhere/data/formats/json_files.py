"""JSON files, each parsed once and handed to the format that it is in."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from whatwhere.data.folder import Folder, malformed
from whatwhere.data.formats import clevr, coco, mpii
from whatwhere.data.records import Record

_NOT_ANNOTATIONS = re.compile(r"CLEVR_\w+_questions")  # Hundreds of megabytes that say nothing of the pictures.


def read(folder: Folder) -> Iterator[Record]:
    """A record for each image of each COCO, CLEVR or MPII file."""
    for path in folder.annotation_files(".json"):
        if _NOT_ANNOTATIONS.fullmatch(path.stem):
            continue
        document = _parse(path)
        for form in (coco, clevr, mpii):
            if form.recognises(document):
                yield from form.records(folder, path, document)
                break


def _parse(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except UnicodeDecodeError as error:
        raise malformed(path, "is not UTF-8 text") from error
    except (ValueError, RecursionError) as error:
        raise malformed(path, f"is not valid JSON ({error})") from error
