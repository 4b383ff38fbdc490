"""Pictures and objects as DINOv2 sees them, and measures on sets of those vectors."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from whatwhere.extras import require
from whatwhere.hardware import Hardware
from whatwhere.pixels import stacked
from whatwhere.pretrained.hub import WEIGHTS, loading, need, quiet
from whatwhere.scene import Box

FEATURES = "facebook/dinov2-small"
IMAGE_SIDE, OBJECT_SIDE = 140, 70
NEIGHBOURS = 3
_PIXELS_PER_BATCH = 2**18
_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


@functools.lru_cache(maxsize=1)
def _network(name: str, device: torch.device) -> Any:
    transformers = require("transformers", "pretrained")
    with loading("feature network", name), quiet(transformers.logging):
        need(name, "config.json")
        return transformers.Dinov2Model.from_pretrained(need(name, WEIGHTS).parent, use_safetensors=True).to(device)


def cut(image: Image.Image, box: Box, side: int = OBJECT_SIDE) -> Image.Image:
    """An object's box, stretched to a square."""
    x, y, width, height = box
    corners = np.clip([x, y, x + width, y + height], 0, 1) * (image.size * 2)
    return image.resize((side, side), Image.Resampling.BICUBIC, tuple(corners))


class Features:
    def __init__(self, name: str, hardware: Hardware) -> None:
        self.name, self.hardware, self._network = name, hardware, _network(name, hardware.device)

    @torch.inference_mode()
    def __call__(self, images: Iterable[Image.Image], side: int) -> Tensor:
        """The class token of each image, stretched to `side` pixels each way."""
        squares = (image.resize((side, side), Image.Resampling.BICUBIC).convert("RGB") for image in images)
        vectors = [torch.empty(0, self._network.config.hidden_size)]
        for batch in itertools.batched(squares, _PIXELS_PER_BATCH // side**2, strict=False):
            pixels = (stacked(batch) - torch.tensor(_MEAN)[:, None, None]) / torch.tensor(_STD)[:, None, None]
            with self.hardware.autocast():
                seen = self._network(pixels.to(self.hardware.device))
            vectors.append(seen.pooler_output.float().cpu())
        return torch.cat(vectors)


def distances(some: Tensor, others: Tensor) -> Tensor:
    """Between the vectors' directions: 0 for the same, and 1.41 for unrelated ones."""
    return torch.cdist(F.normalize(some.double(), dim=1), F.normalize(others.double(), dim=1))


def kid(some: Tensor, others: Tensor) -> float | None:
    """The unbiased estimate of Bińkowski et al. (2018). Vectors at one place may be twins, and are not paired."""
    if min(len(some), len(others)) < 2:
        return None

    def mean_kernel(a: Tensor, b: Tensor) -> float:
        kernel = (a.double() @ b.double().T / a.shape[1] + 1) ** 3
        return float((kernel.sum() - kernel.diagonal().sum()) / (kernel.numel() - min(kernel.shape)))

    return mean_kernel(some, some) + mean_kernel(others, others) - 2 * mean_kernel(some, others)


def covered(some: Tensor, by: Tensor) -> float | None:
    """The share of `some` that is nearer to one of `by` than its third neighbour is (Kynkäänniemi et al., 2019)."""
    if len(by) <= NEIGHBOURS or not len(some):
        return None
    radii = distances(by, by).kthvalue(NEIGHBOURS + 1).values
    return float((distances(some, by) <= radii).any(1).float().mean())
