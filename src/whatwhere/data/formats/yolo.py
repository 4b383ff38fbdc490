"""YOLO: one text file for each image, in Ultralytics', Roboflow's or Darknet's layout."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from whatwhere.data.dataset import Problem
from whatwhere.data.formats.yolo_config import NAME_LISTS, config_for, name_lists, read_configs, split_records
from whatwhere.data.formats.yolo_poses import Poses, Skeleton
from whatwhere.data.formats.yolo_rows import Row, corners_of, guess_reading
from whatwhere.data.reading.folder import Folder, read_text
from whatwhere.data.reading.records import RawBox, Record, number
from whatwhere.data.reading.splits import split_named

_ROW = re.compile(r"^[ \t]*\d[\d.e+]*([ \t]+[-+.\d]\S*){4}", re.MULTILINE)


def read(folder: Folder) -> Iterator[Record]:
    """A record for each label file, and one for each image that a `data.yaml` puts in a split."""
    configs = list(read_configs(folder))
    if folder.chosen and not configs:
        return
    listings = [record for config in configs for record in split_records(folder, config)]
    yield from listings
    paths = [path for path in folder.files(".txt") if path.name.lower() not in NAME_LISTS]
    if folder.chosen and configs[0].splits:
        paths = _of_listed_images(folder, paths, listings)
    lists = name_lists(folder)
    by_folder = {
        parent: {path: _rows(path, text, folder) for path, text in texts.items()}
        for parent, texts in label_files(folder, paths).items()
    }
    settings = {}
    for parent, files in by_folder.items():
        home = folder.folders_of(next(iter(files)))
        ours = [path for path in lists if not folder.apart(home, folder.folders_of(path))]
        settings[parent] = config_for(parent, configs, ours)
    # Long rows are judged all together: the few in one folder may fit either reading by chance.
    unstated = [files for parent, files in by_folder.items() if not settings[parent].reading]
    guess = guess_reading([row for files in unstated for rows in files.values() for row in rows])
    posed: dict[Skeleton, list[Row]] = defaultdict(list)
    for parent, files in by_folder.items():
        if (settings[parent].reading or guess) == "pose":
            posed[settings[parent].skeleton] += [row for rows in files.values() for row in rows]
    poses = {skeleton: Poses(skeleton, rows) for skeleton, rows in posed.items()}
    for parent, files in by_folder.items():
        config = settings[parent]
        classes = tuple((key + 1, name) for key, name in config.names.items())
        for path, rows in files.items():
            record = _record(folder, path, rows, config.names, poses.get(config.skeleton))
            record.classes = classes
            yield record


def _record(folder: Folder, path: Path, rows: list[Row], names: dict[int, str], poses: Poses | None) -> Record:
    boxes = []
    for row in rows:
        corners, label = corners_of(row, "pose" if poses else "polygon"), names.get(row.class_id)
        if names and label is None:
            folder.problems.append(Problem("unknown class", path, f"class {row.class_id}", row.line))
        else:
            points = poses.points(row, label, folder.problems) if poses else ()
            boxes.append(RawBox(str(row.class_id) if label is None else label, corners, row.line, points=points))
    mirrored = poses.mirrored([box.points for box in boxes]) if poses else ()
    return Record(path, (_image_name(folder, path),), boxes, fractions=True, own_file=True, mirrored=mirrored)


def _image_name(folder: Folder, path: Path) -> str:
    """The label file's path with `images` for `labels`, and no ending."""
    return "/".join([*("images" if name.lower() == "labels" else name for name in folder.folders_of(path)), path.stem])


def _of_listed_images(folder: Folder, paths: list[Path], listings: list[Record]) -> list[Path]:
    """Leave out the label files of images that are in none of the splits."""
    matches = (folder.find(name, record.source) for record in listings for name in record.names)
    images = {match.image for match in matches if match}
    if not images:
        return paths if folder.chosen and folder.chosen.parent == folder.root else []
    return [
        path for path in paths if not (match := folder.find(_image_name(folder, path), path)) or match.image in images
    ]


def label_files(folder: Folder, paths: list[Path]) -> dict[Path, dict[Path, str]]:
    """The text of the label files, by folder. Notes, captions and lists are text files too, and are left out."""
    by_parent = defaultdict(list)
    for path in paths:
        by_parent[path.parent].append(path)
    found = {}
    for parent, siblings in by_parent.items():
        in_labels = "labels" in map(str.lower, (folder.root.name, *folder.folders_of(siblings[0])))
        texts = {path: read_text(path) for path in siblings if folder.has_image(path.stem)}
        all_empty = texts and not any(text.strip() for text in texts.values())
        if not (in_labels or all_empty or any(map(_ROW.search, texts.values()))):
            continue
        for path in siblings:
            if path not in texts and not split_named(path.stem):
                text = path.read_text(encoding="utf-8-sig", errors="replace")
                if _ROW.search(text) or not text.strip():  # A label file whose image is missing.
                    texts[path] = text
        if texts:
            found[parent] = texts
    return found


def _rows(path: Path, text: str, folder: Folder) -> list[Row]:
    rows = []
    for line, content in enumerate(text.split("\n"), 1):
        if not (fields := content.partition("#")[0].split()):
            continue
        class_id, *values = map(number, fields)
        if len(values) >= 4 and class_id.is_integer() and class_id >= 0:
            rows.append(Row(path, line, int(class_id), values))
        else:
            folder.problems.append(
                Problem("row that is not a class number and a box", path, content.strip()[:60], line)
            )
    return rows
