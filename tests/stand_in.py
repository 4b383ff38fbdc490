"""A posed model with no weights. Like a learned one, it completes a pose differently when what is given changes."""

import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from whatwhere import Model, Scene
from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.feeding.batches import Feed
from whatwhere.data.keypoints import OPEN, VISIBLE
from whatwhere.data.spec import DataSpec
from whatwhere.models.family import Generator, Pose
from whatwhere.models.header import Header, Provenance
from whatwhere.models.layouts.fitting import fit_layouts

PARTS = {"beak": "red", "left eye": "lime", "tail": "blue"}
SIDE = 64


class StandIn(Generator):
    """Draws each box in a grey that follows its seed, and each visible part as a dot. `drawn` keeps every scene."""

    inputs = frozenset({"objects", "object seeds", "caption", "object captions"})
    needs_text = False

    def __init__(self):
        super().__init__()
        self.drawn = []

    def pose(self, scene, obj, points):
        rng = np.random.default_rng([obj.seed, zlib.crc32(points.tobytes() + repr(obj.box).encode())])
        box = np.array(obj.box or (*rng.uniform(0, 0.4, 2), 0.5, 0.5), np.float32)
        made = np.c_[box[:2] + box[2:] * rng.random((len(points), 2)), (rng.random(len(points)) < 0.7) * VISIBLE]
        return Pose(box, np.where(points[:, 2:] == OPEN, made, points).astype(np.float32))

    def draw(self, request):
        self.drawn += request.scenes
        return torch.from_numpy(np.stack([self._picture(scene) for scene in request.scenes])).movedim(3, 1) / 127.5 - 1

    def _picture(self, scene):
        image = Image.new("RGB", (SIDE, SIDE), (scene.seed % 64,) * 3)
        pen = ImageDraw.Draw(image)
        for obj in scene.objects:
            x, y, width, height = np.multiply(obj.box, SIDE)
            pen.rectangle((x, y, x + width, y + height), (100 + obj.seed % 128,) * 3)
            for name, point in (obj.keypoints or {}).items():
                if point:
                    pen.circle(tuple(np.multiply(point, SIDE)), 2, PARTS[name])
        return image

    def unread(self, caption):
        return "" if caption.isascii() else "The model does not know some of these characters."


def posed_model(labels=("bird", "nest")):
    """Only `bird` has parts."""
    spec = DataSpec(labels=labels, keypoints=list(PARTS), parts={"bird": [0, 1, 2]}, size=(SIDE, SIDE), channels=3)
    provenance = Provenance(data="none", images=0, objects=0, image_hashes=[])
    return Model(StandIn(), Header(preset="stand-in", config={}, spec=spec, parameters={}, provenance=provenance))


def dataset(scenes, size=(SIDE, SIDE), attributes=()):
    """Annotations with no image files behind them."""
    return Dataset(Sample(Path(), Scene(**scene), "train", size, False, "", attributes) for scene in scenes)


def layout_model(data, needs_text=False, **spec_fields):
    """A stand-in that has learned the layouts and the captions of `data`."""
    spec, generator = DataSpec.of(data).model_copy(update=spec_fields), StandIn()
    generator.needs_text, layouts = needs_text, fit_layouts(data, spec, Feed(spec.size, 1), captions=True)
    return Model(generator, posed_model().header.model_copy(update={"spec": spec, "layouts": layouts}))
