"""Where single boxes go and how large they are."""

import math

import numpy as np
from scipy.cluster.vq import vq
from scipy.ndimage import gaussian_filter

from whatwhere.models.layouts.boxes import FACTOR, Proposals, describe, touching
from whatwhere.models.layouts.dice import Dice, Floats, Ints
from whatwhere.models.layouts.fitting.examples import Examples, stored
from whatwhere.models.layouts.spots import anchors, cells, summits
from whatwhere.models.layouts.tables import Scale, Spots

_LEAST_SHARED = 0.15  # Of the variance in size. Scenes that share less are taken to share none.
_PER_CLUSTER, _MOST_CLUSTERS, _ALL_CLUSTERS, _MOST_BOXES = 20, 16, 1200, 2000
_DOUBT = 1.5  # So many objects' worth of all labels' habits are mixed into each label's.
_PLAY = np.diag([0.01, 0.01, 0.02, 0.01]) ** 2  # Keeps even a label that never moves from being replayed exactly.
_GRID, _BLURS, _FOLDS = 96, (0.7, 1, 1.5, 2.5), 4
_LEAST_GAIN = 0.2  # In the log likelihood of a held-out box, for spots to be kept.
_RAYLEIGH = 1.177  # The median length of a normal vector in the plane.
_ELSEWHERE = 0.01  # The share of boxes that ignores the spots.


def _centred(values: Floats, groups: Ints) -> Floats:
    return values - (np.bincount(groups, values) / np.bincount(groups).clip(min=1))[groups]


def fit_scale(examples: Examples, rng: np.random.Generator) -> tuple[Scale, Floats]:
    """A random-effects model of the log of size, and what it adds to each object's."""
    _, totals, images, labels, boxes = examples
    sizes, crowding = _centred(describe(boxes)[2], labels), _centred(np.log(totals[images]), labels)
    slope = sizes @ crowding / (crowding @ crowding + 2)
    gaps = sizes - slope * crowding
    sums, squares = (np.bincount(images, gaps**power, len(totals)) for power in (1, 2))
    crowded = totals > 1
    shared = ((sums**2 - squares)[crowded] / (totals[crowded] - 1)).sum() / max(totals[crowded].sum(), 1)
    shared = min(shared, 0.9 * gaps.var()) if shared > _LEAST_SHARED * gaps.var() else 0
    own = gaps.var() - shared + 1e-4
    variance = shared / (own + totals * shared)
    # A draw from each scene's posterior, since its mean would leave too little spread in the objects.
    scenes = variance * sums + np.sqrt(own * variance) * rng.standard_normal(len(totals))
    scale = Scale(slope=stored(slope), shared=stored(math.sqrt(shared)), own=stored(math.sqrt(own)))
    return scale, slope * crowding + scenes[images]


def _k_means(points: Floats, count: int, rng: np.random.Generator) -> Ints:
    centres = points[rng.choice(len(points), count, replace=False)]
    for _ in range(8 if count > 1 else 1):
        groups: Ints = np.unique(vq(points, centres)[0], return_inverse=True)[1]
        centres = np.stack([np.bincount(groups, column) / np.bincount(groups) for column in points.T], axis=1)
    return groups


def _scatter(points: Floats) -> Floats:
    centred = points - points.mean(0)
    scatter: Floats = centred.T @ centred
    return scatter


def fit_clusters(examples: Examples, growth: Floats, rng: np.random.Generator) -> dict[int, list[list[float]]]:
    """`Kind.clusters` for each label."""
    labels, points, edges = examples.labels, describe(examples.boxes).T, touching(examples.boxes).T
    points[:, 2] -= growth
    pooled = np.c_[points[:, :2], _centred(points[:, 2], labels), _centred(points[:, 3], labels)]
    usual = (_scatter(pooled) + np.diag([0.2, 0.2, 0.1, 0.05]) ** 2) / len(pooled)
    middle, seen, clusters = points[:, :2].mean(0), np.unique(labels).tolist(), {}
    most = min(max(_ALL_CLUSTERS // len(seen), 1), _MOST_CLUSTERS)
    for label in seen:
        own = rng.permutation(np.flatnonzero(labels == label))[:_MOST_BOXES]
        some, trust = points[own], len(own) / (len(own) + _DOUBT)
        some[:, :2] += (1 - trust) ** 2 * (middle - some[:, :2].mean(0))
        spread = trust * _scatter(some) / len(own) + (1 - trust) * usual
        features = np.c_[some / np.sqrt(spread.diagonal() + _PLAY.diagonal()), 2 * edges[own]]
        groups, rows = _k_means(features, min(max(len(own) // _PER_CLUSTER, 1), most), rng), []
        for members in (groups == group for group in range(groups.max() + 1)):
            count, prior = members.sum(), spread / 4 if groups.any() else usual
            factor = np.linalg.cholesky((_scatter(some[members]) + _DOUBT * prior) / (count + _DOUBT) + _PLAY)
            cut = (edges[own[members]].sum(0) + (1 - trust) * edges.mean(0)) / (count + 1 - trust)
            rows.append(stored([count, *cut, *some[members].mean(0), *factor[FACTOR]]))
        clusters[label] = rows
    return clusters


def _density(places: Ints, blur: float) -> Floats:
    tally = np.bincount(places, minlength=_GRID**2 + 1)[:-1].reshape(_GRID, _GRID)
    density: Floats = gaussian_filter(tally / max(int(tally.sum()), 1), blur).ravel()
    return density


def fit_spots(examples: Examples, proposals: Proposals, growth: Floats, rng: np.random.Generator) -> Spots | None:
    """A fine map of where boxes stand, if it foretells held-out images better than the labels' clusters do."""
    some = rng.integers(len(growth), size=min(40 * len(growth), 5000))
    drawn = proposals.draw(Dice(0), examples.labels[some], growth[some], 8).reshape(4, -1)
    best, spots = _LEAST_GAIN, None
    folds = examples.images * _FOLDS // len(examples.totals)  # Neighbours, which may be near copies, stay together.
    for anchor in (0.5, 1):
        places, coarse = cells(examples.boxes, anchor, _GRID), _density(cells(drawn, anchor, _GRID), 2.5) + 1e-6
        whole = places < _GRID**2
        for blur in _BLURS:
            gain, misses = 0.0, []
            for fold in range(_FOLDS):
                ratio = _density(places[folds != fold], blur) / coarse * (1 - _ELSEWHERE) + _ELSEWHERE
                held = whole & (folds == fold)
                gain += np.log(ratio[places[held]]).sum() / (len(places) + _PER_CLUSTER)
                middles = summits(ratio.reshape(_GRID, _GRID))[:, places[held]]
                misses += np.hypot(*(anchors(examples.boxes[:, held], anchor) - middles)).tolist()
            if gain > best:
                odds = np.log(_density(places, blur) / coarse + _ELSEWHERE).clip(max=3).reshape(_GRID, _GRID)
                # Boxes that are drawn from the map stray by its blur, and by a cell's width, as well as the real do.
                real = _GRID * np.median(misses) / _RAYLEIGH
                pull = 1 - real / math.sqrt(real**2 + blur**2 + 1 / 6)
                best, spots = gain, Spots(anchor=anchor, odds=stored(10 * odds, 0), pull=stored(pull))
    return spots
