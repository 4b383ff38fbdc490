"""Decoded pixels in memory-mapped files, so that each image is decoded once and the set need not fit in memory."""

import hashlib
import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.images import in_threads, load_image
from whatwhere.files import atomic_file

_CHUNK_PIXELS = 2**19  # Of the photos in one task for a decoding thread.

Decoded = Callable[[float], object]
"""Hears of the share of the images that is decoded."""


def _mapped(
    data: Dataset, facts: object, length: int, decode: Callable[[int], bytes], folder: Path, decoded: Decoded
) -> NDArray[np.uint8]:
    """What `decode` gives for each sample, in a file that is named after its contents, so a stale one is never read."""
    key = hashlib.sha256(repr((facts, [sample.digest for sample in data])).encode()).hexdigest()
    path = folder / f"{key[:16]}.pixels"
    if not path.is_file() or path.stat().st_size != length:
        together = math.ceil(_CHUNK_PIXELS * len(data) / sum(math.prod(sample.size) for sample in data))
        chunks = itertools.batched(range(len(data)), together, strict=False)
        with atomic_file(path) as file:
            for number, pixels in enumerate(in_threads(lambda chunk: b"".join(map(decode, chunk)), chunks)):
                file.write(pixels)
                decoded(number * together / len(data))
    return np.asarray(np.memmap(path, dtype=np.uint8, mode="r"))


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

        def decode(number: int) -> bytes:
            return data[number].resized(sizes[number], channels == 1).tobytes()

        self._pixels = _mapped(data, (sizes, channels), self._offsets[-1], decode, folder, decoded)

    def __getitem__(self, index: int) -> NDArray[np.uint8]:
        """Height, width, channels."""
        width, height = self._sizes[index]
        return self._pixels[self._offsets[index] : self._offsets[index + 1]].reshape(height, width, self._channels)


def _closeups(sample: Sample, regions: NDArray[np.float32], side: int, grey: bool) -> bytes:
    if not len(regions):
        return b""
    width, height = np.minimum(np.ceil(side / regions[:, 2:].min(0).clip(1e-6)), sample.size).astype(int).tolist()
    image, pieces = load_image(sample.path, grey, (width, height), sample.crop), []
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

    def decode(number: int) -> bytes:
        return _closeups(data[number], regions[number], side, channels == 1)

    facts = side, channels, [some.tobytes() for some in regions]
    pixels = _mapped(data, facts, sum(map(len, regions)) * side**2 * channels, decode, folder, decoded)
    return pixels.reshape(-1, side, side, channels)
