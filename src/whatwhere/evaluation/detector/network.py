"""A ResNet-18 and a feature pyramid, down to one map of cells that each say what lies around them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.evaluation.detector.views import Angle
from whatwhere.pretrained.folding import folded
from whatwhere.pretrained.vision import pretrained

BACKBONE = "resnet18.a1_in1k"
STRIDE = 4
"""Pixels to a cell."""
COARSEST = 32
"""The sides of an input are multiples of this."""
_WIDTHS = (48, 96, 128, 128)  # Of the pyramid, from fine to coarse.
_PRIOR = -4.0
_ANGLE_GAIN = 10  # So that they are learned as fast as a layer with many inputs.


def _mixer(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True))


def _side(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))


def _kept(maps: Tensor, dropout: float, rng: torch.Generator) -> Tensor:
    """A mask over channels, from a generator of the detector's own."""
    return ((torch.rand(*maps.shape[:2], 1, 1, generator=rng) >= dropout) / (1 - dropout)).to(maps)


class Cells(NamedTuple):
    """Maps are images x rows x columns x channels."""

    quality: Tensor
    """The logit of how well a cell's box fits an object."""
    fine: Tensor
    middle: Tensor
    """At half the resolution."""
    parts: Tensor
    """For each keypoint, a logit that it lies here."""
    angles: Tensor


class Network(nn.Module):
    """Boxes and labels are read only at the cells that are asked for, so a thousand labels cost no more than three."""

    mean: Tensor
    std: Tensor

    def __init__(self, labels: int, parts: int, backbone: str, dropout: float, deep: bool) -> None:
        """A `deep` one has a block of the backbone's last stage, which is slow, and pays for large objects."""
        super().__init__()
        trunk: Any = pretrained(backbone)
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(trunk.pretrained_cfg[name])[:, None, None], persistent=False)
        stem = nn.Sequential(trunk.conv1, trunk.bn1, trunk.maxpool, trunk.act1, trunk.layer1).requires_grad_(False)
        self.stem = folded(stem, torch.linspace(-1, 1, 3 * 32 * 32).view(1, 3, 32, 32)).requires_grad_(False)
        *channels, widest = (info["num_chs"] for info in trunk.feature_info[1:])
        channels.append(widest if deep else _WIDTHS[-1])
        last = trunk.layer4[:1] if deep else _mixer(channels[2], channels[3], stride=2)
        self.stages = nn.ModuleList([trunk.layer2, trunk.layer3, last])
        self.dropout = dropout
        self.sides = nn.ModuleList(map(_side, channels, _WIDTHS, strict=True))
        self.mixers = nn.ModuleList(map(_mixer, _WIDTHS, _WIDTHS, strict=True))
        self.downs = nn.ModuleList(map(_side, _WIDTHS[1:], _WIDTHS, strict=False))
        self.quality = nn.Conv2d(_WIDTHS[0], 2 + parts, 3, padding=1)
        nn.init.constant_(self.quality.get_parameter("bias"), _PRIOR)
        self.hidden, self.reader = nn.Linear(_WIDTHS[0] + _WIDTHS[1], 256), nn.Linear(256, 4 + labels)
        self.angles = nn.Parameter(torch.zeros(len(Angle._fields), 256))

    def forward(self, pixels: Tensor, angles: Tensor, rng: torch.Generator) -> Cells:
        """`pixels` is images x rows x columns x 3, in bytes, and `angles` has an `Angle` for each."""
        maps = [self.stem((pixels.permute(0, 3, 1, 2) - self.mean) / self.std)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        if self.training and self.dropout:
            maps = [part * _kept(part, self.dropout, rng) for part in maps]
        merged = [self.mixers[-1](self.sides[-1](maps[-1]))]
        for level in (2, 1, 0):
            coarser = F.interpolate(self.downs[level](merged[-1]), scale_factor=2)
            merged.append(self.mixers[level](self.sides[level](maps[level]) + coarser))
        logits, fine, middle = (part.permute(0, 2, 3, 1) for part in (self.quality(merged[-1]), *merged[:-3:-1]))
        quality = logits[..., 1].where(angles[:, -1, None, None], logits[..., 0])
        return Cells(quality.float(), fine, middle, logits[..., 2:].float(), angles.float())

    def read(self, cells: Cells, image: Tensor, row: Tensor, column: Tensor) -> tuple[Tensor, Tensor]:
        """The corners, in pixels, and the label logits that these cells give."""
        features = torch.cat([cells.fine[image, row, column], cells.middle[image, row // 2, column // 2]], dim=1)
        with torch.autocast(features.device.type, enabled=False):
            read = self.reader((self.hidden(features.float()) + _ANGLE_GAIN * cells.angles[image] @ self.angles).relu())
        reach = 2 * STRIDE * read[:, 2:4].clamp(max=5).exp()
        # A box that is thinner than a cell need not hold the cell's centre.
        centre = STRIDE * (torch.stack([column, row], dim=1) + 0.5) + read[:, :2] * (reach.detach() / 2 + STRIDE / 2)
        return torch.cat([centre - reach, centre + reach], dim=1), read[:, 4:]
