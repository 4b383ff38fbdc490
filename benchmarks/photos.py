"""Held-out photos above what a model draws for their layouts: `python -m benchmarks.photos MODEL DATA -o SHEET`.

The photos are evenly spaced through the split, and the seeds count up from 0, so nothing is picked over.
"""

import argparse

from PIL import Image

import whatwhere
from whatwhere import Scene
from whatwhere.data.holdout import select, with_splits
from whatwhere.pictures import sheet

COLUMNS, PAIRS_OF_ROWS = 4, 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--split", default="test")
    parser.add_argument("-o", "--out", required=True)
    args = parser.parse_args()
    model, data = whatwhere.load(args.model), select(with_splits(whatwhere.read_dataset(args.data)), args.split)
    count = COLUMNS * PAIRS_OF_ROWS
    samples = [data[n * len(data) // count] for n in range(count)]
    real = [sample.image.resize(model.size, Image.Resampling.LANCZOS) for sample in samples]
    drawn = [model.draw(Scene(objects=sample.scene.objects, seed=seed)) for seed, sample in enumerate(samples)]
    rows = [images[start : start + COLUMNS] for start in range(0, count, COLUMNS) for images in (real, drawn)]
    sheet(rows).save(args.out)


if __name__ == "__main__":
    main()
