"""Lines in a JSON file, which its parser does not keep."""

import re
from pathlib import Path

from whatwhere.data.limits import read_bytes


def key_lines(path: Path, key: str, count: int) -> list[int | None]:
    """The lines of `count` entries that each have `key`. `None` if others have it too, or the file is all one line."""
    data = read_bytes(path)
    lines: list[int | None] = []
    if data.find(b"\n", 0, -2) >= 0:
        line, start = 1, 0
        for match in re.finditer(rb'"%b"\s*:' % key.encode(), data):
            line += data.count(b"\n", start, start := match.start())
            lines.append(line)
    return lines if len(lines) == count else [None] * count
