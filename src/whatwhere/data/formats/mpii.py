"""MPII Human Pose: the release's MATLAB file, and its usual conversions to JSON and CSV."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from whatwhere.data.dataset import Problem, Split
from whatwhere.data.formats.poses import Joint, corners_of_joints, located, points_of
from whatwhere.data.formats.tables import column_key, read_table, table_files
from whatwhere.data.reading.folder import Folder, malformed
from whatwhere.data.reading.records import NO_CORNERS, Corners, RawBox, Record, number
from whatwhere.data.reading.splits import strictest

# fmt: off
JOINTS = (
    "r ankle", "r knee", "r hip", "l hip", "l knee", "l ankle", "pelvis", "thorax", "upper neck", "head top",
    "r wrist", "r elbow", "r shoulder", "l shoulder", "l elbow", "l wrist",
)
# fmt: on

_CROP = 220  # The side of Reed et al.'s square, in pixels for each unit of a person's scale.
_MISSING: Joint = (-1, -1, 0)


class _Person(NamedTuple):
    image: str
    joints: Sequence[Joint]
    scale: float
    centre: Sequence[float] = (math.nan, math.nan)
    head: Corners | None = None
    """`None` in a format that has no head rectangles."""
    single: bool | None = None
    """Whether the person stands apart from any others, if the format says."""
    split: Split | None = None
    line: int | None = None


def _records(folder: Folder, path: Path, people: Iterable[_Person]) -> Iterator[Record]:
    """An image with just one person who stands apart is cropped to them. Any other is kept whole."""
    by_image: dict[str, list[tuple[_Person, RawBox]]] = defaultdict(list)
    for person in people:
        if sum(map(located, person.joints)) < 2:
            folder.problems.append(Problem("person without joints", path, person.image, person.line))
        else:
            by_image[person.image].append((person, _box(person)))
    for image, pairs in by_image.items():
        distinct = {box.corners: (person, box) for person, box in pairs}.values()
        singles = [(person, box) for person, box in distinct if person.single is not False]
        crop = _crop(*singles[0]) if len(singles) == 1 else None
        split = strictest(person.split for person, _ in pairs)
        yield Record(path, (image,), [box for _, box in pairs], split=split, crop=crop, line=pairs[0][0].line)


def _box(person: _Person) -> RawBox:
    points, outline = points_of(JOINTS, person.joints), [*person.joints]
    if person.head is not None:
        x0, y0, x1, y1 = person.head
        points += points_of(["head"], [((x0 + x1) / 2, (y0 + y1) / 2, 1)])
        outline += [(x0, y0), (x1, y1)]
    return RawBox("person", corners_of_joints(outline), person.line, person.image, points)


def _crop(person: _Person, box: RawBox) -> Corners | None:
    x0, y0, x1, y1 = box.corners
    x, y = person.centre if located(person.centre) else ((x0 + x1) / 2, (y0 + y1) / 2)
    half = _CROP * person.scale / 2
    return (x - half, y - half, x + half, y + half) if 0 < half < math.inf else None


def mat_records(folder: Folder, path: Path, release: Any) -> Iterator[Record]:
    """The records of the struct `RELEASE`. Its test images have no joints, and so no record."""
    if not isinstance(release, dict) or not (entries := _structs(release, "annolist")):
        raise malformed(path, "is not MPII: 'RELEASE' needs an 'annolist' of images")
    singles: Any = release.get("single_person")
    # SciPy drops axes of length 1, and with them the list around a lone image's numbers.
    singles = [singles] if len(entries) == 1 else np.ravel(singles).tolist()
    people = []
    for index, entry in enumerate(entries):
        if not isinstance(name := _field(entry, "image", "name"), str):
            raise malformed(path, f"is not MPII: annolist({index + 1}) needs 'image.name'")
        apart = singles[index] if index < len(singles) else None
        for rank, rect in enumerate(_structs(entry, "annorect"), 1):
            if points := _structs(_field(rect, "annopoints"), "point"):
                by_id = {_scalar(point, "id"): _mat_joint(point) for point in points}
                x0, y0, x1, y1 = (_scalar(rect, key) for key in ("x1", "y1", "x2", "y2"))
                person = _Person(
                    name,
                    [by_id.get(joint_id, _MISSING) for joint_id in range(len(JOINTS))],
                    _scalar(rect, "scale"),
                    centre=(_scalar(rect, "objpos", "x"), _scalar(rect, "objpos", "y")),
                    head=(x0, y0, x1, y1) if x0 != x1 else NO_CORNERS,
                    single=None if apart is None else rank in np.ravel(apart).tolist(),
                )
                people.append(person)
    return _records(folder, path, people)


def _field(struct: Any, *keys: str) -> Any:
    for key in keys:
        struct = struct.get(key) if isinstance(struct, dict) else None
    return struct


def _scalar(struct: Any, *keys: str) -> float:
    value = _field(struct, *keys)
    return math.nan if isinstance(value, np.ndarray) else number(value)


def _structs(struct: Any, key: str) -> list[Any]:
    """A field that holds any number of structs."""
    value = _field(struct, key)
    return value if isinstance(value, list) else [value] if isinstance(value, dict) else []


def _mat_joint(point: Any) -> Joint:
    """The neck and the top of the head have no flag, and are visible."""
    return _scalar(point, "x"), _scalar(point, "y"), _scalar(point, "is_visible") != 0


def recognises(document: Any) -> bool:
    """Whether parsed JSON is a list of people, with HRNet's keys or those of Convolutional Pose Machines."""
    keys = document[0].keys() if isinstance(document, list) and document and isinstance(document[0], dict) else set()
    return keys >= {"image", "joints"} or keys >= {"img_paths", "joint_self"}


