"""The user's own numbering of the labels, so that the result fits the detector that they already have."""

import json
from collections.abc import Iterator
from pathlib import Path

from whatwhere.data.dataset import Dataset
from whatwhere.data.folder import Folder, read_text
from whatwhere.data.formats import coco
from whatwhere.data.formats.yolo_config import name_lists, read_configs
from whatwhere.data.records import number
from whatwhere.scene import SceneObject


def _declared(root: Path) -> Iterator[dict[int, str]]:
    """The tables in a data set's files. YOLO's count from 1 here, as COCO's usually do."""
    folder = Folder(root)
    for path in sorted(folder.files(".json"), key=lambda path: path.stat().st_size):
        if coco.recognises(document := json.loads(path.read_bytes())):
            ids = [(number(entry["id"]), str(entry["name"])) for entry in document.get("categories") or ()]
            yield {int(key): name for key, name in ids if key.is_integer()}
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
