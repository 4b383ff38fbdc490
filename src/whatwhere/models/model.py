"""A trained model: one file that is enough to draw."""

import itertools
import secrets
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel, ValidationError

from whatwhere.data.batches import Layout
from whatwhere.data.spec import DataSpec
from whatwhere.errors import WhatwhereError
from whatwhere.models.family import Generator
from whatwhere.models.presets import configure
from whatwhere.models.storage import read_tensors, write_tensors
from whatwhere.nn.noise import object_seeds
from whatwhere.scene import Scene, SceneObject, explain, suggest

BUNDLED = {path.stem: path for path in sorted(Path(__file__).parents[1].glob("bundled/*.safetensors"))}
MODEL_FILE = "model.safetensors"
"""The model's name in a run folder."""

_PIXELS_PER_BATCH = 2**18

SceneLike = Scene | Mapping[str, Any]


class Provenance(BaseModel):
    """What a model was trained on, and for how long."""

    data: str
    images: int
    objects: int
    credit: str = ""
    terms: str = ""
    steps: int = 0
    seconds: float = 0
    device: str = ""
    precision: str = ""
    image_hashes: list[str]
    """`Sample.digest` of every training image."""


class Header(BaseModel):
    """All that a model file holds besides the weights."""

    preset: str
    config: dict[str, Any]
    spec: DataSpec
    parameters: dict[str, int]
    provenance: Provenance


class Model:
    """Draws scenes. Get one from `whatwhere.load` or `whatwhere.train`."""

    def __init__(self, generator: Generator, header: Header) -> None:
        self.generator, self.header = generator.eval(), header
        self._mode = "L" if header.spec.channels == 1 else "RGB"
        self._numbers = {name: number for number, name in enumerate(header.spec.labels)}

    def __repr__(self) -> str:
        return f"Model({self.header.preset!r}, {self.size[0]}x{self.size[1]}, {len(self.labels)} labels)"

    @property
    def labels(self) -> list[str]:
        return list(self.header.spec.labels)

    @property
    def size(self) -> tuple[int, int]:
        """Width and height of its pictures."""
        return self.header.spec.size

    def complete(self, scene: SceneLike, place: str = "") -> Scene:
        """A copy of `scene` with all that was left open filled in, so that it always gives the same picture.

        What this model cannot honour is an error, which begins with `place` if that is given.
        """
        try:
            return self._complete(scene)
        except (ValidationError, WhatwhereError) as error:
            fault = explain(error) if isinstance(error, ValidationError) else str(error)
            raise WhatwhereError(f"{place}: {fault}" if place else fault) from None

    def _complete(self, scene: SceneLike) -> Scene:
        if not isinstance(scene, Scene) or not all(isinstance(obj, SceneObject) for obj in scene.objects):
            fields = dict(scene) if isinstance(scene, Scene) else scene
            scene = Scene.model_validate(fields, context={"size": self.size})
        if scene.caption:
            raise WhatwhereError("caption: this model was trained without captions. Leave the caption out.")
        seed = secrets.randbits(32) if scene.seed is None else scene.seed
        defaults = object_seeds(np.array([seed], np.uint64), np.arange(len(scene.objects), dtype=np.uint64)).tolist()
        objects = []
        for place, (obj, default) in enumerate(zip(scene.objects, defaults, strict=True)):
            label = self.labels[0] if obj.label is None and len(self._numbers) == 1 else obj.label
            if label not in self._numbers:
                fault = f"this model has no label {label!r}." if label else "this model needs a label."
                raise WhatwhereError(f"objects[{place}].label: {fault} {suggest(label or '', self.labels)}")
            for field in ("caption", "keypoints"):
                if getattr(obj, field):
                    raise WhatwhereError(f"objects[{place}].{field}: this model was trained without any. Leave it out.")
            if obj.box is None:
                raise WhatwhereError(f"objects[{place}].box: this model needs a box: x, y, width, height.")
            objects.append(obj.model_copy(update={"label": label, "seed": default if obj.seed is None else obj.seed}))
        return scene.model_copy(update={"seed": seed, "objects": objects})

    def draw(self, scene: SceneLike) -> Image.Image:
        """The picture of one scene. Its `info["scene"]` is the completed scene, as JSON."""
        return self._draw([self.complete(scene)])[0]

    def draw_many(self, scenes: Iterable[SceneLike]) -> Iterator[Image.Image]:
        """The same pictures as `draw` gives, made in batches as they are asked for."""
        if isinstance(scenes, Scene | Mapping):
            raise WhatwhereError("draw_many takes a list of scenes. For one scene, use draw.")
        completed = (self.complete(scene, f"scene {number}") for number, scene in enumerate(scenes))
        batch_size = max(_PIXELS_PER_BATCH // (self.size[0] * self.size[1]), 1)
        while batch := list(itertools.islice(completed, batch_size)):
            yield from self._draw(batch)

    def save(self, path: str | Path) -> None:
        write_tensors(Path(path), "model", self.header, self.generator.state_dict())

    @torch.inference_mode()
    def _draw(self, scenes: list[Scene]) -> list[Image.Image]:
        objects = [obj for scene in scenes for obj in scene.objects]
        layout = Layout.of(
            [len(scene.objects) for scene in scenes],
            np.array([self._numbers[str(obj.label)] for obj in objects], np.int64),
            np.array([obj.box for obj in objects], np.float32).reshape(-1, 4),
        )
        scene_seeds = np.array([scene.seed for scene in scenes], np.uint64)
        with torch.autocast("cpu", enabled=False):
            drawn = self.generator.draw(layout, scene_seeds, np.array([obj.seed for obj in objects], np.uint64))
        pixels = (drawn.numpy() * 127.5 + 128).clip(0, 255).astype(np.uint8)
        images = [Image.merge(self._mode, [Image.fromarray(band) for band in bands]) for bands in pixels]
        for image, scene in zip(images, scenes, strict=True):
            image.info["scene"] = scene.to_json()
        return images


def load(model: str | Path) -> Model:
    """Load a bundled model by name, a model file, or the model in a run folder."""
    path = Path(model).expanduser()
    if path.is_dir():
        path /= MODEL_FILE
    if isinstance(model, str) and model in BUNDLED:
        if path.is_file() and not path.samefile(BUNDLED[model]):
            raise WhatwhereError(
                f"{model!r} is both a bundled model and a model here. Write ./{model} for yours, "
                f"or {BUNDLED[model]} for the bundled one."
            )
        path = BUNDLED[model]
    if not path.is_file():
        raise WhatwhereError(
            f"There is no model at {path}. Give a model file, a run folder, or a bundled model: {', '.join(BUNDLED)}."
        )
    remedy = "Copy it again from its source, or make it with `whatwhere train`."
    header, weights = read_tensors(path, "model", Header, remedy)
    with torch.random.fork_rng(devices=[]):
        generator = configure(header.preset, header.config).generator(header.spec)
    try:
        generator.load_state_dict(weights)
    except RuntimeError:
        raise WhatwhereError(f"The weights in {path} do not fit the networks that it describes. {remedy}") from None
    return Model(generator, header)
