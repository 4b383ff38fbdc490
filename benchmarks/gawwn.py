"""Does a what-where model follow its boxes or keypoints? `python -m benchmarks.gawwn RUN DATA... [--sheet FILE]`.

A linear probe on a frozen ResNet-18 learns, from real training images alone, to mark the boxes or each part. It then
marks pictures drawn for held-out annotations. A picture counts as following if those marks resemble its own annotation
more than nine others do, so chance is 10%. That shows where things are drawn, and not how good they look.
"""

import argparse
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

import whatwhere
from whatwhere import Model, Scene, SceneObject
from whatwhere.data.dataset import Sample
from whatwhere.data.feeding.batches import Layout
from whatwhere.data.keypoints import point_array
from whatwhere.errors import UnreadText
from whatwhere.models.gawwn.generator import GawwnGenerator
from whatwhere.models.gawwn.places import GRID, Boxes
from whatwhere.pictures import sheet, with_boxes
from whatwhere.pretrained.vision import Vision
from whatwhere.training.run import Run

_TRAINING_IMAGES, _HELD_OUT_IMAGES, _CHOICES, _COLUMNS = 400, 200, 10, 10
_RIDGE = 0.01
_ENDS = (("beak", "tail"), ("head top", "right ankle"), ("head top", "r ankle"), ("nose", "right_ankle"))
"""The two parts that are moved about, for each kind of skeleton."""
_BOXES = (
    *((0.25 + x, 0.25 + y, 0.5, 0.5) for y in (-0.175, 0.175) for x in (-0.175, 0.175)),
    *((0.5 - side / 2, 0.5 - side / 2, side, side) for side in (0.8, 0.57, 0.44)),
    (0.05, 0.3, 0.9, 0.4),
    (0.3, 0.05, 0.4, 0.9),
    (0.6, 0.35, 0.3, 0.3),
)
"""Moved and shrunk as in the authors' demos, and then stretched."""


def scattered(samples: Sequence[Sample], most: int) -> list[Sample]:
    """A choice that is as good as random, and the same on every machine."""
    return sorted(samples, key=lambda sample: sample.digest)[:most]


def real(model: Model, samples: Sequence[Sample]) -> list[Image.Image]:
    return [sample.image.convert("RGB").resize(model.size, Image.Resampling.LANCZOS) for sample in samples]


def request(model: Model, sample: Sample, seed: int) -> Scene:
    generator, scene = model.generator, Scene(seed=seed)
    objects = sample.scene.objects[: generator.most_objects]
    scene.objects = [SceneObject(box=obj.box, keypoints=obj.keypoints) for obj in objects]
    if "caption" in generator.inputs:
        scene.caption = sample.scene.captions[: generator.config.captions_averaged] or None
    elif "text_vector" in generator.inputs:
        scene.text_vector = sample.text_vectors[0]
    return scene


def marks(model: Model, samples: Sequence[Sample]) -> Tensor:
    """Images x cells x kinds: the union of the boxes, or a blurred dot for each part."""
    objects = [obj for sample in samples for obj in sample.scene.objects]
    layout = Layout.of(
        [len(sample.scene.objects) for sample in samples],
        np.zeros(len(objects), np.int64),
        np.array([obj.box for obj in objects], np.float32),
        point_array(objects, model.keypoints),
    )
    places = model.generator.places(layout)
    maps = places.cover[:, None] if isinstance(places, Boxes) else F.avg_pool2d(places.maps, 3, 1, 1)
    return maps.flatten(2).mT


