"""The settings of the what-where networks. The defaults are those of the authors' released code for CUB."""

from typing import ClassVar, Self

from pydantic import Field, PositiveInt, model_validator

from whatwhere.data.dataset import Dataset
from whatwhere.data.spec import DataSpec
from whatwhere.models.captions import NO_TEXT, TextSettings
from whatwhere.models.gawwn import selection
from whatwhere.models.gawwn.generator import BoxGenerator, GawwnGenerator, KeypointGenerator
from whatwhere.models.gawwn.recipe import GawwnRecipe, KeypointRecipe
from whatwhere.models.gawwn.units import scaled
from whatwhere.models.paper_config import PaperConfig


class GawwnConfig(TextSettings, PaperConfig):
    """The networks for boxes, and what those for keypoints share with them."""

    SIZE: ClassVar[int] = 128

    batch_size: int | None = Field(default=16, ge=2, le=4096)
    flip: bool = True
    zoom: float = Field(default=150 / 128, ge=1, le=2)
    masked: bool = False
    """G's local path starts from the global path's vector and is masked, in place of being warped or tiled."""
    additive: bool = False
    """D adds the text and its two paths, in place of concatenating them, and its local path strides down to 1x1."""
    residual: bool = True
    """G has residual blocks."""
    elu: bool = False
    """D has ELU in place of leaky ReLU."""
    dropout: float = Field(default=0, ge=0, lt=1)
    """On the vector of D's global path."""
    rest_below: float = Field(default=0, ge=0, lt=0.5)
    """D takes no step while a running mean of its probability for drawn pictures is at most this."""
    vector_norm: bool = True
    """Batch norm on D's last vectors. It hides what all fakes of a batch share, so D learns far sooner without it."""
    smooth_start: bool = False
    """G's last three doublings start as bilinear upsampling, so that a short run has no chequered pattern to undo."""
    wrong_places: bool = False
    """D is also shown real pictures with the boxes or keypoints of others, as false."""

    captions_averaged: PositiveInt = 4
    """How many of an image's captions are averaged in a training step."""
    needs_caption: bool | None = None
    """Whether every training image had text, so that a scene must too. It follows from the data."""
    discriminator_pace: float = Field(default=1, gt=0, allow_inf_nan=False)
    """A factor on D's learning rate."""
    epochs: PositiveInt = 600
    halve_every: int = Field(default=100, ge=0)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.reads_text and self.text_from is not None:
            raise ValueError(f"text_from: with text_encoder={NO_TEXT} there is no encoder. Leave one of them out.")
        return self

    def scaled(self, channels: int) -> int:
        return scaled(channels, self.width)

    @property
    def reads_text(self) -> bool:
        return self.text_encoder != NO_TEXT

    @property
    def vector_size(self) -> int:
        """Without text, the networks are given a single zero in its place."""
        return super().vector_size if self.reads_text else 1

    def _placed(self, data: Dataset) -> Dataset:
        return selection.with_boxes(data)

    @property
    def takes_labels(self) -> bool:
        return False

    def usable(self, data: Dataset) -> Dataset:
        data = self._placed(data)
        return selection.for_text(data, self) if self.reads_text else data

    def notes(self, data: Dataset, usable: Dataset) -> list[str]:
        placed = self._placed(data)
        return selection.notes(data, placed, usable, self) + super().notes(placed, usable)

    def fitted(self, data: Dataset) -> tuple[Self, DataSpec]:
        spec, described = self._spec(data), selection.described(data, self)
        chosen: dict[str, object] = {
            **self._sizes(),
            "text_encoder": NO_TEXT,
            "needs_caption": len(described) == len(data) if self.needs_caption is None else self.needs_caption,
        }
        if described:
            text, vocabulary = self.fitted_text(described)
            chosen, spec = chosen | text, spec.model_copy(update={"vocabulary": vocabulary})
        return self.model_validate(self.model_dump() | chosen), spec

    def generator(self, spec: DataSpec) -> GawwnGenerator:
        return BoxGenerator(self, spec)

    def recipe(self, spec: DataSpec, label_counts: list[int]) -> GawwnRecipe:
        return GawwnRecipe(self, spec)


class KeypointConfig(GawwnConfig):
    local_residual: bool = False
    """G's tiled local path starts with a bare layer, and ends in a residual block."""

    zero_keypoints: bool = False
    """Both networks get empty keypoint maps, which leaves the text alone. The model then takes no objects."""

    plain_completion: bool = False
    """The completion network is three layers on the bare inputs, in place of an encoder for each and four layers."""
    completion_width: float = Field(default=1, ge=1 / 64, le=4)
    """A factor on the channels of the completion networks."""
    completion_keep: float | None = Field(default=None, gt=0, lt=1)
    """The chance that a part is given in training. By default each pose draws its own, so every subset is learned."""
    completion_fit: float = Field(default=500, ge=0, allow_inf_nan=False)
    """The weight of the distance from a real pose to the nearest of several samples, beside the adversarial loss."""
    completion_rounded: bool = True
    """The discriminator of poses sees a sampled part as wholly visible or wholly hidden."""
    completion_share: float = Field(default=0.1, gt=0, lt=1)
    """The share of a budget in minutes or steps that goes to completion."""
    completion_epochs: PositiveInt = 200
    completion_batch_size: int = Field(default=64, ge=2, le=4096)
    completion_learning_rate: float = Field(default=1e-3, gt=0, allow_inf_nan=False)

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.text_share * self.pretrains + self.completion_share >= 1:
            raise ValueError("text_share and completion_share leave nothing for the pictures. Lower one of them.")
        if self.zero_keypoints and self.wrong_places:
            raise ValueError("wrong_places: with zero_keypoints there are no places. Leave one of them out.")
        return self

    def _placed(self, data: Dataset) -> Dataset:
        return selection.with_poses(data)

    def _spec(self, data: Dataset) -> DataSpec:
        return super()._spec(data).with_keypoints(data)

    def generator(self, spec: DataSpec) -> GawwnGenerator:
        return KeypointGenerator(self, spec)

    def recipe(self, spec: DataSpec, label_counts: list[int]) -> GawwnRecipe:
        return KeypointRecipe(self, spec)
