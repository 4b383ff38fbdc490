"""Timing a call, or a command."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple


def seconds(action: Callable[[], object], repeats: int) -> float:
    """The median time, after one run to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return median(times[1:])


class Ran(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak of its largest process, on Linux."""
    output: bytes


def command(*words: object, folder: Path | str = ".") -> Ran:
    """Run the installed `whatwhere` with these arguments."""
    start, line = time.perf_counter(), [Path(sys.executable).with_name("whatwhere"), *map(str, words)]
    with (
        tempfile.TemporaryFile("w+") as said,
        subprocess.Popen(line, cwd=folder, stdout=subprocess.PIPE, stderr=said) as process,
    ):
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            said.seek(0)
            sys.exit(f"whatwhere {' '.join(line[1:])} failed:\n{said.read()}")
    return Ran(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output)
