"""The user's own numbering of the labels, so that the result fits the detector that they already have."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from whatwhere.data.dataset import Dataset
from whatwhere.data.formats.yolo_config import name_lists, read_configs
from whatwhere.data.limits import read_bytes
from whatwhere.data.reading.folder import Folder, read_text
from whatwhere.errors import WhatwhereError
from whatwhere.scene import SceneObject


class _Category(BaseModel, coerce_numbers_to_str=True):
    id: int
    name: str


class _Coco(BaseModel):
    categories: list[_Category]


def _declared(root: Path) -> Iterator[dict[int, str]]:
    """The tables in a data set's files. YOLO's count from 1 here, as COCO's usually do."""
    folder = Folder(root)
    for path in sorted(folder.files(".json"), key=lambda path: path.stat().st_size):
        with suppress(ValidationError, WhatwhereError):  # Reading the data has judged these files.
            yield {entry.id: entry.name for entry in _Coco.model_validate_json(read_bytes(path)).categories}
    for config in read_configs(folder):
        yield {key + 1: name for key, name in config.names.items()}
    for path in name_lists(folder):
        yield dict(enumerate(filter(str.strip, read_text(path).splitlines()), 1))


def numbered(labels: list[str], data: Dataset) -> dict[int, str]:
    """The first table in `data`'s files that has all its labels, and after it whichever of `labels` that lacks."""
    roots = dict.fromkeys(sample.root for sample in data if sample.root)
    tables = (
        {key: str(SceneObject(label=name).label) for key, name in table.items() if name.strip()}
        for root in roots
        for table in _declared(root)
    )
    used = data.labels.keys()
    table = next((table for table in tables if used <= set(table.values())), {})
    missing = [label for label in dict.fromkeys([*labels, *used]) if label not in table.values()]
    return table | dict(enumerate(missing, max(table, default=0) + 1))
