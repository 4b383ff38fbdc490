"""Noise that is a pure function of a seed, so a picture depends on neither its batch nor a library's generator."""

import numpy as np
from numpy.typing import NDArray

Seeds = NDArray[np.uint64]

_OBJECT_STREAM = np.uint64(0xD1B54A32D192ED03)  # Keeps a scene's own noise apart from its objects' seeds.


def _splitmix(seeds: Seeds, counters: Seeds) -> Seeds:
    """Output number `counters` (from 0) of SplitMix64 (Steele, Lea and Flood, 2014), started at `seeds`."""
    bits = seeds + (counters + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def object_seeds(scene_seeds: Seeds, places: Seeds) -> Seeds:
    """The default seed of the object at each place in its scene. It has 32 bits, so any JSON reader keeps it whole."""
    return _splitmix(scene_seeds ^ _OBJECT_STREAM, places) >> np.uint64(32)


def seeded_noise(seeds: Seeds, size: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """For each seed, one number that is uniform in (0, 1) and `size` standard normal ones (by Box and Muller)."""
    bits = _splitmix(seeds[:, None], np.arange(2 * size + 1, dtype=np.uint64))
    uniform = ((bits >> np.uint64(41)).astype(np.float32) + 0.5) / 2**23
    normal = np.sqrt(-2 * np.log(uniform[:, 1::2])) * np.cos(2 * np.pi * uniform[:, 2::2])
    return uniform[:, 0], normal
