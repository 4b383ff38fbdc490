"""Tables of figures, as Markdown that is also readable in a terminal."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_MARKUP = re.compile(r"[\\`*\[\]<>|&]|(?<![^\W_])_|_(?![^\W_])")


def as_text(text: str) -> str:
    """One line of Markdown that shows `text` as it is."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def shown(value: float | None, form: str = ".2f") -> str:
    return "n/a" if value is None else format(value, form)


def spread(value: float | None, deviation: float | None, form: str = ".2f") -> str:
    return shown(value, form) + ("" if value is None or deviation is None else f" ± {deviation:{form}}")


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def markdown(self, escaped: bool = True) -> str:
        """Without the title. For a terminal, nothing is `escaped`."""
        text = as_text if escaped else str
        cells = [list(map(text, row)) for row in (self.columns, *self.rows)]
        widths = [max(*map(len, column), 3) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        lines = [f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in cells]
        return "\n\n".join(["\n".join(lines), *map(text, self.notes)])
