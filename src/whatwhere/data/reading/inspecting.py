"""Checking that many image files decode, on several cores."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from whatwhere.data.images import WORKERS, ImageInfo, are_small, inspect_images
from whatwhere.data.reading.workers import Crashed, in_processes
from whatwhere.errors import WhatwhereError

MANY_FILES = 8000
"""From this many small files on, starting processes pays."""

_BATCH = 250


def inspect_ahead(paths: Sequence[Path]) -> Iterable[ImageInfo | str]:
    """As `inspect_images`, but many small files are checked by other processes while the caller uses the results."""
    return _in_batches(paths) if len(paths) >= MANY_FILES and are_small(paths) else inspect_images(paths)


def _inspect_named(names: list[str]) -> list[ImageInfo | str]:
    return inspect_images([Path(name) for name in names])


def _in_batches(paths: Sequence[Path]) -> Iterator[ImageInfo | str]:
    batches = [list(map(str, paths[start : start + _BATCH])) for start in range(0, len(paths), _BATCH)]
    try:
        for found in in_processes(_inspect_named, batches, max(WORKERS - 1, 1)):  # The caller needs a core too.
            yield from found
    except Crashed as crash:
        batch = batches[crash.args[0]]
        raise WhatwhereError(
            f"Checking the images from {batch[0]} to {batch[-1]} ended its process. "
            "Free some memory, or look for a damaged file among them."
        ) from None
