"""Boxes one at a time, and how two relate. Here a box is left, top, right, bottom, along the first axis."""

from collections.abc import Mapping

import numpy as np

from whatwhere.corners import area
from whatwhere.models.layouts.dice import Dice, Floats, Ints
from whatwhere.models.layouts.tables import Kind, Order

AT_EDGE = 0.004
"""A box this near to an edge of the image is cut off by it."""
FACTOR = np.tril_indices(4)
"""The entries of a Cholesky factor that are stored."""
STEPS = np.array([-1, -0.3, -0.1, 0, 0.05, 0.15, 0.3, 0.5, 0.7, 0.9])
"""Between the relations: below 0 a gap, in sides of the smaller box, and above it the share of that box in common."""
_LEVEL = 0.4  # The most that two lower edges differ by, in sides of the smaller box.
_LEAST_SIDE = 0.002


def sides(boxes: Floats) -> Floats:
    return boxes[2:] - boxes[:2]


def closeness(one: Floats, other: Floats) -> Floats:
    """The measure that `STEPS` divides."""
    across, down = np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2])
    nearer, smaller = np.minimum(across, down), np.minimum(area(one), area(other))
    return np.where(nearer > 0, across * down / smaller, nearer / np.sqrt(smaller))


def relations(one: Floats, other: Floats, close: Floats) -> Ints:
    """The step of `close`, in a second run of steps where the two stand level, as on one square or one floor."""
    level = (one[3] - other[3]) ** 2 < _LEVEL**2 * np.minimum(area(one), area(other))
    step = np.less.outer(STEPS, close).sum(0, dtype=np.int8)  # A third of the time of a binary search.
    related: Ints = step + level * (len(STEPS) + 1)
    return related


def describe(boxes: Floats) -> Floats:
    """The share of the free room that is left of each box and above it, and the logs of its size and of its shape."""
    width, height = np.log(sides(boxes))
    place = (boxes[:2] + AT_EDGE) / (1 - sides(boxes) + 2 * AT_EDGE)
    return np.stack([*place, (width + height) / 2, (width - height) / 2])


def touching(boxes: Floats) -> Floats:
    """1 for each edge of the image that cuts a box off."""
    return (np.concatenate([boxes[:2], 1 - boxes[2:]]) < AT_EDGE).astype(np.float64)


def nearness(boxes: Floats, order: Order) -> Floats:
    """Higher for what is in front."""
    return (boxes[3] if order in ("lower", "higher") else area(boxes)) * (1 if order in ("lower", "larger") else -1)


class Proposals:
    """Boxes for labels, with no regard to other objects."""

    def __init__(self, kinds: Mapping[int, Kind]) -> None:
        tables = [np.array(kind.clusters) for kind in kinds.values()]
        self._rows = np.zeros(max(kinds) + 1, np.int64)
        self._rows[list(kinds)] = range(len(kinds))
        # The label in row r takes the stretch from r to r + 1, and its clusters share that by weight.
        self._ends = np.concatenate([row + t[:, 0].cumsum() / t[:, 0].sum() for row, t in enumerate(tables)])
        _, self._edges, self._means, entries = np.split(np.concatenate(tables).T, [1, 5, 9])
        self._factors = np.zeros((4, 4, entries.shape[1]))
        self._factors[FACTOR] = entries
        self.sizes, self.crowds = np.zeros((2, len(self._rows)))
        """For each label, the mean log of its size, and `Kind.crowd`."""
        self.sizes[list(kinds)] = [np.average(table[:, 7], weights=table[:, 0]) for table in tables]
        self.crowds[list(kinds)] = [kind.crowd for kind in kinds.values()]

    def draw(
        self, dice: Dice, labels: Ints, growth: Floats, count: int, squeeze: tuple[float, float] = (1, 1)
    ) -> Floats:
        """4 x labels x `count`. `growth` is added to the log of each one's size, and `squeeze` scales the result."""
        shape, factor = (len(labels), count), np.reshape(squeeze, (2, 1, 1))
        cluster = self._ends.searchsorted(self._rows[labels, None] + dice.uniform(*shape))
        drawn = self._means[:, cluster] + (self._factors[:, :, cluster] * dice.normal(4, *shape)).sum(1)
        first, last = (dice.uniform(4, *shape) < self._edges[:, cluster]).reshape(2, 2, *shape)
        size = drawn[2] + growth[:, None]
        extent = np.exp(np.stack([size + drawn[3], size - drawn[3]]))
        extent = np.where(first & last, 1, extent.clip(_LEAST_SIDE, 1 - 2 * AT_EDGE)) * factor
        place = np.abs((drawn[:2] + 1) % 2 - 1)  # What passes an edge is reflected.
        # Squeezing frees room of which the data says nothing.
        anywhere, coin = dice.uniform(2, 2, *shape)
        place = np.where((first & last) | (coin > factor**2), anywhere, np.where(first | last, last, place))
        start = place * (1 - extent)
        return np.concatenate([start, start + extent])
