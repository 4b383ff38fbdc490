"""Counts and co-occurrence: a mixture over which labels an image holds, and how many objects."""

from collections import Counter

import numpy as np
from scipy import sparse

from whatwhere.models.layouts.dice import Floats, Ints
from whatwhere.models.layouts.fitting.examples import Examples, stored
from whatwhere.models.layouts.tables import Kind, Theme

_IMAGES_PER_THEME, _MOST_THEMES, _MOST_LISTED = 12, 64, 64
_ROUNDS = 12
_DOUBT = 0.5  # So many images' worth of the whole set's habits are mixed into each theme's.


def _groups(present: sparse.csr_array, totals: Ints, rng: np.random.Generator) -> Ints:
    """The theme of each image, by expectation maximisation."""
    images = len(totals)
    count, logs = min(max(images // _IMAGES_PER_THEME, 1), _MOST_THEMES), np.log1p(totals)
    shares = np.zeros((images, count))
    shares[rng.choice(images, count, replace=False), range(count)] = 1
    for _ in range(_ROUNDS):
        sizes = shares.sum(0) + _DOUBT
        chance = ((present.T @ shares + _DOUBT * present.mean(0)[:, None]) / sizes).clip(1e-6, 1 - 1e-3)
        gaps = (logs[:, None] - (logs @ shares + _DOUBT * logs.mean()) / sizes) ** 2
        variance = ((gaps * shares).sum(0) + _DOUBT * logs.var()) / sizes + 0.02
        odds = present @ np.log(chance / (1 - chance)) + np.log1p(-chance).sum(0) + np.log(sizes)
        odds -= (gaps / variance + np.log(variance)) / 2
        shares = np.exp(odds - odds.max(1, keepdims=True))
        shares /= shares.sum(1, keepdims=True)
    groups: Ints = (shares.cumsum(1) < rng.random((images, 1))).sum(1)
    return groups


def _repeats(counts: sparse.csr_array) -> tuple[Floats, Floats, Floats]:
    """For each label, the images that hold it, and the mean and the deviation of the log of its count in them."""
    shown, logs = np.bincount(counts.indices, minlength=counts.shape[1]).astype(np.float64), np.log(counts.data)
    mean, square = (np.bincount(counts.indices, logs**power, len(shown)) / shown.clip(min=1) for power in (1, 2))
    return shown, mean, np.sqrt((square - mean**2).clip(min=0))


def fit_themes(examples: Examples, rng: np.random.Generator) -> tuple[list[Theme], dict[int, Kind]]:
    """The themes, and each label's `Kind` without its clusters."""
    _, totals, images, labels, _ = examples
    counts = sparse.csr_array((np.ones(len(labels)), (images, labels)), (len(totals), labels.max() + 1))
    groups, themes, rest = _groups(counts.sign(), totals, rng), [], np.zeros(counts.shape[1])
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        shown, mean, deviation = _repeats(counts[members])
        listed = [label for label in np.argsort(-shown, kind="stable")[:_MOST_LISTED].tolist() if shown[label] > 1]
        rows = {label: stored([shown[label] / len(members), mean[label], deviation[label]], 4) for label in listed}
        shown[listed] = 0
        rest += shown
        tally = dict(sorted(Counter(totals[members].tolist()).items()))
        themes.append(Theme(totals=tally, labels=rows, rest=stored(shown.sum() / len(members))))
    (_, mean, deviation), objects, most = _repeats(counts), np.bincount(labels), counts.max(0).toarray().ravel()
    crowds = np.bincount(labels, np.log(totals[images])) / objects.clip(min=1)
    kinds = {
        label: Kind(
            objects=int(objects[label]),
            most=most[label],
            rest=stored(rest[label] / max(rest.sum(), 1), 6),
            repeats=stored([mean[label], deviation[label]]),
            crowd=stored(crowds[label]),
            clusters=[],
        )
        for label in np.flatnonzero(objects).tolist()
    }
    return themes, kinds
