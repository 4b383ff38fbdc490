"""`evaluate`'s measures of realism and copying, without its detector: `python -m benchmarks.looks MODEL... --data D`.

Each model is set against the photos that it learned from, which may be only some of the training split.
"""

import argparse

import whatwhere
from whatwhere.data.holdout import select
from whatwhere.evaluation.features import FEATURES, Features
from whatwhere.evaluation.looks import looks
from whatwhere.evaluation.section import some
from whatwhere.evaluation.twins import Easel
from whatwhere.hardware import Hardware, keep_freed_memory
from whatwhere.models.pairing import as_trained

TRAINING, HELD_OUT = 500, 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    keep_freed_memory()
    given, features = whatwhere.read_dataset(*args.data), Features(FEATURES, Hardware.choose())
    for name in args.models:
        model = whatwhere.load(name)
        data, facts, easel = as_trained(model.header, given), model.header.provenance, Easel(model)
        seen = set(facts.image_hashes)
        training = whatwhere.Dataset(some([sample for sample in data if sample.digest in seen], TRAINING))
        figures = looks(easel, features, training, easel.twins(some(select(data, args.split), HELD_OUT), 0)).figures
        print(f"{name}, {facts.steps:,} steps")
        for kind, realism in figures["realism"].items():
            print(f"  {kind}: {realism['drawn']}, nearest in training {figures['memorising'][kind]['distance']}")


if __name__ == "__main__":
    main()
