"""Decoded images in one memory-mapped file, so that each is decoded once and the set need not fit in memory."""

import hashlib
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from whatwhere.data.dataset import Dataset
from whatwhere.data.images import load_image
from whatwhere.files import atomic_file

_CHUNK = 32  # Images in one task for a decoding thread.


def cover(size: tuple[int, int], canvas: tuple[int, int]) -> tuple[int, int]:
    """The smallest size with the aspect ratio of `size` that covers `canvas`."""
    scale = max(canvas[0] / size[0], canvas[1] / size[1])
    return max(round(size[0] * scale), canvas[0]), max(round(size[1] * scale), canvas[1])


class ImageCache:
    """The images of a data set, each scaled to cover `canvas` with its aspect ratio kept, or with `squash` to fit.

    The file is named after its contents, so a stale one is never read.
    """

    def __init__(
        self,
        data: Dataset,
        canvas: tuple[int, int],
        channels: int,
        folder: Path,
        decoded: Callable[[float], object] = lambda share: None,
        squash: bool = False,
    ) -> None:
        self._data, self._channels = data, channels
        self._sizes = [canvas if squash else cover(sample.size, canvas) for sample in data]
        self._offsets = [0, *itertools.accumulate(width * height * channels for width, height in self._sizes)]
        key = hashlib.sha256(repr((self._sizes, channels, [sample.digest for sample in data])).encode()).hexdigest()
        path = folder / f"{key[:16]}.pixels"
        if not path.is_file() or path.stat().st_size != self._offsets[-1]:
            self._write(path, decoded)
        self._pixels = np.asarray(np.memmap(path, dtype=np.uint8, mode="r"))

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        """Height, width, channels."""
        width, height = self._sizes[index]
        return self._pixels[self._offsets[index] : self._offsets[index + 1]].reshape(height, width, self._channels)

    def _decode(self, start: int) -> list[bytes]:
        chunk = zip(self._data[start : start + _CHUNK], self._sizes[start : start + _CHUNK], strict=True)
        return [
            load_image(sample.path, self._channels == 1, size, sample.crop)
            .resize(size, Image.Resampling.LANCZOS)
            .tobytes()
            for sample, size in chunk
        ]

    def _write(self, path: Path, decoded: Callable[[float], object]) -> None:
        threads = min(os.cpu_count() or 1, 16)
        starts = range(0, len(self._data), _CHUNK)
        with atomic_file(path) as file, ThreadPoolExecutor(threads) as pool:
            # A round at a time, which bounds the memory held and lets Ctrl-C through.
            for round_start in range(0, len(starts), 2 * threads):
                for images in pool.map(self._decode, starts[round_start : round_start + 2 * threads]):
                    file.writelines(images)
                decoded(round_start / len(starts))
