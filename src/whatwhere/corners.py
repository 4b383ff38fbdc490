"""Boxes as arrays with left, top, right and bottom along the first axis. The other axes are broadcast."""

import numpy as np
from numpy.typing import NDArray


def area[Float: np.floating](boxes: NDArray[Float]) -> NDArray[Float]:
    product: NDArray[Float] = (boxes[2] - boxes[0]) * (boxes[3] - boxes[1])
    return product


def common[Float: np.floating](one: NDArray[Float], other: NDArray[Float]) -> NDArray[Float]:
    """The area that both boxes cover."""
    start, end = np.maximum(one[:2], other[:2]), np.minimum(one[2:], other[2:])
    across, down = np.maximum(end - start, 0)  # As one expression, this takes mypy many minutes.
    product: NDArray[Float] = across * down
    return product


def intersection_over_union[Float: np.floating](one: NDArray[Float], other: NDArray[Float]) -> NDArray[Float]:
    shared = common(one, other)
    share: NDArray[Float] = shared / (area(one) + area(other) - shared).clip(1e-12)
    return share
