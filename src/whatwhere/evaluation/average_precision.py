"""COCO's average precision, in a form that can weigh images, which is what makes a bootstrap cheap."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from whatwhere.evaluation.boxes import Found, Truth, iou

OVERLAPS = np.linspace(0.5, 0.95, 10)
"""The values of IoU over which AP50-95 is averaged."""
_RECALLS = np.linspace(0, 1, 101)

Doubles = NDArray[np.float64]


def hits(found: Found, truth: Truth) -> NDArray[np.bool_]:
    """Overlaps x detections. The surest first, each takes the free object of its label that it overlaps most."""
    overlaps = iou(found.corners, truth.corners) * (found.labels[:, None] == truth.labels)
    hit = np.zeros((len(OVERLAPS), len(overlaps)), bool)
    free, rows = np.ones((len(OVERLAPS), len(truth.labels)), bool), np.arange(len(OVERLAPS))
    for number in np.flatnonzero((overlaps >= OVERLAPS[0]).any(1)):
        offered = overlaps[number] * free
        best = offered.argmax(1)
        hit[:, number] = taken = offered[rows, best] >= OVERLAPS
        free[rows[taken], best[taken]] = False
    return hit


class Matches:
    """One detector's detections on some images, matched to their objects."""

    def __init__(self, found: Sequence[Found], truths: Sequence[Truth], labels: int) -> None:
        self.counts = np.array([np.bincount(truth.labels, minlength=labels) for truth in truths])
        """Images x labels."""
        scores = np.concatenate([one.scores for one in found])
        order = np.argsort(-scores, kind="stable")
        self.scores, self.labels = scores[order], np.concatenate([one.labels for one in found])[order]
        self.hits = np.concatenate([hits(*pair) for pair in zip(found, truths, strict=True)], axis=1)[:, order]
        self._images = np.repeat(np.arange(len(found)), [len(one.scores) for one in found])[order]

    def by_label(self, weights: NDArray[np.int64]) -> Doubles:
        """Samples x labels x overlaps: the AP when each image counts as often as a row of `weights` says.

        It is NaN for a label that has no object in the sample.
        """
        objects = weights @ self.counts
        result = np.zeros((*objects.shape, len(OVERLAPS)))
        for label in np.flatnonzero(objects.any(0)):
            own = self.labels == label
            own_weights = weights[:, self._images[own]]
            seen = own_weights.cumsum(1)
            for number, hit in enumerate(self.hits[:, own]):
                right = own_weights[:, hit].cumsum(1)
                best = np.maximum.accumulate((right / seen[:, hit].clip(1))[:, ::-1], axis=1)[:, ::-1]
                reached = np.searchsorted(_RECALLS, right / objects[:, label, None].clip(1), side="right")
                result[:, label, number] = (best * np.diff(reached, prepend=0)).sum(1) / len(_RECALLS)
        result[objects == 0] = np.nan
        return result

    def plain(self) -> Doubles:
        """Labels x overlaps, with every image counted once."""
        return self.by_label(np.ones((1, len(self.counts)), np.int64))[0]

    def best_threshold(self) -> float:
        """The score from which detections give the highest F1 at an IoU of 0.5."""
        if not self.hits[0].any():
            return 1
        f1 = self.hits[0].cumsum() / (np.arange(1, len(self.scores) + 1) + self.counts.sum())
        return float(self.scores[f1.argmax()])


def mean_ap(by_label: Doubles) -> tuple[Doubles, Doubles]:
    """AP50 and AP50-95, each the mean over the labels that have objects."""
    labels = np.maximum((~np.isnan(by_label[..., 0])).sum(-1), 1)
    means = np.nansum(by_label, axis=-2) / np.expand_dims(labels, -1)
    return means[..., 0], means.mean(-1)
