"""Giving objects their boxes. Each in turn is offered many, and takes one by how it suits those already there."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from whatwhere.corners import area, common
from whatwhere.models.layouts.boxes import Proposals, closeness, describe, nearness, relations
from whatwhere.models.layouts.dice import Dice, Floats, Ints
from whatwhere.models.layouts.spots import SpotOdds
from whatwhere.models.layouts.tables import LayoutTables

UNKNOWN = -1
"""The label of an object that the model does not know."""
HIDDEN = 0.7
"""An object of whose box another covers this share is taken to lie on that one, in front of it."""

_SHRINKING = (1, 1, 1, 0.8, 0.65, 0.5, 0.35, 0.2)  # The size of the offers in each round, until one has room.
_OPTIONAL_ROUNDS = 3
_MOST_COVERED = 0.25  # Of an object on a photo, whatever the data shows.
_COVER_COST, _FAULT_COST = 25, 1000  # Log odds for covering a whole object on a photo, and for passing a limit.
_DISORDER_COST = 12  # And for a whole overlap in which the wrong object is in front.


def _offer_count(new: int, given: int) -> int:
    """For each object. A few get many for little cost, and a crowd gets few, to bound the comparisons."""
    return max(min(max(600 // new, 48), 200, 2_000_000 // (new * (new + given))), 8)


class Placed(NamedTuple):
    labels: Ints
    boxes: Floats


class Placer:
    def __init__(self, tables: LayoutTables, labels: int) -> None:
        self._tables, self._proposals, self.spots = tables, Proposals(tables.kinds), SpotOdds(tables.spots)
        overlaps = tables.overlaps
        rows = [np.array(overlaps.always), np.add(overlaps.always, overlaps.alike)]
        self._pairs = np.eye(labels + 1, dtype=np.int32)
        """For two labels, their row of `_odds`. The last label is `UNKNOWN`."""
        for low, partners in overlaps.pairs.items():
            for high, odds in partners.items():
                self._pairs[low, high] = self._pairs[high, low] = len(rows)
                rows.append(rows[low == high] + odds)
        self._odds = np.array(rows)

    def _growth(self, dice: Dice, labels: Ints, given: Placed, squeeze: tuple[float, float]) -> Floats:
        """What the scene adds to the log of each new object's size. The given objects hint at it."""
        scale, proposals, known = self._tables.scale, self._proposals, given.labels != UNKNOWN
        crowding = scale.slope * (math.log(len(labels) + len(given.labels)) - proposals.crowds)
        expected = (proposals.sizes + crowding)[given.labels[known]] + math.log(math.prod(squeeze)) / 2
        gaps = describe(given.boxes[:, known])[2] - expected
        variance = scale.shared**2 / (scale.own**2 + len(gaps) * scale.shared**2)
        shared = variance * gaps.sum() + scale.own * math.sqrt(variance) * dice.normal(1)
        growth: Floats = crowding[labels] + shared
        return growth

    def place(
        self,
        dice: Dice,
        labels: Ints,
        given: Placed,
        *,
        squeeze: tuple[float, float] = (1, 1),
        optional: bool = False,
        spare_given: bool = False,
        depths: Ints | None = None,
    ) -> Floats:
        """A box for each label. Where there is no room, an `optional` one is NaN, and any other is made smaller.

        With `spare_given`, the new boxes keep off the given ones. `depths` is for an order that is fixed already: the
        place in it of each given object, and then of each new one.
        """
        if not len(labels):
            return np.empty((4, 0))
        overlaps, fixed = self._tables.overlaps, len(given.labels)
        count, growth = _offer_count(len(labels), fixed), self._growth(dice, labels, given, squeeze)
        all_offers, all_odds = self._offers(dice, labels, growth, count, squeeze)
        names, boxes = np.append(given.labels, labels), np.concatenate([given.boxes, all_offers[:, :, 0]], axis=1)
        allowance = np.full(fixed, min(overlaps.usual, _MOST_COVERED))
        placed, done, sources = np.full((4, len(labels)), np.nan), fixed, np.arange(len(names))
        for number in (-self._proposals.sizes[labels]).argsort(kind="stable").tolist():
            offers, odds, own = all_offers[:, number], all_odds[number], slice(number, number + 1)
            starts = self._pairs[labels[number], names[sources[:done]], None] * self._odds.shape[1]
            resting = overlaps.resting.get(labels[number], 0)
            for turn, factor in enumerate(_SHRINKING[: _OPTIONAL_ROUNDS if optional else None]):
                if turn:
                    smaller = squeeze[0] * factor, squeeze[1] * factor
                    more = self._offers(dice, labels[own], growth[own], count, smaller)
                    offers, odds = more[0][:, 0], more[1][0]
                new, old = offers[:, None], boxes[:, :done, None]
                close = closeness(new, old)
                odds = odds + self._odds.take(starts + relations(new, old, close)).sum(0)
                nearest = close.max(0, initial=0)
                odds += resting * (nearest > HIDDEN)
                if depths is not None:
                    later = depths[fixed + number] > depths[sources[:done], None]
                    odds -= _DISORDER_COST * (close.clip(min=0) * (self._in_front(new, old, close) != later)).sum(0)
                fault = np.maximum(nearest - overlaps.most, 0)
                if spare_given:
                    covered = common(new, given.boxes[:, :, None]) / area(given.boxes)[:, None]
                    odds -= _COVER_COST * (covered.sum(0) + close[fixed:].clip(min=0).sum(0) / 2)
                    fault += (covered - allowance[:, None]).max(0, initial=0)
                best = (odds - _FAULT_COST * (fault + (fault > 0))).argmax()
                if not fault[best]:
                    break
            if not (optional and fault[best]):
                placed[:, number] = boxes[:, done] = offers[:, best]
                sources[done] = fixed + number
                done += 1
                if spare_given:
                    allowance -= covered[:, best]
        return placed

    def _offers(
        self, dice: Dice, labels: Ints, growth: Floats, count: int, squeeze: tuple[float, float]
    ) -> tuple[Floats, Floats]:
        """Boxes, and their log odds with Gumbel noise, so that taking the highest is a fair draw."""
        offers = self._proposals.draw(dice, labels, growth, count, squeeze)
        return self.spots.drawn_in(offers), self.spots(offers) - np.log(-np.log(dice.uniform(len(labels), count)))

    def spread(self, labels: Ints, boxes: Floats) -> float:
        """The deviation in the log of the boxes' sizes, each measured against its label's usual size."""
        return float((describe(boxes)[2] - self._proposals.sizes[labels]).std())

    def _in_front(self, one: Floats, other: Floats, close: Floats) -> NDArray[np.bool_]:
        order = self._tables.overlaps.order
        return np.where(close > HIDDEN, area(one) < area(other), nearness(one, order) > nearness(other, order))

    def back_to_front(self, boxes: Floats) -> Ints:
        depth, areas = nearness(boxes, self._tables.overlaps.order).copy(), area(boxes)
        by_size = (-areas).argsort(kind="stable")
        boxes, depth, areas = boxes[:, by_size], depth[by_size], areas[by_size]
        for number in range(1, len(by_size)):
            under = common(boxes[:, :number], boxes[:, number, None]) > HIDDEN * areas[number]
            depth[number] = depth[:number].max(where=under, initial=depth[number])
        return by_size[depth.argsort(kind="stable")]
