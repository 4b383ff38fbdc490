"""The settings of the object-pathway systems. The defaults are those of the authors' released code."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, PositiveInt, model_validator

from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.spec import DataSpec
from whatwhere.errors import WhatwhereError
from whatwhere.models.captions import Reader, TextSettings
from whatwhere.models.family import Commas
from whatwhere.models.header import read_model
from whatwhere.models.op.generator import OpGenerator
from whatwhere.models.op.objects import LabelEmbedding
from whatwhere.models.op.recipe import OpRecipe
from whatwhere.models.op.stages import AttentionStages, FirstStage, SecondStage, Stages
from whatwhere.models.paper_config import PaperConfig
from whatwhere.pretrained.vision import DAMSM_BACKBONE
from whatwhere.scene import SceneObject

_Widths = Annotated[tuple[PositiveInt, PositiveInt, PositiveInt], Commas]


class Conditioning(NamedTuple):
    """How a caption enters the networks."""

    text: int
    code: int
    """The size of the augmented vector."""
    kl_weight: float
    labels_from: Literal["sample", "embedding"]
    attngan: bool
    """AttnGAN gates the augmentation, puts its sample before the noise, and shows D the sentence itself."""


class OpConfig(PaperConfig):
    """The 64x64 networks without text. The defaults are Multi-MNIST's."""

    SIZE: ClassVar[int] = 64

    batch_size: int | None = Field(default=128, ge=2, le=4096)
    features: PositiveInt = 64
    """The channels of the first stage's last map. The generator's others are multiples of it."""
    discriminator_features: PositiveInt = 64
    """The channels of a discriminator's first map."""
    label_size: int = Field(default=0, ge=0, le=4096)
    """The size of the generator's learned label. 0 takes the one-hot as it is."""
    layout_widths: _Widths = (64, 32, 16)
    empty_class: bool = False
    """Give each group of labels one more bit, for an empty slot."""
    slots: int = Field(default=0, ge=0)
    """Without text, an image with fewer objects than this adds empty slots to the discriminator's condition."""
    gated: bool = False
    """GLU in the first stage, in place of ReLU."""
    first_norm: bool = False
    """Batch norm after the first convolution of each encoder too."""
    align_corners: bool = False
    """Warp as PyTorch 0.4 did, which the authors' weights need."""

    layout: bool = True
    """The layout encoding."""
    generator_objects: bool = True
    """The generator's object pathway."""
    discriminator_objects: bool = True
    """The discriminator's object pathway."""

    wrong_pairs: Literal["neighbour", "random", "none"] = "neighbour"
    """The condition with which a real image is shown as false: the next image's, or random labels."""
    unconditional: bool = False
    """A second head that judges the image alone."""
    minimax: bool = False
    """The generator minimises log(1 - D), in place of -log D."""
    epochs: PositiveInt = 20
    halve_every: int = Field(default=10, ge=0)

    most_boxes: int = Field(default=0, ge=0)
    """Keep only this many of an image's boxes, the largest. 0 keeps all."""
    least_area: float = Field(default=0, ge=0, le=1)
    """Keep only boxes that cover this share of their image."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.wrong_pairs == "random" and isinstance(self, TextSettings):
            raise ValueError("wrong_pairs: random labels are for presets without captions. Use neighbour or none.")
        return self

    def scaled(self, channels: float) -> int:
        return max(round(channels * self.width), 1)

    def conditioning(self) -> Conditioning | None:
        return None

    @property
    def places_objects(self) -> bool:
        return self.layout or self.generator_objects

    @property
    def needs_boxes(self) -> bool:
        return self.places_objects or self.discriminator_objects or self.conditioning() is None

    def label_embedding(self, one_hot: int) -> LabelEmbedding | None:
        text = 0
        if given := self.conditioning():
            text = given.code if given.labels_from == "sample" else given.text
        return LabelEmbedding(one_hot, text, self.label_size) if self.places_objects else None

    def kept(self, sample: Sample) -> list[SceneObject]:
        large = [obj for obj in sample.scene.objects if self.needs_boxes and obj.area >= self.least_area]
        return sorted(large, key=lambda obj: -obj.area)[: self.most_boxes or None]

    def usable(self, data: Dataset) -> Dataset:
        def reduced(sample: Sample) -> Sample:
            return replace(sample, scene=sample.scene.model_copy(update={"objects": self.kept(sample)}))

        whole = self.needs_boxes and not self.most_boxes and not self.least_area
        return data if whole else data.with_samples(map(reduced, data))

    def fitted(self, data: Dataset) -> tuple[Self, DataSpec]:
        return self.model_copy(update=self._sizes()), self._spec(data)

    def stages(self, one_hot: int, channels: int) -> Stages:
        return FirstStage(self, one_hot, channels)

    def judged_sizes(self) -> list[int]:
        """A discriminator for each; the first has the object pathway."""
        return [self.SIZE]

    def generator(self, spec: DataSpec) -> OpGenerator:
        return OpGenerator(self, spec, Reader(self, spec) if isinstance(self, TextSettings) else None)

    def recipe(self, spec: DataSpec, label_counts: list[int]) -> OpRecipe:
        return OpRecipe(self, spec)


class StackGanConfig(TextSettings, OpConfig):
    """StackGAN's Stage I, and what the other systems with captions share with it."""

    flip: bool = True
    zoom: float = Field(default=76 / 64, ge=1, le=2)
    features: PositiveInt = 96
    discriminator_features: PositiveInt = 96
    label_size: int = Field(default=128, ge=1, le=4096)
    empty_class: bool = True
    epochs: PositiveInt = 120
    halve_every: int = Field(default=20, ge=0)
    most_boxes: int = Field(default=3, ge=0)
    least_area: float = Field(default=0.02, ge=0, le=1)

    code_size: int = Field(default=128, ge=1, le=4096)
    """The size of the vector that conditioning augmentation samples."""
    kl_weight: float = Field(default=2, ge=0, allow_inf_nan=False)
    labels_from: Literal["sample", "embedding"] = "sample"
    """What a label is built from, with its one-hot: that sample, in G alone, or the caption's vector, in G and D."""

    def conditioning(self) -> Conditioning:
        return Conditioning(self.vector_size, self.code_size, self.kl_weight, self.labels_from, attngan=False)

    def usable(self, data: Dataset) -> Dataset:
        return super().usable(self.with_text(data))

    def fitted(self, data: Dataset) -> tuple[Self, DataSpec]:
        config, spec = super().fitted(data)
        text, vocabulary = self.fitted_text(data)
        config = self.model_validate(config.model_dump() | text)
        return config, spec.model_copy(update={"vocabulary": vocabulary})


