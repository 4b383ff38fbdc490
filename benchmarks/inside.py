"""Where a training step's time goes: `python -m benchmarks.inside DATA... [--preset NAME] [--set KEY=VALUE]...`.

Each data set gets a real run, in each precision that the machine has. Times are means over the last phase, without its
first steps. `--compile` adds a run whose networks go through `torch.compile`, with an empty cache.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import NamedTuple
from unittest.mock import patch

import torch
from torch import nn

import whatwhere
from whatwhere.cli.options import parse_settings
from whatwhere.data.feeding.batches import Batches
from whatwhere.hardware import Hardware, keep_freed_memory
from whatwhere.training.state import State


class Times(NamedTuple):
    loading: float
    learning: float
    """Both are for one step."""
    total: float


def _timed(work: Callable, times: list[float]) -> Callable:
    def call(*arguments: object) -> object:
        start = time.perf_counter()
        result = work(*arguments)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        return result

    return call


def _compile(network: nn.Module) -> None:
    """The outermost modules that are called. The number of objects changes from step to step."""
    if type(network).forward is not nn.Module.forward and any(network.children()):
        network.compile(dynamic=True)
    else:
        for part in network.children():
            _compile(part)


def run(data: whatwhere.Dataset, steps: int, compiled: bool = False, **options: object) -> Times:
    loading, learning, advance = [], [], State.advance

    def first_compiled(state: State, *arguments: object) -> object:
        if compiled and not learning:
            _compile(state.recipe)
        return advance(state, *arguments)

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=f"{folder}/compiled"),
        patch.object(Batches, "at", _timed(Batches.at, loading)),
        patch.object(State, "advance", _timed(first_compiled, learning)),
    ):
        whatwhere.train(data, f"{folder}/run", steps=steps, quiet=True, **options)
    return Times(mean(loading[-steps // 2 :]), mean(learning[-steps // 2 :]), sum(learning))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--preset", default="compact")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    keep_freed_memory()
    options = {"preset": args.preset, "settings": parse_settings(args.set)}
    print("| Data | Precision | Step | Loading | Its share |\n|---|---|---|---|---|")
    for path in args.data:
        data = whatwhere.read_dataset(path)
        for precision in dict.fromkeys(["fp32", Hardware.choose().precision]):
            plain = run(data, args.steps, precision=precision, **options)
            step = plain.loading + plain.learning
            row = f"{1000 * step:.0f} ms | {1000 * plain.loading:.1f} ms | {plain.loading / step:.1%}"
            print(f"| {path} | {precision} | {row} |", flush=True)
        if args.compile:
            other = run(data, args.steps, True, precision=precision, **options)
            cost, gain = other.total - plain.total, plain.learning - other.learning
            even = f"It pays after {cost / gain * plain.learning / 60:.0f} minutes." if gain > 0 else "It never pays."
            print(f"Compiled, a step takes {other.learning / plain.learning:.2f}x, after {cost:.0f} s more. {even}")


if __name__ == "__main__":
    main()
