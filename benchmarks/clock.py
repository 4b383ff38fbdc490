"""Timing a call."""

import time
from collections.abc import Callable
from statistics import median


def seconds(action: Callable[[], object], repeats: int) -> float:
    """The median time, after one run to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return median(times[1:])
