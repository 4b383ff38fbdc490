"""Noise that is a pure function of a seed, so a picture depends on neither its batch nor a library's generator.

The 64 bits are worked on as signed numbers, which NumPy, PyTorch and ONNX all have.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Seeds = NDArray[np.uint64] | Tensor
"""They are a tensor, of the same bits with a sign, only while a generator is being exported."""

_OBJECT_STREAM = 0xD1B54A32D192ED03  # Keeps a scene's own noise apart from its objects' seeds.


def _signed(number: int) -> int:
    return number - (number >> 63 << 64)


def _shifted(bits: Any, places: int) -> Any:
    return (bits >> places) & (2 ** (64 - places) - 1)


def _splitmix(seeds: Any, counters: Any) -> Any:
    """Output number `counters` (from 0) of SplitMix64 (Steele, Lea and Flood, 2014), started at `seeds`."""
    bits = seeds + (counters + 1) * _signed(0x9E3779B97F4A7C15)
    bits = (bits ^ _shifted(bits, 30)) * _signed(0xBF58476D1CE4E5B9)
    bits = (bits ^ _shifted(bits, 27)) * _signed(0x94D049BB133111EB)
    return bits ^ _shifted(bits, 31)


def object_seeds(scene_seeds: NDArray[np.uint64], places: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The default seed of the object at each place in its scene. It has 32 bits, so any JSON reader keeps it whole."""
    bits = _splitmix(scene_seeds.view(np.int64) ^ _signed(_OBJECT_STREAM), places.view(np.int64))
    return _shifted(bits, 32).view(np.uint64)


def seeded_noise(seeds: Seeds, size: int, stream: int = 0) -> tuple[Tensor, Tensor]:
    """For each seed, one number that is uniform in (0, 1) and `size` standard normal ones (by Box and Muller).

    Each `stream` is independent of the others. The results are on the CPU.
    """
    xp: Any = torch if isinstance(seeds, Tensor) else np  # NumPy has a fraction of PyTorch's cost for each call.
    starts = seeds.view(np.int64) if isinstance(seeds, np.ndarray) else seeds
    bits = _splitmix(starts[:, None] ^ _signed(stream), xp.arange(2 * size + 1, dtype=xp.int64))
    uniform = (xp.asarray(_shifted(bits, 41), dtype=xp.float32) + 0.5) / 2**23
    normal = xp.sqrt(-2 * xp.log(uniform[:, 1::2])) * xp.cos(2 * np.pi * uniform[:, 2::2])
    return torch.as_tensor(uniform[:, 0]), torch.as_tensor(normal)
