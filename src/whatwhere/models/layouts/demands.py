"""What an English caption demands of where its objects go."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from whatwhere.models.layouts.dice import Floats, Ints
from whatwhere.models.layouts.mentions import Mentions

_ACROSS, _DOWN, _FORWARD = (0.5, 0, 0.5, 0), (0, 0.5, 0, 0.5), (0, 0, 0, 1)  # Weights on a box's four edges.
_WAYS = {
    ("left of", "left to right"): (_ACROSS, 1),
    ("right of", "right to left"): (_ACROSS, -1),
    ("above", "on top of", "top to bottom"): (_DOWN, 1),
    ("below", "under", "beneath", "bottom to top"): (_DOWN, -1),
    ("behind", "back to front"): (_FORWARD, 1),
    ("in front of", "front to back"): (_FORWARD, -1),
}
_PHRASES = {phrase: np.multiply(*way) for phrases, way in _WAYS.items() for phrase in phrases}
_PHRASE = re.compile(rf"\b({'|'.join(_PHRASES)})\b")
_CLEARLY = 0.05


class Demand(NamedTuple):
    """An object with one of the `first` labels comes before one with one of the `second`, along `way`."""

    first: tuple[int, ...]
    second: tuple[int, ...]
    way: Floats

    def holds(self, labels: Ints, boxes: Floats) -> bool:
        places = (self.way[:, None] * boxes).sum(0)
        first, second = (places[np.isin(labels, some)] for some in (self.first, self.second))
        return self.first == self.second or bool((first[:, None] + _CLEARLY < second).all())


def demands_of(caption: str, mentions: Mentions) -> Iterator[Demand]:
    """A phrase like "left of" binds its two neighbours, and "left to right" the list after it, or else before it."""
    pieces = _PHRASE.split(" ".join(caption.casefold().split()))
    named = [mentions.in_order(piece) for piece in pieces[::2]]
    for phrase, (before, after) in zip(pieces[1::2], itertools.pairwise(named), strict=True):
        row = (after or before) if " to " in phrase else before[-1:] + after[:1]
        yield from (Demand(first, second, _PHRASES[phrase]) for first, second in itertools.pairwise(row))
