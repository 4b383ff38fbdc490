"""The two shapes of network from which `compact` is built: a vector to a picture, and a picture to features."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SLOPE = 0.2
LOCAL_CODE, LOCAL_STRIDE = 4, 8
"""A local code is so many numbers for each square of so many pixels."""
_DETAIL_GAIN = 10  # Each weight of a detail map serves one place only, and has to learn faster than the shared ones.


def widen(channels: list[int], width: float) -> list[int]:
    """Scale channel counts, keeping them multiples of 8 for the CPU's vector units."""
    return [max(round(count * width / 8), 1) * 8 for count in channels]


def _bilinear(factor: int) -> Tensor:
    """The transposed-convolution kernel that enlarges bilinearly by `factor`."""
    tent = 1 - (torch.arange(2 * factor) - factor + 0.5).abs() / factor
    return tent[:, None] * tent


def doubling(inputs: int, outputs: int) -> nn.ConvTranspose2d:
    """A layer that doubles a map. It starts out bilinear, which keeps checkerboards away."""
    layer = nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)
    with torch.no_grad():
        layer.weight.copy_(torch.randn(inputs, outputs, 1, 1) * math.sqrt(2 / inputs) * _bilinear(2))
    return layer


class _Saturate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        clamped = values.clamp(-1, 1)
        ctx.save_for_backward(values - clamped)
        return clamped

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad * (grad * ctx.saved_tensors[0] >= 0)


def saturate(values: Tensor) -> Tensor:
    """Clamp to [-1, 1], so that pure black and white are exact, but pass gradients that lead back into the range."""
    return _Saturate.apply(values) if values.requires_grad else values.clamp(-1, 1)


class Decoder(nn.Module):
    """A vector to a picture of `size` (height, width).

    An MLP makes a coarse grid, each further entry of `channels` doubles it, and the head gives each cell a square of
    `cell` pixels. With `local`, it also takes a map of local codes.
    """

    def __init__(
        self,
        inputs: int,
        hidden: int,
        channels: list[int],
        outputs: int,
        size: tuple[int, int],
        cell: int,
        local: bool = False,
    ) -> None:
        super().__init__()
        self.size, self.cell = size, cell
        scale = cell * 2 ** (len(channels) - 1)
        self.grid = math.ceil(size[0] / scale), math.ceil(size[1] / scale)
        self.stem = nn.Linear(inputs, hidden)
        self.spread = nn.Linear(hidden, math.prod(self.grid) * channels[0])
        self.ups = nn.ModuleList(doubling(a, b) for a, b in itertools.pairwise(channels))
        self._level = len(channels) - (LOCAL_STRIDE // cell).bit_length()
        if local:
            count = channels[self._level]
            self.enter, self.mix = nn.Conv2d(LOCAL_CODE, count, 3, 1, 1), nn.Conv2d(count, count, 3, 1, 1)
        self.head = nn.Conv2d(channels[-1], outputs * cell**2, 3, padding=1)
        with torch.no_grad():
            for layer in (self.stem, self.spread):
                nn.init.kaiming_normal_(layer.weight, SLOPE)
            self.head.weight.zero_()
            self.head.get_parameter("bias").zero_()
        self.to(memory_format=torch.channels_last)

    def forward(self, vectors: Tensor, detail: Tensor | None = None, local: Tensor | None = None) -> Tensor:
        """`detail` is added to the finest grid."""
        features = self.spread(F.leaky_relu_(self.stem(vectors), SLOPE))
        features = features.unflatten(1, (*self.grid, -1)).permute(0, 3, 1, 2)
        for level, up in enumerate(self.ups):
            if local is not None and level == self._level:
                features = features + self.enter(local.contiguous(memory_format=torch.channels_last))
                features = features + self.mix(F.leaky_relu(features, SLOPE))
            features = up(F.leaky_relu(features, SLOPE))
        if detail is not None:
            features = features.add(detail, alpha=_DETAIL_GAIN)
        cells = self.head(F.leaky_relu(features, SLOPE)).contiguous()
        return F.pixel_shuffle(cells, self.cell)[:, :, : self.size[0], : self.size[1]].float()


def downsampler(inputs: int, channels: list[int], side: int, outputs: int) -> nn.Sequential:
    """A square picture to a vector: convolutions take it down to 4x4, the first with whatever stride that needs."""
    stride = side // 2 ** (len(channels) + 1)
    layers: list[nn.Module] = [nn.Conv2d(inputs, channels[0], stride + 2, stride, 1), nn.LeakyReLU(SLOPE)]
    for a, b in itertools.pairwise(channels):
        layers += [nn.Conv2d(a, b, 4, 2, 1), nn.LeakyReLU(SLOPE)]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * channels[-1], outputs))
    for weight in network.parameters():
        if weight.ndim > 1:
            nn.init.kaiming_normal_(weight, SLOPE)
    return network.to(memory_format=torch.channels_last)
