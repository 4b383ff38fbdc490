"""How large a file may be, and reading one within that."""

import os
from pathlib import Path

from whatwhere.errors import WhatwhereError

MAX_FILE_BYTES = 2_000_000_000
"""Of an annotation file or an image: four times the largest of COCO."""


class TooLarge(WhatwhereError):
    """A file is past a stated limit."""


def refuse_large(path: Path, size: int) -> None:
    """Stop if a file, or what it unpacks to, is past the limit."""
    if size > MAX_FILE_BYTES:
        raise TooLarge(
            f"{path} is too large: the limit is {MAX_FILE_BYTES:,} bytes for one file. "
            "Split it, or move it out of the data set."
        )


def read_bytes(path: Path) -> bytes:
    """The contents of a file."""
    with path.open("rb", buffering=0) as file:
        refuse_large(path, os.fstat(file.fileno()).st_size)
        return file.read()
