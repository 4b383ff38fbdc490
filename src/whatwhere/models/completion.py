"""Checking a scene against what a model can honour, and filling in what it leaves open, up to the whole layout."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from whatwhere.data.keypoints import OPEN, VISIBLE, clipped_box, point_array, shown
from whatwhere.data.spec import MAX_PARTS
from whatwhere.errors import WhatwhereError
from whatwhere.models.family import Generator
from whatwhere.models.header import Header
from whatwhere.models.layouts.camera import STILL, Camera
from whatwhere.models.layouts.contents import check_balance
from whatwhere.models.layouts.dice import Dice
from whatwhere.models.layouts.planner import Planner
from whatwhere.nn.devices import exact_fp32
from whatwhere.nn.noise import object_seeds
from whatwhere.scene import Scene, SceneObject, suggest

SceneLike = Scene | Mapping[str, Any]
Measured = Callable[[], Camera] | None
"""Gives the camera of a photo that a scene is for."""

_CAMERAS = 48


class Completion:
    def __init__(self, generator: Generator, header: Header) -> None:
        self._generator, self._header, self._spec = generator, header, header.spec
        self._known, self.device = frozenset(header.spec.labels), torch.device("cpu")

    @cached_property
    def _planner(self) -> Planner:
        if "objects" not in self._generator.inputs:
            raise WhatwhereError("This model takes no objects, so it has no layouts. Train a preset that does.")
        if self._header.layouts is None:
            raise WhatwhereError(
                "This model has no layout model, which only `whatwhere train` can fit. "
                "Give every object with its box, or `objects: []` for none."
            )
        return Planner(self._header.layouts, self._spec, self._generator.most_objects)

    def read(self, scene: SceneLike) -> Scene:
        if not isinstance(scene, Scene) or not all(isinstance(obj, SceneObject) for obj in scene.objects):
            fields = dict(scene) if isinstance(scene, Scene) else scene
            return Scene.model_validate(fields, context={"size": self._spec.size})
        return scene

    @torch.inference_mode()
    def _cameras(self, seeds: Sequence[int]) -> list[Camera]:
        with exact_fp32(self.device):
            return self._generator.cameras(np.array(seeds, np.uint64))

    def _camera(self, seed: int, measured: Measured = None) -> Camera:
        if measured:
            return measured()
        return self._cameras([seed])[0] if self._generator.slips else STILL

    def seed_for(self, scene: Scene, seed: int) -> int:
        """`seed`, or where the camera slips, one that follows from it and whose camera suits the scene's boxes."""
        tables = self._header.layouts
        if not (self._generator.slips and tables and tables.spots and any(obj.box for obj in scene.objects)):
            return seed
        seeds = (Dice(seed).uniform(_CAMERAS + 1)[1:] * 2**32).astype(np.int64).tolist()
        return int(seeds[self._planner.camera_for(Dice(seed), scene.objects, self._cameras(seeds))])

    def implied(self, scene: Scene, seed: int, measured: Measured = None) -> list[SceneObject]:
        """The objects of a scene, which if it has no such key come from its caption.

        A model of one posed label draws one object unless it is told otherwise.
        """
        if "objects" in scene.model_fields_set or scene.objects:
            return scene.objects
        placing = "objects" in self._generator.inputs
        usual = [SceneObject()] if len(self._known) == 1 and self._spec.keypoints and placing else []
        told = "".join(scene.captions).strip() and placing and "caption" in self._generator.inputs
        if not told or (usual and self._header.layouts is None):
            return usual
        objects = self._planner.lay_out(Dice(seed), scene.captions, camera=self._camera(seed, measured))
        if len(objects) == 1 and objects[0].label in self._spec.parts:
            objects[0].box = None  # Its pose, which heeds the caption too, gives it one.
        return objects

    def invent(
        self,
        scene: Scene,
        balance: float,
        beside: Sequence[SceneObject] | None,
        size: tuple[int, int] | None,
        camera: Camera | None,
    ) -> Scene:
        """`scene`, which has a seed and perhaps a caption, with objects, and with a caption if one can be made."""
        planner, generator, dice = self._planner, self._generator, Dice(scene.seed or 0)
        check_balance(balance)
        if size is not None and (len(size) != 2 or not min(size) > 0):
            raise WhatwhereError(f"size: give the photo's width and height in pixels, not {size}.")
        if scene.captions:
            self._check_text(scene)
        camera = camera or (self._camera(scene.seed or 0) if beside is None else STILL)
        if scene.captions:
            scene.objects = planner.lay_out(dice, scene.captions, beside or (), size, camera)
            return scene
        if "text_vector" in generator.inputs and "caption" not in generator.inputs:
            raise WhatwhereError(
                "This model draws only from a text_vector, which cannot be invented. Train one with a text encoder."
            )
        needed = generator.lacks_caption(scene)
        least = int(needed or beside is not None)
        objects = planner.invent(dice, balance=balance, least=least, beside=beside or (), size=size, camera=camera)
        caption = None
        if "caption" in generator.inputs:
            caption = planner.caption(dice, objects, lambda text: not generator.unread(text)) or None
            if needed and caption is None:
                caption = planner.caption(dice, objects, lambda text: True)
        return scene.model_copy(update={"objects": objects, "caption": caption})

    def complete(self, given: SceneLike, measured: Measured = None) -> Scene:
        scene = self.read(given)
        self._check_text(scene)
        seed = self.seed_for(scene, secrets.randbits(32)) if scene.seed is None else scene.seed
        objects = self.implied(scene, seed, measured)
        if objects and "objects" not in self._generator.inputs:
            raise WhatwhereError("objects: this model was trained without their places. Leave them out.")
        if len(objects) > (most := self._generator.most_objects):
            raise WhatwhereError(f"objects: this model draws at most {most:,}, not {len(objects):,}.")
        defaults = object_seeds(np.array([seed], np.uint64), np.arange(len(objects), dtype=np.uint64)).tolist()
        objects = [self._complete_object(obj, f"objects[{n}]", defaults[n]) for n, obj in enumerate(objects)]
        scene, parts = scene.model_copy(update={"seed": seed, "objects": objects}), self._spec.parts
        if any(obj.box is None for obj in objects):
            objects[:] = self._boxed(scene, seed, measured)
        if parts:
            objects[:] = [self._posed(scene, obj) if obj.label in parts else obj for obj in objects]
        return scene

    def _boxed(self, scene: Scene, seed: int, measured: Measured) -> list[SceneObject]:
        """A posed object takes its box from its pose, unless nothing ties it down and it might land on another."""
        parts = self._spec.parts
        alone = sum(obj.label in parts for obj in scene.objects) == 1 or self._header.layouts is None
        objects = [
            self._posed(scene, obj) if obj.label in parts and (alone or any((obj.keypoints or {}).values())) else obj
            for obj in scene.objects
        ]
        if all(obj.box for obj in objects):
            return objects
        boxes = iter(self._planner.boxes(Dice(seed), objects, self._camera(seed, measured)))
        return [obj if obj.box else obj.model_copy(update={"box": next(boxes)}) for obj in objects]

    def _check_text(self, scene: Scene) -> None:
        generator, inputs = self._generator, self._generator.inputs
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
        label = self._spec.labels[0] if obj.label is None and len(self._known) == 1 else obj.label
        if label not in self._known:
            fault = f"this model has no label {label!r}." if label else "this model needs a label."
            raise WhatwhereError(f"{place}.label: {fault} {suggest(label or '', self._spec.labels)}")
        if obj.caption and "object captions" not in self._generator.inputs:
            remedy = "Put it on the scene." if "caption" in self._generator.inputs else "Leave it out."
            raise WhatwhereError(f"{place}.caption: this model was trained without captions on objects. {remedy}")
        known = self._spec.part_names(str(label))
        if obj.keypoints and not known:
            subject = f"the label {label!r}" if self._spec.keypoints else "this model"
            raise WhatwhereError(f"{place}.keypoints: {subject} was trained without any. Leave them out.")
        for name in obj.keypoints or ():
            if name not in known:
                raise WhatwhereError(f"{place}.keypoints: there is no part {name!r}. {suggest(name, known, MAX_PARTS)}")
        if obj.box is None and not known and self._header.layouts is None:
            raise WhatwhereError(f"{place}.box: this model needs a box: x, y, width, height. It has no layout model.")
        if "object seeds" in self._generator.inputs:
            return obj.model_copy(update={"label": label, "seed": default_seed if obj.seed is None else obj.seed})
        if obj.seed is not None:
            raise WhatwhereError(f"{place}.seed: this model has no noise for single objects. Use the scene's seed.")
        return obj.model_copy(update={"label": label})

    @torch.inference_mode()
    def _posed(self, scene: Scene, obj: SceneObject) -> SceneObject:
        """`obj` with a box and every part. What was given stays exactly as it is."""
        numbers = self._spec.parts[str(obj.label)]
        (points,) = point_array([obj], self._spec.keypoints)
        if obj.box is not None and (points[numbers, 2] != OPEN).all():
            return obj
        with exact_fp32(self.device):
            pose = self._generator.pose(scene, obj, points)
        names = self._spec.part_names(str(obj.label))
        rows = zip(names, pose.points[numbers].astype(float).round(4).tolist(), strict=True)
        made = {name: shown((x, y)) if state == VISIBLE else None for name, (x, y, state) in rows}
        box = obj.box or clipped_box(pose.box.astype(float).reshape(2, 2).cumsum(0))
        return obj.model_copy(update={"box": box, "keypoints": made | (obj.keypoints or {})})
