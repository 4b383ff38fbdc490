"""Laying translucent sprites over a canvas, in order, touching only each sprite's own pixels."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from whatwhere.nn.groups import group_sums
from whatwhere.nn.warp import paste_weights, resample

_DENSE_PIXELS = 2**24  # So many, of sprites that are as large as their canvas, are laid at once.


class Patch(NamedTuple):
    """A sprite at the size and the place that it has on a canvas."""

    top: int
    left: int
    colour: NDArray[np.float32]
    """Channels x height x width, from -1 to 1, premultiplied by the opacity."""
    opacity: NDArray[np.float32]
    """Below 0 where it brightens what lies beneath."""

    @property
    def window(self) -> tuple[slice, slice]:
        """The rows and the columns of the canvas that it lies on."""
        height, width = self.opacity.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)


class _Placement(NamedTuple):
    """One sprite: its row in a stack of resized sprites, and the window of the canvas that it covers."""

    stack: int
    row: int
    image: int
    top: int
    left: int
    height: int
    width: int

    def on(self, canvas: Tensor) -> Tensor:
        return canvas[self.image, :, self.top : self.top + self.height, self.left : self.left + self.width]

    def of(self, stacks: list[Tensor]) -> Tensor:
        return stacks[self.stack][self.row, :, : self.height, : self.width]


class _Over(torch.autograd.Function):
    """canvas = colour + clearness · canvas, window by window. Autograd alone would copy the canvas for each sprite."""

    @staticmethod
    def forward(ctx: Any, canvas: Tensor, placements: list[_Placement], *layers: Tensor) -> Tensor:
        canvas = canvas.clone()
        colours, clearness = list(layers[::2]), list(layers[1::2])
        training = any(ctx.needs_input_grad)
        ctx.beneath = []
        for placement in placements:
            window = placement.on(canvas)
            if training:
                ctx.beneath.append(window.clone())
            torch.addcmul(placement.of(colours), placement.of(clearness), window, out=window)
        ctx.placements = placements
        ctx.save_for_backward(*clearness)
        return canvas

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad = grad.clone(memory_format=torch.contiguous_format)
        clearness = list(ctx.saved_tensors)
        to_colours = [stack.new_zeros(len(stack), grad.shape[1], *stack.shape[2:]) for stack in clearness]
        to_clearness = [torch.zeros_like(stack) for stack in to_colours]
        for placement, beneath in zip(reversed(ctx.placements), reversed(ctx.beneath), strict=True):
            window = placement.on(grad)
            placement.of(to_colours).copy_(window)
            placement.of(to_clearness).copy_(beneath)
            window.mul_(placement.of(clearness))
        pairs = (
            (to, (to * beneath).sum(1, keepdim=True)) for to, beneath in zip(to_colours, to_clearness, strict=True)
        )
        return grad, None, *(layer for pair in pairs for layer in pair)


def _stretched(
    sprites: Tensor, boxes: Tensor, index: Tensor, width: int, height: int
) -> tuple[list[_Placement], list[Tensor]]:
    """Where each sprite goes, and the stacks of sprites that have been resized to their windows."""
    size = np.array([width, height])
    scaled = boxes.cpu().numpy().reshape(-1, 2, 2) * size
    corner, extent = scaled[:, 0], scaled[:, 1]
    first = np.minimum(np.maximum(corner, 0), size - 1).astype(int)
    spans = np.minimum(np.maximum(np.ceil(corner + extent), first + 1), size).astype(int) - first

    # Sprites of a similar size are resized together, so that one large box does not make all the others costly.
    # A stack's shape does not depend on who is in it, or moving one sprite could change how another is rounded.
    sides = 2 ** np.ceil(np.log2(np.maximum(spans.max(1), 32)))
    stacks, rows = np.empty((2, len(sides)), int)
    layers = []
    for stack, side in enumerate(sorted(set(sides.tolist()))):
        (members,) = np.nonzero(sides == side)
        stacks[members], rows[members] = stack, np.arange(len(members))
        chosen = slice(None) if len(members) == len(sprites) else torch.from_numpy(members)
        # Measured in pixels from the window's corner, both axes are alike, and one call serves them.
        axes = np.stack([corner[members] - first[members], extent[members]]).transpose(0, 2, 1).reshape(2, -1)
        start, length = torch.from_numpy(axes).to(sprites)
        pixels = torch.arange(min(side, max(width, height)), dtype=sprites.dtype, device=sprites.device)
        across, down = paste_weights(pixels, start, length, sprites.shape[2], 1, antialias=True).chunk(2)
        layers.append(resample(sprites[chosen], down, across))

    table = np.column_stack([stacks, rows, index.cpu().numpy(), first[:, ::-1], spans[:, ::-1]])
    return [_Placement(*row) for row in table.tolist()], layers


def over(sprites: Tensor, behind: Tensor) -> Tensor:
    """Premultiplied sprites on pictures of their own size."""
    return sprites[:, :-1].addcmul(1 - sprites[:, -1:], behind)


def _as_large_as(canvas: Tensor, sprites: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Each sprite's colour, and the log of its clearness, in a whole picture of its own."""
    weights = []
    for axis, side in enumerate(canvas.shape[:1:-1]):
        pixels, start, length = (
            torch.arange(side, device=boxes.device),
            side * boxes[:, axis],
            side * boxes[:, axis + 2],
        )
        touched = (pixels + 1 > start[:, None]) & (pixels < (start + length)[:, None])
        weights.append(paste_weights(pixels, start, length, sprites.shape[2], 1, antialias=True) * touched[:, :, None])
    colour, opacity = resample(sprites, *weights[::-1]).split([canvas.shape[1], 1], dim=1)
    return colour, (1 - opacity).clamp(min=1e-9).log()


