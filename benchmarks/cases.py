"""Made-up data sets at the ends of what users bring: discs on a grainy ground, in a COCO folder."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from whatwhere import Scene, SceneObject, write_coco


class Case(NamedTuple):
    images: int = 200
    objects: int = 20
    labels: int = 3
    photo: tuple[int, int] = (256, 256)
    size: int = 256
    """Of the model."""
    drawn: int = 100
    """By `synth`."""

    @property
    def names(self) -> list[str]:
        return [f"kind {number}" for number in range(self.labels)]


_LARGEST = 100  # Pixels. On a sharp photo, a larger object is refused as too blurry.
USUAL = "usual"
CASES = {
    USUAL: Case(),
    "10x-images": Case(images=2000, drawn=1000),
    "1-object": Case(objects=1),
    "200-objects": Case(objects=200),
    "64-px": Case(photo=(64, 64), size=64, objects=5),
    "512-px": Case(photo=(512, 512), size=512),
    "50-images": Case(images=50),
    "100000-images": Case(images=100_000, photo=(64, 64), size=64, objects=5),
    "12-megapixels": Case(images=50, photo=(4000, 3000), drawn=10),
    "1000-labels": Case(labels=1000),
}


def _discs(case: Case) -> Iterator[tuple[Image.Image, Scene]]:
    rng, (width, height), names = np.random.default_rng(0), case.photo, case.names
    colours, grain = rng.integers(0, 256, (case.labels, 3)), rng.integers(120, 136, (height + 64, width, 3), np.uint8)
    most = min(min(0.25, 0.55 / math.sqrt(case.objects)) * height, _LARGEST)
    for _ in range(case.images):
        image, objects = Image.fromarray(grain[rng.integers(64) :][:height]), []
        for label in rng.integers(case.labels, size=case.objects).tolist():
            side = round(most * rng.uniform(0.6, 1))
            x, y = rng.integers(0, (width - side, height - side)).tolist()
            ImageDraw.Draw(image).ellipse((x, y, x + side - 1, y + side - 1), fill=tuple(colours[label]))
            objects.append(SceneObject(label=names[label], box=(x / width, y / height, side / width, side / height)))
        yield image, Scene(objects=objects)


def make(case: Case, folder: Path) -> None:
    """Write `data`, one of its photos, and two scenes with that photo's objects, of which the second is mirrored."""
    write_coco(_discs(case), folder / "data", case.names, image_format="jpg")
    image, scene = next(_discs(case))
    image.save(folder / "photo.jpg")
    first = json.loads(scene.to_json()) | {"seed": 0}
    mirrored = [obj | {"box": [1 - obj["box"][0] - obj["box"][2], *obj["box"][1:]]} for obj in first["objects"]]
    (folder / "scene.json").write_text(json.dumps(first))
    (folder / "keys.json").write_text(json.dumps([first, {"objects": mirrored}]))
