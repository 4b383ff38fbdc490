"""Birds and people: the models of Reed et al.'s section 5, and how their pictures are measured."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from PIL import Image
from torch import Tensor

from whatwhere.data.dataset import Dataset
from whatwhere.data.holdout import resplit, select
from whatwhere.errors import WhatwhereError, unread_ignored
from whatwhere.evaluation.features import FEATURES, IMAGE_SIDE, Features, kid
from whatwhere.evaluation.section import figure, some
from whatwhere.experiments.lab import Lab, Plan
from whatwhere.experiments.plates import tile
from whatwhere.experiments.probe import BACKBONE, CHOICES, Probe, Sight, box_marks, part_marks, word_marks
from whatwhere.models.model import Model
from whatwhere.models.pairing import scene_for
from whatwhere.models.presets import configure
from whatwhere.scene import Scene, SceneObject
from whatwhere.tables import Table, shown
from whatwhere.text.words import common_words

Pictures = list[tuple[Image.Image, Scene]]
"""Tiles, with the completed scenes."""

_HELD_OUT, _MOST_PROBED, _WORDS = 0.1, 800, 300


class PosedStudy:
    """A study of one kind of posed object. Its held-out photos are those with a caption, if any have one."""

    def __init__(self, lab: Lab, name: str, data: Dataset) -> None:
        self.lab, self.name = lab, name
        self.data = configure("gawwn-keypoints", {}).usable(resplit(data, _HELD_OUT))
        self.captioned = any(sample.scene.captions for sample in self.data)
        held_out = [sample for sample in select(self.data, "val") if sample.scene.captions or not self.captioned]
        self.samples = sorted(held_out, key=lambda sample: sample.digest)[: lab.scale.samples // 2]
        if len(self.samples) < CHOICES:
            raise WhatwhereError(
                f"A tenth of {self.data.name} is held out, which gives {len(self.samples)} usable photos. "
                f"The measures need {CHOICES}, so give more data."
            )
        self._sight, self._features = Sight(BACKBONE, lab.hardware.device), Features(FEATURES, lab.hardware)
        self.real = [(tile(sample.image), sample.scene) for sample in self.samples]

    def _dataset(self) -> Dataset:
        return self.data

    def plan(self, preset: str, zeroed: bool = False) -> Plan:
        data = self._dataset
        if preset == "compact":
            return Plan(f"{self.name}-compact", data, preset, "compact poses", {"size": 128, "flip": True})
        settings: dict[str, object] = {"zero_keypoints": True, "wrong_places": False} if zeroed else {}
        if self.captioned:
            settings["text_from"] = Plan(f"{self.name}-characters", data, "op-stackgan-1", "characters")
        return Plan(f"{self.name}-{preset}{'-zeroed' * zeroed}", data, preset, "", settings)

    def draw(self, model: Model, scenes: Sequence[Scene]) -> Pictures:
        with unread_ignored():
            return [(tile(i), Scene.model_validate_json(i.info["scene"])) for i in model.draw_many(scenes)]

    def asking(self, number: int, objects: Sequence[SceneObject], seed: int | None = None) -> Scene:
        """With the first caption of a held-out photo."""
        caption = next(iter(self.samples[number].scene.captions), None)
        return Scene(caption=caption, objects=list(objects), seed=number if seed is None else seed)

    def as_annotated(self, model: Model, seed: int = 0, most: int | None = None) -> Pictures:
        """Pictures for the held-out photos' own annotations."""
        numbered = enumerate(self.samples[:most], seed * len(self.samples))
        return self.draw(model, [scene_for(sample, n, model.header.spec, model.generator) for n, sample in numbered])

    @cached_property
    def _probes(self) -> dict[str, Probe]:
        training = list(select(self.data, "train"))
        samples = some([s for s in training if s.scene.captions or not self.captioned], _MOST_PROBED)
        scenes, seen = [sample.scene for sample in samples], self._sight([tile(sample.image) for sample in samples])
        marks = {"boxes": box_marks, "keypoints": part_marks(self.data.keypoints)}
        if self.captioned:
            marks["caption"] = word_marks(common_words(text for scene in scenes for text in scene.captions)[:_WORDS])
        return {name: Probe(seen, scenes, kind) for name, kind in marks.items()}

    @cached_property
    def _real_features(self) -> Tensor:
        return self._features((image for image, _ in self.real), IMAGE_SIDE)

    def measure(self, pictures: Pictures, place: str | None) -> dict[str, Any]:
        """`pictures` has one for each held-out photo. They are probed for their `boxes` or `keypoints`, and caption."""
        images, scenes = [image for image, _ in pictures], [scene for _, scene in pictures]
        seen, probes = self._sight(images), self._probes
        told = [scene.model_copy(update={"caption": scene.captions[:1]}) for scene in scenes]
        if pictures is self.real:
            images = [tile(sample.image) for sample in some(select(self.data, "train"), len(images))]
        return {
            "place": figure(probes[place].recognised(seen, scenes)) if place else None,
            "caption": figure(probes["caption"].recognised(seen, told)) if self.captioned else None,
            "kid": figure(kid(self._real_features, self._features(images, IMAGE_SIDE))),
        }

    def table(self, title: str, figures: dict[str, dict[str, Any]]) -> Table:
        rows = [
            [name, shown(row["place"], ".0%"), shown(row["caption"], ".0%"), shown(row["kid"])]
            for name, row in figures.items()
        ]
        method = (
            f"Of {len(self.samples)} held-out annotations. Linear probes on a frozen ResNet-18, which know only real "
            f"training photos, must match each picture with its own place or caption among {CHOICES}, so chance is "
            f"{1 / CHOICES:.0%}, and the standard error is at most {50 / len(self.samples) ** 0.5:.0f} points. "
            "KID is from the held-out photos in DINOv2's features, and lower is nearer. "
            "In the row of real photos it is that of training photos."
        )
        return Table(title, ["Pictures", "Follow the place", "Follow the caption", "KID"], rows, [method])
