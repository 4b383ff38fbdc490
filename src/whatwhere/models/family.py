"""What a model family gives to the trainer and to `Model`. A new family implements these and changes neither."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.feeding.batches import Batch, Batches, Feed, Layout
from whatwhere.data.spec import MAX_SIZE, MIN_SIZE, DataSpec
from whatwhere.models.layouts.camera import STILL, Camera
from whatwhere.nn.noise import Seeds
from whatwhere.scene import MAX_OBJECTS, Scene, SceneObject, Strict

Pathway = Literal["object", "global"]
Input = Literal["objects", "object seeds", "caption", "text_vector", "object captions"]
Commas = BeforeValidator(lambda value: value.strip("[]() ").split(",") if isinstance(value, str) else value)
"""Lets a setting that is a tuple be typed as 1,2,3."""


class Budget(NamedTuple):
    """How long to train: until the first of the two that are set is reached."""

    seconds: float | None = None
    steps: int | None = None

    def spent(self, step: int, seconds: float) -> float:
        """The share that is used up, which reaches 1 when training should end."""
        return max(seconds / (self.seconds or math.inf), step / (self.steps or math.inf))


class Config(Strict, ABC):
    """The settings that every family has. `--set` reaches each field; `None` is chosen from the data by `fitted`."""

    inherited: ClassVar[frozenset[str]] = frozenset({"width"})
    """The settings that shape the networks, and so are taken from a model that a run starts from."""

    size: int | None = Field(default=None, ge=MIN_SIZE, le=MAX_SIZE)
    """The longer side of the picture, in pixels."""
    batch_size: int | None = Field(default=None, ge=1, le=4096)
    """Images in one step, over all processes."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Fixes the first weights, the order of the images and the training noise."""
    flip: bool = False
    """Mirror half of the images. Leave it off where left and right matter, as in writing."""
    zoom: float = Field(default=1, ge=1, le=2)
    """Enlarge the images by this factor, and train on random cuts of them."""
    ema: float = Field(default=0.999, ge=0, lt=1)
    """The highest decay of the running average of the generator's weights, which is what is saved. 0 keeps none."""

    def usable(self, data: Dataset) -> Dataset:
        """The images and annotations that this model takes from `data`."""
        return data

    def kept(self, sample: Sample) -> list[SceneObject]:
        """The objects of a photo that this model is told of."""
        return sample.scene.objects

    def notes(self, data: Dataset, usable: Dataset) -> list[str]:
        """What the user should know of how `data` became `usable`, a line each."""
        skipped = len(data) - len(usable)
        return [f"Images without a caption, which this preset skips: {skipped:,}"] if skipped else []

    def critics(self) -> list[str]:
        """The pretrained networks that the generator is trained to please, and that so cannot judge it fairly."""
        return []

    @property
    def needs_boxes(self) -> bool:
        return True

    @property
    def takes_labels(self) -> bool:
        """False where all objects are learned under one label."""
        return True

    @abstractmethod
    def fitted(self, data: Dataset) -> tuple[Self, DataSpec]:
        """A copy in which every setting that was left to the data is filled in, and what else the data fixes."""

    def feed(self, spec: DataSpec) -> Feed:
        """How the generator's batches are made."""
        return Feed(spec.size, self.batch_size or 1, self.flip, self.zoom)

    def budget(self) -> Budget | None:
        """The default budget. `None` runs each phase for its `epochs`."""
        return None

    @abstractmethod
    def generator(self, spec: DataSpec) -> Generator:
        """The networks that draw, to load weights into."""

    @abstractmethod
    def recipe(self, spec: DataSpec, label_counts: list[int]) -> Recipe:
        """The generator with all else that is needed to train it."""

    def parameter_counts(self, spec: DataSpec) -> dict[str, int]:
        """`Recipe.parameter_counts`, without the memory for the networks."""
        with torch.device("meta"):
            return self.recipe(spec, [1] * len(spec.labels)).parameter_counts()


class Request(NamedTuple):
    """Completed scenes to draw, with their objects and seeds also as arrays."""

    scenes: Sequence[Scene]
    layout: Layout
    scene_seeds: Seeds
    object_seeds: Seeds
    off: Pathway | None = None
    """The pathway to leave out."""
    text: dict[str, Tensor] | None = None
    """What `Generator.encoded` makes of the scenes' text, if that is known already."""


class Layers(NamedTuple):
    """Pictures before their objects are laid on."""

    backgrounds: Tensor
    sprites: Tensor
    """For each object a square: its colours, premultiplied by its opacity, and then the opacity.

    A further channel before the opacity is how much of the background's `grain_of` it adds.
    """
    frames: Tensor
    """The box that each sprite is stretched over."""


class Pose(NamedTuple):
    box: NDArray[np.float32]
    points: NDArray[np.float32]
    """Parts x (x, y, state). None is open."""