class Probe:
    def __init__(self, images: Sequence[Image.Image], targets: Tensor) -> None:
        self._vision = Vision("resnet18", 16 * GRID)
        features, targets = self._features(images).flatten(0, 1), targets.flatten(0, 1)
        features = features - features.mean(0)
        gram = features.T @ features
        self._weights = torch.linalg.solve(
            gram + _RIDGE * gram.diag().mean() * torch.eye(len(gram)), features.T @ targets
        )

    @torch.no_grad()
    def _features(self, images: Sequence[Image.Image]) -> Tensor:
        pixels = torch.from_numpy(np.stack([image.convert("RGB") for image in images])).permute(0, 3, 1, 2) / 127.5 - 1
        return torch.cat([self._vision(some).regions for some in pixels.split(8)]).flatten(2).mT

    def recognised(self, images: Sequence[Image.Image], targets: Tensor) -> float:
        """The share of images that are matched with their own annotation. What all of them share is taken out first."""
        found, asked = (
            F.normalize((x - x.mean(0)).flatten(1)) for x in (self._features(images) @ self._weights, targets)
        )
        likeness = torch.stack([(found * asked.roll(shift, 0)).sum(1) for shift in range(_CHOICES)])
        return float((likeness[0] > likeness[1:].amax(0)).float().mean())


def moved(model: Model, scene: Scene) -> list[Scene]:
    """One text and noise, in each of the boxes. Two parts lie on its corners, and face left and right in turn."""
    parts, scenes = model.keypoints, []
    ends = next((pair for pair in _ENDS if set(pair) <= set(parts)), (*parts[:1], *parts[-1:]))
    for number, (x, y, width, height) in enumerate(_BOXES):
        front, rear = (x + width, x) if number % 2 else (x, x + width)
        corners = dict(zip(ends, [(front, y), (rear, y + height)], strict=False))
        obj = SceneObject(keypoints=corners) if parts else SceneObject(box=(x, y, width, height))
        scenes.append(scene.model_copy(update={"objects": [obj]}))
    return scenes


def contact_sheet(model: Model, samples: Sequence[Sample], scenes: Sequence[Scene]) -> Image.Image:
    """Real images; those drawn for their annotations, marked and bare; and the moved ones, marked and bare."""
    rows = [[with_boxes(image, scene) for image, scene in zip(real(model, samples), scenes, strict=True)]]
    for asked in (scenes, moved(model, scenes[0])):
        drawn = list(model.draw_many(asked))
        completed = (Scene.model_validate_json(image.info["scene"]) for image in drawn)
        rows += [list(map(with_boxes, drawn, completed)), drawn]
    return sheet(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path, nargs="+", help="what the run was trained on")
    parser.add_argument("--sheet", type=Path, help="the first held-out images, and one noise moved about")
    args = parser.parse_args()
    warnings.simplefilter("ignore", UnreadText)
    model, record = whatwhere.load(args.run), Run(args.run).stored()
    if record is None or not isinstance(model.generator, GawwnGenerator):
        parser.error(f"{args.run} is not the run folder of a gawwn preset.")
    data, facts = model.generator.config.usable(whatwhere.read_dataset(*args.data)), model.header.provenance
    seen, unseen = set(facts.image_hashes), {digest for split in record.held_out.values() for _, digest in split}
    training = scattered([sample for sample in data if sample.digest in seen], _TRAINING_IMAGES)
    held_out = scattered([sample for sample in data if sample.digest in unseen], _HELD_OUT_IMAGES)
    if not training or len(held_out) < _CHOICES:
        parser.error(f"The data must hold the run's training images, and at least {_CHOICES} that it held out.")
    scenes = [request(model, sample, seed) for seed, sample in enumerate(held_out)]
    if args.sheet:
        contact_sheet(model, held_out[:_COLUMNS], scenes[:_COLUMNS]).save(args.sheet, quality=90)

    probe, targets = Probe(real(model, training), marks(model, training)), marks(model, held_out)
    print(f"{args.run}: {model.header.preset}, {facts.steps:,} steps in {facts.seconds:.0f} s")
    print(f"Of {len(held_out)} held-out annotations, matched with their own among {_CHOICES}:")
    for name, images in (("real", real(model, held_out)), ("drawn", list(model.draw_many(scenes)))):
        print(f"  {name} pictures {probe.recognised(images, targets):.1%}", flush=True)


if __name__ == "__main__":
    main()
