"""How boxes lie to each other: the odds under which a real box wins against the offers that it might have had."""

import math
from collections import defaultdict
from typing import get_args

import numpy as np
from scipy import optimize, sparse, special

from whatwhere.corners import area, common
from whatwhere.models.layouts.boxes import STEPS, Proposals, closeness, nearness, relations
from whatwhere.models.layouts.dice import Dice, Floats, Ints
from whatwhere.models.layouts.fitting.examples import Examples, stored
from whatwhere.models.layouts.placing import HIDDEN
from whatwhere.models.layouts.spots import SpotOdds
from whatwhere.models.layouts.tables import Order, Overlaps, Spots

_RIVALS, _MOST_PAIRS, _MOST_OBJECTS = 23, 100_000, 16_000
_MOST_LISTED, _LEAST_SUPPORT = 1000, 4  # Pairs of labels with odds of their own, and the examples that each needs.
_APART = np.tile(-3 * np.append(0, STEPS).clip(min=0), 2)  # The odds that are assumed until the data says otherwise.
_FIRMNESS = 0.1, 0.5, 0.3, 0.3  # Of the pull towards that: for `always`, `alike`, `pairs` and `resting`.
_CONSISTENT = 0.85  # The share of overlapping pairs that an order must explain.


def _pairs(examples: Examples, rank: Ints, rng: np.random.Generator) -> tuple[Ints, Ints, Ints]:
    """Some objects, and then pairs: the place of one among those, and an object that has its box before it."""
    before = np.arange(len(rank)) - (examples.totals.cumsum() - examples.totals)[examples.images]
    later = rng.permutation(np.flatnonzero(before))[:_MOST_OBJECTS]
    later = later[before[later].cumsum() <= _MOST_PAIRS]
    owner = np.repeat(np.arange(len(later)), before[later])
    back = before[later].cumsum()[owner] - np.arange(len(owner))
    return rank[later], owner, rank[later[owner] - back]


def _order(boxes: Floats, one: Ints, other: Ints, close: Floats) -> Order:
    """The rule that the data's own order follows. Most annotations follow none, and then the lower is the nearer."""
    partly = (close > 0) & (close < HIDDEN)
    behind, front = np.minimum(one, other)[partly], np.maximum(one, other)[partly]
    orders: tuple[Order, ...] = get_args(Order)
    shares = [(nearness(boxes, o)[front] > nearness(boxes, o)[behind]).sum() / (len(front) + 2) for o in orders]
    return orders[int(np.argmax(shares))] if max(shares) > _CONSISTENT else "lower"


def _solve(design: sparse.csr_array, offsets: Floats, firmness: Floats) -> Floats:
    """A conditional logit, in which the first of each row of `offsets` was chosen."""
    prior = np.concatenate([_APART, np.zeros(design.shape[1] - len(_APART))])
    units = 1 / np.sqrt(firmness + design.power(2).sum(0) / offsets.shape[1] / 4)  # Evens out the curvature.

    def loss(steps: Floats) -> tuple[float, Floats]:
        change = steps * units
        chances = special.log_softmax(offsets + (design @ (prior + change)).reshape(offsets.shape), axis=1)
        slopes = np.exp(chances)
        slopes[:, 0] -= 1
        return firmness @ change**2 / 2 - chances[:, 0].sum(), (slopes.ravel() @ design + firmness * change) * units

    found = optimize.minimize(loss, np.zeros(len(prior)), jac=True, method="L-BFGS-B", options={"maxiter": 40})
    odds: Floats = prior + found.x * units
    return odds


def fit_overlaps(
    examples: Examples, proposals: Proposals, growth: Floats, spots: Spots | None, rng: np.random.Generator
) -> Overlaps:
    _, _, images, labels, boxes = examples
    if examples.totals.max() < 2:
        return Overlaps(always=stored(_APART), alike=stored(0 * _APART), most=0.1, usual=0)
    rank = np.lexsort((rng.random(len(labels)), -proposals.sizes[labels], images))
    objects, owner, other = _pairs(examples, rank, rng)
    one = objects[owner]
    rivals = proposals.draw(Dice(1), labels[objects], growth[objects], _RIVALS)
    offers = np.concatenate([boxes[:, objects, None], rivals], axis=2)
    spotted = SpotOdds(spots)
    offsets, offers[:, :, 1:] = spotted(offers), spotted.drawn_in(rivals)
    tried, there = offers[:, owner], boxes[:, other, None]
    close = closeness(tried, there)

    base = labels.max() + 1
    keys = np.minimum(labels[one], labels[other]) * base + np.maximum(labels[one], labels[other])
    distinct, which, support = np.unique(keys, return_inverse=True, return_counts=True)
    listed = np.argsort(-support, kind="stable")[: min(_MOST_LISTED, (support >= _LEAST_SUPPORT).sum())]
    table = np.zeros(len(distinct), np.int64)
    table[listed] = 2 + np.arange(len(listed))
    rows, related = owner[:, None] * (_RIVALS + 1) + np.arange(_RIVALS + 1), relations(tried, there, close)
    shape = len(objects) * (_RIVALS + 1), (2 + len(listed)) * len(_APART)

    def counted(tables: Ints, pairs: slice | Ints) -> sparse.csr_array:
        columns = (tables[pairs, None] * len(_APART) + related[pairs]).ravel()
        return sparse.csr_array((np.ones(len(columns)), (rows[pairs].ravel(), columns)), shape)

    design = counted(0 * owner, slice(None))
    for tables in ((labels[one] == labels[other]).astype(np.int64), table[which]):
        design += counted(tables, np.flatnonzero(tables))
    on = np.unique(rows[close > HIDDEN])
    resting = sparse.csr_array((np.ones(len(on)), (on, labels[objects[on // (_RIVALS + 1)]])), (shape[0], base))
    firmness = np.array(_FIRMNESS).repeat(np.array([len(_APART), len(_APART), len(listed) * len(_APART), base]))
    solved = _solve(sparse.hstack([design, resting], "csr"), offsets, firmness)
    always, alike, *own = stored(solved[:-base].reshape(-1, len(_APART)), 1)
    pairs = defaultdict[int, dict[int, list[float]]](dict)
    for key, odds in zip(distinct[listed].tolist(), own, strict=True):
        pairs[int(key // base)][int(key % base)] = odds

    real = close[:, 0]
    covered = np.bincount(owner, common(boxes[:, one], boxes[:, other])) / area(boxes[:, objects])
    most = np.quantile(real[real > 0], 0.995, method="higher") if (real > 0).any() else 0
    return Overlaps(
        always=always,
        alike=alike,
        pairs=pairs,
        resting={label: odds for label, odds in enumerate(stored(solved[-base:], 1)) if odds},
        most=math.ceil(1000 * most) / 1000 if most < 0.99 else 2,
        usual=stored(np.quantile(covered, 0.9)),
        order=_order(boxes, one, other, real),
    )
