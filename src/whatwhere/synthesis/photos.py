"""Adding objects to annotated photos."""

import itertools
from collections.abc import Iterator, Sequence

from PIL import Image

from whatwhere.data.dataset import Sample
from whatwhere.errors import WhatwhereError
from whatwhere.models.layouts.camera import Camera
from whatwhere.models.onto import laid_on, longer_side, scaled
from whatwhere.models.photo import Photo
from whatwhere.pixels import as_canvas
from whatwhere.scene import Scene, SceneObject
from whatwhere.synthesis.plan import ATTEMPTS, SceneSource, mixed, on_pixels
from whatwhere.synthesis.visibility import seen_by_opacity, stands_out

_SLACK = 1  # Moving a box onto whole pixels may lengthen it by so many.


def _shrunk(obj: SceneObject, factor: float) -> SceneObject:
    """About the centre of its box."""
    assert obj.box is not None
    x, y, width, height = obj.box

    def moved(across: float, down: float) -> tuple[float, float]:
        return across * factor + (x + width / 2) * (1 - factor), down * factor + (y + height / 2) * (1 - factor)

    points = obj.keypoints and {name: point and moved(*point) for name, point in obj.keypoints.items()}
    return obj.model_copy(update={"box": (*moved(x, y), width * factor, height * factor), "keypoints": points})


class Additions:
    """An endless row of photos with objects added. Every photo is used once before any is used again."""

    def __init__(self, plan: SceneSource, samples: Sequence[Sample]) -> None:
        plan.model.onto.require_layers()
        if not samples:
            raise WhatwhereError("There is no photo to draw onto. Give data that has training images.")
        self._plan, self._samples = plan, samples
        self._edge_widths: dict[str, float] = {}
        self._cameras: dict[str, Camera] = {}
        self.scaled, self.least_scale = 0, 1.0
        """How many of the pictures so far are smaller than their photos, and the least factor."""
        self.unchanged = 0
        """How many had no room for another object."""

    def __iter__(self) -> Iterator[tuple[Image.Image, Scene]]:
        places = range(len(self._samples))
        for turn in itertools.count():
            order = sorted(places, key=lambda place: mixed(self._plan.seed, turn, place, 0))
            for number, place in enumerate(order, turn * len(places)):
                yield self._picture(number, self._samples[place])

    def _picture(self, number: int, sample: Sample) -> tuple[Image.Image, Scene]:
        whole = None
        if sample.digest not in self._edge_widths:
            whole = Photo(sample.image)
            self._edge_widths[sample.digest] = whole.edge_width
            self._cameras[sample.digest] = self._plan.model.camera_in(whole.image, sample.scene.objects)
        for attempt in range(ATTEMPTS):
            scene = self._plan.scene(number, attempt, sample.scene.objects, sample.size, self._cameras[sample.digest])
            if scene.objects and (made := self._add(scene, sample, whole)):
                return made
        self.unchanged += 1
        return sample.image, sample.scene

    def _sized(self, scene: Scene, sample: Sample) -> tuple[Scene, tuple[int, int]]:
        """The largest size of the photo at which nothing is blurred, and the scene on its pixels.

        The photo is never made smaller than the model's own pictures. An object that is still too large shrinks.
        """
        model, edge_width = self._plan.model, self._edge_widths[sample.digest]
        least = min(max(model.size) / max(sample.size), 1)
        scale = max(model.onto.working_scale(scene.objects, sample.size, edge_width), least)
        size, objects = scaled(sample.size, scale), []
        for obj in scene.objects:
            factor = (model.onto.largest_side(obj, size, edge_width * scale) - _SLACK) / longer_side(obj, size)
            objects.append(on_pixels(_shrunk(obj, factor) if 0 < factor < 1 else obj, size))
        return scene.model_copy(update={"objects": objects}), size

    def _add(self, scene: Scene, sample: Sample, whole: Photo | None) -> tuple[Image.Image, Scene] | None:
        model, (scene, size) = self._plan.model, self._sized(scene, sample)
        photo = whole if whole and size == sample.size else Photo(sample.resized(size))
        bands = model.onto.bands_for(photo)
        patches = model.onto.patches_for(scene, photo, bands)
        clear = [patch if stands_out(patch, as_canvas(bands[:, *patch.window])) else None for patch in patches]
        places, objects = seen_by_opacity(scene.objects, clear, size, sample.scene.objects)
        if not places:
            return None
        image = laid_on(bands, [patches[place] for place in places])
        image.info["scene"] = scene.model_copy(update={"objects": [scene.objects[n] for n in places]}).to_json()
        self.scaled += size != sample.size
        self.least_scale = min(self.least_scale, max(size) / max(sample.size))
        # Neither the photo's caption nor the invented one describes the picture that they make together.
        return image, Scene(seed=scene.seed, objects=objects)
