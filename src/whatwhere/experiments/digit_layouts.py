"""Layouts of digits that training never showed, and the judge that reads them."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from whatwhere.data.synthetic.multi_mnist import ANYWHERE, composed, scatter, trim
from whatwhere.experiments.judge import SIDE, Judge, Pixels
from whatwhere.scene import Scene

Mnist = tuple[Pixels, Pixels]
Rows = tuple[int, int]

DIGIT = 20
"""The longer side of MNIST's digits."""
_SEED = 1  # Training has 0.
_TRIES = 200  # The same digits are tried again and again, so that narrow ones are hardly favoured.


def centred(digit: Pixels) -> Pixels:
    """A box's pixels as MNIST has them: scaled to a longer side of 20, in the middle of 28x28."""
    width, height = (max(round(side * DIGIT / max(digit.shape)), 1) for side in digit.shape[::-1])
    canvas, scaled = (
        Image.new("L", (SIDE, SIDE)),
        Image.fromarray(digit).resize((width, height), Image.Resampling.BILINEAR),
    )
    canvas.paste(scaled, (SIDE // 2 - width // 2, SIDE // 2 - height // 2))
    return np.asarray(canvas)


def digit_judge(training: Mnist) -> Judge:
    return Judge(np.stack([centred(trim(image)) for image in training[0]]), list(map(str, training[1])), centred)


def layouts(
    test: Mnist, digits: int, count: int = 3, scale: float = 1, rows: Sequence[Rows] = (ANYWHERE,) * 10
) -> list[tuple[Image.Image, Scene]]:
    """Pictures of `count` real digits each, `digits` in all: apart, `scale` times their size, and in their `rows`."""
    rng, pictures = np.random.default_rng(_SEED), list[tuple[Image.Image, Scene]]()
    while len(pictures) * count < digits:
        chosen = rng.integers(len(test[0]), size=count)
        inks, labels = [Image.fromarray(trim(test[0][i])) for i in chosen], test[1][chosen].tolist()
        sizes = np.rint(scale * np.array([ink.size for ink in inks], float)).astype(int).clip(1)
        tries = (scatter(sizes, np.array([rows[label] for label in labels]), rng) for _ in range(_TRIES))
        if (corners := next((found for found in tries if found is not None), None)) is None:
            continue
        scaled = (ink.resize(size, Image.Resampling.BICUBIC) for ink, size in zip(inks, sizes.tolist(), strict=True))
        pictures.append(composed(list(map(np.asarray, scaled)), labels, corners))
    return pictures
