"""Noticing a collapse: how far a model's pictures lie from the training images, in plain statistics."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from whatwhere.data.feeding.batches import Batches
from whatwhere.models.model import Model
from whatwhere.nn.warp import quick_crop
from whatwhere.pixels import signed

_IMAGES, _OBJECTS, _PATCHES = 24, 256, 4000
_SIDE, _PATCH, _DIRECTIONS = 24, 4, 64
_LEAST_LOOKS, _LEAST_PATCHES = 0.03, 0.01  # Spreads. Or among like images, a faint tint would count as a collapse.
_WORSE, _SLACK = 1.5, 0.15


def collapsed(distance: float, best: float) -> bool:
    """Whether a model has become worse than the best one by more than the measure wanders."""
    return distance > _WORSE * best + _SLACK


def _sliced(real: Tensor, drawn: Tensor, least: float) -> float:
    """The sliced Wasserstein distance between two equally large sets of vectors, in units of the real set's spread."""
    directions = torch.randn(_DIRECTIONS, real.shape[1], generator=torch.Generator().manual_seed(0))
    real, drawn = ((F.normalize(directions) @ vectors.T).sort().values for vectors in (real, drawn))
    return float((real - drawn).abs().mean() / ((real - real.mean(1, keepdim=True)).abs().mean() + least))


def _looks(pictures: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(pictures, 6).flatten(1)


def _patches(pictures: Tensor) -> Tensor:
    """Each less its own mean, which leaves edges and texture."""
    patches = F.unfold(pictures, _PATCH, stride=_PATCH).mT.reshape(-1, pictures.shape[1], _PATCH**2)
    patches = patches[:: len(patches) // _PATCHES | 1]
    return (patches - patches.mean(2, keepdim=True)).flatten(1)


def distance(real: Tensor, drawn: Tensor, boxes: Tensor, index: Tensor) -> float:
    """The larger of those for the whole images and for their boxes: in coarse looks, and in small patches."""
    pairs = [(real, drawn)]
    if len(boxes):
        pairs.append((quick_crop(real, boxes, index, _SIDE), quick_crop(drawn, boxes, index, _SIDE)))
    return max(
        (
            _sliced(_looks(theirs), _looks(ours), _LEAST_LOOKS)
            + _sliced(_patches(theirs), _patches(ours), _LEAST_PATCHES)
        )
        / 2
        for theirs, ours in pairs
    )


class Watch:
    """Sets some training images against what a model draws for their layouts."""

    def __init__(self, batches: Batches) -> None:
        self._batch = next(batches.survey(_IMAGES, _IMAGES))

    def __call__(self, model: Model) -> float:
        real, layout = self._batch.images.cpu(), self._batch.layout.to(torch.device("cpu"))
        scenes: list[dict[str, Any]] = [{"seed": number, "objects": []} for number in range(layout.count)]
        for image, label, box in zip(layout.index.tolist(), layout.labels.tolist(), layout.boxes.tolist(), strict=True):
            if len(scenes[image]["objects"]) < model.generator.most_objects:
                scenes[image]["objects"].append({"label": model.labels[label], "box": box})
        pixels = np.stack([np.atleast_3d(np.asarray(image)) for image in model.draw_many(scenes)])
        drawn = signed(torch.from_numpy(pixels).permute(0, 3, 1, 2))
        some = layout.take(slice(None, None, 1 + len(layout.labels) // _OBJECTS))
        return distance(real, drawn, some.boxes, some.index)
