"""CUB-200-2011: text tables, joined by image id, of species, boxes, parts and splits."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from whatwhere.data.dataset import Problem, Split
from whatwhere.data.reading.folder import Folder, malformed, parts_of, read_text
from whatwhere.data.reading.records import Points, RawBox, Record, corners_of_xywh, number

_IMAGES, _BOXES = "images.txt", "bounding_boxes.txt"
_SPLITS: dict[str, Split] = {"1": "train", "0": "test"}


class _Row(NamedTuple):
    line: int
    text: str
    """All that follows the id."""


def read(folder: Folder) -> Iterator[Record]:
    """A record for each image of each `images.txt` that has `bounding_boxes.txt` beside it."""
    homes = (path.parent for path in folder.annotation_files(".txt") if path.name in (_IMAGES, _BOXES))
    for home in dict.fromkeys(homes):
        if (home / _IMAGES).is_file() and (home / _BOXES).is_file():
            yield from _records(home, folder.problems)


def _table(path: Path) -> dict[str, list[_Row]]:
    """The rows of each id. A table that is missing has none."""
    rows = defaultdict(list)
    for line, content in enumerate(read_text(path).split("\n") if path.is_file() else (), 1):
        if fields := content.split(maxsplit=1):
            rows[fields[0]].append(_Row(line, "".join(fields[1:]).strip()))
    return rows


def _column(path: Path) -> dict[str, str]:
    return {key: rows[0].text for key, rows in _table(path).items()}


def _records(home: Path, problems: list[Problem]) -> Iterator[Record]:
    classes, class_ids = _column(home / "classes.txt"), _column(home / "image_class_labels.txt")
    splits, boxes = _column(home / "train_test_split.txt"), _table(home / _BOXES)
    poses = _poses(home / "parts", problems)
    if not (names := _column(home / _IMAGES)):
        raise malformed(home / _IMAGES, "lists no images")
    for image_id, name in names.items():
        if image_id not in boxes:  # It shows a bird all the same, so it is no background.
            problems.append(Problem("image without a box", home / _BOXES, name))
            continue
        species = classes.get(class_ids.get(image_id, "")) or "".join(parts_of(name)[-2:-1]) or "bird"
        label = re.sub(r"^\d+\.", "", species).replace("_", " ")
        line, box = boxes[image_id][0]
        bird = RawBox(label, corners_of_xywh(box.split()), line, points=poses.get(image_id, ()))
        split = _SPLITS.get(splits.get(image_id, ""))
        yield Record(home / _BOXES, (name,), [bird], split=split, kind="bird")


def _poses(home: Path, problems: list[Problem]) -> dict[str, Points]:
    names, path = _column(home / "parts.txt"), home / "part_locs.txt"
    table = _table(path)
    if bool(names) != bool(table):
        problems.append(
            Problem("keypoints not read", home, f"{path.name if names else 'parts.txt'} is missing or empty")
        )
        return {}
    poses = {}
    for image_id, rows in table.items():
        points: dict[str, tuple[float, float] | None] = dict.fromkeys(names.values())
        for line, text in rows:
            fields = text.split()
            if len(fields) != 4 or fields[0] not in names or math.isnan(sum(map(number, fields[1:]))):
                problems.append(Problem("row that is not a known part, x, y and a flag", path, text[:60], line))
            elif number(fields[3]) > 0:
                points[names[fields[0]]] = number(fields[1]), number(fields[2])
        poses[image_id] = tuple(points.items())
    return poses
