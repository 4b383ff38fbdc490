"""CSV files as spreadsheets save them: with commas, semicolons or tabs, a title, empty rows, and perhaps gzipped."""

import csv
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from whatwhere.data import limits
from whatwhere.data.reading.folder import Folder, fold, malformed
from whatwhere.data.reading.records import number

_HEADER_WITHIN = 20  # Lines.
# With three digits after it, a mark may be for thousands, unless a lone 0 or more than three digits come before it.
_FRACTION = re.compile(r"^-?(?:(?:0|\d{4,})([.,])\d+|\d+([.,])(?:\d{1,2}|\d{4,}))$", re.MULTILINE)
_THOUSANDS = re.compile(r"[.,\s'\u2019](?=\d{3}(\D|$))")


class Table(NamedTuple):
    """The rows of a file that are not empty, each with its line, from the header on."""

    rows: list[tuple[int, list[str]]]
    decimal_mark: str

    def number(self, cell: str) -> float:
        """The value of a cell. NaN if it is empty or no number."""
        if cell.isdecimal() or (self.decimal_mark == "." and cell.replace(".", "").isdecimal()):
            return number(cell)
        whole, mark, fraction = fold(cell).replace("\u2212", "-").partition(self.decimal_mark)
        return number(_THOUSANDS.sub("", whole) + (mark and ".") + fraction)


def column_key(title: str) -> str:
    """One spelling for `r ankle_X`, `R_Ankle_x` and the like."""
    return re.sub(r"[\W_]+", " ", title.casefold()).strip()


def table_files(folder: Folder) -> list[Path]:
    """The CSV files among the annotation files."""
    paths = folder.annotation_files(".csv", ".tsv", ".gz")
    return [path for path in paths if path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))]


def read_table(path: Path, is_first: Callable[[list[str]], bool]) -> Table | None:
    """The table that starts at the row whose cells `is_first` accepts. A file without one is some other table."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            start = file.read(1 << 16).replace(b"\0", b"").decode("utf-8-sig", errors="replace")
            lines = io.StringIO(start, newline="").readlines()[:_HEADER_WITHIN]
            for (skipped, line), delimiter in itertools.product(enumerate(lines), ",;\t|"):
                if is_first(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))):
                    limits.refuse_large(path, path.stat().st_size)
                    limits.refuse_large(path, _unpacked_size(file))
                    return _table(path, file.read().decode("utf-8-sig"), skipped, delimiter)
    except UnicodeDecodeError as error:
        raise malformed(path, "is not UTF-8 text", error.object.count(b"\n", 0, error.start) + 1) from error
    except (csv.Error, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise malformed(path, f"is not a valid CSV file ({error})") from error
    return None


def _unpacked_size(file: io.IOBase) -> int:
    """Counted no further than the limit, and without keeping what is unpacked. Leaves the file at its start."""
    size = file.seek(limits.MAX_FILE_BYTES + 1) if isinstance(file, gzip.GzipFile) else 0
    file.seek(0)
    return size


def _table(path: Path, text: str, skipped: int, delimiter: str) -> Table:
    lines = itertools.islice(io.StringIO(text, newline=""), skipped, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, line = [], skipped + 1
    for cells in reader:
        if skipped + reader.line_num > line and cells[-1].count(delimiter) > 1 and "\n" in cells[-1]:
            raise malformed(path, f"has a quote on line {line} that is not closed there", line)
        if any(cells := [cell.strip() for cell in cells]):
            rows.append((line, cells))
        line = skipped + reader.line_num + 1
    found = _FRACTION.search("\n".join(itertools.chain.from_iterable(cells for _, cells in rows)))
    return Table(rows, found[1] or found[2] if found else "," if delimiter == ";" else ".")
