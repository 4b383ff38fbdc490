"""Held-out photos above what a model draws for their layouts: `python -m benchmarks.photos MODEL DATA -o SHEET`.

The photos are evenly spaced through the split, and drawn as `evaluate` draws them, so nothing is picked over.
"""

import argparse

from PIL import ImageOps

import whatwhere
from whatwhere.data.holdout import select, with_splits
from whatwhere.evaluation.twins import Easel
from whatwhere.pictures import sheet, with_boxes

COLUMNS, PAIRS_OF_ROWS = 4, 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--split", default="test")
    parser.add_argument("--no-photos", action="store_true", help="in their place, the drawn pictures with boxes")
    parser.add_argument("-o", "--out", required=True)
    args = parser.parse_args()
    model, data = whatwhere.load(args.model), select(with_splits(whatwhere.read_dataset(args.data)), args.split)
    count = COLUMNS * PAIRS_OF_ROWS
    samples = [data[n * len(data) // count] for n in range(count)]
    twins = Easel(model).twins(samples, 0)
    if args.no_photos:
        twins = [twin._replace(real=with_boxes(twin.drawn, twin.scene)) for twin in twins]
    real, drawn = ([ImageOps.pad(getattr(twin, kind), model.size) for twin in twins] for kind in ("real", "drawn"))
    rows = [images[start : start + COLUMNS] for start in range(0, count, COLUMNS) for images in (real, drawn)]
    sheet(rows).save(args.out)


if __name__ == "__main__":
    main()
