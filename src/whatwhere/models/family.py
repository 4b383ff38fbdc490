"""What a model family gives to the trainer and to `Model`. A new family implements these and changes neither."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from whatwhere.data.batches import Batch, Batches, Layout
from whatwhere.data.dataset import Dataset
from whatwhere.data.spec import MAX_SIZE, MIN_SIZE, DataSpec
from whatwhere.nn.noise import Seeds
from whatwhere.scene import Strict


class Budget(NamedTuple):
    """How long to train: exactly one of the two is set."""

    seconds: float | None = None
    steps: int | None = None

    def spent(self, step: int, seconds: float) -> float:
        """The share that is used up, which reaches 1 when training should end."""
        return seconds / self.seconds if self.seconds else step / (self.steps or 1)


class Config(Strict, ABC):
    """The settings that every family has. `--set` reaches each field; `None` is chosen from the data by `fitted`."""

    size: int | None = Field(default=None, ge=MIN_SIZE, le=MAX_SIZE)
    """The longer side of the picture, in pixels."""
    batch_size: int | None = Field(default=None, ge=1, le=4096)
    """Images in one step."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Fixes the first weights, the order of the images and the training noise."""
    flip: bool = False
    """Mirror half of the images. Leave it off where left and right matter, as in writing."""
    zoom: float = Field(default=1, ge=1, le=2)
    """Enlarge the images by this factor, and train on random cuts of them."""
    ema: float = Field(default=0.999, ge=0, lt=1)
    """The highest decay of the running average of the generator's weights, which is what is saved."""

    @abstractmethod
    def fitted(self, data: Dataset, spec: DataSpec) -> Self:
        """A copy in which every setting that was left to the data is filled in."""

    @abstractmethod
    def budget(self, images: int) -> Budget:
        """The default budget, for this many training images."""

    @abstractmethod
    def generator(self, spec: DataSpec) -> "Generator":
        """The networks that draw, untrained."""

    @abstractmethod
    def recipe(self, spec: DataSpec, label_counts: list[int]) -> "Recipe":
        """The generator with all else that is needed to train it."""


class Generator(nn.Module, ABC):
    """Everything that drawing needs, and so everything in a model file."""

    @abstractmethod
    def draw(self, layout: Layout, scene_seeds: Seeds, object_seeds: Seeds) -> Tensor:
        """Images from -1 to 1. Each depends only on its own objects and seeds."""


class Update(NamedTuple):
    """A request for one step of the named optimiser, down the sum of `losses`. Each loss is logged under its name."""

    optimizer: str
    losses: dict[str, Tensor]


@dataclass(frozen=True)
class Phase:
    """A stretch of training with one objective, such as pre-training an encoder or training one stage."""

    name: str
    until: float
    """The share of the budget at which it ends."""
    step: Callable[[Batch, torch.Generator], Iterator[Update]]
    """The losses for a batch. Each update is applied before the next is computed, so "step D, then score the same fakes
    with the new D" is written in just that order. A network that no update names stays frozen."""


class Recipe(nn.Module, ABC):
    """A generator, the networks that only training needs, and the losses."""

    generator: Generator
    discriminator: nn.Module
    """All of the image discriminators."""

    @abstractmethod
    def phases(self) -> list[Phase]:
        """In order; the last ends at 1."""

    @abstractmethod
    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """New optimisers, by the names that updates use."""

    @abstractmethod
    def rate(self, step: int, spent: float) -> float:
        """The factor on every learning rate, when the share `spent` of the budget is used."""

    def prepare(self, batches: Batches) -> None:
        """Measure, before the first step, whatever the losses need to know about the data."""

    def finish(self, generator: Generator, batches: Batches, thorough: bool) -> None:
        """Fit whatever is not learned by gradient into `generator`, the averaged copy, before it is saved.

        Raises `FloatingPointError` if the networks have diverged.
        """

    def parameter_counts(self) -> dict[str, int]:
        """The trainable weights of the image networks."""
        networks = {"generator": self.generator, "discriminator": self.discriminator}
        return {name: sum(w.numel() for w in net.parameters() if w.requires_grad) for name, net in networks.items()}
