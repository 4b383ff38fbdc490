"""Does a picture follow its boxes, keypoints or caption? Linear probes that know only real photos tell."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from whatwhere.data.feeding.batches import Layout
from whatwhere.data.keypoints import point_array
from whatwhere.models.gawwn.places import GRID, Boxes, Keypoints
from whatwhere.pixels import signed, stacked
from whatwhere.pretrained.vision import Vision
from whatwhere.scene import Scene
from whatwhere.text.words import words_of

CHOICES = 10
BACKBONE = "resnet18"
_RIDGE = 0.01

Marks = Callable[[Sequence[Scene]], Tensor]
"""Images x places x kinds."""


def _layout(scenes: Sequence[Scene], parts: Sequence[str]) -> Layout:
    objects = [obj for scene in scenes for obj in scene.objects]
    boxes = np.array([obj.box for obj in objects], np.float32)
    return Layout.of(
        [len(s.objects) for s in scenes], np.zeros(len(objects), np.int64), boxes, point_array(objects, parts)
    )


def box_marks(scenes: Sequence[Scene]) -> Tensor:
    return Boxes.of(_layout(scenes, ())).cover.flatten(1)[:, :, None]


def part_marks(parts: Sequence[str]) -> Marks:
    """A blurred dot for each part."""
    return lambda scenes: F.avg_pool2d(Keypoints.of(_layout(scenes, parts)).maps, 3, 1, 1).flatten(2).mT


def word_marks(vocabulary: Sequence[str]) -> Marks:
    """The share of an image's captions that have each word."""

    def marks(scenes: Sequence[Scene]) -> Tensor:
        said = ([set(words_of(caption)) for caption in scene.captions] for scene in scenes)
        return torch.tensor([[[sum(word in own for own in some) / len(some) for word in vocabulary]] for some in said])

    return marks


class Sight:
    """A frozen network's map of each image, as images x cells x channels."""

    def __init__(self, backbone: str, device: torch.device) -> None:
        self._vision = Vision(backbone, 16 * GRID).to(device)

    @torch.no_grad()
    def __call__(self, images: Sequence[Image.Image]) -> Tensor:
        pixels = signed(stacked(images))
        maps = [self._vision(some.to(self._vision.anchor.device)).regions.cpu() for some in pixels.split(8)]
        return torch.cat(maps).flatten(2).mT


class Probe:
    """A ridge regression from what `Sight` gives to `marks`, for each cell or for the image as a whole."""

    def __init__(self, seen: Tensor, scenes: Sequence[Scene], marks: Marks) -> None:
        targets, self._marks = marks(scenes), marks
        self._whole = targets.shape[1] == 1
        features = self._inputs(seen).flatten(0, 1)
        features = features - features.mean(0)
        gram = features.T @ features
        ridge = (1 if self._whole else _RIDGE) * gram.diag().mean() * torch.eye(len(gram))
        self._weights = torch.linalg.solve(gram + ridge, features.T @ targets.flatten(0, 1))

    def _inputs(self, seen: Tensor) -> Tensor:
        return seen.mean(1, keepdim=True) if self._whole else seen

    def recognised(self, seen: Tensor, scenes: Sequence[Scene]) -> float:
        """The share of images that fit their own scene better than those of the nine before them.

        What all of them share is taken out first.
        """
        found, asked = self._inputs(seen) @ self._weights, self._marks(scenes)
        found, asked = (F.normalize((x - x.mean(0)).flatten(1)) for x in (found, asked))
        likeness = torch.stack([(found * asked.roll(shift, 0)).sum(1) for shift in range(CHOICES)])
        return float((likeness[0] > likeness[1:].amax(0)).float().mean())
