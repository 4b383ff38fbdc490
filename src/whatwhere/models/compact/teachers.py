"""The networks that only training needs. They see pixels that are scaled to the data's own contrast."""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.models.compact.generator import GEOMETRY, LABEL_SIZE
from whatwhere.models.compact.layers import LOCAL_CODE, LOCAL_STRIDE, SLOPE, downsampler, widen

_THUMBNAIL = 32


class Tone(nn.Module):
    """Scales pixels by the objects' mean colour and contrast, so the same settings serve pale cells and white ink."""

    mean: Tensor
    contrast: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("contrast", torch.ones(()))

    def fit(self, crops: Tensor) -> None:
        self.mean.copy_(crops.mean((0, 2, 3))[:, None, None])
        self.contrast.copy_(crops.std((0, 2, 3)).mean().clamp(min=0.05))

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.contrast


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


class LocalEncoder(nn.Module):
    """A picture to a map of local codes."""

    def __init__(self, channels: int, width: float) -> None:
        super().__init__()
        fine, coarse = widen([24, 48], width)
        layers = (
            nn.Conv2d(channels, fine, 6, 4, 1),
            nn.Conv2d(fine, coarse, 4, 2, 1),
            nn.Conv2d(coarse, LOCAL_CODE, 3, 1, 1),
        )
        for layer in layers:
            nn.init.kaiming_normal_(layer.weight, SLOPE)
        self.look = nn.Sequential(layers[0], nn.LeakyReLU(SLOPE), layers[1], nn.LeakyReLU(SLOPE), layers[2])
        self.to(memory_format=torch.channels_last)

    def forward(self, pictures: Tensor) -> Tensor:
        whole = F.pad(pictures, (0, -pictures.shape[3] % LOCAL_STRIDE, 0, -pictures.shape[2] % LOCAL_STRIDE))
        return self.look(whole.contiguous(memory_format=torch.channels_last)).float()


class Verdict(NamedTuple):
    real: Tensor
    """Above 0 for what looks like a real object of its label: half of the numbers for the whole, and one a patch."""
    label_logits: Tensor
    features: Tensor

    def split(self, first: int) -> tuple[Verdict, Verdict]:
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
        self.patch = nn.Conv2d(widen([48], width)[0], 1, 3)

    def forward(self, crops: Tensor, labels: Tensor) -> Verdict:
        maps = self.look[:4](crops)
        features = F.leaky_relu(self.look[4:](maps), SLOPE).float()
        whole = (features * (self.any_label + self.by_label[labels])).sum(1, keepdim=True)
        patches = self.patch(maps).float().flatten(1)
        real = torch.cat([whole.expand_as(patches), patches], dim=1)
        return Verdict(real, self.classify(features).float(), features)


class FigureEncoder(nn.Module):
    """Sums up what is seen around each part. It is blind to where the parts are, so a code suits any pose."""

    def __init__(self, channels: int, parts: int, code: int, width: float) -> None:
        super().__init__()
        counts = widen([16, 32, 32], width)
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 4, 2, 1) for a, b in itertools.pairwise([channels, *counts]))
        self.code = nn.Sequential(nn.Linear(parts * counts[-1], 128), nn.LeakyReLU(SLOPE), nn.Linear(128, code))
        for weight in self.parameters():
            if weight.ndim > 1:
                nn.init.kaiming_normal_(weight, SLOPE)
        self.to(memory_format=torch.channels_last)

    def forward(self, crops: Tensor, shares: Tensor) -> Tensor:
        """`shares` is as `FigureDecoder.shares` gives them."""
        features = crops.contiguous(memory_format=torch.channels_last)
        for down in self.downs:
            features = F.leaky_relu_(down(features), SLOPE)
        shares = F.avg_pool2d(shares.permute(0, 3, 1, 2), 4, divisor_override=1)
        return self.code((shares.flatten(2) @ features.flatten(2).mT).flatten(1)).float()
