"""CSV files with a box in each row, as TensorFlow, RetinaNet, Open Images and spreadsheets have them."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from whatwhere.data.dataset import Problem
from whatwhere.data.formats.box_columns import Columns, bare_columns, is_bare_row, is_header, titled_columns
from whatwhere.data.formats.tables import Table, read_table, table_files
from whatwhere.data.reading.boxes import fractions_in, in_pixel_range
from whatwhere.data.reading.folder import Folder, fold, parts_of
from whatwhere.data.reading.records import UNNAMED, RawBox, Record, corners_around
from whatwhere.data.reading.splits import split_mentioned, strictest

_MACHINE_ID = re.compile(r"/[mg]/\w+")
_EMPTY = {"", "nan", "na", "n/a", "null", "none", "-"}


def read(folder: Folder) -> Iterator[Record]:
    """A record for each image of each table of boxes."""
    return folder.read_each(table_files(folder), _records)


def _records(folder: Folder, path: Path) -> list[Record]:
    if table := read_table(path, is_header):
        columns = titled_columns(folder, path, table)
        table = table._replace(rows=[row for row in table.rows if row[1] != table.rows[0][1]])
    elif (table := read_table(path, _is_no_title)) and is_bare_row(table.rows[0][1]):
        columns = bare_columns(path, table)
    else:
        return []
    records = _by_image(path, table, columns, folder.problems)
    fractions = fractions_in(records) is not None
    first = next((box.label for record in records for box in record.boxes or ()), "")
    names = _class_descriptions(folder) if _MACHINE_ID.fullmatch(first) else {}
    for record in records:
        record.fractions, record.guessed = fractions, columns.scored
        if fractions and (strays := [box for box in record.boxes or () if in_pixel_range(box.corners)]):
            folder.problems += [Problem("box in pixels among fractions", path, box.label, box.line) for box in strays]
            record.boxes = [box for box in record.boxes or () if not in_pixel_range(box.corners)]
        if names:
            record.boxes = [box._replace(label=names.get(box.label, box.label)) for box in record.boxes or ()]
    return records


def _is_no_title(cells: list[str]) -> bool:
    """A header that is not a box's must not be passed over as a title, as its rows hold something else."""
    return is_bare_row(cells) or sum(bool(cell.strip()) for cell in cells) > 4


def _by_image(path: Path, table: Table, columns: Columns, problems: list[Problem]) -> list[Record]:
    records: dict[tuple[str, str], Record] = {}
    boxes: dict[tuple[str, str], list[RawBox]] = {}
    last = max(place or 0 for place in (columns.image, *columns.box, *columns.size, *columns[-3:-1], columns.label))
    number, (left, top, right, bottom, *_) = table.number, columns.box
    for line, cells in table.rows:
        if len(cells) <= last:
            cells = cells + [""] * (last + 1 - len(cells))
        name, split = key = cells[columns.image], "" if columns.split is None else cells[columns.split]
        if key not in records:
            if not parts_of(name):
                problems.append(Problem("row without an image", path, ",".join(cells)[:60], line))
                continue
            if not (known := split_mentioned(fold(split))) and split:
                problems.append(Problem("split that is not train, val or test", path, split, line))
            size = (number(cells[columns.size[0]]), number(cells[columns.size[1]])) if columns.size else None
            boxes[key] = []
            records[key] = Record(path, (name,), boxes[key], size=size, split=known, line=line, omits_empty=True)
        label = UNNAMED if columns.label is None else cells[columns.label]
        x, y, a, b = number(cells[left]), number(cells[top]), number(cells[right]), number(cells[bottom])
        if math.isnan(x) and all(cells[place].casefold() in _EMPTY for place in columns.box):
            if columns.label is None or label.casefold() in _EMPTY | {"background"}:
                continue
        elif columns.crowd is not None and number(cells[columns.crowd]) == 1:
            continue
        if columns.form == "centre and size":
            x, y = x - a / 2, y - b / 2
        elif columns.form == "four corners":
            x, y, a, b = corners_around([number(cells[place]) for place in columns.box])
        boxes[key].append(RawBox(label, (x, y, a, b) if "corners" in columns.form else (x, y, x + a, y + b), line))
    return _joined(list(records.values()))


def _joined(records: list[Record]) -> list[Record]:
    """An image whose rows are in several splits is one image, and held out if any row is."""
    joined: dict[tuple[str, ...], Record] = {}
    for record in records:
        if (first := joined.setdefault(record.names, record)) is not record:
            first.boxes = [*(first.boxes or ()), *(record.boxes or ())]
            first.split = strictest((first.split, record.split))
    return list(joined.values())


def _class_descriptions(folder: Folder) -> dict[str, str]:
    """Open Images gives the names of labels such as `/m/01yrx` in a table of their own."""
    paths = [path for path in folder.files(".csv") if "class" in path.name.lower()]
    tables = (read_table(path, lambda cells: len(cells) == 2 and cells[0].startswith("/")) for path in paths)
    return {cells[0]: cells[1] for table in tables if table for _, cells in table.rows if len(cells) == 2}