class StageTwoConfig(StackGanConfig):
    SIZE: ClassVar[int] = 256

    batch_size: int | None = Field(default=40, ge=2, le=4096)
    zoom: float = Field(default=268 / 256, ge=1, le=2)
    unconditional: bool = True
    residual_blocks: int = Field(default=2, ge=0, le=16)
    label_crops: bool = True
    """Append an object's label to its cropped features."""
    stage_one: str | None = None
    """A trained op-stackgan-1 model to build on, in place of training one. Its text encoder comes with it."""
    stage_one_share: float = Field(default=0.3, gt=0, lt=1)
    """The share of a budget in minutes or steps that goes to Stage I."""
    stage_one_epochs: PositiveInt = 120
    stage_one_settings: dict[str, Any] | None = None
    """The settings of `stage_one`, which are read from it."""

    @model_validator(mode="after")
    def _stages_fit(self) -> Self:
        if self.stage_one is None and self.text_share * self.pretrains + self.stage_one_share >= 1:
            raise ValueError("text_share and stage_one_share leave nothing for Stage II. Lower one of them.")
        if self.stage_one is not None and self.text_from is not None:
            raise ValueError("text_from: stage_one brings its own text encoder. Leave text_from out.")
        return self

    @property
    def text_source(self) -> str | None:
        return self.stage_one or self.text_from

    def first(self) -> StackGanConfig:
        if self.stage_one_settings is not None:
            return StackGanConfig.model_validate(self.stage_one_settings)
        shared = self.model_dump(include=set(StackGanConfig.model_fields) - {"size", "zoom", "unconditional"})
        shared["epochs"] = self.stage_one_epochs
        return StackGanConfig.model_validate(shared | {"batch_size": min(round(3.2 * (self.batch_size or 40)), 4096)})

    def fitted(self, data: Dataset) -> tuple[Self, DataSpec]:
        if self.stage_one is None:
            return super().fitted(data)
        header, _ = read_model(self.stage_one)
        if header.preset != "op-stackgan-1":
            raise WhatwhereError(f"stage_one must be an op-stackgan-1 model, and {self.stage_one} is {header.preset}.")
        first = StackGanConfig.model_validate(header.config)
        if (first.places_objects, first.empty_class) != (self.places_objects, self.empty_class):
            raise WhatwhereError(
                f"{self.stage_one} has layout={first.layout}, generator_objects={first.generator_objects} and "
                f"empty_class={first.empty_class}. Give this stage the same, or train another Stage I."
            )
        if unknown := data.labels.keys() - header.spec.labels:
            raise WhatwhereError(
                f"{self.stage_one} does not know the label {min(unknown)!r}. Train both stages on the same labels."
            )
        config, spec = super().fitted(data)
        inherited = {"stage_one_settings": header.config}
        return config.model_copy(update=inherited), header.spec.model_copy(update={"size": spec.size})

    def stages(self, one_hot: int, channels: int) -> Stages:
        return SecondStage(self, one_hot, channels)


class AttnGanConfig(StackGanConfig):
    SIZE: ClassVar[int] = 256

    batch_size: int | None = Field(default=14, ge=2, le=4096)
    zoom: float = Field(default=268 / 256, ge=1, le=2)
    ema: float = Field(default=0.999, ge=0, lt=1)
    features: PositiveInt = 48
    label_size: int = Field(default=100, ge=1, le=4096)
    layout_widths: _Widths = (50, 25, 12)
    gated: bool = True
    unconditional: bool = True
    halve_every: int = Field(default=0, ge=0)
    code_size: int = Field(default=100, ge=1, le=4096)
    kl_weight: float = Field(default=1, ge=0, allow_inf_nan=False)
    text_encoder: Literal["damsm"] = "damsm"
    residual_blocks: int = Field(default=3, ge=0, le=16)
    damsm_weight: float = Field(default=50, ge=0, allow_inf_nan=False)

    def conditioning(self) -> Conditioning:
        return super().conditioning()._replace(attngan=True)

    def fitted(self, data: Dataset) -> tuple[Self, DataSpec]:
        config, spec = super().fitted(data)
        if config.damsm_weight and config.vision is None:
            raise WhatwhereError(
                f"{self.text_from} has no DAMSM image encoder, which the loss needs. Import it with --image-encoder."
            )
        return config, spec

    def critics(self) -> list[str]:
        return [self.vision or DAMSM_BACKBONE] if self.damsm_weight else []

    def stages(self, one_hot: int, channels: int) -> Stages:
        return AttentionStages(self, one_hot, channels)

    def judged_sizes(self) -> list[int]:
        return [64, 128, 256]
