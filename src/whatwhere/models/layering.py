"""A layered model's pictures taken apart, so that objects can be measured, left out, or laid on something else."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from whatwhere.models.family import Request
from whatwhere.nn.composite import Patch, patches
from whatwhere.nn.devices import exact_fp32

if TYPE_CHECKING:
    from whatwhere.models.model import Model

Canvas = NDArray[np.float32]
"""Channels x height x width, from -1 to 1."""


@torch.inference_mode()
def taken_apart(
    model: "Model", request: Request, size: tuple[int, int], ground: Canvas | None = None
) -> list[tuple[Canvas, list[Patch]]]:
    """For each scene, its background, and the objects as they would lie on a canvas of `size`.

    For one scene, a `ground` can take the place of the model's own background.
    """
    with exact_fp32(device := request.layout.boxes.device):
        grounds = None if ground is None else torch.from_numpy(ground)[None].to(device)
        backgrounds, sprites, frames = model.generator.layers(request, grounds)
        placed = iter(patches(sprites, frames, size))
    pairs = zip(backgrounds.cpu().numpy(), request.scenes, strict=True)
    return [(background, [next(placed) for _ in scene.objects]) for background, scene in pairs]


def lay(beneath: Canvas, patch: Patch) -> None:
    """Lay a patch on its window of a canvas."""
    beneath *= 1 - patch.opacity
    beneath += patch.colour


def as_canvas(levels: NDArray[np.uint8]) -> Canvas:
    return levels.astype(np.float32) / 127.5 - 1


def as_levels(canvas: Canvas) -> NDArray[np.uint8]:
    return (canvas * 127.5 + 128).clip(0, 255).astype(np.uint8)


def bands_of(image: Image.Image) -> NDArray[np.uint8]:
    return np.stack([np.asarray(band) for band in image.split()])


def ground_of(model: "Model", photo: Image.Image) -> Canvas:
    """A photo at the model's size, and in its colours."""
    small = photo.resize(model.size, Image.Resampling.BOX)
    return as_canvas(bands_of(small.convert("L" if model.header.spec.channels == 1 else "RGB")))


def as_image(bands: NDArray[np.uint8]) -> Image.Image:
    return Image.merge("L" if len(bands) == 1 else "RGB", [Image.fromarray(band) for band in bands])


def flattened(background: Canvas, laid: Sequence[Patch]) -> Image.Image:
    """The picture of these patches on a background, which is used up."""
    for patch in laid:
        lay(background[:, *patch.window], patch)
    return as_image(as_levels(background))
