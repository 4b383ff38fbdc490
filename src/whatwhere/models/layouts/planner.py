"""The layout model at work: from its tables to objects with labels and boxes."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from whatwhere.data.spec import DataSpec
from whatwhere.errors import WhatwhereError
from whatwhere.models.layouts import wording
from whatwhere.models.layouts.contents import Contents
from whatwhere.models.layouts.dice import Dice, Floats, Ints
from whatwhere.models.layouts.mentions import Mentions
from whatwhere.models.layouts.placing import UNKNOWN, Placed, Placer
from whatwhere.models.layouts.tables import LayoutTables
from whatwhere.scene import Box, SceneObject

_TRIES = 6  # Sets of labels that are offered to a photo before it counts as full.
_DIGITS = 4


def _written(boxes: Floats) -> list[Box]:
    corners = boxes.round(_DIGITS)
    extents = (corners[2:] - corners[:2]).round(_DIGITS).clip(min=10**-_DIGITS)
    return [(x, y, width, height) for x, y, width, height in np.concatenate([corners[:2], extents]).T.tolist()]


class Planner:
    def __init__(self, tables: LayoutTables, spec: DataSpec, limit: int) -> None:
        """`limit` is the most objects that a scene may get."""
        self._tables, self._labels, self._limit = tables, spec.labels, limit
        self._numbers = {label: number for number, label in enumerate(spec.labels)}
        self._contents, self._placer = Contents(tables, len(spec.labels)), Placer(tables, len(spec.labels))
        self._mentions = Mentions(spec, tables.language.cues)
        alike = spec.most_alike(range(len(spec.labels)), list(tables.kinds))
        self._placed_as = np.array([*(alike.get(number, number) for number in range(len(spec.labels))), UNKNOWN])

    def _stand_ins(self, objects: Sequence[SceneObject]) -> Ints:
        """The seen label by which each object is placed."""
        return self._placed_as[[self._numbers.get(obj.label or "", UNKNOWN) for obj in objects]]

    def _given(self, objects: Sequence[SceneObject]) -> Placed:
        boxed = [obj for obj in objects if obj.box]
        x, y, width, height = np.array([obj.box for obj in boxed], np.float64).reshape(-1, 4).T
        return Placed(self._stand_ins(boxed), np.stack([x, y, x + width.clip(min=1e-6), y + height.clip(min=1e-6)]))

    def _squeeze(self, size: tuple[int, int] | None) -> tuple[float, float]:
        """The share of a photo's width and height that the model's canvas would cut out of it."""
        wider = size[0] / size[1] / self._tables.aspect if size else 1
        return min(1 / wider, 1), min(wider, 1)

    def _objects(self, labels: Ints, boxes: Floats) -> list[SceneObject]:
        """Those that found room, from back to front."""
        kept = np.flatnonzero(~np.isnan(boxes[0]))
        kept = kept[self._placer.back_to_front(boxes[:, kept])]
        rows = zip(labels[kept].tolist(), _written(boxes[:, kept]), strict=True)
        return [SceneObject(label=self._labels[label], box=box) for label, box in rows]

    def invent(
        self,
        dice: Dice,
        *,
        balance: float = 0,
        least: int = 0,
        beside: Sequence[SceneObject] = (),
        size: tuple[int, int] | None = None,
    ) -> list[SceneObject]:
        """New objects, which keep off those `beside` them: at least `least`, where there is room."""
        given, objects = self._given(beside), []
        known = given.labels[given.labels != UNKNOWN]
        for _ in range(_TRIES):
            labels = self._contents.draw(dice, known, len(given.labels) - len(known), least, balance)[: self._limit]
            boxes = self._placer.place(
                dice, labels, given, squeeze=self._squeeze(size), optional=True, spare_given=bool(beside)
            )
            if len(objects := self._objects(labels, boxes)) >= least:
                break
        return objects

    def asked(self, dice: Dice, captions: Sequence[str]) -> list[str]:
        """The labels that `captions` call for. Where they name none, the data's habits decide."""
        contents, chains = self._contents, self._tables.language.chains
        labels = self._mentions.labels(dice, captions, contents.shares, contents.most, self._limit)
        if labels is None and chains:
            labels = [list(chains)[dice.pick(wording.likelihoods(chains, captions) * contents.shares[list(chains)])]]
        elif labels is None:
            labels = contents.draw(dice, np.empty(0, np.int64), 0, 1, 0)[: self._limit].tolist()
        if len(labels) > self._limit:
            raise WhatwhereError(f"caption: this model draws at most {self._limit:,} objects. Ask for fewer.")
        return [self._labels[label] for label in labels]

    def _boxes(
        self, dice: Dice, labels: Ints, given: Placed, size: tuple[int, int] | None = None, spare_given: bool = False
    ) -> Floats:
        """A box for every label. More objects than any training image held share the room that those had."""
        factor = min(math.sqrt(self._contents.most / max(len(labels) + len(given.labels), 1)), 1)
        across, down = self._squeeze(size)
        return self._placer.place(
            dice, self._placed_as[labels], given, squeeze=(factor * across, factor * down), spare_given=spare_given
        )

    def arrange(
        self, dice: Dice, labels: Sequence[str], beside: Sequence[SceneObject] = (), size: tuple[int, int] | None = None
    ) -> list[SceneObject]:
        """An object for every label, from back to front."""
        numbers = np.array([self._numbers[label] for label in labels], np.int64)
        return self._objects(numbers, self._boxes(dice, numbers, self._given(beside), size, bool(beside)))

    def boxes(self, dice: Dice, objects: Sequence[SceneObject]) -> list[Box]:
        """One for each of `objects` that has none."""
        labels = self._stand_ins([obj for obj in objects if obj.box is None])
        return _written(self._boxes(dice, labels, self._given(objects)))

    def caption(self, dice: Dice, objects: Sequence[SceneObject], known: Callable[[str], bool]) -> str:
        """A sentence that fits `objects`, in `known` words. It is empty if there is none."""
        chain = self._tables.language.chains.get(self._numbers[str(objects[0].label)]) if len(objects) == 1 else None
        if chain and known(text := wording.sentence(dice, chain)):
            return text
        largest = sorted(objects, key=lambda obj: -math.prod(obj.box[2:]) if obj.box else 0)
        return wording.listing([str(obj.label) for obj in largest], known)
