"""CSV files as spreadsheets save them: with commas, semicolons or tabs, a title, empty rows, and perhaps gzipped."""

import csv
import gzip
import io
import itertools
import re
import zlib
from pathlib import Path
from typing import NamedTuple

from whatwhere.data.folder import Folder, malformed
from whatwhere.data.records import number

_HEADER_WITHIN = 20  # Lines.
_FRACTION = re.compile(r"-?\d+([.,])(\d{1,2}|\d{4,})")  # With three digits after it, a mark may be for thousands.
_THOUSANDS = re.compile(r"[.,\s](?=\d{3}(\D|$))")


class Row(NamedTuple):
    """One row of a table."""

    line: int
    cells: dict[str, str]
    """By `column_key`."""
    decimal_mark: str

    def number(self, column: str) -> float:
        """The value of a cell. NaN if it is empty, missing or no number."""
        whole, mark, fraction = self.cells.get(column, "").replace("\u2212", "-").partition(self.decimal_mark)
        return number(_THOUSANDS.sub("", whole) + (mark and ".") + fraction)


def column_key(title: str) -> str:
    """One spelling for `r ankle_X`, `R_Ankle_x` and the like."""
    return re.sub(r"[\W_]+", " ", title.casefold()).strip()


def table_files(folder: Folder) -> list[Path]:
    """The CSV files among the annotation files."""
    paths = folder.annotation_files(".csv", ".tsv", ".gz")
    return [path for path in paths if path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))]


def read_table(path: Path, column: str) -> list[Row]:
    """The rows below the header that has `column`. A file without such a header is some other table, and has none."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            start = file.read(1 << 16).decode("utf-8-sig", errors="replace").splitlines()[:_HEADER_WITHIN]
            for (skipped, line), delimiter in itertools.product(enumerate(start), ",;\t"):
                if column in (keys := [column_key(title) for title in next(csv.reader([line], delimiter=delimiter))]):
                    file.seek(0)
                    return _rows(file.read().decode("utf-8-sig"), skipped + 1, keys, delimiter)
    except UnicodeDecodeError as error:
        raise malformed(path, "is not UTF-8 text") from error
    except (csv.Error, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise malformed(path, f"is not a valid CSV file ({error})") from error
    return []


def _rows(text: str, header_line: int, keys: list[str], delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if reader.line_num > header_line]
    marks = (match[1] for _, cells in lines for cell in cells if (match := _FRACTION.fullmatch(cell)))
    mark = next(marks, "," if delimiter == ";" else ".")
    return [Row(line, dict(zip(keys, cells, strict=False)), mark) for line, cells in lines if any(cells)]
