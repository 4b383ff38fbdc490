"""What stands beside YOLO's label files: `data.yaml`, and lists of class names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from whatwhere.data.dataset import Problem, Split
from whatwhere.data.formats.split_lists import listed
from whatwhere.data.formats.yolo_poses import UNSTATED, Skeleton, read_skeleton
from whatwhere.data.formats.yolo_rows import Reading
from whatwhere.data.limits import read_bytes
from whatwhere.data.reading.folder import Folder, Parts, fold, malformed, parts_of, read_text, shared_start
from whatwhere.data.reading.records import Record, number
from whatwhere.data.reading.splits import split_named, split_of_folders
from whatwhere.errors import WhatwhereError

NAME_LISTS = ("classes.txt", "_darknet.labels", "labels.txt")
"""Files of one class name a line, besides `*.names`."""

_DESCRIBES_DATA = re.compile(r"^\W*(names|nc|kpt_shape|train|val|valid|test)\b", re.MULTILINE)
_NULLS = ("null", "~")
_READINGS: dict[str, Reading] = {"segment": "polygon", "obb": "polygon", "pose": "pose"}


@dataclass(frozen=True, eq=False)
class DataYaml:
    """A `data.yaml`."""

    path: Path
    names: dict[int, str] = field(default_factory=dict)
    reading: Reading | None = None
    """What long rows are, if it says."""
    splits: list[tuple[Split, str]] = field(default_factory=list)
    """Each split's folders of images, or text files that list them."""
    base: str = ""
    """The folder that those are relative to."""
    above_images: bool = False
    skeleton: Skeleton = UNSTATED


def read_configs(folder: Folder) -> Iterator[DataYaml]:
    """The YAML files that describe a data set."""
    for path in folder.annotation_files(".yaml", ".yml"):
        document = _parse(folder, path)
        if isinstance(document, dict) and (
            document.keys() & {"names", "kpt_shape", "nc"}
            or isinstance(document.get("train"), str | list)
            or document.keys() == {"task"}
        ):
            reading = "pose" if document.get("kpt_shape") else _READINGS.get(_text(document.get("task")))
            splits = [
                (split, entry)
                for key, value in document.items()
                if (split := split_named(key))
                for entry in map(_text, value if isinstance(value, list) else [value])
                if entry
            ]
            near = folder.folders_of(path)
            above_images = not folder.chosen and any(image[: len(near)] == near for image in folder.images)
            names = _names(path, document.get("names"))
            skeleton = read_skeleton(path, {key: value for key, value in document.items() if value not in _NULLS})
            yield DataYaml(path, names, reading, splits, _text(document.get("path")), above_images, skeleton)


def _parse(folder: Folder, path: Path) -> Any:
    """A file that may give class names or splits must parse, as the data would be read wrongly without them."""
    data = read_bytes(path)
    try:
        # This loader builds only strings, lists and maps, so the labels `no` and `007` stay as they are.
        return yaml.load(data, Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else "it must be UTF-8 text"
        fault = malformed(path, f"is not valid YAML ({cause})", mark.line + 1 if mark else None)
        if path.stem.lower() in ("data", "dataset") or _DESCRIBES_DATA.search(data.decode(errors="replace")):
            raise fault from error
        return folder.skip(fault)


def _text(value: Any) -> str:
    return value if isinstance(value, str) and value not in _NULLS else ""


def _names(path: Path, names: Any) -> dict[int, str]:
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names or []))
    if (names and isinstance(names, str)) or not all(number(i).is_integer() and isinstance(n, str) for i, n in pairs):
        raise malformed(path, "needs 'names' to be a list of class names, or a map from class numbers to names")
    return {int(number(index)): name for index, name in pairs}


def name_lists(folder: Folder) -> list[Path]:
    """The files of one class name a line."""
    paths = folder.files(".txt", ".names", ".labels")
    return [path for path in paths if path.name.lower() in NAME_LISTS or path.suffix.lower() == ".names"]


def config_for(labels: Path, configs: list[DataYaml], lists: list[Path]) -> DataYaml:
    """The class names and the reading for a folder of label files, from the nearest files that give them."""
    config = DataYaml(labels)
    # A YAML that has images below it speaks only for those, and not for a data set next to it.
    ours = [one.path for one in configs if labels.is_relative_to(one.path.parent) or not one.above_images]
    if nearest := _nearest(labels, ours):
        config = _agreed([config for config in configs if config.path in nearest])
    if config.names or not lists:
        return config
    lines = {path: filter(None, map(str.strip, read_text(path).splitlines())) for path in _nearest(labels, lists)}
    names = _agreed([DataYaml(path, dict(enumerate(found))) for path, found in lines.items()]).names
    return replace(config, names=names)


def _nearest(labels: Path, paths: list[Path]) -> list[Path]:
    def nearness(path: Path) -> tuple[int, int, bool]:
        return shared_start(path.parent.parts, labels.parts), -len(path.parts), path.stem in ("data", "classes")

    best = max(map(nearness, paths), default=None)
    return [path for path in paths if nearness(path) == best]


def _agreed(configs: list[DataYaml]) -> DataYaml:
    first, *others = [config for config in configs if config.names] or configs
    for other in others:
        if other.names != first.names:
            raise WhatwhereError(f"{first.path} and {other.path} give different class names. Keep only one of them.")
    return first


def split_records(folder: Folder, config: DataYaml) -> Iterator[Record]:
    """A record for each image that a `data.yaml` puts in a split."""
    near = folder.folders_of(config.path)
    lists = {(*folder.folders_of(path), path.name): path for path in folder.files(".txt")}
    places = {image[:end] for image in folder.images for end in range(len(image))} | lists.keys()
    by_folded = {tuple(map(fold, place)): place for place in sorted(places)}
    for split, entry in config.splits:
        if split != "train" and ("train", entry) in config.splits:  # Ultralytics needs a `val`, held out or not.
            continue
        place = _place(parts_of(config.base), parts_of(entry), near, by_folded)
        if place is None:
            folder.problems.append(Problem("split not found in the data set's folder", config.path, entry))
        elif place in lists:
            yield from (Record(lists[place], names, split=split, line=line) for line, names in listed(lists[place]))
        else:
            images = (image for image in folder.images if image[: len(place)] == place)
            start = len(near) if place[: len(near)] == near else 0
            yield from (Record(config.path, ("/".join(image[start:]),), split=split) for image in images)


def _place(base: Parts, entry: Parts, near: Parts, places: dict[Parts, Parts]) -> Parts | None:
    """The folder or list that the longest end of a path leads to, from the YAML's folder or from the root."""
    wanted = base + entry
    for start in range(len(wanted) + (not entry)):
        if start > len(base) and split_named(wanted[start - 1]) and not split_of_folders(wanted[start:]):
            break  # `valid/images` is not just any `images`.
        for origin in (near, ()):
            if (key := tuple(map(fold, origin + wanted[start:]))) in places:
                return places[key]
    return None
