"""The settings of `compact`."""

import math
import statistics
from collections import defaultdict
from typing import Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from whatwhere.data.dataset import Dataset
from whatwhere.data.feeding.batches import Feed, turns_of
from whatwhere.data.holdout import select
from whatwhere.data.spec import DataSpec
from whatwhere.errors import WhatwhereError
from whatwhere.models.compact.generator import CompactGenerator
from whatwhere.models.compact.layers import LOCAL_STRIDE
from whatwhere.models.compact.prior import components_for
from whatwhere.models.compact.recipe import CompactRecipe
from whatwhere.models.compact.sizing import kind_of_ground, magnification
from whatwhere.models.family import Budget, Config
from whatwhere.pretrained.vision import pyramid_channels
from whatwhere.text.words import common_words

_OBJECTS_PER_STEP, _POSED_PER_STEP = 64, 8
_PIXELS_PER_STEP = 600_000
_COMPONENTS = 640  # Over all labels. Each takes 2 kB of the model file.
_PLENTY = 10_000  # From so many objects, the decoder learns every stance by itself.
_LARGE = 80  # Pixels on the canvas.

_AMOUNTS = (200, 2_000, 100_000)
_BY_AMOUNT = {
    "object_noise": (0.5, 0.4, 0.6),
    "box_noise": (1.0, 0.3, 0.0),
    "code_cost": (0.02, 0.004, 0.0),
    "ripple_cost": (0.6, 0.2, 0.0),
    "outline_cost": (0.3, 0.1, 0.0),
    "variety": (0.8, 1.0, 1.25),
    "adversarial": (0.02, 0.04, 0.06),
    "matching": (0.5, 1.0, 1.4),
}
"""Defaults for sets of so many objects. In a small set, a box and a scene tell which object it is, and the networks
would draw speckles for any other."""
_LOCAL = {"object_noise": 1.0, "box_noise": 0.15, "code_cost": 0.0, "ripple_cost": 0.0}
"""Defaults with local codes, which hold the detail."""
_POSED = {"sharpen_from": 0.02, "object_noise": 0.6, "variety": 1.0, "adversarial": 0.03, "matching": 0.8}
"""Defaults where all labels have keypoints. Rebuilding alone gives such objects no beak, leg or texture."""


