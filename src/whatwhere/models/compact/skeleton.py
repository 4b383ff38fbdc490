"""Keypoints as maps in an object's frame. The data names no bones, so they are found from the poses themselves."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from whatwhere.data.keypoints import VISIBLE

_FAR = 4.0  # Further than any two places in a frame.


class Figure(NamedTuple):
    """Poses on a square grid. Lengths are in fractions of the frame's side."""

    places: Tensor
    """Objects x parts x (x, y)."""
    visible: Tensor
    to_parts: Tensor
    """Objects x side x side x parts: the squared distance to each part. A hidden one is far away."""
    to_bones: Tensor
    """The same, to the line from each part to its parent."""


def in_frames(points: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
    """The places of `points` in their frames, and which of them are visible."""
    visible = points[:, :, 2] == VISIBLE
    return (points[:, :, :2] - frames[:, None, :2]) / frames[:, None, 2:] * visible[:, :, None], visible


class Skeleton(nn.Module):
    """Each part hangs from the nearest visible one that is closer to the body's middle."""

    costs: Tensor
    """Part x possible parent. Hanging from itself is a part's last choice."""

    def __init__(self, parts: int) -> None:
        super().__init__()
        self.register_buffer("costs", 2 * _FAR - _FAR * torch.eye(parts))

    def fit(self, places: Tensor, visible: Tensor) -> None:
        """Grow a minimum spanning tree over the parts' typical distances, by Prim's method."""
        both = (visible[:, :, None] & visible[:, None]).float()
        seen = both.sum(0)
        lengths = ((torch.cdist(places, places).square() * both).sum(0) / seen.clamp(min=1)).sqrt()
        lengths = lengths.where(seen > 0, 1.5 * _FAR)
        joined = [int(lengths.sum(1).argmin())]
        while len(joined) < len(lengths):
            gaps = lengths[joined].amin(0)
            gaps[joined] = torch.inf
            part = int(gaps.argmin())
            self.costs[part, joined] = lengths[part, joined]
            joined.append(part)

    def forward(self, points: Tensor, frames: Tensor, side: int) -> Figure:
        places, visible = in_frames(points, frames)
        parents = (self.costs + 2 * _FAR * ~visible[:, None]).argmin(2)
        bones = places.gather(1, parents[:, :, None].expand_as(places)) - places
        lengths = bones.square().sum(2)[:, None, None]
        steps = (torch.arange(side, device=points.device) + 0.5) / side
        x, y = (steps[:, None] - places[:, None, :, axis] for axis in (0, 1))
        to_parts = (y.square() + _FAR * ~visible[:, None])[:, :, None] + x.square()[:, None]
        along = (y * bones[:, None, :, 1])[:, :, None] + (x * bones[:, None, :, 0])[:, None]
        share = (along / lengths.clamp(min=1e-8)).clamp_(0, 1)
        to_bones = along.mul_(-2).addcmul_(share, lengths).mul_(share).add_(to_parts).clamp_(min=0)
        return Figure(places, visible, to_parts, to_bones)
