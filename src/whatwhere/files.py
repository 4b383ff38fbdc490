"""Writing files and folders so that a crash never leaves half of one."""

import errno
import os
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs
from filelock import FileLock, Timeout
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

_LOCK = ".lock"
_OURS = re.compile(rf"\.[0-9a-f]{{12}}(\{PARTIAL}|\{_LOCK})")
_REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Free some space"),
    **dict.fromkeys((errno.EROFS, errno.EACCES, errno.EPERM), "Check its permissions, or choose another place"),
}
_BUSY_TRIES, _BUSY_SECONDS = 20, 0.1


class Unwritable(WhatwhereError):
    """The disk is full, or refuses to be written to."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk or a refusal into an error that names `path`."""
    try:
        yield
    except OSError as error:
        if error.errno not in _REMEDIES:
            raise
        final = Path(*(part for part in path.parts if not _OURS.fullmatch(part)))
        raise Unwritable(
            f"{final} cannot be written: {error.strerror}. What was saved before is unharmed. "
            f"{_REMEDIES[error.errno]}, and try again."
        ) from error


@contextmanager
def locked(lock: Path, busy: str) -> Iterator[None]:
    """Hold a lock that ends with the process, however that ends. If another has it, `busy` is the error."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock, timeout=0).acquire()
    except Timeout:
        raise WhatwhereError(busy) from None
    with held:
        yield


def _partial(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f".{secrets.token_hex(6)}{PARTIAL}"


def _replace(source: Path, target: Path) -> None:
    """Windows refuses for as long as another program, such as the studio or a virus scanner, has either open."""
    for tries_left in reversed(range(_BUSY_TRIES)):
        try:
            source.replace(target)
            return
        except PermissionError:
            if not tries_left:
                raise
            time.sleep(_BUSY_SECONDS)


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once it is whole and on disk."""
    with writing(path := path.expanduser()):
        partial = _partial(path.parent)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def _staging(partial: Path) -> Iterator[None]:
    """Hold a hidden folder, and then remove it. Its lock tells a write that goes on from one that was killed."""
    lock, busy = partial.with_suffix(_LOCK), f"Another process is writing into {partial.parent}. Choose a new folder."
    with ExitStack() as cleanup, locked(lock, busy):
        cleanup.callback(lock.unlink, missing_ok=True)
        cleanup.callback(shutil.rmtree, partial, ignore_errors=True)
        yield


def names_in(folder: Path) -> set[str]:
    """Without what a file browser leaves there."""
    return {entry.name for entry in folder.iterdir()} - {".DS_Store", "Thumbs.db", "desktop.ini"}


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Give a folder to fill, whose contents appear in `path` once all are written. `path` must be new or empty."""
    existed = (path := path.expanduser()).exists()
    with writing(path):
        if existed and not (path.is_dir() and all(_OURS.fullmatch(name) for name in names_in(path))):
            raise WhatwhereError(f"{path} already exists and is not an empty folder. Choose a new folder.")
        for leftover in {entry.with_suffix(PARTIAL) for entry in path.glob(".*") if _OURS.fullmatch(entry.name)}:
            with _staging(leftover):
                pass
        partial = _partial(path)  # Inside, so that `path` may be the working directory or a mount point.
        try:
            with _staging(partial):
                partial.mkdir()
                yield partial
                entries = list(partial.iterdir())
                if taken := [path / entry.name for entry in entries if os.path.lexists(path / entry.name)]:
                    raise WhatwhereError(f"{taken[0]} appeared while {path} was being written. Choose a new folder.")
                for entry in entries:
                    _replace(entry, path / entry.name)
        finally:
            if not existed and not any(path.iterdir()):
                path.rmdir()


def cache_folder(kind: str) -> Path:
    return Path(os.environ.get("WHATWHERE_CACHE") or platformdirs.user_cache_path("whatwhere")) / kind


def write_png(image: Image.Image, file: Path | BinaryIO) -> None:
    """With the text chunk `scene` of a drawn image, which `Image.save` would leave out."""
    text = PngImagePlugin.PngInfo()
    if "scene" in image.info:
        text.add_text("scene", image.info["scene"])
    # After PNG's filters, a picture has few repeats but runs, and looking only for those is several times faster.
    image.save(file, "PNG", pnginfo=text, compress_type=zlib.Z_RLE)
