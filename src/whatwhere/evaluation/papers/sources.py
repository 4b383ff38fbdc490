"""Where the pictures to be measured come from: a model that draws them, or files."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image

from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.images import load_image
from whatwhere.errors import unread_ignored
from whatwhere.evaluation.papers.protocol import PUBLISHED_SAMPLES
from whatwhere.evaluation.section import some
from whatwhere.evaluation.twins import Easel
from whatwhere.models.model import Model
from whatwhere.scene import Scene
from whatwhere.text.words import words_of

_PER_CAPTION = 3
_AT_ONCE = 64


class Prompt(NamedTuple):
    """What one picture is made from."""

    sample: Sample | None
    """The photo whose boxes it has, or the picture's own file."""
    caption: str | None
    turn: int = 0
    """Which of the sample's text vectors stands for the caption."""


class Picture(NamedTuple):
    image: Image.Image
    scene: Scene
    """With the boxes that it should show."""
    file: str | None
    """The same for all prompts of one stored image."""


def _prompts(sample: Sample) -> list[Prompt]:
    vectors = 0 if sample.text_vectors is None else len(sample.text_vectors)
    captions: Sequence[str | None] = sample.scene.captions or [None] * max(vectors, 1)
    return [Prompt(sample, caption, turn) for turn, caption in enumerate(captions)]


class Source(ABC):
    def __init__(self, data: Dataset, most: int | None) -> None:
        self.data, self._most = data, most

    @cached_property
    def _worded(self) -> list[tuple[Prompt, frozenset[str]]]:
        prompts = (prompt for sample in self.data for prompt in _prompts(sample))
        return [(prompt, frozenset(words_of(prompt.caption))) for prompt in prompts if prompt.caption]

    def mentioning(self, words: Collection[str]) -> list[Prompt]:
        """For the captions that hold any of these whole words."""
        return self.repeated([prompt for prompt, own in self._worded if not own.isdisjoint(words)])

    @abstractmethod
    def everything(self) -> list[Prompt]:
        """A fair sample of all."""

    @abstractmethod
    def repeated(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        """A prompt for each picture that the detector is to see for these."""

    @abstractmethod
    def pictures(self, prompts: Sequence[Prompt]) -> Iterator[Picture]: ...


class Stored(Source):
    """Real photos, or another generator's pictures."""

    def everything(self) -> list[Prompt]:
        return self.repeated([_prompts(sample)[0] for sample in self.data])

    def repeated(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        return some(prompts, self._most or len(prompts))

    def pictures(self, prompts: Sequence[Prompt]) -> Iterator[Picture]:
        for sample, _, _ in prompts:
            assert sample is not None
            yield Picture(load_image(sample.path, False, crop=sample.crop), sample.scene, sample.digest)


class Drawn(Source):
    """A model's pictures for held-out captions and boxes. It gets the boxes that it would have got in training."""

    def __init__(self, model: Model, held_out: Dataset, most: int | None, seed: int) -> None:
        super().__init__(held_out, most)
        self.model, self._seed, self._easel = model, seed, Easel(model, as_drawn=True)

    def everything(self) -> list[Prompt]:
        prompts = [prompt for sample in self.data for prompt in _prompts(sample)]
        order = np.random.default_rng(self._seed).permutation(len(prompts))
        return [prompts[number] for number in np.resize(order, self._most or min(len(prompts), PUBLISHED_SAMPLES))]

    def repeated(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        most = self._most or PUBLISHED_SAMPLES
        times = min(max(most // max(len(prompts), 1), 1), _PER_CAPTION)
        return [prompt for prompt in some(prompts, most) for _ in range(times)]

    def _asked(self, prompt: Prompt, seed: int) -> tuple[Sample, Scene]:
        sample, model = prompt.sample, self.model
        if sample is None:  # The layout model, if there is one, lays out the caption.
            scene = Scene(caption=prompt.caption, seed=seed)
            if model.header.layouts is None:
                scene.objects = []
            with unread_ignored():
                return replace(self.data[0], size=model.size), model.complete(scene)
        vectors = sample.text_vectors
        scene = sample.scene.model_copy(update={"caption": prompt.caption, "objects": self._easel.config.kept(sample)})
        sample = replace(
            sample, scene=scene, text_vectors=None if vectors is None else np.roll(vectors, -prompt.turn, 0)
        )
        return sample, self._easel.scene(sample, seed)

    def pictures(self, prompts: Sequence[Prompt]) -> Iterator[Picture]:
        asked = map(self._asked, prompts, itertools.count(self._seed * 2**32))
        for batch in itertools.batched(asked, _AT_ONCE, strict=False):
            samples, scenes = zip(*batch, strict=True)
            for image, scene in zip(self._easel.draw(samples, scenes), scenes, strict=True):
                yield Picture(image.convert("RGB"), scene, None)


def images_of(source: Source, prompts: Sequence[Prompt]) -> Iterator[Image.Image]:
    return (picture.image for picture in source.pictures(prompts))
