"""The networks that only training needs. They see pixels that are scaled to the data's own contrast."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.models.compact.generator import GEOMETRY, LABEL_SIZE
from whatwhere.models.compact.layers import SLOPE, downsampler, widen

_THUMBNAIL = 32


class SceneEncoder(nn.Module):
    def __init__(self, channels: int, code: int) -> None:
        super().__init__()
        self.look = downsampler(channels, [16, 32, 32], _THUMBNAIL, code)

    def forward(self, images: Tensor) -> Tensor:
        return self.look(F.interpolate(images, _THUMBNAIL, mode="bilinear", antialias=True)).float()


class ObjectEncoder(nn.Module):
    """It is told the label and the box, so that the code need only hold what they leave open."""

    def __init__(self, channels: int, frame: int, code: int, width: float) -> None:
        super().__init__()
        self.look = downsampler(channels, widen([16, 32, 64], width), frame, 192)
        self.known = nn.Linear(LABEL_SIZE + GEOMETRY, 192)
        self.code = nn.Linear(192, code)

    def forward(self, crops: Tensor, known: Tensor) -> Tensor:
        return self.code(F.leaky_relu(self.look(crops) + self.known(known), SLOPE)).float()


class Verdict(NamedTuple):
    real: Tensor
    """Above 0 for what looks like a real object of its label."""
    label_logits: Tensor
    features: Tensor

    def split(self, first: int) -> tuple["Verdict", "Verdict"]:
        return Verdict(*(part[:first] for part in self)), Verdict(*(part[first:] for part in self))


class ObjectDiscriminator(nn.Module):
    """Judges crops, with the label entering by projection (Miyato and Koyama, 2018), and also names what it sees."""

    def __init__(self, channels: int, frame: int, labels: int, width: float) -> None:
        super().__init__()
        self.look = downsampler(channels, widen([32, 48, 64], width), frame, 128)
        for layer in self.look:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.utils.parametrizations.spectral_norm(layer)
        self.any_label = nn.Parameter(torch.randn(128) / math.sqrt(128))
        self.by_label = nn.Parameter(torch.zeros(labels, 128))
        self.classify = nn.Linear(128, labels)

    def forward(self, crops: Tensor, labels: Tensor) -> Verdict:
        features = F.leaky_relu(self.look(crops), SLOPE).float()
        real = (features * (self.any_label + self.by_label[labels])).sum(1)
        return Verdict(real, self.classify(features).float(), features)
