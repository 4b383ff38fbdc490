"""Between images, their 8-bit levels, and the values from -1 to 1 that the networks take."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

Canvas = NDArray[np.float32]
"""Channels x height x width, from -1 to 1."""
Levels = NDArray[np.uint8]
"""The same, from 0 to 255."""

LEVELS_PER_UNIT = 127.5


def signed(levels: Tensor) -> Tensor:
    return levels / LEVELS_PER_UNIT - 1


def as_canvas(levels: Levels) -> Canvas:
    return levels.astype(np.float32) / LEVELS_PER_UNIT - 1


def as_levels(canvas: Canvas) -> Levels:
    return (canvas * LEVELS_PER_UNIT + 128).clip(0, 255).astype(np.uint8)


def bands_of(image: Image.Image) -> Levels:
    """Of an image in mode `L` or `RGB`. In memory, a pixel's channels stay together."""
    return np.atleast_3d(np.array(image)).transpose(2, 0, 1)


def as_image(bands: Levels) -> Image.Image:
    return Image.fromarray(bands[0] if len(bands) == 1 else bands.transpose(1, 2, 0))


def stacked(images: Iterable[Image.Image]) -> Tensor:
    """RGB images of one size, as 8-bit images x channels x height x width."""
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).movedim(3, 1)