class Generator(nn.Module, ABC):
    """Everything that drawing needs, and so everything in a model file."""

    inputs: frozenset[Input]
    """What it can honour, besides the keypoints that its `DataSpec` names."""
    needs_text = True
    """Whether a scene must have some text, if the model takes any."""
    most_objects = MAX_OBJECTS
    """In one scene, and in one request."""
    pathways: Sequence[Pathway] = ("object", "global")
    """Those that can be switched off."""
    text_size = 0
    magnification = 1.0
    """How many times finer than its canvas the pixels were from which it learned objects."""
    layered = False
    """Whether it draws each object apart from the rest, with an opacity."""
    slips = False
    """Whether its camera moves from scene to scene."""

    @abstractmethod
    def draw(self, request: Request) -> Tensor:
        """Images from -1 to 1. Each depends only on its own scene.

        It is also traced for export, so it takes text only from `text_of`, and the number of objects only from a
        tensor's `shape`, since `len` would fix it.
        """

    def encoded(self, request: Request) -> dict[str, Tensor]:
        """The scenes' text as tensors. `object_text` has a row for each object, and the others one for each scene."""
        return {}

    def text_of(self, request: Request) -> dict[str, Tensor]:
        return self.encoded(request) if request.text is None else request.text

    def layers(self, request: Request) -> Layers:
        """What `draw` lays together. Only for a generator that is `layered`, and so is `detail`."""
        raise NotImplementedError

    def cameras(self, seeds: Seeds) -> list[Camera]:
        """The one that a scene has with each of these seeds. Only if it `slips`, as is `camera_in`."""
        raise NotImplementedError

    def camera_in(self, photo: Tensor, layout: Layout) -> Camera:
        """For one photo of its own size."""
        raise NotImplementedError

    def detail(self, label: int) -> tuple[float, float]:
        """The fewest and the most pixels of real detail that a label's objects have along their box's longer side.

        Between the two, an object has as many as its box has on the model's own canvas, times `magnification`.
        """
        raise NotImplementedError

    def pose(self, scene: Scene, obj: SceneObject, points: NDArray[np.float32]) -> Pose:
        """Fill in the open `points` of an object whose label is posed, and its box if it has none.

        `obj` has its label, and the seeds are set. The result must follow from them, the text and what is given.
        """
        raise NotImplementedError

    def lacks_caption(self, scene: Scene) -> bool:
        """Whether it needs a caption for `scene`, and has neither that nor anything in its place."""
        described = "object captions" in self.inputs and scene.objects and all(obj.captions for obj in scene.objects)
        told = scene.captions or scene.text_vector is not None or described
        return self.needs_text and "caption" in self.inputs and not told

    def unread(self, caption: str) -> str:
        """A sentence on what it would cut from `caption` or not understand, if anything."""
        return ""


class Update(NamedTuple):
    """A request for one step of the named optimiser, down the sum of `losses`. Each loss is logged under its name."""

    optimizer: str
    losses: dict[str, Tensor]
    unless: Tensor | None = None
    """Where this is true, the weights stay as they are. So a GPU can decide that without stopping."""


@dataclass(frozen=True)
class Staged[Given]:
    """A phase's step in two parts, of which only the first is the host's. So a GPU never has to stop."""

    read: Callable[[Batch, torch.Generator], Given]
    """Whatever takes more than tensors, such as reading captions."""
    learn: Callable[[Given, torch.Generator], Iterator[Update]]
    """What it does must follow from the shapes of the tensors on the device, and it must never read their values."""

    def __call__(self, batch: Batch, rng: torch.Generator) -> Iterator[Update]:
        yield from self.learn(self.read(batch, rng), rng)


class Progress(NamedTuple):
    step: int
    spent: float
    """The share of the whole budget that is used."""
    of_phase: float
    """The share of the current phase's part of it."""


@dataclass(frozen=True)
class Phase:
    """A stretch of training with one objective, such as pre-training an encoder or training one stage."""

    name: str
    until: float
    """The share of a budget at which it ends."""
    step: Callable[[Batch, torch.Generator], Iterator[Update]]
    """The losses for a batch. Each update is applied before the next is computed, so "step D, then score the same fakes
    with the new D" is written in just that order. A network that no update names stays frozen. Every batch must give
    the same row of optimisers, if need be with no losses, so that parallel processes stay in step."""
    rate: Callable[[Progress], float]
    """The factor on the learning rates."""
    feed: Feed
    epochs: int = 0
    """Its length where no budget is given."""
    draws: bool = True
    """False where it only prepares a later phase, so that there is no model yet."""


def trainable(weights: Iterable[nn.Parameter]) -> int:
    return sum(weight.numel() for weight in weights if weight.requires_grad)


class Recipe(nn.Module, ABC):
    """A generator, the networks that only training needs, and the losses."""

    generator: Generator
    watched = False
    """Whether its pictures come steadily closer to the data, so that a run can tell a collapse by their distance."""

    @abstractmethod
    def phases(self) -> list[Phase]:
        """In order; the last ends at 1."""

    @abstractmethod
    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """New optimisers, by the names that updates use."""

    @abstractmethod
    def parameter_counts(self) -> dict[str, int]:
        """The trainable weights of the image networks: `generator` and `discriminator`."""

    def draw_weights(self) -> None:
        """Give the networks their first weights, where making them did not. A resumed run is spared this."""

    def renamed(self, weights: dict[str, Tensor], spec: DataSpec) -> dict[str, Tensor]:
        """The weights of a recipe for other data, with each label's own moved to that label's place here."""
        return weights

    def prepare(self, batches: Batches) -> None:
        """Before a run's first step: measure what the losses need to know about the data, and load given weights."""

    def cameras(self, batches: Batches, samples: Sequence[Sample]) -> list[Camera]:
        """Those of these training images, once it is prepared."""
        return [STILL] * len(samples)

    def finish(self, generator: Generator, batches: Batches, thorough: bool) -> None:
        """Fit whatever is not learned by gradient into `generator`, the averaged copy, before it is saved.

        Raises `FloatingPointError` if the networks have diverged.
        """
