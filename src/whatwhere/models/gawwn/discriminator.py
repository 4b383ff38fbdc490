"""The discriminator of pictures, for boxes or keypoints."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from whatwhere.models.gawwn.places import GRID, Boxes, Places, gate
from whatwhere.models.gawwn.units import FullyConnected, Unit, bare, elu, narrowing
from whatwhere.nn.blocks import Stack, leaky, linear, relu
from whatwhere.nn.layers import Conv, MaskedConv, Pointwise, TiledConv, ToVector, join, tile

if TYPE_CHECKING:
    from whatwhere.models.gawwn.config import GawwnConfig


class Seen(NamedTuple):
    """All that depends on the picture alone, and so serves for the true condition and the false ones."""

    local: Tensor
    """On the grid: the picture's part of the convolution that adds the text."""
    whole: Tensor
    """4x4."""


class Discriminator(nn.Module):
    def __init__(self, config: GawwnConfig, parts: int, channels: int) -> None:
        """With no `parts` it takes boxes."""
        super().__init__()
        c128, c256, c512, c1024 = map(config.scaled, (128, 256, 512, 1024))
        self.activation = act = elu if config.elu else leaky
        self.additive, self.dropout, norm = config.additive, config.dropout, config.vector_norm
        self.trunk = Stack(
            [
                Unit(Conv(channels, c128, 4, 2), act, norm=False),
                Unit(Conv(c128, c128, 4, 2), act, norm=False),
                Unit(Conv(c128, c256, 4, 2), act),
                Unit(Conv(c256, c256), act),
            ]
        )
        self.text = FullyConnected(config.vector_size, c128, act, norm=False)

        self.meeting = Unit(TiledConv(c256, c128, c256, 3, GRID), act)
        if self.additive:
            self.local = narrowing(act, c256 + parts, c256, c256, c128, last_norm=norm)
        else:
            self.local = Stack(
                [Unit(Pointwise(c256 + parts, c256), act), _Mean(), Unit(Pointwise(c256, c128), linear, norm=False)]
            )

        self.down = Stack([Unit(Conv(c256, c512, 4, 2), act), Unit(Conv(c512, c1024, 4, 2), act)])
        self.layout = None if parts or self.additive else _TextLayout(config, c128, c512)
        told = 0 if self.additive else c128
        self.whole = Stack([Unit(Pointwise(c1024 + told, c512), act), Unit(ToVector(c512, c128), act, norm)])
        self.head = Stack([FullyConnected(c128 + told, c128, act, norm), bare(c128, 1)])

    def see(self, images: Tensor) -> Seen:
        assert isinstance(self.meeting.layer, TiledConv)
        trunk = self.trunk(images)
        return Seen(self.meeting.layer.map(trunk), self.down(trunk))

    def forward(self, seen: Seen, places: Places, text: Tensor, rng: torch.Generator) -> Tensor:
        """The logit that each picture is real, and shows its text at its places."""
        text = self.text(text)
        local = self._local(seen.local, places, text)
        if self.additive:
            whole = self.whole(seen.whole) + (places.mean(text) if isinstance(places, Boxes) else text)
        else:
            whole = self.whole(join(seen.whole, tile(text, 4) if self.layout is None else self.layout(text, places)))
        if self.dropout:
            kept = torch.rand(whole.shape, generator=rng, device=whole.device) >= self.dropout
            whole = whole * kept / (1 - self.dropout)
        logits = self.head(local + whole if self.additive else join(self.activation(local), whole))
        return logits[:, 0].to(self.text.bias.dtype)

    def _local(self, mapped: Tensor, places: Places, text: Tensor) -> Tensor:
        meeting = self.meeting.layer
        assert isinstance(meeting, TiledConv)
        if not isinstance(places, Boxes):
            return self.local(join(gate(self.meeting.finish(meeting.join(mapped, text)), places), places.maps))
        if not len(text):
            return places.mean(text)
        each = mapped.permute(0, 2, 3, 1).index_select(0, places.index).permute(0, 3, 1, 2)
        return places.mean(self.local(places.crop(self.meeting.finish(meeting.join(each, text)))))


class _Mean(nn.Module):
    """Over a map. It commutes with the bare 1x1 convolution that the authors have before it."""

    def forward(self, x: Tensor, groups: int = 1) -> Tensor:
        return x.permute(0, 2, 3, 1).mean((1, 2))


class _TextLayout(nn.Module):
    """Each object's text over its box, reduced to 4x4."""

    def __init__(self, config: GawwnConfig, text: int, inner: int) -> None:
        super().__init__()
        self.spread = Unit(MaskedConv(text, inner, 4, 2), elu if config.elu else leaky)
        self.down = Unit(Conv(inner, text, 4, 2), relu)

    def forward(self, text: Tensor, boxes: Boxes) -> Tensor:
        return self.down(self.spread.finish(boxes.mean(self.spread.layer(text, boxes.masks))))
