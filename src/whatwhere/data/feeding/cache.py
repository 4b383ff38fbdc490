"""Decoded pixels in memory-mapped files, so that each image is decoded once and the set need not fit in memory."""

import hashlib
import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from whatwhere.data.bulk import Task, for_files
from whatwhere.data.dataset import Dataset
from whatwhere.data.images import Crop, load_image, load_resized
from whatwhere.files import atomic_file

_CHUNK_PIXELS = 2**19  # Of the photos that one thread or process takes at a time.

Decoded = Callable[[float], object]
"""Hears of the share of the images that is decoded."""


def _mapped(
    data: Dataset,
    facts: object,
    length: int,
    decode: Callable[..., bytes],
    tasks: Sequence[Task],
    folder: Path,
    decoded: Decoded,
) -> NDArray[np.uint8]:
    """What `decode` gives for each task, in a file that is named after its contents, so a stale one is never read."""
    key = hashlib.sha256(repr((facts, [sample.digest for sample in data])).encode()).hexdigest()
    path = folder / f"{key[:16]}.pixels"
    if not path.is_file() or path.stat().st_size != length:
        together = math.ceil(_CHUNK_PIXELS * len(data) / sum(math.prod(sample.size) for sample in data))
        with atomic_file(path) as file:
            for number, pixels in enumerate(for_files(decode, tasks, together)):
                file.write(pixels)
                if not number % together:
                    decoded(number / len(data))
    return np.asarray(np.memmap(path, dtype=np.uint8, mode="r"))


def _picture(path: Path, size: tuple[int, int], grey: bool, crop: Crop | None) -> bytes:
    return load_resized(path, size, grey, crop).tobytes()


class ImageCache:
    """The images of a data set, each scaled to its own of `sizes`."""

    def __init__(
        self,
        data: Dataset,
        sizes: list[tuple[int, int]],
        channels: int,
        folder: Path,
        decoded: Decoded = lambda share: None,
    ) -> None:
        self._channels, self._sizes = channels, sizes
        self._offsets = [0, *itertools.accumulate(width * height * channels for width, height in sizes)]
        tasks = [(str(s.path), size, channels == 1, s.crop) for s, size in zip(data, sizes, strict=True)]
        self._pixels = _mapped(data, (sizes, channels), self._offsets[-1], _picture, tasks, folder, decoded)

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        """Height, width, channels."""
        width, height = self._sizes[index]
        return self._pixels[self._offsets[index] : self._offsets[index + 1]].reshape(height, width, self._channels)


def _closeups(
    path: Path, size: tuple[int, int], crop: Crop | None, regions: NDArray[np.float32], side: int, grey: bool
) -> bytes:
    if not len(regions):
        return b""
    width, height = np.minimum(np.ceil(side / regions[:, 2:].min(0).clip(1e-6)), size).astype(int).tolist()
    image, pieces = load_image(path, grey, (width, height), crop), []
    for left, top, across, down in (regions * (image.size * 2)).tolist():
        # The filter reads a little beyond the region. Beyond the image it is mid-grey, as in a crop of a batch.
        x, y = math.floor(left) - 2, math.floor(top) - 2
        around = Image.new(image.mode, (math.ceil(left + across) + 2 - x, math.ceil(top + down) + 2 - y), "gray")
        around.paste(image, (-x, -y))
        span = left - x, top - y, left - x + across, top - y + down
        pieces.append(around.resize((side, side), Image.Resampling.BICUBIC, span).tobytes())
    return b"".join(pieces)


def closeups(
    data: Dataset, regions: Sequence[NDArray[np.float32]], side: int, channels: int, folder: Path, decoded: Decoded
) -> NDArray[np.uint8]:
    """Each sample's `regions`, cut from its original pixels: regions x side x side x channels."""
    tasks = [(str(s.path), s.size, s.crop, own, side, channels == 1) for s, own in zip(data, regions, strict=True)]
    facts = side, channels, [some.tobytes() for some in regions]
    pixels = _mapped(data, facts, sum(map(len, regions)) * side**2 * channels, _closeups, tasks, folder, decoded)
    return pixels.reshape(-1, side, side, channels)
