"""Writing files and folders so that a crash never leaves half of one."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from PIL import Image, PngImagePlugin

from whatwhere.errors import WhatwhereError

PARTIAL = ".partial"
"""The suffix of a file or folder that is still being written."""

RUN_RECORD = "run.json"
"""The file that marks a run folder, whose previews must never be read back as data."""

SYNTH_RECORD = "whatwhere-synth.json"
"""The file that says how a drawn set was made, and marks it, so that its images are never taken for real ones."""

REAL = "real_"
"""In a set that we wrote, what the name of a real image begins with."""

_OURS = re.compile(rf"\.[0-9a-f]{{12}}\{PARTIAL}")


def _partial(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{secrets.token_hex(6)}{PARTIAL}")


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once it is whole and on disk."""
    partial = _partial(path)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Give a folder to fill, whose contents appear in `path` once all are written. `path` must be new or empty."""
    path = path.expanduser()
    existed = path.exists()
    leftovers = {entry for entry in path.glob(f".*{PARTIAL}/") if _OURS.fullmatch(entry.name)}  # Of a killed write.
    if existed and (not path.is_dir() or any(entry not in leftovers for entry in path.iterdir())):
        raise WhatwhereError(f"{path} already exists and is not an empty folder. Choose a new folder.")
    for leftover in leftovers:
        shutil.rmtree(leftover)
    # Staged inside, so that `path` may be the working directory or a mount point.
    partial = _partial(path / "contents")
    partial.mkdir()
    try:
        yield partial
        entries = list(partial.iterdir())
        if taken := [path / entry.name for entry in entries if os.path.lexists(path / entry.name)]:
            raise WhatwhereError(f"{taken[0]} appeared while {path} was being written. Choose a new folder.")
        for entry in entries:
            entry.rename(path / entry.name)
    finally:
        shutil.rmtree(partial)
        if not existed and not any(path.iterdir()):
            path.rmdir()


def png_text(image: Image.Image) -> PngImagePlugin.PngInfo:
    """The text chunk `scene` of a drawn image, which `Image.save` would leave out."""
    text = PngImagePlugin.PngInfo()
    if "scene" in image.info:
        text.add_text("scene", image.info["scene"])
    return text
