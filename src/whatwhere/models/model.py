"""A trained model: one file that is enough to draw."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from PIL import Image
from pydantic import ValidationError

from whatwhere.data.feeding.batches import Layout
from whatwhere.data.keypoints import point_array
from whatwhere.errors import UnreadText, WhatwhereError
from whatwhere.models.completion import Completion
from whatwhere.models.completion import SceneLike as SceneLike
from whatwhere.models.family import Generator, Pathway, Request
from whatwhere.models.header import REMEDY, Header, read_model
from whatwhere.models.layering import ground_of
from whatwhere.models.layouts.camera import STILL, Camera
from whatwhere.models.onto import Onto
from whatwhere.models.photo import Photo
from whatwhere.models.presets import configure
from whatwhere.models.storage import write_tensors
from whatwhere.nn.devices import choose_device, exact_fp32
from whatwhere.pixels import as_image, as_levels
from whatwhere.scene import Scene, SceneObject, explain, suggest

_PIXELS_PER_BATCH = 2**18


@contextmanager
def explained(place: str = "") -> Iterator[None]:
    """Turn a fault in a scene into one error, which begins with `place` if that is given."""
    try:
        yield
    except (ValidationError, WhatwhereError) as error:
        fault = explain(error) if isinstance(error, ValidationError) else str(error)
        raise WhatwhereError(f"{place}: {fault}" if place else fault) from None


class Model:
    """Draws scenes. Get one from `whatwhere.load` or `whatwhere.train`."""

    def __init__(self, generator: Generator, header: Header) -> None:
        self.generator, self.header, self._device = generator.eval(), header, torch.device("cpu")
        self._numbers = {name: number for number, name in enumerate(header.spec.labels)}
        self._completion, self.onto = Completion(generator, header), Onto(generator, header, self.request)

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
        self._device = self._completion.device = choose_device(device)
        self.generator.to(self._device)
        return self

    def complete(self, scene: SceneLike, place: str = "", photo: Photo | None = None) -> Scene:
        """A copy of `scene` with all that was left open filled in, so that it always gives the same picture.

        What this model cannot honour is an error, which begins with `place` if that is given. With a `photo` to
        draw onto, the boxes that it chooses follow that photo's camera.
        """
        with explained(place):
            return self._completion.complete(scene, partial(self.camera_in, photo.image) if photo else None)

    def read(self, scene: SceneLike) -> Scene:
        """`scene` as a checked `Scene`."""
        return self._completion.read(scene)

    def implied(self, scene: Scene, seed: int, place: str = "") -> list[SceneObject]:
        """The objects that `complete` starts from: the scene's own, or without that key those of its caption."""
        with explained(place):
            return self._completion.implied(scene, seed)

    def invent(
        self,
        seed: int,
        *,
        caption: str | None = None,
        balance: float = 0.0,
        beside: Sequence[SceneObject] | None = None,
        size: tuple[int, int] | None = None,
        camera: Camera | None = None,
    ) -> Scene:
        """A new scene like those of the training data: labels and boxes from back to front, which follow from `seed`.

        A `caption` decides the objects. Without one, a model that reads captions gives one that fits, if it can.
        `balance` favours rare labels, from 0 (as in the data) to 1 (about even). With `beside`, the objects on a photo
        of `size` pixels, the scene holds only objects to add: at least one, if there is room to keep off the others.
        They follow the photo's `camera`, which `camera_in` measures.
        """
        with explained():
            there = None if beside is None else self.read({"objects": list(beside)}).objects
            return self._completion.invent(Scene(seed=seed, caption=caption), balance, there, size, camera)

    def seed_for(self, scene: SceneLike, seed: int) -> int:
        """A seed for `scene` that follows from `seed`. Where the model's camera slips, it suits the scene's boxes."""
        with explained():
            return self._completion.seed_for(self.read(scene), seed)

    @torch.inference_mode()
    def camera_in(self, photo: Image.Image, objects: Sequence[SceneObject] = ()) -> Camera:
        """How far the camera has slipped in an upright photo with these objects, if the model's is a fixed one."""
        if not self.generator.slips:
            return STILL
        boxes = np.array([obj.box for obj in objects if obj.box], np.float32).reshape(-1, 4)
        layout = Layout.of([len(boxes)], np.zeros(len(boxes), np.int64), boxes).to(self._device)
        with exact_fp32(self._device):
            ground = torch.from_numpy(ground_of(self.header.spec, photo))
            return self.generator.camera_in(ground[None].to(self._device), layout)

    def draw(
        self, scene: SceneLike, off: Pathway | None = None, background: Photo | Image.Image | str | Path | None = None
    ) -> Image.Image:
        """The picture of one scene. Its `info["scene"]` is the completed scene, as JSON.

        `off` switches the `"object"` or the `"global"` pathway off, to show what the other one draws. With a
        `background`, an image or its file, the objects are drawn onto that photo, at its own size.
        """
        if background is None:
            return self._draw([self.complete(scene)], off)[0]
        self.check_off(off, onto_photo=True)
        photo = Photo.open(background)
        return self.onto.draw(self.complete(scene, photo=photo), photo)

    def check_off(self, off: Pathway | None, onto_photo: bool = False) -> None:
        """Stop if this pathway cannot be switched off."""
        if off is not None and onto_photo:
            raise WhatwhereError("The photo takes the global pathway's place. Give a background or off, not both.")
        if off is not None and off not in (pathways := self.generator.pathways):
            remedy = suggest(off, pathways) if pathways else "It was trained without an object pathway."
            raise WhatwhereError(f"This model has no pathway {off!r} to switch off. {remedy}")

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
        self.check_off(off)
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
        images = list(map(as_image, as_levels(drawn.cpu().numpy())))
        for image, scene in zip(images, scenes, strict=True):
            image.info["scene"] = scene.to_json()
        return images


def as_model(model: str | Path | Model, device: str = "cpu") -> Model:
    """What a public function was given as its model. One that is loaded already stays on its own device."""
    return model if isinstance(model, Model) else load(model).to(device)


def name_of(model: str | Path | Model) -> str:
    """For a report."""
    return model.header.provenance.data if isinstance(model, Model) else Path(model).expanduser().absolute().name


def load(model: str | Path) -> Model:
    """Load a bundled model by name, a model file, or the model in a run folder."""
    header, weights = read_model(model)
    misfit = WhatwhereError(f"The weights in {model} do not fit the networks that it describes. {REMEDY}")
    try:
        with torch.random.fork_rng(devices=[]):
            generator = configure(header.preset, header.config).generator(header.spec)
        generator.load_state_dict(weights)
        loaded = Model(generator, header)
    except WhatwhereError as error:
        raise WhatwhereError(f"{model} cannot be loaded. {error}") from None
    except Exception as error:  # Networks can fail to be built in any way, if the header is at odds with itself.
        raise misfit from error
    if any(w.dtype != weights[name].dtype or np.isnan(w.numpy()).any() for name, w in generator.state_dict().items()):
        raise misfit
    return loaded