def records(folder: Folder, path: Path, document: list[Any]) -> Iterator[Record]:
    """The records of a JSON file."""
    return _records(folder, path, (_json_person(path, index, entry) for index, entry in enumerate(document)))


def _json_person(path: Path, index: int, entry: Any) -> _Person:
    def either(*keys: str) -> Any:
        return next((value for key in keys if (value := _field(entry, key)) is not None), None)

    image, flags, held_out = either("image", "img_paths"), either("joints_vis"), either("isValidation")
    try:
        joints = np.array(either("joints", "joint_self") or [_MISSING] * len(JOINTS), float)
        if flags is not None or joints.shape[1:] == (2,):
            joints = np.column_stack([joints[:, :2], np.array(flags or [1] * len(joints), float)])
        x, y = map(number, either("center", "objpos") or (None, None))
        if joints.shape != (len(JOINTS), 3) or not isinstance(image, str):
            raise ValueError
    except TypeError, ValueError, IndexError, OverflowError:
        raise malformed(path, f"is not MPII: entry {index} needs an image's name, and x and y of 16 joints") from None
    split: Split | None = None if held_out is None else "val" if number(held_out) == 1 else "train"
    return _Person(image, joints.tolist(), number(either("scale", "scale_provided")), (x, y), split=split)


def read_csv(folder: Folder) -> Iterator[Record]:
    """The records of each table with the columns `NAME`, `r ankle_X`, `r ankle_Y`, ... and perhaps `Scale`."""
    return folder.read_each(table_files(folder), lambda _, path: _records(folder, path, _csv_people(folder, path)))


def _csv_people(folder: Folder, path: Path) -> Iterator[_Person]:
    columns = [(f"{joint} x", f"{joint} y") for joint in JOINTS]
    needed = ["name", *(column for pair in columns for column in pair)]
    if not (table := read_table(path, lambda titles: columns[0][0] in map(column_key, titles))):
        return
    keys = [column_key(title) for title in table.rows[0][1]]
    for line, row in table.rows[1:]:
        cells = dict(zip(keys, row, strict=False))
        values = {key: table.number(cells.get(key, "")) for key in (*needed[1:], "scale")}
        faulty = (key for key in needed[1:] if cells.get(key) and math.isnan(values[key]))
        if missing := [key for key in needed if key not in cells]:
            folder.problems.append(Problem("row without a column", path, missing[0], line))
        elif key := next((key for key in faulty if cells[key].casefold() not in ("nan", "na", "n/a")), None):
            folder.problems.append(Problem("cell that is not a number", path, f"{key}: {cells[key]}", line))
        else:
            joints = [(values[x], values[y], 1) for x, y in columns]
            yield _Person(cells["name"], joints, values["scale"], line=line)
