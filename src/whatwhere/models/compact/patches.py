"""The discriminators for posed objects. Each judges patches, knowing which parts should be there."""

import itertools
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from whatwhere.models.compact.layers import SLOPE, widen
from whatwhere.models.compact.teachers import Tone
from whatwhere.pretrained.vision import pyramid, pyramid_channels


class Patches(NamedTuple):
    scores: list[Tensor]
    """Maps at several scales, above 0 where a patch looks real."""
    features: list[Tensor]


class PatchJudge(nn.Module, ABC):
    def fit(self, crops: Tensor) -> None:
        """Measure what `look` needs to know about real objects."""

    @abstractmethod
    def look(self, crops: Tensor, tone: Tone) -> list[Tensor]:
        """The part of the work that is not learned, and so is done only once in a step."""

    @abstractmethod
    def forward(self, looked: list[Tensor], marks: Tensor) -> Patches:
        """`marks` has a quarter of the crops' side."""


class PixelJudge(PatchJudge):
    def __init__(self, channels: int, marks: int, width: float) -> None:
        super().__init__()
        counts = widen([32, 64, 96, 128], width)
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 4, 2, 1) for a, b in itertools.pairwise([channels, *counts]))
        self.pose = nn.Conv2d(marks, counts[1], 1, bias=False)
        self.heads = nn.ModuleList(nn.Conv2d(count, 1, 1) for count in counts[2:])
        self.to(memory_format=torch.channels_last)
        for layer in self.downs:
            nn.init.kaiming_normal_(layer.get_parameter("weight"), SLOPE)
            spectral_norm(layer)

    def look(self, crops: Tensor, tone: Tone) -> list[Tensor]:
        return [tone(crops).contiguous(memory_format=torch.channels_last)]

    def forward(self, looked: list[Tensor], marks: Tensor) -> Patches:
        features = list(looked)
        for level, down in enumerate(self.downs):
            sums = down(features[-1])
            features.append(F.leaky_relu_(sums + self.pose(marks) if level == 1 else sums, SLOPE))
        return Patches([head(maps).float() for head, maps in zip(self.heads, features[3:], strict=True)], features[2:])


class _Head(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int, marks: int, hidden: int, last: int, halves: bool) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("deviation", torch.ones(channels, 1, 1))
        self.first, self.pose = nn.Conv2d(channels, hidden, 3, 1, 1), nn.Conv2d(marks, hidden, 1)
        self.second = nn.Conv2d(hidden, last, 4, 2, 1) if halves else nn.Conv2d(hidden, last, 3, 1, 1)
        self.score = nn.Conv2d(last, 1, 1)
        self.to(memory_format=torch.channels_last)
        for layer in (self.first, self.second):
            spectral_norm(layer)

    def forward(self, maps: Tensor, marks: Tensor) -> Tensor:
        joined = self.first(maps) + self.pose(F.adaptive_avg_pool2d(marks, maps.shape[2]))
        return self.score(F.leaky_relu_(self.second(F.leaky_relu_(joined, SLOPE)), SLOPE)).float()


class FeatureJudge(PatchJudge):
    """Small heads on the maps of a frozen, pretrained network (Sauer et al., 2021), which already knows an eye."""

    def __init__(self, backbone: str, marks: int, width: float) -> None:
        super().__init__()
        self.backbone, (*hidden, last) = backbone, widen([48, 96, 128, 96], width)
        shapes = zip(pyramid_channels(backbone), hidden, (True, True, False), strict=True)
        self._heads = [_Head(channels, marks, count, last, halves) for channels, count, halves in shapes]
        self.heads = nn.ModuleList(self._heads)

    def fit(self, crops: Tensor) -> None:
        for head, maps in zip(self._heads, pyramid(self.backbone, crops), strict=True):
            head.mean.copy_(maps.mean((0, 2, 3))[:, None, None])
            head.deviation.copy_(maps.std((0, 2, 3))[:, None, None] + 0.01 * maps.std())

    def look(self, crops: Tensor, tone: Tone) -> list[Tensor]:
        pairs = zip(self._heads, pyramid(self.backbone, crops), strict=True)
        return [(maps - head.mean) / head.deviation for head, maps in pairs]

    def forward(self, looked: list[Tensor], marks: Tensor) -> Patches:
        return Patches([head(maps, marks) for head, maps in zip(self._heads, looked, strict=True)], looked)
