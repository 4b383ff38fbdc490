"""How well a model draws digits: `python -m benchmarks.digits MODEL [--mnist DIR] [--stress]`.

Layouts come from MNIST's test digits, which neither the model nor the judge has seen.
"""

import argparse
import tempfile
from collections.abc import Iterable
from pathlib import Path
from statistics import mean

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import whatwhere
from benchmarks.judge import Judge, frechet
from whatwhere import Model, Scene, SceneObject
from whatwhere.data.multi_mnist import SIZE, multi_mnist, read_mnist, scatter, trim

DIGITS = 5001
"""In each sample."""
SAMPLES = 10

Mnist = tuple[NDArray[np.uint8], NDArray[np.uint8]]


def drawn(model: Model, scenes: Iterable[Scene], first_seed: int = 0) -> Iterable[tuple[Image.Image, Scene]]:
    seeded = [scene.model_copy(update={"seed": first_seed + n}) for n, scene in enumerate(scenes)]
    return zip(model.draw_many(seeded), seeded, strict=True)


def layouts(test: Mnist, count: int, scale: float = 1, rows: tuple[int, int] = (0, SIZE)) -> list[Scene]:
    """Scenes of `count` boxes that do not overlap, with the labels and sizes (times `scale`) of real digits."""
    rng = np.random.default_rng(0)
    scenes: list[Scene] = []
    while len(scenes) * count < DIGITS:
        chosen = rng.integers(len(test[0]), size=count)
        sizes = np.rint([np.multiply(trim(test[0][i]).shape[::-1], scale) for i in chosen]).astype(int)
        for _ in range(200):  # The same digits are tried again and again, so that narrow ones are hardly favoured.
            if (corners := scatter(sizes, np.array([rows] * count), rng)) is not None:
                boxes = (np.hstack([corners, sizes]) / SIZE).tolist()
                objects = [SceneObject(label=str(test[1][i]), box=box) for i, box in zip(chosen, boxes, strict=True)]
                scenes.append(Scene(objects=objects))
                break
    return scenes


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
            "training": [judge.read(sample)[1] for sample in samples(train, 200)],
            "test": [judge.read(sample)[1] for sample in samples(test, 300)],
        }
        self.real = {
            "real test digits": self.score(self._unseen),
            "real training digits": self.score(samples(train, 400)),
        }

    def score(self, samples: Iterable[Iterable[tuple[Image.Image, Scene]]]) -> dict[str, float]:
        accuracies, features, strays = zip(*map(self._judge.read, samples), strict=True)
        distances = {f"distance from {name}": mean(map(frechet, features, part)) for name, part in self._parts.items()}
        return {"read correctly, %": 100 * mean(accuracies), **distances, "ink outside, %": 100 * mean(strays)}

    def score_model(self, model: Model) -> dict[str, float]:
        return self.score(drawn(model, (s for _, s in sample), n * DIGITS) for n, sample in enumerate(self._unseen))


def report(name: str, figures: dict[str, float]) -> None:
    print(name, *(f"{key}: {value:.2f}" for key, value in figures.items()), sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--mnist", type=Path)
    parser.add_argument("--judge", type=Path, default=Path(tempfile.gettempdir()) / "whatwhere-judge.safetensors")
    parser.add_argument("--stress", action="store_true", help="also other numbers and sizes of digits")
    parser.add_argument("--bottom-half", action="store_true", help="also digits in the bottom half only")
    args = parser.parse_args()
    judge, test = Judge(args.mnist, args.judge), read_mnist(args.mnist, "test")
    reference = Reference(judge, read_mnist(args.mnist), test)
    for name, figures in reference.real.items():
        report(name, figures)

    cases = {}
    if args.bottom_half:
        cases["bottom half"] = layouts(test, 3, rows=(SIZE // 2, SIZE))
    if args.stress:
        cases |= {f"{count} digits": layouts(test, count) for count in range(1, 9)}
        cases |= {f"boxes at {scale}x": layouts(test, count, scale) for scale, count in ((0.7, 3), (1.4, 2), (2, 1))}
    for name in args.models:
        model = whatwhere.load(name)
        report(name, reference.score_model(model))
        for case, scenes in cases.items():
            accuracy, _, stray = judge.read(drawn(model, scenes))
            print(f"  {case}: {accuracy:.2%} read correctly, {stray:.2%} of the ink outside")


if __name__ == "__main__":
    main()
