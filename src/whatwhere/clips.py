"""Animated GIF and WebP files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from whatwhere.errors import WhatwhereError
from whatwhere.files import atomic_file

_MOST_FPS = 50  # Browsers slow down a GIF whose frames last less than 20 ms.
_MOST_SECONDS = 600  # Identical frames are merged, and one frame of a GIF lasts at most 655 s.
_PALETTE_FRAMES = 32
_PALETTE_SAMPLES = 20_000
_COLOURS = 255  # One entry is left to mark the pixels that a frame does not change.


def _nearest(colours: NDArray[Any], palette: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Exact for whole numbers. Pillow's own look-up drops each channel's two lowest bits, which shows as bands."""
    lengths, pieces = np.square(palette).sum(1), np.array_split(colours, len(colours) // 1024 + 1)
    return np.concatenate([(lengths - piece @ (2 * palette.T)).argmin(1) for piece in pieces]).astype(np.uint8)


def _packed(frame: Image.Image) -> NDArray[np.uint32]:
    """Each pixel as one number of 24 bits."""
    return np.frombuffer(frame.tobytes("raw", "RGBX"), "<u4") & np.uint32(0xFFFFFF)


def _distinct(pixels: NDArray[np.uint32]) -> tuple[NDArray[np.uint32], NDArray[np.uint8], NDArray[np.intp]]:
    """The colours that occur, packed and as channels, and how often."""
    packed, counts = np.unique(pixels, return_counts=True)
    return packed, packed.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3], counts


def _palette(frames: Sequence[Image.Image]) -> NDArray[np.float64]:
    """k-means. It starts from the colours that would else cost most, so both wide gradients and small objects count."""
    _, colours, counts = _distinct(np.concatenate(list(map(_packed, frames[:: len(frames) // _PALETTE_FRAMES + 1]))))
    step = len(colours) // _PALETTE_SAMPLES + 1
    samples, counts = colours[::step].astype(float), counts[::step]
    chosen: list[NDArray[np.float64]] = []
    errors, lengths = np.full(len(samples), 3 * 256.0**2), np.square(samples).sum(1)
    while len(chosen) < _COLOURS and errors.any():
        chosen.append(samples[(errors * counts).argmax()])
        errors = np.minimum(errors, lengths - samples @ (2 * chosen[-1]) + chosen[-1] @ chosen[-1])
    palette = np.array(chosen)
    for _ in range(4):
        entries = _nearest(samples, palette)
        totals = np.bincount(entries, counts)
        sums = np.stack([np.bincount(entries, counts * channel) for channel in samples.T], axis=1)
        palette = sums[totals > 0] / totals[totals > 0, None]
    return np.unique(palette.round(), axis=0)


def _indexed(frames: Sequence[Image.Image]) -> Iterator[Image.Image]:
    """With one palette and no dithering, a pixel that stays the same from frame to frame does so in the GIF too."""
    palette, entries = _palette(frames), np.full(2**24, _COLOURS, np.uint8)
    for frame in frames:
        pixels = _packed(frame)
        new, colours, _ = _distinct(pixels[entries[pixels] == _COLOURS])
        entries[new] = _nearest(colours, palette)
        indexed = Image.frombytes("P", frame.size, entries[pixels].tobytes())
        indexed.putpalette(palette.astype(np.uint8).tobytes())
        yield indexed


@dataclass(frozen=True)
class Clip:
    """A file to write. It is checked when it is made, so that a mistake shows before any frame is drawn."""

    path: Path
    count: int
    fps: float
    repeat: bool

    def __post_init__(self) -> None:
        if self.path.suffix.lower() not in (".gif", ".webp") or self.path.is_dir():
            raise WhatwhereError(
                f"{self.path} will not do for an animation. Give a file name that ends in .gif or .webp."
            )
        if not 0 < self.fps <= _MOST_FPS:
            raise WhatwhereError(f"fps: give more than 0 and at most {_MOST_FPS} frames a second, not {self.fps:g}.")
        if self.count / self.fps > _MOST_SECONDS:
            raise WhatwhereError(
                f"{self.count:,} frames at {self.fps:g} a second pass the limit of {_MOST_SECONDS} s. Raise the fps."
            )

    def _durations(self, tick: int) -> list[int]:
        """In milliseconds. Each frame's start is rounded to the format's `tick`, so errors do not add up."""
        starts = np.floor(np.arange(self.count + 1) * 1000 / self.fps / tick + 0.5).astype(int) * tick
        return np.diff(starts).tolist()

    def write(self, frames: Sequence[Image.Image], note: str) -> None:
        """`note`, in ASCII, becomes a GIF's comment or a WebP's EXIF image description."""
        options: dict[str, Any]
        if self.path.suffix.lower() == ".gif":
            frames = frames if frames[0].mode == "L" else list(_indexed(frames))
            options = {"format": "GIF", "duration": self._durations(10), "comment": note}
            options |= {"loop": 0} if self.repeat else {}
        else:
            exif = Image.Exif()
            exif[ExifTags.Base.ImageDescription] = note
            options = {"format": "WEBP", "duration": self._durations(1), "exif": exif, "lossless": True}
            options["loop"] = 0 if self.repeat else 1
        with atomic_file(self.path) as file:
            frames[0].save(file, save_all=True, append_images=frames[1:], **options)
