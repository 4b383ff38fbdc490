"""Drawing objects onto a photo, at the photo's own resolution."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from whatwhere.errors import WhatwhereError
from whatwhere.models.layering import flattened, lay, taken_apart
from whatwhere.models.photo import Photo
from whatwhere.nn.composite import Patch
from whatwhere.nn.noise import seeded_noise
from whatwhere.pixels import LEVELS_PER_UNIT, Canvas, Levels, as_canvas, as_image, as_levels, bands_of
from whatwhere.scene import Scene, SceneObject

if TYPE_CHECKING:
    from whatwhere.models.model import Model, SceneLike

ENLARGEMENT = 2.0
"""Over how many of a sharp photo's pixels one pixel of an object's detail may be spread."""

_LIGHTS = 32  # So many of the model's own backgrounds are compared with the photo.
_THUMBNAIL = (24, 24)
_MOST_GAIN = 1.15  # Colour may be what a label means, so the light changes it only a little.
_GRAIN_STREAM = 0xA0761D6478BD642F

_thumbnails: "WeakKeyDictionary[Model, Canvas]" = WeakKeyDictionary()


def require_layers(model: "Model") -> None:
    if not model.generator.layered:
        raise WhatwhereError(
            f"The preset {model.header.preset!r} draws whole pictures, with no opacity for each object, so it cannot "
            "draw onto a photo. Use a model of the preset 'compact'."
        )


def longer_side(obj: SceneObject, size: tuple[int, int]) -> float:
    """Of a completed object's box, in the pixels of a picture of this size."""
    assert obj.box is not None
    return max(obj.box[2] * size[0], obj.box[3] * size[1])


def _learned_side(model: "Model", obj: SceneObject) -> float:
    return model.generator.magnification * longer_side(obj, model.size)


def largest_side(model: "Model", obj: SceneObject, size: tuple[int, int], edge_width: float) -> float:
    """In pixels, the longer side that a box of this label and shape may have on a photo of this size and softness."""
    limit, (least, most) = max(ENLARGEMENT, edge_width), model.generator.detail(model.labels.index(str(obj.label)))
    # Between the two, detail grows with the box, so that the enlargement is that of the whole picture.
    return limit * (most if longer_side(obj, size) <= limit * _learned_side(model, obj) else least)


def working_scale(model: "Model", objects: Sequence[SceneObject], size: tuple[int, int], edge_width: float) -> float:
    """The factor, at most 1, by which a photo must be scaled to take these objects. That sharpens its edges too."""
    scales = [1.0]
    for obj in objects:
        if (side := longer_side(obj, size)) > largest_side(model, obj, size, edge_width):
            least, most = model.generator.detail(model.labels.index(str(obj.label)))
            scales.append(ENLARGEMENT * min(max(_learned_side(model, obj), least), most) / side)
    return min(scales)


def scaled(size: tuple[int, int], scale: float) -> tuple[int, int]:
    return max(math.floor(size[0] * scale), 1), max(math.floor(size[1] * scale), 1)


def refuse_blur(model: "Model", scene: Scene, photo: Photo, place: str = "") -> None:
    """Stop if an object of a completed scene would be blurrier than the photo."""
    require_layers(model)
    size = photo.image.size
    for number, obj in enumerate(scene.objects):
        if (side := longer_side(obj, size)) > (most := largest_side(model, obj, size, photo.edge_width)):
            width, height = scaled(size, working_scale(model, scene.objects, size, photo.edge_width))
            across, down = (math.floor(1e4 * length * most / side) / 1e4 for length in (obj.box or ())[2:])
            raise WhatwhereError(
                f"{place and f'{place}: '}objects[{number}].box: this {obj.label!r} would be {math.ceil(side)} px long "
                f"on the {size[0]}x{size[1]} photo, and past {math.floor(most)} px its blur would give it away. "
                f"Make its width and height at most {across:g},{down:g}, or scale the photo down to {width}x{height}."
            )


def _thumbnail(image: Image.Image) -> Canvas:
    small = image.resize(_THUMBNAIL, Image.Resampling.BOX).convert("RGB")
    return as_canvas(np.asarray(small)).reshape(-1, 3)


def _light(model: "Model", photo: Photo) -> tuple[int, NDArray[np.float32]]:
    """The scene seed whose background is most like the photo, and the gain on each colour that makes up the rest."""
    if model not in _thumbnails:
        requests = (model.request([Scene(seed=seed)]) for seed in range(_LIGHTS))
        backgrounds = (flattened(*taken_apart(model, request)[0]) for request in requests)
        _thumbnails[model] = np.stack([_thumbnail(background) for background in backgrounds])
    ours, theirs = _thumbnails[model], _thumbnail(photo.image)
    seed = int(np.abs(ours - theirs).mean((1, 2)).argmin())
    gain = np.median((theirs + 1.1) / (ours[seed] + 1.1), axis=0)
    # A photo unlike any background is another place, and not the same one in another light.
    alike = np.abs(np.log(gain)).max() < 2 * math.log(_MOST_GAIN)
    return seed, gain.clip(1 / _MOST_GAIN, _MOST_GAIN) if alike else np.ones_like(gain)


def patches_for(model: "Model", scene: Scene, photo: Photo, bands: Levels) -> list[Patch]:
    """The objects of a completed scene at the photo's resolution, in its light and with its grain."""
    seed, gain = _light(model, photo)
    request = model.request([scene], "global")._replace(scene_seeds=np.array([seed], np.uint64))
    ((_, placed),) = taken_apart(model, request, bands)
    gain = gain[: len(bands), None, None]
    fitted = []
    for patch, own in zip(placed, request.object_seeds[:, None], strict=True):
        noise = seeded_noise(own, patch.opacity.size, _GRAIN_STREAM)[1].numpy().reshape(patch.opacity.shape)
        colour = gain * patch.colour + (gain - 1 + noise * photo.grain / LEVELS_PER_UNIT) * patch.opacity
        fitted.append(patch._replace(colour=colour))
    return fitted


def bands_for(model: "Model", photo: Photo) -> Levels:
    """The photo as channels x height x width. It is grey only if the model is grey too."""
    return bands_of(photo.image if model.header.spec.channels == 1 else photo.image.convert("RGB"))


def laid_on(bands: Levels, laid: Sequence[Patch]) -> Image.Image:
    """The picture of these patches on a photo's bands, which are used up. No other pixel changes."""
    for patch in laid:
        lay(window := as_canvas(bands[:, *patch.window]), patch)
        bands[:, *patch.window] = as_levels(window)
    return as_image(bands)


def draw_onto(model: "Model", scene: "SceneLike", photo: Photo | Image.Image | str | Path) -> Image.Image:
    """The upright photo, at its own size, with the scene's objects on it. Its `info["scene"]` is the completed scene.

    An object that would have to be enlarged until it is blurrier than the photo is an error.
    """
    photo = Photo.open(photo)
    completed, bands = model.complete(scene, photo=photo), bands_for(model, photo)
    refuse_blur(model, completed, photo)
    image = laid_on(bands, patches_for(model, completed, photo, bands))
    image.info["scene"] = completed.to_json()
    return image
