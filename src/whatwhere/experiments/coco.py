"""COCO: the models of Hinz et al.'s section 4.3, and their pictures (Figures 4, 5 and 7 to 10)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.holdout import select, with_splits
from whatwhere.errors import WhatwhereError, unread_ignored
from whatwhere.evaluation.section import some
from whatwhere.evaluation.splits import held_out_split
from whatwhere.experiments.changes import change
from whatwhere.experiments.lab import Lab, Plan
from whatwhere.experiments.plates import Row, plate, tile
from whatwhere.experiments.results import Figure, Result
from whatwhere.models.family import Pathway
from whatwhere.models.model import Model
from whatwhere.models.pairing import scene_for
from whatwhere.models.presets import configure
from whatwhere.scene import Scene, SceneObject
from whatwhere.tables import Table, shown

WITH_BOXES = ("StackGAN + OP", "AttnGAN + OP", "compact")
SYSTEMS = ("StackGAN", "StackGAN + OP", "AttnGAN", "AttnGAN + OP", "compact")

_PLAIN = {"layout": False, "generator_objects": False, "discriminator_objects": False}
_COLUMNS, _SCENES = 8, 200


class Coco:
    def __init__(self, lab: Lab) -> None:
        self.lab, self.data = lab, with_splits(lab.data("COCO, with its instances and captions"))
        self.split, paper = held_out_split(self.data, None), configure("op-stackgan-1", {})
        training = select(self.data, "train")
        held_out = [
            replace(sample, scene=Scene(caption=sample.scene.caption, objects=paper.kept(sample)))
            for sample in select(self.data, self.split)
        ]
        self.tested = Dataset([*training, *held_out], name=self.data.name)
        """Its held-out photos have only the three boxes that the paper's models get, so that all get the same."""
        self.samples = some([sample for sample in held_out if sample.scene.objects and sample.scene.captions], _SCENES)
        if len(training) < len(held_out):
            raise WhatwhereError(
                f"{self.data.name} has {len(training):,} photos to train on, and holds out {len(held_out):,}. "
                "Give COCO's training split too, or else one split alone, of which a tenth is then held out."
            )
        if not self.samples:
            raise WhatwhereError(
                f"No held-out photo of {self.data.name} has both a caption and a large box. "
                "Give COCO's instances and captions."
            )

    def _dataset(self) -> Dataset:
        return self.data

    def plan(self, system: str, repeat: int = 0) -> Plan:
        """All share their text encoders, as the paper's models did."""
        name, data = f"coco-{'-'.join(system.lower().replace('+', ' ').split())}-{repeat + 1}", self._dataset
        if system == "compact":
            return Plan(name, data, "compact", "compact coco", {"seed": repeat, "keypoints": False})
        settings = {"seed": repeat, **({} if system in WITH_BOXES else _PLAIN)}
        kind = "damsm" if system.startswith("AttnGAN") else "characters"
        text = Plan(f"coco-{kind}", data, "op-stackgan-1", kind, {"text_encoder": kind})
        if kind == "damsm":
            return Plan(name, data, "op-attngan", "", settings | {"text_from": text})
        first = Plan(f"{name}-stage-one", data, "op-stackgan-1", "", settings | {"text_from": text})
        return Plan(name, data, "op-stackgan-2", "", settings | {"stage_one": first})

    def models(self, systems: Sequence[str]) -> dict[str, Model]:
        return {system: self.lab.model(self.plan(system)) for system in systems}

    def sheet(self, rows: Sequence[Row]) -> Image.Image:
        shown = self.samples[:_COLUMNS]
        real = "real", [tile(sample.image, sample.scene) for sample in shown]
        return plate([real, *rows], [sample.scene.captions[0] for sample in shown])


def _draw(
    model: Model, samples: Sequence[Sample], off: Pathway | None = None, first_seed: int = 0
) -> list[Image.Image]:
    """All as tiles, so that the figures of different models can be compared."""
    scenes = (scene_for(s, first_seed + n, model.header.spec, model.generator) for n, s in enumerate(samples))
    with unread_ignored():
        return list(map(tile, model.draw_many(scenes, off)))


def _marked(name: str, images: Sequence[Image.Image], samples: Sequence[Sample]) -> Row:
    return name, [tile(image, sample.scene) for image, sample in zip(images[:_COLUMNS], samples, strict=False)]


def samples(study: Coco) -> Result:
    shown = study.samples[:_COLUMNS]
    rows = [(system, _draw(model, shown)) for system, model in study.models(SYSTEMS).items()]
    caption = "Figures 4, 7 and 8: held-out captions, taken at random, with the boxes marked on the photos."
    return Result({}, [], {"samples": Figure(caption, study.sheet(rows))})


def _changes_table(title: str, figures: dict[str, dict[str, dict[str, float | None]]], note: str) -> Table:
    rows = [
        [system, case, shown(gaps["inside"], ".1f"), shown(gaps["outside"], ".1f")]
        for system, cases in figures.items()
        for case, gaps in cases.items()
    ]
    return Table(title, ["Model", "With", "In the boxes", "Outside them"], rows, [note])


def pathways(study: Coco) -> Result:
    figures, rows, boxes = {}, list[Row](), [sample.scene.objects for sample in study.samples]
    for system, model in study.models(WITH_BOXES).items():
        whole = _draw(model, study.samples)
        parts = {f"the {off} pathway off": _draw(model, study.samples, off) for off in model.generator.pathways}
        figures[system] = {case: change(zip(whole, part, boxes, strict=True)) for case, part in parts.items()}
        rows += [_marked(system, whole, study.samples), *(_marked(*item, study.samples) for item in parts.items())]
    note = f"The mean change of a pixel, out of 255, over {len(boxes)} held-out scenes."
    table = _changes_table("What each pathway draws", figures, note)
    return Result(figures, [table], {"samples": Figure("Figure 5.", study.sheet(rows))})


def _moved(sample: Sample, rng: np.random.Generator | None) -> Sample:
    """Each box at a random place, or without `rng` upside down, so that what stood below is above."""
    objects = []
    for obj in sample.scene.objects:
        x, y, width, height = obj.box or (0, 0, 1, 1)
        x, y = (rng.random(2) * (1 - width, 1 - height)).tolist() if rng else (x, max(1 - y - height, 0))
        objects.append(SceneObject(label=obj.label, box=(x, y, width, height)))
    return replace(sample, scene=sample.scene.model_copy(update={"objects": objects}))


def moved_boxes(study: Coco) -> Result:
    figures, rows, rng, given = dict[str, Any](), list[Row](), np.random.default_rng(0), study.samples
    cases = {
        "boxes at random places": [_moved(s, rng) for s in given],
        "boxes upside down": [_moved(s, None) for s in given],
    }
    for system, model in study.models(WITH_BOXES).items():
        before, figures[system] = _draw(model, given), {}
        rows.append(_marked(system, before, given))
        for case, moved in cases.items():
            both = (old.scene.objects + new.scene.objects for old, new in zip(given, moved, strict=True))
            figures[system][case] = change(zip(before, after := _draw(model, moved), both, strict=True))
            rows.append(_marked(case, after, moved))
        boxes = (sample.scene.objects for sample in given)
        figures[system]["another noise"] = change(
            zip(before, _draw(model, given, None, len(given)), boxes, strict=True)
        )
    note = (
        f"The mean change of a pixel, out of 255, over {len(given)} held-out scenes. "
        "The boxes are the old and the new ones together, and the noise stays the same."
    )
    table = _changes_table("What moves with the boxes", figures, note)
    return Result(figures, [table], {"samples": Figure("Figures 9 and 10.", study.sheet(rows))})
