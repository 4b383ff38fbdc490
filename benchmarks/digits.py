"""How well a model draws digits: `python -m benchmarks.digits MODEL [--mnist DIR] [--stress]`.

Layouts come from MNIST's test digits, which neither the model nor the judge has seen.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path
from statistics import mean

from PIL import Image

import whatwhere
from whatwhere import Model, Scene
from whatwhere.data.synthetic.multi_mnist import BOTTOM, multi_mnist, read_mnist
from whatwhere.evaluation.papers.inception import frechet_distance
from whatwhere.experiments.digit_layouts import Mnist, digit_judge, layouts
from whatwhere.experiments.judge import Judge, drawn

DIGITS = 5001
"""In each sample."""
SAMPLES = 10


class Reference:
    """Real samples, as the judge sees them.

    MNIST's two parts were written by different people, so the distance from each is given, beside that of real training
    digits: which is what a perfect model would score.
    """

    def __init__(self, judge: Judge, train: Mnist, test: Mnist) -> None:
        def samples(part: Mnist, seed: int) -> list[list[tuple[Image.Image, Scene]]]:
            return [list(multi_mnist(*part, DIGITS // 3, seed=seed + n)) for n in range(SAMPLES)]

        self._judge, self._unseen = judge, samples(test, 100)
        self._parts = {
            "training": [judge.read(sample).features for sample in samples(train, 200)],
            "test": [judge.read(sample).features for sample in samples(test, 300)],
        }
        self.real = {
            "real test digits": self.score(self._unseen),
            "real training digits": self.score(samples(train, 400)),
        }

    def score(self, samples: Iterable[Iterable[tuple[Image.Image, Scene]]]) -> dict[str, float]:
        readings = list(map(self._judge.read, samples))
        accuracies, features, strays = zip(*((r.accuracy, r.features, r.outside) for r in readings), strict=True)
        distances = {
            f"distance from {name}": mean(map(frechet_distance, features, part, strict=False))
            for name, part in self._parts.items()
        }
        return {"read correctly, %": 100 * mean(accuracies), **distances, "ink outside, %": 100 * mean(strays)}

    def score_model(self, model: Model) -> dict[str, float]:
        return self.score(drawn(model, (s for _, s in sample), n * DIGITS) for n, sample in enumerate(self._unseen))


def report(name: str, figures: dict[str, float]) -> None:
    print(name, *(f"{key}: {value:.2f}" for key, value in figures.items()), sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--mnist", type=Path)
    parser.add_argument("--stress", action="store_true", help="also other numbers and sizes of digits")
    parser.add_argument("--bottom-half", action="store_true", help="also digits in the bottom half only")
    args = parser.parse_args()
    train, test = read_mnist(args.mnist), read_mnist(args.mnist, "test")
    reference = Reference(judge := digit_judge(train), train, test)
    for name, figures in reference.real.items():
        report(name, figures)

    cases = {}
    if args.bottom_half:
        cases["bottom half"] = layouts(test, DIGITS, rows=[BOTTOM] * 10)
    if args.stress:
        cases |= {f"{count} digits": layouts(test, DIGITS, count) for count in range(1, 9)}
        cases |= {
            f"boxes at {scale}x": layouts(test, DIGITS, count, scale) for scale, count in ((0.7, 3), (1.4, 2), (2, 1))
        }
    for name in args.models:
        model = whatwhere.load(name)
        report(name, reference.score_model(model))
        for case, real in cases.items():
            reading = judge.read(drawn(model, (scene for _, scene in real)))
            print(f"  {case}: {reading.accuracy:.2%} read correctly, {reading.outside:.2%} of the ink outside")


if __name__ == "__main__":
    main()
