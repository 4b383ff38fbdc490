"""What the detector is taught.

Every cell near an object's centre learns its box and label, as in TTFNet (Liu et al., 2020). The score that a cell
learns is how well its box fits, as in the quality focal loss (Li et al., 2020).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from whatwhere.data.keypoints import VISIBLE
from whatwhere.evaluation.boxes import Truth, areas
from whatwhere.evaluation.detector.network import STRIDE, Cells, Network

_SPREAD = 0.2  # The standard deviation of an object's bump, as a share of its box.
_LEAST_SPREAD = 0.5 * STRIDE
_FOOT = 0.1  # Where the bump is lower, a cell is background.
_BOX_WEIGHT = 2.5


class Targets(NamedTuple):
    """A row for each cell that belongs to an object."""

    places: Tensor
    """Its image, row and column."""
    corners: Tensor
    labels: Tensor
    heights: Tensor
    """Of the object's bump, which is 1 at its peak."""
    shares: Tensor
    """The heights, made to sum to 1 over an object."""


def centres(count: int) -> np.ndarray:
    return STRIDE * (np.arange(count, dtype=np.float32) + 0.5)


def _targets(truths: Sequence[Truth], rows: int, columns: int) -> list[np.ndarray]:
    found = []
    for image, (corners, labels, _) in enumerate(truths):
        if not len(labels):
            continue
        middle = (corners[:, :2] + corners[:, 2:]) / 2
        spread = np.maximum(_SPREAD * (corners[:, 2:] - corners[:, :2]), _LEAST_SPREAD)
        across, down = (
            ((centres(count) - middle[:, axis, None]) / spread[:, axis, None]) ** 2 / 2
            for axis, count in enumerate((columns, rows))
        )
        across, down = (np.exp(part.min(1, keepdims=True) - part) for part in (across, down))
        bumps = down[:, :, None] * across[:, None]
        # Where bumps meet, a cell goes to the higher, and small objects have the advantage.
        owners = ((bumps >= _FOOT) * bumps * areas(corners)[:, None, None] ** -0.25).argmax(0)
        heights = np.take_along_axis(bumps, owners[None], 0)[0]
        row, column = np.nonzero(heights >= _FOOT)
        owners, heights = owners[row, column], heights[row, column]
        shares = (heights / np.bincount(owners, heights)[owners]).astype(np.float32)
        places = np.column_stack([np.full_like(row, image), row, column])
        found.append((places, corners[owners], labels[owners], heights, shares))
    return [np.concatenate(column) for column in zip(*found, strict=True)]


def _fits(some: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """IoU, and generalised IoU, row by row."""
    low, high = some.minimum(others), some.maximum(others)
    common, hull = (low[:, 2:] - high[:, :2]).relu().prod(1), (high[:, 2:] - low[:, :2]).prod(1)
    union = (some[:, 2:] - some[:, :2]).prod(1) + (others[:, 2:] - others[:, :2]).prod(1) - common
    return common / union, common / union - 1 + union / hull


def within(corners: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """The centre of every cell, and for each box, 0 at the cells in or just around it and minus infinity elsewhere."""
    grid = torch.cartesian_prod(*(torch.from_numpy(centres(count)) for count in (rows, columns))).flip(1).to(corners)
    margin = (0.1 * (corners[:, None, 2:] - corners[:, None, :2])).clamp(min=STRIDE)
    inside = (grid >= corners[:, None, :2] - margin) & (grid <= corners[:, None, 2:] + margin)
    return grid, inside.all(2).float().log()


def _part_loss(logits: Tensor, truths: Sequence[Truth]) -> Tensor:
    """Each visible part's map, as a distribution over its object's box, against a bump at the part."""
    images = torch.from_numpy(np.repeat(np.arange(len(truths)), [len(truth.labels) for truth in truths]))
    corners, _, points = (torch.from_numpy(part).to(logits.device) for part in Truth.joined(truths))
    owner, part = (points[:, :, 2] == VISIBLE).nonzero(as_tuple=True)
    grid, allowed = within(corners, *logits.shape[1:3])
    maps = logits.flatten(1, 2)[images.to(owner)[owner], :, part] + allowed[owner].clamp(min=-1e4)
    wanted = (allowed[owner] - (grid - points[owner, part, None, :2]).square().sum(2) / (2 * STRIDE**2)).softmax(1)
    return F.cross_entropy(maps, wanted, reduction="sum") / max(len(owner), 1)


def loss(network: Network, cells: Cells, truths: Sequence[Truth], label_weight: float) -> Tensor:
    """`truths` are in pixels."""
    wanted, weights = torch.zeros_like(cells.quality), torch.ones_like(cells.quality)
    objects, total = max(sum(len(truth.labels) for truth in truths), 1), wanted.new_zeros(())
    mass = total + 1
    if found := _targets(truths, *wanted.shape[1:]):
        targets = Targets(*(torch.from_numpy(column).to(wanted.device) for column in found))
        places = targets.places.unbind(1)
        corners, logits = network.read(cells, *places)
        fit, general = _fits(corners, targets.corners)
        naming = F.cross_entropy(logits, targets.labels, reduction="none")
        total = (_BOX_WEIGHT * (1 - general) + label_weight * naming) @ targets.shares / objects
        wanted[places] = targets.heights * (0.3 + 0.7 * fit.detach())
        # A large object has a hundred times the cells of a small one, and must not count a hundred times.
        weights[places] = (4 * targets.shares / targets.heights).sqrt().clamp(max=2)
        mass = (wanted * weights).sum().clamp(min=1)
    focus = weights * (cells.quality.sigmoid() - wanted).square()
    total = (
        total + 4 * (focus * F.binary_cross_entropy_with_logits(cells.quality, wanted, reduction="none")).sum() / mass
    )
    return total + 0.5 * _part_loss(cells.parts, truths) if cells.parts.shape[3] else total
