"""A trained model: one file that is enough to draw."""

import secrets
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from pydantic import ValidationError

from whatwhere.data.batches import Layout
from whatwhere.data.keypoints import OPEN, VISIBLE, clipped_box, point_array, shown
from whatwhere.data.spec import MAX_PARTS
from whatwhere.errors import UnreadText, WhatwhereError
from whatwhere.models.family import Generator, Pathway, Request
from whatwhere.models.header import REMEDY, Header, read_model
from whatwhere.models.presets import configure
from whatwhere.models.storage import write_tensors
from whatwhere.nn.devices import choose_device, exact_fp32
from whatwhere.nn.noise import object_seeds
from whatwhere.scene import Scene, SceneObject, explain, suggest

_PIXELS_PER_BATCH = 2**18

SceneLike = Scene | Mapping[str, Any]


class Model:
    """Draws scenes. Get one from `whatwhere.load` or `whatwhere.train`."""

    def __init__(self, generator: Generator, header: Header) -> None:
        self.generator, self.header, self._device = generator.eval(), header, torch.device("cpu")
        self._mode = "L" if header.spec.channels == 1 else "RGB"
        self._numbers = {name: number for number, name in enumerate(header.spec.labels)}

    def __repr__(self) -> str:
        return f"Model({self.header.preset!r}, {self.size[0]}x{self.size[1]}, {len(self.labels)} labels)"

    @property
    def labels(self) -> list[str]:
        return list(self.header.spec.labels)

    @property
    def keypoints(self) -> list[str]:
        """The names of the parts that can be placed."""
        return list(self.header.spec.keypoints)

    @property
    def size(self) -> tuple[int, int]:
        """Width and height of its pictures."""
        return self.header.spec.size

    def to(self, device: str) -> Self:
        """Draw on `cuda`, `mps` or `cpu` from now on, or with `auto` on the first of them that is there."""
        self._device = choose_device(device)
        self.generator.to(self._device)
        return self

    def complete(self, scene: SceneLike, place: str = "") -> Scene:
        """A copy of `scene` with all that was left open filled in, so that it always gives the same picture.

        What this model cannot honour is an error, which begins with `place` if that is given.
        """
        try:
            return self._complete(scene)
        except (ValidationError, WhatwhereError) as error:
            fault = explain(error) if isinstance(error, ValidationError) else str(error)
            raise WhatwhereError(f"{place}: {fault}" if place else fault) from None

    def read(self, scene: SceneLike) -> Scene:
        """`scene` as a checked `Scene`. A model of one posed label draws one object unless it is told of any."""
        if not isinstance(scene, Scene) or not all(isinstance(obj, SceneObject) for obj in scene.objects):
            fields = dict(scene) if isinstance(scene, Scene) else scene
            scene = Scene.model_validate(fields, context={"size": self.size})
        if "objects" not in scene.model_fields_set and not scene.objects and len(self.labels) == 1 and self.keypoints:
            return scene.model_copy(update={"objects": [SceneObject()]})
        return scene

    def _complete(self, given: SceneLike) -> Scene:
        scene = self.read(given)
        self._check_text(scene)
        if scene.objects and "objects" not in self.generator.inputs:
            raise WhatwhereError("objects: this model has no layout encoding and no object pathway. Leave them out.")
        if len(scene.objects) > (most := self.generator.most_objects):
            raise WhatwhereError(f"objects: this model draws at most {most:,}, not {len(scene.objects):,}.")
        seed = secrets.randbits(32) if scene.seed is None else scene.seed
        defaults = object_seeds(np.array([seed], np.uint64), np.arange(len(scene.objects), dtype=np.uint64)).tolist()
        objects = [self._complete_object(obj, f"objects[{n}]", defaults[n]) for n, obj in enumerate(scene.objects)]
        scene = scene.model_copy(update={"seed": seed, "objects": objects})
        if parts := self.header.spec.parts:
            objects[:] = [self._posed(scene, obj) if obj.label in parts else obj for obj in objects]
        return scene

    def _check_text(self, scene: Scene) -> None:
        generator, inputs = self.generator, self.generator.inputs
        if not inputs & {"caption", "text_vector"}:
            if scene.caption or scene.text_vector is not None:
                field = "caption" if scene.caption else "text_vector"
                raise WhatwhereError(f"{field}: this model was trained without captions. Leave the {field} out.")
        elif scene.text_vector is None:
            if "caption" not in inputs:
                raise WhatwhereError(
                    f"caption: this model has no text encoder. Give a text_vector of {generator.text_size} numbers."
                )
            if generator.lacks_caption(scene):
                raise WhatwhereError("caption: this model needs a caption.")
        elif "text_vector" not in inputs:
            raise WhatwhereError("text_vector: this model attends to single words. Give a caption in its place.")
        elif scene.caption:
            raise WhatwhereError("text_vector: it stands in place of the caption. Give only one of them.")
        elif len(scene.text_vector) != generator.text_size:
            raise WhatwhereError(f"text_vector: give {generator.text_size} numbers, not {len(scene.text_vector)}.")

    def _complete_object(self, obj: SceneObject, place: str, default_seed: int) -> SceneObject:
        label = self.labels[0] if obj.label is None and len(self._numbers) == 1 else obj.label
        if label not in self._numbers:
            fault = f"this model has no label {label!r}." if label else "this model needs a label."
            raise WhatwhereError(f"{place}.label: {fault} {suggest(label or '', self.labels)}")
        if obj.caption and "object captions" not in self.generator.inputs:
            remedy = "Put it on the scene." if "caption" in self.generator.inputs else "Leave it out."
            raise WhatwhereError(f"{place}.caption: this model was trained without captions on objects. {remedy}")
        known = self.header.spec.part_names(str(label))
        if obj.keypoints and not known:
            subject = f"the label {label!r}" if self.keypoints else "this model"
            raise WhatwhereError(f"{place}.keypoints: {subject} was trained without any. Leave them out.")
        for name in obj.keypoints or ():
            if name not in known:
                raise WhatwhereError(f"{place}.keypoints: there is no part {name!r}. {suggest(name, known, MAX_PARTS)}")
        if obj.box is None and not known:
            raise WhatwhereError(f"{place}.box: this model needs a box: x, y, width, height.")
        if "object seeds" in self.generator.inputs:
            return obj.model_copy(update={"label": label, "seed": default_seed if obj.seed is None else obj.seed})
        if obj.seed is not None:
            raise WhatwhereError(f"{place}.seed: this model has no noise for single objects. Use the scene's seed.")
        return obj.model_copy(update={"label": label})

    @torch.inference_mode()
    def _posed(self, scene: Scene, obj: SceneObject) -> SceneObject:
        """`obj` with a box and every part. What was given stays exactly as it is."""
        numbers = self.header.spec.parts[str(obj.label)]
        (points,) = point_array([obj], self.keypoints)
        if obj.box is not None and (points[numbers, 2] != OPEN).all():
            return obj
        with exact_fp32(self._device):
            pose = self.generator.pose(scene, obj, points)
        names = self.header.spec.part_names(str(obj.label))
        rows = zip(names, pose.points[numbers].astype(float).round(4).tolist(), strict=True)
        made = {name: shown((x, y)) if state == VISIBLE else None for name, (x, y, state) in rows}
        box = obj.box or clipped_box(pose.box.astype(float).reshape(2, 2).cumsum(0))
        return obj.model_copy(update={"box": box, "keypoints": made | (obj.keypoints or {})})

    def draw(self, scene: SceneLike, off: Pathway | None = None) -> Image.Image:
        """The picture of one scene. Its `info["scene"]` is the completed scene, as JSON.

        `off` switches the `"object"` or the `"global"` pathway off, to show what the other one draws.
        """
        return self._draw([self.complete(scene)], off)[0]

    def draw_many(self, scenes: Iterable[SceneLike], off: Pathway | None = None) -> Iterator[Image.Image]:
        """The same pictures as `draw` gives, made in batches as they are asked for."""
        if isinstance(scenes, Scene | Mapping):
            raise WhatwhereError("draw_many takes a list of scenes. For one scene, use draw.")
        most = max(_PIXELS_PER_BATCH // (self.size[0] * self.size[1]), 1)
        batch: list[Scene] = []
        objects = 0
        for number, given in enumerate(scenes):
            scene = self.complete(given, f"scene {number}")
            if len(batch) == most or objects + len(scene.objects) > self.generator.most_objects:
                yield from self._draw(batch, off)
                batch, objects = [], 0
            batch.append(scene)
            objects += len(scene.objects)
        if batch:
            yield from self._draw(batch, off)

    def save(self, path: str | Path) -> None:
        write_tensors(Path(path), "model", self.header, self.generator.state_dict())

    def request(self, scenes: Sequence[Scene], off: Pathway | None = None) -> Request:
        """Completed scenes in the form that the generator takes."""
        if off is not None and off not in (pathways := self.generator.pathways):
            remedy = suggest(off, pathways) if pathways else "It was trained without an object pathway."
            raise WhatwhereError(f"This model has no pathway {off!r} to switch off. {remedy}")
        objects = [obj for scene in scenes for obj in scene.objects]
        if "caption" in self.generator.inputs:
            for caption in (caption for part in (*scenes, *objects) for caption in part.captions):
                if unread := self.generator.unread(caption) if caption.strip() else "The caption is empty.":
                    warnings.warn(unread, UnreadText, stacklevel=5)
        layout = Layout.of(
            [len(scene.objects) for scene in scenes],
            np.array([self._numbers[str(obj.label)] for obj in objects], np.int64),
            np.array([obj.box for obj in objects], np.float32).reshape(-1, 4),
            point_array(objects, self.header.spec.keypoints),
        )
        seeds = (np.array([part.seed or 0 for part in parts], np.uint64) for parts in (scenes, objects))
        return Request(scenes, layout.to(self._device), next(seeds), next(seeds), off)

    @torch.inference_mode()
    def _draw(self, scenes: list[Scene], off: Pathway | None) -> list[Image.Image]:
        with exact_fp32(self._device):
            drawn = self.generator.draw(self.request(scenes, off))
        pixels = (drawn.cpu().numpy() * 127.5 + 128).clip(0, 255).astype(np.uint8)
        images = [Image.merge(self._mode, [Image.fromarray(band) for band in bands]) for bands in pixels]
        for image, scene in zip(images, scenes, strict=True):
            image.info["scene"] = scene.to_json()
        return images


def load(model: str | Path) -> Model:
    """Load a bundled model by name, a model file, or the model in a run folder."""
    header, weights = read_model(model)
    with torch.random.fork_rng(devices=[]):
        generator = configure(header.preset, header.config).generator(header.spec)
    try:
        generator.load_state_dict(weights)
    except RuntimeError:
        raise WhatwhereError(f"The weights in {model} do not fit the networks that it describes. {REMEDY}") from None
    return Model(generator, header)
