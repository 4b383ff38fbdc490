"""The detector of `evaluate` on real held-out photos, and how long it trains. Set WHATWHERE_CACHE to a new folder.

python -m benchmarks.detector chess bccd tiles
python -m benchmarks.detector cub --merge-labels bird
"""

import argparse
import time

from whatwhere import read_dataset
from whatwhere.data.holdout import select, with_splits
from whatwhere.data.relabelling import merge_labels
from whatwhere.evaluation.api import trained_detector
from whatwhere.evaluation.average_precision import Matches, mean_ap
from whatwhere.evaluation.detector.setup import STEPS, Setup
from whatwhere.hardware import Hardware, keep_freed_memory
from whatwhere.progress import Reporter


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--merge-labels")
    parser.add_argument("--precision", default="auto")
    args = parser.parse_args()
    keep_freed_memory()
    hardware = Hardware.choose(precision=args.precision)
    print(f"{hardware.name}, {hardware.precision}")
    for path in args.data:
        data = with_splits(read_dataset(path))
        data = merge_labels(data, args.merge_labels) if args.merge_labels else data
        training, start = select(data, "train"), time.perf_counter()
        setup = Setup.of(training)
        detector = trained_detector(training, setup, STEPS, hardware, Reporter(quiet=True))
        print(f"{data.name}: {STEPS} steps at {setup.side} px in {time.perf_counter() - start:.0f} s")
        for split in ("val", "test"):
            if examples := setup.examples(select(data, split)):
                images, truths = zip(*examples, strict=True)
                by_label = Matches(detector.find(images), truths, len(setup.labels)).plain()
                ap50, ap = mean_ap(by_label)
                print(f"  {split}, {len(images)} photos: AP50 {ap50:.3f}, AP50-95 {ap:.3f}", by_label[:15, 0].round(2))


if __name__ == "__main__":
    main()
