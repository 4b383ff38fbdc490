"""Checking that many image files decode, on several cores."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from whatwhere.data.images import WORKERS, ImageInfo, are_small, inspect_images
from whatwhere.data.limits import TooLarge
from whatwhere.errors import WhatwhereError

MANY_FILES = 8000
"""From this many small files on, starting processes pays."""

_BATCH = 250


def inspect_ahead(paths: Sequence[Path]) -> Iterable[ImageInfo | str]:
    """As `inspect_images`, but many small files are checked by other processes while the caller uses the results."""
    others = max(WORKERS - 1, 1)  # The caller needs a core too.
    return _in_processes(paths, others) if len(paths) >= MANY_FILES and are_small(paths) else inspect_images(paths)


def _in_processes(paths: Sequence[Path], count: int) -> Iterator[ImageInfo | str]:
    """Plain processes, as `multiprocessing` would fork the caller's threads, or else run its script again."""
    batches = [list(map(str, paths[start : start + _BATCH])) for start in range(0, len(paths), _BATCH)]
    command = [sys.executable, "-P", "-m", __name__]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with ExitStack() as stack:
        workers = []
        for _ in range(count):
            pipe = subprocess.PIPE
            worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment)
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        for index, worker in enumerate(workers):
            assert worker.stdin
            pickle.dump(batches[index::count], worker.stdin)
            worker.stdin.close()
        for index, batch in enumerate(batches):
            answers = workers[index % count].stdout
            assert answers
            try:
                found = pickle.load(answers)
            except (EOFError, pickle.UnpicklingError) as error:
                raise WhatwhereError(
                    f"Checking the images from {batch[0]} to {batch[-1]} ended its process. "
                    "Free some memory, or look for a damaged file among them."
                ) from error
            if isinstance(found, TooLarge):
                raise found
            yield from found


def _work() -> None:
    for batch in pickle.load(sys.stdin.buffer):
        try:
            pickle.dump(inspect_images([Path(path) for path in batch]), sys.stdout.buffer)
        except TooLarge as error:
            pickle.dump(error, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _work()
