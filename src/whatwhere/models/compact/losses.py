"""The losses of `compact`, and the masks that say where each applies."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from whatwhere.data.feeding.batches import Layout
from whatwhere.nn.warp import grow

Losses = dict[str, Tensor]


def noisy(codes: Tensor, level: Tensor | float | None, rng: torch.Generator) -> Tensor:
    return codes + (0 if level is None else level) * torch.randn(codes.shape, generator=rng, device=codes.device)


def overflow(codes: Tensor) -> Tensor:
    """How far codes exceed unit power. Unchecked, they would outgrow the noise that keeps their space smooth."""
    return 0.05 * (codes.square().mean() - 1).relu()


def information(codes: Tensor, noise: float) -> Tensor:
    """The most nats that a code can get through its training noise."""
    return (codes.square().mean(0) / (noise**2 + 0.01)).log1p().sum() / 2


def ripples(sprites: Tensor, pixels: Tensor) -> Tensor:
    """For each sprite, its curvature along those sides that are finer than its frame's width and height in `pixels`.

    No photo shows what lies between its pixels, and unchecked, that fills with stripes.
    """
    finer = (1 - pixels / sprites.shape[2]).relu()
    return (torch.stack([sprites.diff(2, axis).abs().mean((1, 2, 3)) for axis in (3, 2)], dim=1) * finer).sum(1)


def hinge(on_real: Tensor, on_fake: Tensor, weights: Tensor | float = 1) -> Tensor:
    return (((1 - on_real).relu() + (1 + on_fake).relu()) * weights).mean()


def box_sides(boxes: Tensor, size: torch.Size) -> tuple[Tensor, Tensor]:
    """Which rows, and which columns, each box touches."""
    start, end = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
    ys, xs = (torch.arange(side, device=boxes.device) for side in size)
    rows = (ys + 1 > start[:, 1:] * size[0]) & (ys < end[:, 1:] * size[0])
    columns = (xs + 1 > start[:, :1] * size[1]) & (xs < end[:, :1] * size[1])
    return rows, columns


def box_map(layout: Layout, boxes: Tensor, size: torch.Size, values: Tensor | float = 1) -> Tensor:
    """For each pixel, the sum of `values` over the boxes that touch it."""
    rows, columns = box_sides(boxes, size)
    owners = F.one_hot(layout.index, layout.count).T.float() * values
    return ((owners[:, None] * rows.T) @ columns.float())[:, None]


def bare_map(layout: Layout, margin: float, size: torch.Size) -> Tensor:
    """1 away from the boxes, by half of the `margin` that their frames have."""
    return (box_map(layout, grow(layout.boxes, margin / 2), size) == 0).float()


class _PixelLoss(torch.autograd.Function):
    """The loss is linear in the error once the signs are known, so one pass gives it and its gradient."""

    @staticmethod
    def forward(ctx: Any, error: Tensor, weights: Tensor, edge_weights: Tensor) -> Tensor:
        slope = error.sign().mul_(weights)
        for axis in (2, 3):
            length = error.shape[axis] - 1
            both = edge_weights.narrow(axis, 0, length).minimum(edge_weights.narrow(axis, 1, length))
            signs = error.diff(dim=axis).sign_().mul_(both)
            slope.narrow(axis, 1, length).add_(signs)
            slope.narrow(axis, 0, length).sub_(signs)
        ctx.save_for_backward(slope)
        return (slope * error).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad * ctx.saved_tensors[0], None, None


def pixel_loss(error: Tensor, weights: Tensor, edge_weights: Tensor) -> Tensor:
    """Weighted L1 of the error, and of its differences between neighbouring pixels, which keeps edges crisp."""
    return _PixelLoss.apply(error, weights, edge_weights) / error.shape[1]
