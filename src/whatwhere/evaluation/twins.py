"""Held-out photos, each with the picture that the model draws from its annotation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from whatwhere.data.bulk import in_threads
from whatwhere.data.dataset import Sample
from whatwhere.errors import unread_ignored
from whatwhere.models.model import Model
from whatwhere.models.pairing import scene_for
from whatwhere.models.presets import configure
from whatwhere.scene import Scene, SceneObject


class Twin(NamedTuple):
    sample: Sample
    scene: Scene
    """What the model was asked for."""
    real: Image.Image
    """Scaled to the size of `drawn`."""
    drawn: Image.Image


def _shrunk(obj: SceneObject, window: tuple[float, float, float, float]) -> SceneObject:
    """`obj`, moved from the whole picture into a window of it."""
    assert obj.box is not None
    x, y, width, height = window
    box = x + obj.box[0] * width, y + obj.box[1] * height, obj.box[2] * width, obj.box[3] * height
    points = {name: at and (x + at[0] * width, y + at[1] * height) for name, at in (obj.keypoints or {}).items()}
    return obj.model_copy(update={"box": box, "keypoints": points or None})


class Easel:
    """Draws a photo's layout in the photo's shape.

    A preset that learned from squashed photos draws it squashed, and the picture is stretched back unless it is wanted
    `as_drawn`. Any other draws it in the largest window of that shape, which is then cut out.
    """

    def __init__(self, model: Model, as_drawn: bool = False) -> None:
        self.model, self._as_drawn, header = model, as_drawn, model.header
        self.config = configure(header.preset, header.config)
        self._squashes = self.config.feed(header.spec).squash

    def size(self, sample: Sample) -> tuple[int, int]:
        if self._as_drawn and self._squashes:
            return self.model.size
        scale = np.divide(self.model.size, sample.size).min()
        return max(round(sample.size[0] * scale), 1), max(round(sample.size[1] * scale), 1)

    def real(self, sample: Sample) -> Image.Image:
        """The photo at the model's resolution, and in its colours, so that those do not tell the two apart."""
        return sample.resized(self.size(sample), grey=self.model.header.spec.channels == 1)

    def scene(self, sample: Sample, seed: int) -> Scene:
        """The largest objects, if the model cannot take all, from back to front."""
        known = (obj for obj in sample.scene.objects if obj.label in self.model.header.spec.labels)
        objects = sorted(known, key=lambda obj: obj.area, reverse=True)[: self.model.generator.most_objects]
        objects.sort(key=lambda obj: obj.bottom)
        ordered = replace(sample, scene=sample.scene.model_copy(update={"objects": objects}))
        scene = scene_for(ordered, seed, self.model.header.spec, self.model.generator)
        return scene.model_copy(update={"seed": self.model.seed_for(self._placed(sample, scene), seed)})

    def _window(self, sample: Sample) -> tuple[int, int, int, int]:
        (width, height), (canvas_width, canvas_height) = self.size(sample), self.model.size
        if self._squashes:
            return 0, 0, canvas_width, canvas_height
        return (canvas_width - width) // 2, (canvas_height - height) // 2, width, height

    def _placed(self, sample: Sample, scene: Scene) -> Scene:
        x, y, width, height = np.divide(self._window(sample), self.model.size * 2).tolist()
        return scene.model_copy(update={"objects": [_shrunk(obj, (x, y, width, height)) for obj in scene.objects]})

    def draw(self, samples: Sequence[Sample], scenes: Sequence[Scene]) -> Iterator[Image.Image]:
        with unread_ignored():
            drawn = list(self.model.draw_many(map(self._placed, samples, scenes, strict=True)))
        for sample, image in zip(samples, drawn, strict=True):
            x, y, width, height = self._window(sample)
            yield image.crop((x, y, x + width, y + height)).resize(self.size(sample), Image.Resampling.LANCZOS)

    def twins(self, samples: Sequence[Sample], seed: int) -> list[Twin]:
        scenes = [self.scene(sample, seed * 2**32 + number) for number, sample in enumerate(samples)]
        return list(
            map(Twin, samples, scenes, list(in_threads(self.real, samples)), self.draw(samples, scenes), strict=True)
        )
