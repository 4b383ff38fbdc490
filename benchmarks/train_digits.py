"""Timed runs on Multi-MNIST, for `benchmarks.digits` to score: `python -m benchmarks.train_digits OUT`.

Reports the steps, wall time and peak memory of each command. Further arguments go to `whatwhere train`.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import whatwhere

RUNS = {
    "normal-1": ("normal", 1, 1),
    "normal-3": ("normal", 3, 1),
    "top-half-1": ("top-half", 1, 1),
    "two-ranks": ("normal", 1.5, 2),
}
"""The variant, the minutes and the number of processes."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--mnist", type=Path)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    args, extra = parser.parse_known_args()
    for name in args.runs:
        variant, minutes, ranks = RUNS[name]
        data, run = args.out / variant, args.out / name
        if not data.exists():
            whatwhere.make_multi_mnist(data, 50_000, variant=variant, mnist=args.mnist)
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"] if ranks > 1 else []
        command = [
            sys.executable,
            *launcher,
            "-m",
            "whatwhere",
            "train",
            data,
            "-o",
            run,
            "--minutes",
            str(minutes),
            *extra,
        ]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
        if status:
            sys.exit(f"Training {run} failed.")
        wall, facts = time.perf_counter() - start, whatwhere.info(run)["training"]
        gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        print(
            f"{run}: {facts['steps']:,} steps in {facts['precision']}, {wall:.0f} s in all, {gigabytes:.2f} GB at most"
        )


if __name__ == "__main__":
    main()
