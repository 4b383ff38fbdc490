"""Drawing objects onto a photo, at the photo's own resolution."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from whatwhere.errors import WhatwhereError
from whatwhere.models.family import Generator, Pathway, Request
from whatwhere.models.header import Header
from whatwhere.models.layering import flattened, lay, taken_apart
from whatwhere.models.photo import Photo
from whatwhere.nn.composite import Patch
from whatwhere.nn.noise import seeded_noise
from whatwhere.pixels import LEVELS_PER_UNIT, Canvas, Levels, as_canvas, as_image, as_levels, bands_of
from whatwhere.scene import Scene, SceneObject

ENLARGEMENT = 2.0
"""Over how many of a sharp photo's pixels one pixel of an object's detail may be spread."""

_LIGHTS = 32  # So many of the model's own backgrounds are compared with the photo.
_THUMBNAIL = (24, 24)
_MOST_GAIN = 1.15  # Colour may be what a label means, so the light changes it only a little.
_GRAIN_STREAM = 0xA0761D6478BD642F


def longer_side(obj: SceneObject, size: tuple[int, int]) -> float:
    """Of a completed object's box, in the pixels of a picture of this size."""
    assert obj.box is not None
    return max(obj.box[2] * size[0], obj.box[3] * size[1])


def scaled(size: tuple[int, int], scale: float) -> tuple[int, int]:
    return max(math.floor(size[0] * scale), 1), max(math.floor(size[1] * scale), 1)


def _thumbnail(image: Image.Image) -> Canvas:
    small = image.resize(_THUMBNAIL, Image.Resampling.BOX).convert("RGB")
    return as_canvas(np.asarray(small)).reshape(-1, 3)


def laid_on(bands: Levels, laid: Sequence[Patch]) -> Image.Image:
    """The picture of these patches on a photo's bands, which are used up. No other pixel changes."""
    for patch in laid:
        lay(window := as_canvas(bands[:, *patch.window]), patch)
        bands[:, *patch.window] = as_levels(window)
    return as_image(bands)


class Onto:
    """What one model needs to draw onto photos. `request` turns completed scenes into its generator's input."""

    def __init__(
        self, generator: Generator, header: Header, request: Callable[[Sequence[Scene], Pathway | None], Request]
    ) -> None:
        self._generator, self._header, self._request = generator, header, request

    def require_layers(self) -> None:
        if not self._generator.layered:
            raise WhatwhereError(
                f"The preset {self._header.preset!r} draws whole pictures, with no opacity for each object, so it "
                "cannot draw onto a photo. Use a model of the preset 'compact'."
            )

    def _learned_side(self, obj: SceneObject) -> float:
        return self._generator.magnification * longer_side(obj, self._header.spec.size)

    def _detail(self, obj: SceneObject) -> tuple[float, float]:
        return self._generator.detail(self._header.spec.labels.index(str(obj.label)))

    def largest_side(self, obj: SceneObject, size: tuple[int, int], edge_width: float) -> float:
        """In pixels, how long a box of this label and shape may be on a photo of this size and softness."""
        limit, (least, most) = max(ENLARGEMENT, edge_width), self._detail(obj)
        # Between the two, detail grows with the box, so that the enlargement is that of the whole picture.
        return limit * (most if longer_side(obj, size) <= limit * self._learned_side(obj) else least)

    def working_scale(self, objects: Sequence[SceneObject], size: tuple[int, int], edge_width: float) -> float:
        """The factor, at most 1, by which a photo must be scaled to take these objects. That sharpens its edges too."""
        scales = [1.0]
        for obj in objects:
            if (side := longer_side(obj, size)) > self.largest_side(obj, size, edge_width):
                least, most = self._detail(obj)
                scales.append(ENLARGEMENT * min(max(self._learned_side(obj), least), most) / side)
        return min(scales)

    def refuse_blur(self, scene: Scene, photo: Photo, place: str = "") -> None:
        """Stop if an object of a completed scene would be blurrier than the photo."""
        self.require_layers()
        size = photo.image.size
        for number, obj in enumerate(scene.objects):
            if (side := longer_side(obj, size)) > (most := self.largest_side(obj, size, photo.edge_width)):
                width, height = scaled(size, self.working_scale(scene.objects, size, photo.edge_width))
                across, down = (math.floor(1e4 * length * most / side) / 1e4 for length in (obj.box or ())[2:])
                raise WhatwhereError(
                    f"{place and f'{place}: '}objects[{number}].box: this {obj.label!r} would be {math.ceil(side)} px "
                    f"long on the {size[0]}x{size[1]} photo, and past {math.floor(most)} px its blur would give it "
                    f"away. Make its width and height at most {across:g},{down:g}, or scale the photo down to "
                    f"{width}x{height}."
                )

    @cached_property
    def _thumbnails(self) -> Canvas:
        requests = (self._request([Scene(seed=seed)], None) for seed in range(_LIGHTS))
        return np.stack([_thumbnail(flattened(*taken_apart(self._generator, request)[0])) for request in requests])

    def _light(self, photo: Photo) -> tuple[int, NDArray[np.float32]]:
        """The scene seed whose background is most like the photo, and each colour's gain that makes up the rest."""
        ours, theirs = self._thumbnails, _thumbnail(photo.image)
        seed = int(np.abs(ours - theirs).mean((1, 2)).argmin())
        gain = np.median((theirs + 1.1) / (ours[seed] + 1.1), axis=0)
        # A photo unlike any background is another place, and not the same one in another light.
        alike = np.abs(np.log(gain)).max() < 2 * math.log(_MOST_GAIN)
        return seed, gain.clip(1 / _MOST_GAIN, _MOST_GAIN) if alike else np.ones_like(gain)

    def patches_for(self, scene: Scene, photo: Photo, bands: Levels) -> list[Patch]:
        """The objects of a completed scene at the photo's resolution, in its light and with its grain."""
        seed, gain = self._light(photo)
        request = self._request([scene], "global")._replace(scene_seeds=np.array([seed], np.uint64))
        ((_, placed),) = taken_apart(self._generator, request, bands)
        gain = gain[: len(bands), None, None]
        fitted = []
        for patch, own in zip(placed, request.object_seeds[:, None], strict=True):
            noise = seeded_noise(own, patch.opacity.size, _GRAIN_STREAM)[1].numpy().reshape(patch.opacity.shape)
            colour = gain * patch.colour + (gain - 1 + noise * photo.grain / LEVELS_PER_UNIT) * patch.opacity
            fitted.append(patch._replace(colour=colour))
        return fitted

    def bands_for(self, photo: Photo) -> Levels:
        """The photo as channels x height x width. It is grey only if the model is grey too."""
        as_it_is = self._header.spec.channels == 1 or photo.image.mode == "RGB"
        return bands_of(photo.image if as_it_is else photo.image.convert("RGB"))

    def draw(self, scene: Scene, photo: Photo) -> Image.Image:
        """The photo with a completed scene's objects on it. One that would be blurrier than the photo is an error."""
        self.refuse_blur(scene, photo)
        bands = self.bands_for(photo)
        image = laid_on(bands, self.patches_for(scene, photo, bands))
        image.info["scene"] = scene.to_json()
        return image
