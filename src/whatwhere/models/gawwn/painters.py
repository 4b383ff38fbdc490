"""The image generators: figures 2 and 3 of the paper."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from whatwhere.models.family import Pathway
from whatwhere.models.gawwn.places import GRID, Boxes, Keypoints, gate
from whatwhere.models.gawwn.units import NOISE, Bottleneck, FullyConnected, Unit, bare, narrowing, refined, widening
from whatwhere.nn.blocks import Stack, linear, relu
from whatwhere.nn.layers import Conv, MaskedConv, Transposed, join

if TYPE_CHECKING:
    from whatwhere.models.gawwn.config import GawwnConfig, KeypointConfig


def _to_picture(*channels: int) -> Stack:
    """Three doublings, from the grid to the picture."""
    return widening(*channels[:-1]).append(Unit(Transposed(*channels[-2:]), _colours, norm=False))


def _colours(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32)).tanh()


def _paths(whole: Tensor, local: Tensor, off: Pathway | None) -> tuple[Tensor, Tensor]:
    return torch.zeros_like(whole) if off == "global" else whole, torch.zeros_like(local) if off == "object" else local


class BoxPainter(nn.Module):
    def __init__(self, config: GawwnConfig, channels: int) -> None:
        super().__init__()
        c32, c128, c256, c512, c1024 = map(config.scaled, (32, 128, 256, 512, 1024))
        self.text = bare(config.vector_size, c512)
        self.spread = Unit(MaskedConv(c512, c512, 4, 2), relu)
        self.layout = narrowing(relu, c512, c512, c512)
        self.noise = FullyConnected(NOISE, c512, relu, norm=False)
        self.whole = widening(2 * c512, c1024, c512, c256)
        self.local_noise = None if config.masked else bare(NOISE, c512)
        self.local = Stack(
            [
                *refined(Transposed(2 * c512, c1024), c256, config.residual),
                *refined(Transposed(c1024, c512), c128, config.residual),
                Unit(Transposed(c512, c256), linear),
            ]
        )
        self.picture = Stack([Unit(Conv(2 * c256, c256), relu), *_to_picture(c256, c128, c32, channels)])

    def forward(self, boxes: Boxes, text: Tensor, noise: Tensor, off: Pathway | None = None) -> Tensor:
        """`text` has a row for each object, and `noise` for each image."""
        text = self.text(text)
        layout = self.layout(self.spread.finish(boxes.mean(self.spread.layer(text, boxes.masks))))
        code = join(self.noise(noise), layout)
        whole = self.whole(code)
        if self.local_noise is None:
            local = gate(self.local(code), boxes)
        elif text.shape[0] > 0:
            local = boxes.paste(self.local(relu(join(self.local_noise(noise)[boxes.index], text))))
        else:
            local = whole.new_zeros(len(whole), GRID, GRID, whole.shape[1]).permute(0, 3, 1, 2)
        return self.picture(join(*_paths(whole, local.relu(), off)))


class _TiledPath(nn.Module):
    """The released local path: noise and text, tiled over the cells that hold a keypoint."""

    def __init__(self, config: KeypointConfig) -> None:
        super().__init__()
        c128, c512 = map(config.scaled, (128, 512))
        self.code = bare(2 * c512, c512) if config.local_residual else FullyConnected(2 * c512, c512, relu)
        self.spread = Unit(MaskedConv(c512, c512, 3), relu)
        self.residual = Bottleneck(c512, c128) if config.local_residual else nn.Identity()

    def forward(self, code: Tensor, keypoints: Keypoints) -> Tensor:
        return self.residual(self.spread(self.code(code), keypoints.cover))


class KeypointPainter(nn.Module):
    def __init__(self, config: KeypointConfig, parts: int, channels: int) -> None:
        super().__init__()
        c128, c256, c512 = map(config.scaled, (128, 256, 512))
        self.noise, self.text = bare(NOISE, c512), bare(config.vector_size, c512)
        self.code = FullyConnected(2 * c512, c512, relu)
        self.layout = narrowing(relu, parts, c128, c256, c512)
        self.whole = widening(2 * c512, c512, c256, c128)
        self.local = widening(2 * c512, c512, c256, c128) if config.masked else _TiledPath(config)
        self.picture = Stack(
            [
                Unit(Conv(c128 + (c128 if config.masked else c512) + parts, c512), relu),
                *refined(Conv(c512, c512), c128, config.residual),
                *_to_picture(c512, c256, c128, channels),
            ]
        )

    def forward(self, keypoints: Keypoints, text: Tensor, noise: Tensor, off: Pathway | None = None) -> Tensor:
        what = relu(join(self.noise(noise), self.text(text)))
        code = join(self.code(what), self.layout(keypoints.maps))
        whole = self.whole(code)
        local = self.local(what, keypoints) if isinstance(self.local, _TiledPath) else gate(self.local(code), keypoints)
        return self.picture(join(*_paths(whole, local, off), keypoints.maps))
