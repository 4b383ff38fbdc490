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

RUNS = (("normal", 1), ("normal", 3), ("top-half", 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--mnist", type=Path)
    args, extra = parser.parse_known_args()
    for variant, minutes in RUNS:
        data, run = args.out / variant, args.out / f"{variant}-{minutes}"
        if not data.exists():
            whatwhere.make_multi_mnist(data, 50_000, variant=variant, mnist=args.mnist)
        command = [sys.executable, "-m", "whatwhere", "train", data, "-o", run, "--minutes", str(minutes), *extra]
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
