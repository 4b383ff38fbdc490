"""What a model file holds: the image generator, the text encoder and, for keypoints, the completion network."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from whatwhere.data.feeding.batches import Batch, Layout
from whatwhere.data.keypoints import HIDDEN, OPEN, VISIBLE
from whatwhere.data.spec import DataSpec
from whatwhere.errors import UnreadText
from whatwhere.models.captions import Reader
from whatwhere.models.family import Generator, Input, Pose, Request
from whatwhere.models.gawwn.completion import Completer
from whatwhere.models.gawwn.framing import box_around, fit_into
from whatwhere.models.gawwn.painters import BoxPainter, KeypointPainter
from whatwhere.models.gawwn.places import Boxes, Keypoints, Places
from whatwhere.models.gawwn.units import NOISE
from whatwhere.nn.noise import Seeds, seeded_noise
from whatwhere.scene import Scene, SceneObject

if TYPE_CHECKING:
    from whatwhere.models.gawwn.config import GawwnConfig, KeypointConfig

_CANDIDATES = 32  # The poses from which one is chosen for a given box.


class GawwnGenerator(Generator):
    most_objects = 200
    painter: BoxPainter | KeypointPainter
    anchor: Tensor

    def __init__(self, config: GawwnConfig, spec: DataSpec) -> None:
        super().__init__()
        self.config, self.reader = config, Reader(config, spec) if config.reads_text else None
        self.needs_text, self.text_size = config.needs_caption is not False, config.vector_size
        inputs: set[Input] = set() if self.reader is None else self.reader.inputs
        self.inputs = frozenset(inputs | {"objects"})
        self.register_buffer("anchor", torch.empty(0), persistent=False)

    @abstractmethod
    def places(self, layout: Layout) -> Places: ...

    def paired(self, text: Tensor, layout: Layout, object_captions: Sequence[Sequence[str]]) -> Tensor:
        """From each image's text to the rows that go with its `places`."""
        return text

    def batch_text(self, batch: Batch, averaged: int) -> Tensor:
        """For each image, the mean of so many of its captions. Zeros stand for no text."""
        if self.reader is None:
            return self.anchor.new_zeros(batch.layout.count, self.text_size)
        if self.reader.encoder is None:
            assert batch.text_vectors is not None
            return batch.text_vectors
        return self.reader.of_captions([captions[:averaged] for captions in batch.captions])

    def _scene_text(self, scenes: Sequence[Scene]) -> Tensor:
        text = self.anchor.new_zeros(len(scenes), self.text_size)
        if rows := [row for row, scene in enumerate(scenes) if _has_text(scene)]:
            assert self.reader is not None
            text[rows] = self.reader.of_scenes([scenes[row] for row in rows]).sentence
        return text

    def _noise(self, seeds: Seeds, each: int = 1) -> Tensor:
        return seeded_noise(seeds, each * NOISE)[1].view(-1, NOISE).to(self.anchor.device)

    def encoded(self, request: Request) -> dict[str, Tensor]:
        return {"text_vector": self._scene_text(request.scenes)}

    def draw(self, request: Request) -> Tensor:
        (text,) = self.text_of(request).values()
        return self.painter(self.places(request.layout), text, self._noise(request.scene_seeds), request.off)

    def unread(self, caption: str) -> str:
        return "" if self.reader is None else self.reader.unread(caption)


def _has_text(scene: Scene) -> bool:
    return bool(scene.captions) or scene.text_vector is not None


class BoxGenerator(GawwnGenerator):
    def __init__(self, config: GawwnConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.painter = BoxPainter(config, spec.channels)
        if "caption" in self.inputs:
            self.inputs |= {"object captions"}

    def places(self, layout: Layout) -> Boxes:
        return Boxes.of(layout)

    def paired(self, text: Tensor, layout: Layout, object_captions: Sequence[Sequence[str]]) -> Tensor:
        """An object has its own captions, or else its image's."""
        text = text[layout.index]
        if "object captions" in self.inputs and (rows := [row for row, some in enumerate(object_captions) if some]):
            assert self.reader is not None
            places = torch.tensor(rows).to(text.device, non_blocking=True)
            text[places] = self.reader.of_captions([object_captions[row] for row in rows])
        return text

    def encoded(self, request: Request) -> dict[str, Tensor]:
        if any(_has_text(scene) and all(obj.captions for obj in scene.objects) for scene in request.scenes):
            unused = "The scene's text is not used: it describes the boxes without a caption, and there are none."
            warnings.warn(unused, UnreadText, stacklevel=2)
        captions = [obj.captions for scene in request.scenes for obj in scene.objects]
        return {"object_text": self.paired(self._scene_text(request.scenes), request.layout, captions)}


class KeypointGenerator(GawwnGenerator):
    """An object's seed fixes its pose, and the scene's the picture."""

    margins: Tensor
    """Between a pose and its box, as the data has them."""

    def __init__(self, config: KeypointConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.painter = KeypointPainter(config, len(spec.keypoints), spec.channels)
        self.completer = Completer(config, len(spec.keypoints))
        self._zeroed = config.zero_keypoints
        self.inputs = self.inputs - {"objects"} if self._zeroed else self.inputs | {"object seeds"}
        self.register_buffer("margins", torch.zeros(2, 2))

    def places(self, layout: Layout) -> Keypoints:
        return Keypoints.of(layout.take(slice(0)) if self._zeroed else layout)

    def pose(self, scene: Scene, obj: SceneObject, points: NDArray[np.float32]) -> Pose:
        given, margins = points[:, 2] != OPEN, self.margins.cpu().numpy()
        poses = self._sample(scene, obj, points, 1 if obj.box is None else _CANDIDATES)
        if obj.box is not None:
            box = np.array(obj.box, np.float32)
            return Pose(box, fit_into(box, poses, given, margins))
        shown = (poses[0, :, 2] == VISIBLE).any()
        return Pose(box_around(poses[0], margins) if shown else np.array([0, 0, 1, 1], np.float32), poses[0])

    def _sample(self, scene: Scene, obj: SceneObject, points: NDArray[np.float32], count: int) -> NDArray[np.float32]:
        """Equation 3, for `count` noises. Unless all are asked to be hidden, at least one part is visible."""
        given = torch.from_numpy(points).to(self.anchor.device)[None]
        noise = self._noise(np.array([obj.seed], np.uint64), count)
        logits = self.completer(given, self._scene_text([scene]), noise[:, None])[:, 0]
        free = given[..., 2:] == OPEN
        odds = logits[..., 2:].where(free, -torch.inf)
        visible = odds > 0
        if not (points[:, 2] == VISIBLE).any():
            visible |= odds == odds.amax(1, keepdim=True)
        made = torch.cat([logits[..., :2].sigmoid() * visible, torch.where(visible, VISIBLE, HIDDEN)], dim=2)
        return made.where(free, given).cpu().numpy()
