"""Random draws that are a pure function of a seed and of the draws before them."""

import math

import numpy as np
from numpy.typing import NDArray

from whatwhere.nn.noise import object_seeds

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

_STREAM = np.uint64(0x6A09E667F3BCC909)  # Keeps a scene's layout apart from its objects' seeds.


class Dice:
    def __init__(self, seed: int) -> None:
        self._seed, self._used = np.array([seed], np.uint64) ^ _STREAM, 0

    def uniform(self, *shape: int) -> Floats:
        """Strictly between 0 and 1."""
        start, self._used = self._used, self._used + math.prod(shape)
        bits = object_seeds(self._seed, np.arange(start, self._used, dtype=np.uint64))
        return ((bits + 0.5) / 2**32).reshape(shape)

    def normal(self, *shape: int) -> Floats:
        radius, turn = self.uniform(2, *shape)
        normal: Floats = np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * turn)
        return normal

    def picks(self, weights: Floats | Ints, count: int) -> Ints:
        """Places in `weights`, each as likely as its weight."""
        ends = np.cumsum(weights)
        return ends.searchsorted(self.uniform(count) * ends[-1])

    def pick(self, weights: Floats | Ints) -> int:
        return int(self.picks(weights, 1)[0])
