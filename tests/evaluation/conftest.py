"""Toy photos that vary, painters that draw them well or with one known fault, and tiny untrained networks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import whatwhere
from whatwhere import Dataset, Model, Scene
from whatwhere.models.family import Generator

SIDE = 64


def paint(scene_seed, objects):
    """`objects` are (label, box, seed). Discs are reddish, squares bluish, and each has a stripe of its own."""
    image = Image.new("RGB", (SIDE, SIDE), tuple(np.random.default_rng(scene_seed).integers(100, 160, 3).tolist()))
    pen = ImageDraw.Draw(image)
    for label, box, seed in objects:
        rng, (x, y, width, height) = np.random.default_rng(seed), np.multiply(box, SIDE).round()
        colour = [int(rng.integers(190, 256)), *rng.integers(0, 70, 2).tolist()]
        shape = pen.ellipse if label == "disc" else pen.rectangle
        shape((x, y, x + width - 1, y + height - 1), tuple(colour if label == "disc" else colour[::-1]))
        ends = (x, y) + rng.uniform(0.2, 0.8, (2, 2)) * (width, height)
        pen.line(ends.ravel().tolist(), tuple(rng.integers(0, 256, 3).tolist()), 2)
    return image


def layout(rng):
    sides = rng.integers(16, 26, 2)
    corners = [(32 * half + rng.integers(32 - side), rng.integers(SIDE - side)) for half, side in enumerate(sides)]
    return [
        (str(rng.choice(["disc", "square"])), tuple(np.divide((*corner, side, side), SIDE)), int(rng.integers(2**31)))
        for corner, side in zip(corners, sides, strict=True)
    ]


class Painter(Generator):
    inputs = frozenset({"objects", "object seeds"})

    def __init__(self, fault, training):
        super().__init__()
        self.fault, self.training_photos = fault, training
        self.register_buffer("name", torch.tensor(list(fault.encode())))

    def _picture(self, scene):
        rng, objects = np.random.default_rng(scene.seed), [(obj.label, obj.box, obj.seed) for obj in scene.objects]
        if self.fault == "replays":
            return self.training_photos[rng.integers(len(self.training_photos))].image
        faulty = {
            "ignores boxes": layout(rng),
            "swaps labels": [({"disc": "square", "square": "disc"}[label], *rest) for label, *rest in objects],
            "one object": [(label, box, 0) for label, box, _ in objects],
        }
        return paint(scene.seed, faulty.get(self.fault, objects))

    def draw(self, request):
        return torch.from_numpy(np.stack([self._picture(scene) for scene in request.scenes])).movedim(3, 1) / 127.5 - 1


@pytest.fixture(scope="package", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WHATWHERE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="package")
def photo_folder(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("photos")
    for split, count in (("train", 40), ("val", 24)):
        layouts = [layout(rng) for _ in range(count)]
        scenes = [Scene(objects=[{"label": label, "box": box} for label, box, _ in objects]) for objects in layouts]
        images = [paint(rng.integers(2**31), objects) for objects in layouts]
        whatwhere.write_coco(zip(images, scenes, strict=True), folder / split, ["disc", "square"])
    return folder


@pytest.fixture(scope="package")
def photos(photo_folder):
    return whatwhere.read_dataset(photo_folder)


@pytest.fixture(scope="package")
def photo_run(photos, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    whatwhere.train(photos, run, steps=2, quiet=True)
    return run


@pytest.fixture(scope="package")
def painter(photos, photo_run):
    header, training = whatwhere.load(photo_run).header, [sample for sample in photos if sample.split == "train"]
    return lambda fault="none": Model(Painter(fault, training), header)


@pytest.fixture(scope="package")
def tiny(backbone, dino):
    """Options with which `evaluate` needs no download."""
    return {"backbone": backbone, "features": dino, "detector_steps": 120, "precision": "fp32", "quiet": True}


@pytest.fixture
def relabelled(photos):
    def change(names):
        def renamed(scene):
            return Scene(objects=[obj.model_copy(update={"label": names[obj.label]}) for obj in scene.objects])

        return Dataset((replace(sample, scene=renamed(sample.scene)) for sample in photos), name=photos.name)

    return change
