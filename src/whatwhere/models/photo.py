"""A photo to draw onto, and how sharp and how grainy it is."""

import math
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from whatwhere.data.images import load_image, upright
from whatwhere.errors import WhatwhereError

_LINES = 256  # About so many rows and columns are measured, whatever the size.
_REACH = 8  # To each side of an edge's steepest step, in pixels.
_EDGES = 100
_LEAST_STEP = 3  # Smaller steps, in levels of 255, are banding and not edges.
_TILE, _TILES = 16, 12  # The side of a tile in which grain is measured, and how many there are each way.


class Photo:
    """An upright image in mode `L` or `RGB`. What is measured of it is measured once."""

    def __init__(self, image: Image.Image) -> None:
        self.image = image

    @classmethod
    def open(cls, source: Self | Image.Image | str | Path) -> Self:
        """The picture as a viewer shows it."""
        if isinstance(source, Photo):
            return source
        if isinstance(source, Image.Image):
            clear = source.has_transparency_data and source.convert("RGBA").getchannel("A").getextrema() != (255, 255)
            if clear or source.mode.startswith(("I", "F")):
                raise WhatwhereError("The photo is transparent or has more than 8 bits. Convert it, or give its path.")
            return cls(upright(source.convert("L" if Image.getmodebase(source.mode) == "L" else "RGB"), source))
        if not (path := Path(source)).is_file():
            raise WhatwhereError(f"There is no photo at {path}. Give an image file.")
        return cls(load_image(path, grey=None))

    @cached_property
    def _grey(self) -> NDArray[np.uint8]:
        return np.asarray(self.image.convert("L"))

    @cached_property
    def edge_width(self) -> float:
        """Over how many pixels its sharpest edges rise: their height over their steepest step. 1 if it has none."""
        return min(filter(None, map(_edge_width, (self._grey, self._grey.T))), default=1.0)

    @cached_property
    def grain(self) -> float:
        """The deviation of its noise, in levels of 255: how rough its calmer tiles are, where texture adds little."""
        grey = self._grey
        if min(grey.shape) < _TILE:
            return 0.0
        rows, columns = (
            np.linspace(0, side - _TILE, _TILES, dtype=int)[:, None] + np.arange(_TILE) for side in grey.shape
        )
        tiles = grey[rows[:, None, :, None], columns[:, None, :]].astype(np.float32)
        # Second differences both ways take out shading, and multiply noise by 6.
        return float(np.quantile(np.diff(np.diff(tiles, 2, axis=2), 2, axis=3).std((2, 3)), 0.2)) / 6


def _edge_width(grey: NDArray[np.uint8]) -> float | None:
    """Along the rows."""
    lines = grey[:: math.ceil(len(grey) / _LINES)].astype(np.int16)
    steps = np.abs(np.diff(lines))
    if steps.size < _EDGES:
        return None
    rows, columns = np.unravel_index(np.argpartition(steps, -_EDGES, axis=None)[-_EDGES:], steps.shape)
    steepest = steps[rows, columns]
    around = lines[rows[:, None], (columns[:, None] + np.arange(1 - _REACH, _REACH + 1)).clip(0, lines.shape[1] - 1)]
    real = steepest >= _LEAST_STEP
    return float(np.median(np.ptp(around, axis=1)[real] / steepest[real])) if real.any() else None
