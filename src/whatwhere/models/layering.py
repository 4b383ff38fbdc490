"""A layered model's pictures taken apart, so that objects can be measured, left out, or laid on something else."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from whatwhere.data.spec import DataSpec
from whatwhere.models.family import Generator, Request
from whatwhere.nn.composite import Patch, patches
from whatwhere.nn.devices import exact_fp32
from whatwhere.nn.grain import GRAIN_REACH, grain_of
from whatwhere.pixels import Canvas, Levels, as_canvas, as_image, as_levels, bands_of

_MOST_REACH = 8


@torch.inference_mode()
def taken_apart(
    generator: Generator, request: Request, photo: Levels | None = None
) -> list[tuple[Canvas, list[Patch]]]:
    """For each scene, the model's own background, and the objects as they would lie on that, or on a `photo`."""
    with exact_fp32(request.layout.boxes.device):
        backgrounds, sprites, frames = generator.layers(request)
        height, width = backgrounds.shape[2:] if photo is None else photo.shape[1:]
        placed = iter(patches(sprites, frames, (width, height)))
    scenes = [
        (background, [next(placed) for _ in scene.objects])
        for background, scene in zip(backgrounds.cpu().numpy(), request.scenes, strict=True)
    ]
    if sprites.shape[1] > backgrounds.shape[1] + 1:
        reach = min(max(round(GRAIN_REACH * max(width, height) / max(backgrounds.shape[2:])), 1), _MOST_REACH)
        for background, laid in scenes:
            laid[:] = [_grained(patch, background if photo is None else photo, reach) for patch in laid]
    return scenes


def _grained(patch: Patch, ground: np.ndarray, reach: int) -> Patch:
    """With its last colour spent on the grain of the ground, which is a `Canvas` or `Levels`."""
    (height, width), top, left = patch.opacity.shape, min(patch.top, reach), min(patch.left, reach)
    around = ground[:, patch.top - top : patch.top + height + reach, patch.left - left : patch.left + width + reach]
    grain = grain_of(torch.from_numpy(as_canvas(around) if around.dtype == np.uint8 else around)[None], reach)
    added = patch.colour[-1] * grain[0, :, top : top + height, left : left + width].numpy()
    return patch._replace(colour=patch.colour[:-1] + added)


def lay(beneath: Canvas, patch: Patch) -> None:
    """Lay a patch on its window of a canvas."""
    beneath *= 1 - patch.opacity
    beneath += patch.colour


def ground_of(spec: DataSpec, photo: Image.Image) -> Canvas:
    """A photo at the model's size, and in its colours."""
    small = photo.resize(spec.size, Image.Resampling.BOX)
    return as_canvas(bands_of(small.convert("L" if spec.channels == 1 else "RGB")))


def flattened(background: Canvas, laid: Sequence[Patch]) -> Image.Image:
    """The picture of these patches on a background, which is used up."""
    for patch in laid:
        lay(background[:, *patch.window], patch)
    return as_image(as_levels(background))
