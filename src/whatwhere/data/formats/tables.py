"""CSV files as spreadsheets save them: with commas, semicolons or tabs, a title, empty rows, and perhaps gzipped."""

import csv
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from whatwhere.data.folder import Folder, malformed
from whatwhere.data.records import number

_HEADER_WITHIN = 20  # Lines.


class Row(NamedTuple):
    """One row of a table."""

    line: int
    cells: dict[str, str]
    """By `column_key`."""

    def number(self, column: str) -> float:
        """The value of a cell, which may have a decimal comma. NaN if it is empty or missing."""
        return number(self.cells.get(column, "").replace(",", "."))


def column_key(title: str) -> str:
    """One spelling for `r ankle_X`, `R_Ankle_x` and the like."""
    return re.sub(r"[\W_]+", " ", title.casefold()).strip()


def table_files(folder: Folder) -> list[Path]:
    """The CSV files among the annotation files."""
    paths = folder.annotation_files(".csv", ".tsv", ".gz")
    return [path for path in paths if path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))]


def read_table(path: Path, column: str) -> Iterator[Row]:
    """The rows below the header that has `column`. A file without such a header is some other table, and has none."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            start = file.read(1 << 16).decode("utf-8-sig", errors="replace").splitlines()[:_HEADER_WITHIN]
            for (skipped, line), delimiter in itertools.product(enumerate(start), ",;\t"):
                if column in (keys := [column_key(title) for title in next(csv.reader([line], delimiter=delimiter))]):
                    file.seek(0)
                    rows = csv.reader(io.StringIO(file.read().decode("utf-8-sig"), newline=""), delimiter=delimiter)
                    for cells in rows:
                        if rows.line_num > skipped + 1 and "".join(cells).strip():
                            yield Row(rows.line_num, dict(zip(keys, map(str.strip, cells), strict=False)))
                    return
    except UnicodeDecodeError as error:
        raise malformed(path, "is not UTF-8 text") from error
    except (csv.Error, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise malformed(path, f"is not a valid CSV file ({error})") from error