class CompactConfig(Config):
    inherited = frozenset({"width", "frame", "margin", "local", "stance", "object_code", "scene_code"})

    width: float = Field(default=1, ge=0.25, le=4)
    """A factor on the number of channels in every network."""
    frame: int | None = None
    """The side, in pixels, of the square in which an object is drawn before it is stretched over its box."""
    margin: float = Field(default=0.1, ge=0.05, le=0.5)
    """How far an object, with its shadow, may reach past each side of its box, as a share of the box."""
    object_code: int = Field(default=32, ge=2, le=128)
    """How many numbers describe an object's look."""
    scene_code: int = Field(default=8, ge=2, le=128)
    """How many numbers describe the background."""
    clutter: bool | None = None
    """Give backgrounds unlabelled things, shading and grain."""
    things: bool | None = None
    """With `clutter`, take what stands out of a background for unlabelled things, and not for shading."""
    unlabelled: float = Field(default=0.35, ge=0, le=1)
    """With `things`, the share of backgrounds that show them. All have shading and grain."""
    slip: bool | None = None
    """Measure how a fixed camera has moved in each photo, so that all teach one background."""
    local: bool | None = None
    """Give each object a map of local codes, and a shade, for shapes and textures that one code cannot hold."""
    stance: bool | None = None
    """Let an object's code shift, scale and slant it, so that all objects of a label teach one shape."""
    despeckle: bool | None = None
    """Keep faint specks off a plain ground. In a small set, the objects themselves can fade away with them."""
    magnification: float | None = Field(default=None, ge=1, le=1000)
    """How many times finer than the canvas the photos are. Above 1, objects are learned from their original pixels."""
    object_noise: float | None = Field(default=None, ge=0, le=2)
    """The noise added to object codes in training. More gives smoother and more typical objects."""
    variety: float | None = Field(default=None, gt=0, le=2)
    """A factor on the spread of object codes when drawing. Above 1 it offsets the decoder's pull to the typical."""
    components: int | None = Field(default=None, ge=1, le=256)
    """The most Gaussians in the mixture of one label's codes."""
    scene_noise: float = Field(default=0.9, ge=0, le=2)
    """Training noise on scene codes. With much less, backgrounds are learned by heart, as smears."""
    box_noise: float | None = Field(default=None, ge=0, le=2)
    """Training noise on what an object is told of its box and scene. Without it, those can tell which one to copy."""
    learning_rate: float = Field(default=2e-3, gt=0, allow_inf_nan=False)
    opacity_cost: float = Field(default=0.2, ge=0, le=10)
    """The loss for covering the background, which keeps an object clear wherever it has nothing to show."""
    outline_cost: float | None = Field(default=None, ge=0, le=10)
    """The loss for the length of an object's outline, which keeps scraps of its surroundings off it."""
    ripple_cost: float | None = Field(default=None, ge=0, le=10)
    """The loss for detail that is finer than the photos' pixels."""
    code_cost: float | None = Field(default=None, ge=0, le=1)
    """The loss for each nat that an object's code tells, so that it holds only what matters."""
    clutter_cost: float = Field(default=2, ge=0, le=100)
    """The further loss for covering the rim of a box where unlabelled things lie just outside it."""
    sharpen_from: float | None = Field(default=None, ge=0, le=1)
    """The share of the budget after which the discriminator joins in."""
    adversarial: float | None = Field(default=None, ge=0, le=10)
    """The weight of the discriminator's verdict in the generator's loss."""
    matching: float | None = Field(default=None, ge=0, le=100)
    """The weight of the distance between a real object and its rebuilt copy, in the discriminator's features."""
    critic: str = ""
    """A pretrained timm network, in whose features posed objects are judged. Without one, they are judged as pixels."""
    guidance: float = Field(default=3, ge=0, le=100)
    """A factor on what a caption says about an object's look. At 1, objects stray from it as far as the data's do."""
    keypoints: bool = True
    """Learn poses, where the data has them."""
    captions: bool = True
    """Learn from captions, where the data has them."""

    @field_validator("frame")
    @classmethod
    def _known_side(cls, frame: int | None) -> int | None:
        if frame not in (None, 32, 48, 64, 96, 128):
            raise ValueError("use 32, 48, 64, 96 or 128.")
        return frame

    @model_validator(mode="after")
    def _still_camera(self) -> Self:
        if self.slip and (self.flip or self.zoom > 1):
            raise ValueError("slip: a fixed camera's photos cannot be flipped or zoomed. Leave one of them out.")
        return self

    def _spec(self, data: Dataset) -> DataSpec:
        spec = DataSpec.of(data, self.size)
        return spec.with_keypoints(data) if self.keypoints else spec

    def notes(self, data: Dataset, usable: Dataset) -> list[str]:
        training = select(usable, "train")
        if not (self.keypoints and training.keypoints):
            return []
        spec, lines = self._spec(training), []
        objects = [obj for sample in training for obj in sample.scene.objects]
        if few := sorted({str(obj.label) for obj in objects if obj.keypoints} - spec.parts.keys()):
            lines.append(f"Labels with too few poses, which are learned by their boxes alone: {', '.join(few)}")
        if bare := sum(obj.label in spec.parts and not obj.keypoints for obj in objects):
            lines.append(f"Objects of a posed label that lack keypoints, and so are not learned from: {bare:,}")
        if self.flip and not spec.flippable:
            lines.append("No image is flipped, because the parts' names do not tell left from right")
        return lines

    def fitted(self, data: Dataset) -> tuple[Self, DataSpec]:
        spec = self._spec(data)
        if self.critic:
            if not spec.parts:
                raise WhatwhereError(
                    f"critic judges only posed objects, and none is learned from {data.name}. Leave it out."
                )
            pyramid_channels(self.critic)  # If it cannot serve, that is said before the run folder is made.
        if self.captions:
            parts = (part for sample in data for part in (sample.scene, *sample.scene.objects))
            spec.vocabulary = common_words(caption for part in parts for caption in part.captions)
        width, height = spec.size
        by_label = defaultdict[str, list[float]](list)
        for obj in (obj for sample in data for obj in sample.scene.objects):
            if obj.box and (obj.keypoints or obj.label not in spec.parts):
                by_label[str(obj.label)].append(max(obj.box[2] * width, obj.box[3] * height))
        sides = [side for own in by_label.values() for side in own]
        all_posed, ground, large = len(spec.parts) == len(spec.labels), kind_of_ground(data), np.quantile(sides, 0.9)
        varied = ground in ("strewn", "varied")
        counts = np.array([len(sample.scene.objects) for sample in data])
        per_image = np.average(counts, weights=turns_of(counts)) * len(sides) / counts.sum()
        per_step = _POSED_PER_STEP if all_posed else _OBJECTS_PER_STEP
        batch_size = min(per_step / per_image, _PIXELS_PER_STEP / (width * height), 32)
        local = bool(not all_posed and (varied or large > _LARGE)) if self.local is None else self.local
        room = (self.frame or 64) / (1 + 2 * self.margin)
        finer = self.magnification or (1.0 if all_posed else magnification(data, spec.size, by_label, room))
        if all_posed:
            frame = 32 if statistics.median(sides) <= 32 else 96 if statistics.median(sides) > 64 else 64
        else:
            needed = large * finer * (1 + 2 * self.margin)
            frame = 32 if needed <= 32 else 48 if needed <= 48 and not spec.parts else 64
        stance = not (all_posed or local) and len(sides) < _PLENTY if self.stance is None else self.stance
        components = min(components_for(max(data.labels.values())), _COMPONENTS // len(spec.labels))
        amount = math.log(len(sides))
        chosen = {
            "size": max(spec.size),
            "batch_size": max(round(batch_size), 2),
            "frame": frame,
            "clutter": varied and min(spec.size) > LOCAL_STRIDE,
            "things": ground == "strewn",
            "slip": ground == "shared" and not self.flip and self.zoom == 1,
            "local": local,
            "stance": stance,
            "despeckle": ground == "plain" and not (all_posed or local) and len(sides) >= _PLENTY,
            "magnification": finer,
            "components": max(min(components, 16 if stance else 64), 1),
            "sharpen_from": 0.3,
            **{name: round(float(np.interp(amount, np.log(_AMOUNTS), row)), 4) for name, row in _BY_AMOUNT.items()},
            **(_POSED if all_posed else _LOCAL if local else {}),
        }
        return self.model_copy(update={key: value for key, value in chosen.items() if getattr(self, key) is None}), spec

    def feed(self, spec: DataSpec) -> Feed:
        closeup = (self.frame or 0) if (self.magnification or 1) > 1 else 0
        return super().feed(spec)._replace(closeup=closeup, margin=self.margin, busy=True, padded=not spec.parts)

    def critics(self) -> list[str]:
        return [self.critic] if self.critic else []

    def budget(self) -> Budget:
        return Budget(seconds=600)

    def generator(self, spec: DataSpec) -> CompactGenerator:
        return CompactGenerator(self, spec)

    def recipe(self, spec: DataSpec, label_counts: list[int]) -> CompactRecipe:
        return CompactRecipe(self, spec, label_counts)
