"""A small classifier that has learned from real objects alone, and reads what is in each box of a picture."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.evaluation.store import kept
from whatwhere.models.model import Model
from whatwhere.scene import Scene

SIDE = 28
_BATCH, _EPOCHS, _MOST_EPOCHS, _LEAST_STEPS = 128, 4, 20, 1000

Pixels = NDArray[np.uint8]
Pictures = Iterable[tuple[Image.Image, Scene]]


class Reading(NamedTuple):
    asked: NDArray[np.str_]
    read: NDArray[np.str_]
    features: Tensor
    """128 for each box."""
    outside: float
    """The share of the pictures' light that lies outside the boxes."""

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.asked == self.read))


def drawn(model: Model, scenes: Iterable[Scene], first_seed: int = 0) -> list[tuple[Image.Image, Scene]]:
    """The model's pictures for these boxes, with seeds that count up, and without the captions."""
    seeded = [Scene(objects=scene.objects, seed=first_seed + number) for number, scene in enumerate(scenes)]
    return list(zip(model.draw_many(seeded), seeded, strict=True))


def boxes_in(pictures: Pictures, cut: Callable[[Pixels], Pixels]) -> tuple[Pixels, list[str], float]:
    """Each box's pixels after `cut`, its label, and `Reading.outside`."""
    crops, labels, light, stray = [], [], 0, 0
    for image, scene in pictures:
        pixels = np.asarray(image)
        outside = pixels.copy()
        for obj in scene.objects:
            x, y, width, height = np.rint(np.multiply(obj.box or (), image.size * 2)).astype(int)
            crops.append(cut(pixels[y : y + height, x : x + width]))
            labels.append(str(obj.label))
            outside[y : y + height, x : x + width] = 0
        light, stray = light + int(pixels.sum()), stray + int(outside.sum())
    return np.stack(crops), labels, stray / max(light, 1)


def _inputs(crops: Pixels) -> Tensor:
    return torch.from_numpy(crops).view(len(crops), SIDE, SIDE, -1).movedim(3, 1) / 255


class Judge:
    """It learns from `crops`, which have been through `cut`, and is then kept in the cache."""

    def __init__(self, crops: Pixels, labels: Sequence[str], cut: Callable[[Pixels], Pixels]) -> None:
        (self._labels, answers), self._cut, inputs = np.unique(labels, return_inverse=True), cut, _inputs(crops)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self._network = nn.Sequential(
                *(nn.Conv2d(inputs.shape[1], 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
                *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
                *(nn.Linear(1600, 128), nn.ReLU(), nn.Dropout(0.3), nn.Linear(128, len(self._labels))),
            )
            basis = hashlib.sha256(crops.tobytes() + answers.tobytes()).hexdigest()
            self._network.load_state_dict(kept("judge", basis, lambda: self._learn(inputs, torch.from_numpy(answers))))
        self._network.eval().requires_grad_(False)

    def _learn(self, inputs: Tensor, answers: Tensor) -> dict[str, Tensor]:
        epochs = min(max(_LEAST_STEPS * _BATCH // len(inputs), _EPOCHS), _MOST_EPOCHS)
        batches = [batch for _ in range(epochs) for batch in torch.randperm(len(inputs)).split(_BATCH)]
        optimizer = torch.optim.Adam(self._network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=len(batches))
        for batch in batches:
            optimizer.zero_grad()
            F.cross_entropy(self._network(inputs[batch]), answers[batch]).backward()
            optimizer.step()
            schedule.step()
        return self._network.state_dict()

    def read(self, pictures: Pictures) -> Reading:
        crops, asked, outside = boxes_in(pictures, self._cut)
        features = torch.cat([self._network[:-1](part) for part in _inputs(crops).split(500)])
        return Reading(np.array(asked), self._labels[self._network[-1](features).argmax(1).numpy()], features, outside)
