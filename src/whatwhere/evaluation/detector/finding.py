"""From what the cells say to a list of boxes, and of keypoints."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from whatwhere.evaluation.boxes import Floats, Found, iou
from whatwhere.evaluation.detector.losses import within
from whatwhere.evaluation.detector.network import STRIDE, Cells, Network

MOST_FOUND = 300
"""In one image."""
_CANDIDATES, _LEAST_SCORE = 400, 0.01
_SAME = 0.5  # From this IoU, two cells speak of one object.


class Candidates(NamedTuple):
    """What the best cells of one look at an image say."""

    corners: Floats
    quality: Floats
    chances: Floats
    """Of each label."""


def voices(network: Network, cells: Cells, doubt: float) -> Candidates:
    """`doubt` divides the label logits: a detector that has seen few objects is too sure of what they are."""
    quality = cells.quality.sigmoid()
    # Only the top of each bump is heard, or one large object would take all the places.
    quality = (quality * (quality >= 0.8 * F.max_pool2d(quality, 3, 1, 1))).flatten()
    quality, places = quality.topk(min(_CANDIDATES, int((quality >= _LEAST_SCORE).sum())))
    corners, logits = network.read(cells, *torch.unravel_index(places, cells.quality.shape))
    return Candidates(*(part.cpu().numpy() for part in (corners, quality, (logits / doubt).softmax(1))))


def agreed(looks: Sequence[Sequence[Candidates]]) -> Found:
    """One box for each group of cells that agree, averaged over them, with its two likeliest labels.

    Each of `looks` is a flip, at one or two distances. A group's quality is the mean of its best in every flip.
    """
    flips = np.repeat(np.arange(len(looks)), [sum(len(part.quality) for part in look) for look in looks])
    corners, quality, chances = map(np.concatenate, zip(*(part for look in looks for part in look), strict=True))
    free, groups = np.ones(len(corners), bool), [np.empty((0, len(corners)), bool)]
    overlaps = iou(corners, corners) >= _SAME
    for number in np.argsort(-quality, kind="stable"):
        if free[number] and overlaps[number, number]:
            groups.append(free[None] & overlaps[number])
            free &= ~overlaps[number]
    heard = np.concatenate(groups) * quality
    best = np.mean([heard[:, flips == flip].max(1, initial=0) for flip in range(len(looks))], axis=0)
    weights = heard**2 / (heard**2).sum(1, keepdims=True)
    chances = weights @ chances
    labels = np.argsort(-chances, axis=1)[:, :2]
    scores = (best[:, None] * np.take_along_axis(chances, labels, 1)).ravel()
    order = np.argsort(-scores, kind="stable")[: min(MOST_FOUND, (scores >= _LEAST_SCORE).sum())]
    return Found((weights @ corners)[order // labels.shape[1]], labels.ravel()[order], scores[order])


def peaks(cells: Cells, corners: Tensor) -> Tensor:
    """Objects x parts x (x, y): the middle of each part's highest peak in each box."""
    grid, allowed = within(corners, *cells.quality.shape[1:])
    logits = cells.parts.flatten(1, 2).mT + allowed[:, None]
    near = (grid - grid[logits.argmax(2)][:, :, None]).abs().amax(3) <= 2 * STRIDE
    return logits.where(near, -math.inf).softmax(2) @ grid
