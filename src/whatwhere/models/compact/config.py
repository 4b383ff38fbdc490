"""The settings of `compact`."""

import statistics
from typing import Self

from pydantic import Field, field_validator

from whatwhere.data.dataset import Dataset
from whatwhere.data.spec import DataSpec
from whatwhere.models.compact.generator import CompactGenerator
from whatwhere.models.compact.recipe import CompactRecipe
from whatwhere.models.family import Budget, Config

_OBJECTS_PER_STEP = 64
_PIXELS_PER_STEP = 300_000


class CompactConfig(Config):
    width: float = Field(1, ge=0.25, le=4)
    """A factor on the number of channels in every network."""
    frame: int | None = None
    """The side, in pixels, of the square in which an object is drawn before it is stretched over its box."""
    margin: float = Field(0.1, ge=0.05, le=0.5)
    """How far an object, with its shadow, may reach past each side of its box, as a share of the box."""
    object_code: int = Field(32, ge=2, le=128)
    """How many numbers describe an object's look."""
    scene_code: int = Field(8, ge=2, le=128)
    """How many numbers describe the background."""
    object_noise: float = Field(0.25, ge=0, le=2)
    """The noise added to object codes in training. More gives smoother and more typical objects."""
    scene_noise: float = Field(0.1, ge=0, le=2)
    """The same for scene codes."""
    learning_rate: float = Field(2e-3, gt=0, allow_inf_nan=False)
    opacity_cost: float = Field(0.02, ge=0, le=10)
    """The loss for covering the background, which keeps an object clear wherever it has nothing to show."""
    clutter_cost: float = Field(2, ge=0, le=100)
    """The further loss for covering the rim of a box where unlabelled things lie just outside it."""
    sharpen_from: float = Field(0.5, ge=0, le=1)
    """The share of the budget after which the discriminator joins in."""
    adversarial: float = Field(0.02, ge=0, le=10)
    """The weight of the discriminator's verdict in the generator's loss."""

    @field_validator("frame")
    @classmethod
    def _power_of_two(cls, frame: int | None) -> int | None:
        if frame not in (None, 32, 64, 128):
            raise ValueError("use 32, 64 or 128.")
        return frame

    def fitted(self, data: Dataset, spec: DataSpec) -> Self:
        width, height = spec.size
        sides = [max(o.box[2] * width, o.box[3] * height) for s in data for o in s.scene.objects if o.box]
        batch_size = min(_OBJECTS_PER_STEP * len(data) / len(sides), _PIXELS_PER_STEP / (width * height), 32)
        chosen = {
            "size": max(spec.size),
            "batch_size": self.batch_size or max(round(batch_size), 2),
            "frame": self.frame or (32 if statistics.median(sides) <= 32 else 64),
        }
        return self.model_copy(update=chosen)

    def budget(self, images: int) -> Budget:
        return Budget(seconds=600)

    def generator(self, spec: DataSpec) -> CompactGenerator:
        return CompactGenerator(self, spec)

    def recipe(self, spec: DataSpec, label_counts: list[int]) -> CompactRecipe:
        return CompactRecipe(self, spec, label_counts)