def _all_at_once(canvas: Tensor, sprites: Tensor, boxes: Tensor) -> Tensor:
    """For an exported graph, which has one canvas and no loop."""
    colour, clearness = _as_large_as(canvas, sprites, boxes)
    # The share of the canvas, and then of each sprite, that shows through all that is in front of it.
    shares = F.pad(clearness, (0, 0, 0, 0, 0, 0, 0, 1)).flip(0).cumsum(0).flip(0).exp()
    return (torch.cat([canvas, colour]) * shares).sum(0, keepdim=True)


def _dense_chunk(canvas: Tensor, sprites: Tensor, boxes: Tensor, index: Tensor) -> Tensor:
    colour, clearness = _as_large_as(canvas, sprites, boxes)
    in_front = (index[:, None] == index).triu(1).to(clearness) @ clearness.flatten(1)
    canvas = canvas * group_sums(clearness, index, len(canvas)).exp()
    return canvas.index_add(0, index, colour * in_front.exp().view_as(clearness))


def dense_composite(canvas: Tensor, sprites: Tensor, boxes: Tensor, index: Tensor) -> Tensor:
    """As `composite`, without reading the boxes. That takes far more arithmetic, but a GPU never has to stop."""
    most = _DENSE_PIXELS // canvas[0, 0].numel()
    if len(sprites) <= most:
        return _dense_chunk(canvas, sprites, boxes, index)
    for chunk in zip(sprites.split(most), boxes.split(most), index.split(most), strict=True):
        canvas = checkpoint(_dense_chunk, canvas, *chunk, use_reentrant=False, preserve_rng_state=False)
    return canvas


def composite(canvas: Tensor, sprites: Tensor, boxes: Tensor, index: Tensor) -> Tensor:
    """Stretch each sprite over its box and lay it on image `index` of `canvas`; later sprites are in front.

    A sprite is square, and has the canvas's channels, premultiplied by opacity, and then the opacity. No pixel
    changes that its box does not touch.
    """
    if torch.compiler.is_exporting():
        return _all_at_once(canvas, sprites, boxes)
    if not len(sprites):
        return canvas
    if canvas.is_cuda and not torch.is_inference_mode_enabled():
        return dense_composite(canvas, sprites, boxes, index)
    placements, stacks = _stretched(sprites, boxes, index, canvas.shape[3], canvas.shape[2])
    layers = (stack.split([canvas.shape[1], 1], dim=1) for stack in stacks)
    return _Over.apply(canvas, placements, *(part for colour, opacity in layers for part in (colour, 1 - opacity)))


def patches(sprites: Tensor, boxes: Tensor, size: tuple[int, int]) -> list[Patch]:
    """The sprites as `composite` would lay them on a canvas of this width and height."""
    if not len(sprites):
        return []
    placements, stacks = _stretched(sprites, boxes, torch.zeros(len(sprites), dtype=torch.int64), *size)
    arrays = [stack.cpu().numpy() for stack in stacks]
    cuts = ((at, arrays[at.stack][at.row, :, : at.height, : at.width]) for at in placements)
    return [Patch(at.top, at.left, cut[:-1], cut[-1]) for at, cut in cuts]
