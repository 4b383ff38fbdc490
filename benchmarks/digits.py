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
SAMPLES = 3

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


def against_real(model: Model, judge: Judge, test: Mnist) -> dict[str, float]:
    """Each sample is drawn for the layouts of one real sample, and compared with a second real sample."""
    rows = []
    for sample in range(SAMPLES):
        first, second = (list(multi_mnist(*test, DIGITS // 3, seed=2 * sample + n)) for n in (100, 101))
        real_accuracy, real, _ = judge.read(first)
        _, reference, _ = judge.read(second)
        accuracy, features, stray = judge.read(drawn(model, (scene for _, scene in first), sample * DIGITS))
        rows.append((100 * accuracy, 100 * real_accuracy, frechet(features, reference), frechet(real, reference), 100 * stray))
    names = "read correctly, %", "real digits, %", "Fréchet distance", "between real samples", "ink outside, %"
    figures = {name: mean(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}
    return figures | {"ratio": figures["Fréchet distance"] / figures["between real samples"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--mnist", type=Path)
    parser.add_argument("--judge", type=Path, default=Path(tempfile.gettempdir()) / "whatwhere-judge.safetensors")
    parser.add_argument("--stress", action="store_true", help="also other numbers and sizes of digits")
    parser.add_argument("--bottom-half", action="store_true", help="also digits in the bottom half only")
    args = parser.parse_args()
    judge, test = Judge(args.mnist, args.judge), read_mnist(args.mnist, "test")

    cases = {}
    if args.bottom_half:
        cases["bottom half"] = layouts(test, 3, rows=(SIZE // 2, SIZE))
    if args.stress:
        cases |= {f"{count} digits": layouts(test, count) for count in range(1, 9)}
        cases |= {f"boxes at {scale}x": layouts(test, count, scale) for scale, count in ((0.7, 3), (1.4, 2), (2, 1))}
    for name in args.models:
        model = whatwhere.load(name)
        print(name, *(f"{key}: {value:.2f}" for key, value in against_real(model, judge, test).items()), sep=" | ")
        for case, scenes in cases.items():
            accuracy, _, stray = judge.read(drawn(model, scenes))
            print(f"  {case}: {accuracy:.2%} read correctly, {stray:.2%} of the ink outside")


if __name__ == "__main__":
    main()
