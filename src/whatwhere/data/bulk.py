"""Decoding many image files, on every core."""

import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from whatwhere.data.images import ImageInfo, inspect_image
from whatwhere.data.workers import Crashed, in_processes
from whatwhere.errors import WhatwhereError

MANY_FILES = 8000
"""From this many small files on, starting processes pays."""

_WORKERS = min(16, os.process_cpu_count() or 1)
_LARGE_FILE = 50_000  # From about this many bytes, decoding outweighs Python's share, for which threads take turns.
_BATCH = 250

type Task = tuple[str, *tuple[Any, ...]]
"""A file's path, as text, and further arguments. Another process may get them, so they should be quick to pickle."""


def in_threads[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, for work that is mostly decoding. It runs only a little ahead, which bounds memory and heeds Ctrl-C."""
    with ThreadPoolExecutor(_WORKERS) as pool:
        yield from pool.map(work, items, buffersize=2 * _WORKERS)


def _are_small(tasks: Sequence[Task]) -> bool:
    some = (Path(task[0]) for task in tasks[:: len(tasks) // 8 + 1])
    return all(path.stat().st_size < _LARGE_FILE for path in some if path.is_file())


def _each[Result](work: Callable[..., Result], tasks: Iterable[Task]) -> list[Result]:
    return [work(Path(path), *more) for path, *more in tasks]


def for_files[Result](work: Callable[..., Result], tasks: Sequence[Task], together: int) -> Iterator[Result]:
    """`work(path, ...)` for each task, in order. A thread or a process takes them `together` at a time."""
    batches = list(itertools.batched(tasks, together, strict=False))
    if len(tasks) < MANY_FILES or not _are_small(tasks):
        yield from itertools.chain.from_iterable(in_threads(partial(_each, work), batches))
        return
    try:
        yield from itertools.chain.from_iterable(in_processes(partial(_each, work), batches, _WORKERS))
    except Crashed as crash:
        batch = batches[crash.args[0]]
        raise WhatwhereError(
            f"Reading the images from {batch[0][0]} to {batch[-1][0]} ended its process. "
            "Free some memory, or look for a damaged file among them."
        ) from None


def inspect_images(paths: Iterable[Path]) -> Iterable[ImageInfo | str]:
    """`inspect_image` for each. Many small files are checked while the caller uses the results."""
    tasks = [(str(path),) for path in paths]
    if (small := _are_small(tasks)) and len(tasks) >= MANY_FILES:
        return for_files(inspect_image, tasks, _BATCH)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        return _each(inspect_image, tasks) if small else list(for_files(inspect_image, tasks, 1))
