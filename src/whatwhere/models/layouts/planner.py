"""The layout model at work: from its tables to objects with labels and boxes."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from whatwhere.data.spec import DataSpec
from whatwhere.errors import WhatwhereError
from whatwhere.models.layouts import wording
from whatwhere.models.layouts.camera import STILL, Camera
from whatwhere.models.layouts.contents import Contents
from whatwhere.models.layouts.demands import demands_of
from whatwhere.models.layouts.dice import Dice, Floats, Ints
from whatwhere.models.layouts.mentions import Mentions
from whatwhere.models.layouts.placing import UNKNOWN, Placed, Placer
from whatwhere.models.layouts.tables import LayoutTables
from whatwhere.scene import Box, SceneObject
from whatwhere.text.words import MOST_WORDS

_TRIES = 6  # Sets of labels that are offered to a photo before it counts as full.
_FEW = 12  # So many objects can be laid out again and again, until all have room and a caption's demands are met.
_SHRINKING, _DEMAND_TRIES = np.repeat([1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3], 3).tolist(), 200
_EVEN = 0.2
_LONGEST = 2000  # Characters of a caption that are read, for scripts that have no spaces.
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

    def _given(self, objects: Sequence[SceneObject], camera: Camera) -> Placed:
        boxed = [obj for obj in objects if obj.box]
        x, y, width, height = np.array([obj.box for obj in boxed], np.float64).reshape(-1, 4).T
        corners = np.stack([x, y, x + width.clip(min=1e-6), y + height.clip(min=1e-6)])
        return Placed(self._stand_ins(boxed), camera.to_usual(corners))

    def _squeeze(self, size: tuple[int, int] | None) -> tuple[float, float]:
        """The share of a photo's width and height that the model's canvas would cut out of it."""
        wider = size[0] / size[1] / self._tables.aspect if size else 1
        return min(1 / wider, 1), min(wider, 1)

    def _objects(self, labels: Ints, boxes: Floats, camera: Camera) -> list[SceneObject]:
        """Those that found room, from back to front."""
        kept = np.flatnonzero(~np.isnan(boxes[0]))
        kept = kept[self._placer.back_to_front(boxes[:, kept])]
        rows = zip(labels[kept].tolist(), _written(camera.from_usual(boxes[:, kept])), strict=True)
        return [SceneObject(label=self._labels[label], box=box) for label, box in rows]

    def invent(
        self,
        dice: Dice,
        *,
        balance: float = 0,
        least: int = 0,
        beside: Sequence[SceneObject] = (),
        size: tuple[int, int] | None = None,
        camera: Camera = STILL,
    ) -> list[SceneObject]:
        """New objects, which keep off those `beside` them: at least `least`, where there is room."""
        given, objects = self._given(beside, camera), []
        known = given.labels[given.labels != UNKNOWN]
        for _ in range(_TRIES):
            labels = self._contents.draw(dice, known, len(given.labels) - len(known), least, balance)[: self._limit]
            boxes = self._placer.place(
                dice, labels, given, squeeze=self._squeeze(size), optional=True, spare_given=bool(beside)
            )
            if len(objects := self._objects(labels, boxes, camera)) >= least:
                break
        return objects

    def _asked(self, dice: Dice, captions: Sequence[str]) -> Ints:
        """The labels that `captions` call for. Where they name none, the data's habits decide."""
        contents, chains = self._contents, self._tables.language.chains
        labels = self._mentions.labels(dice, captions, contents.shares, contents.most, self._limit)
        if labels is None and chains:
            labels = [list(chains)[dice.pick(wording.likelihoods(chains, captions) * contents.shares[list(chains)])]]
        elif labels is None:
            labels = contents.draw(dice, np.empty(0, np.int64), 0, 1, 0)[: self._limit].tolist()
        if len(labels) > self._limit:
            raise WhatwhereError(f"caption: this model draws at most {self._limit:,} objects. Ask for fewer.")
        return np.array(labels, np.int64)

    def _boxes(
        self,
        dice: Dice,
        labels: Ints,
        given: Placed,
        size: tuple[int, int] | None = None,
        depths: Ints | None = None,
    ) -> Floats:
        """A box for every label. Where they lack room, all are made smaller together."""
        across, down = self._squeeze(size)
        seen = self._placed_as[labels]
        place = partial(self._placer.place, dice, seen, given, depths=depths)
        spare, crowding = (
            depths is None and len(given.labels) > 0,
            (len(labels) + len(given.labels)) / self._contents.most,
        )
        for factor in _SHRINKING if len(labels) <= _FEW else ():
            boxes = place(squeeze=(factor * across, factor * down), optional=True, spare_given=spare)
            # In a crowd that the data never shows, the first would take the room and leave the others tiny.
            if not np.isnan(boxes).any() and (crowding <= 1 or self._placer.spread(seen, boxes) < _EVEN):
                return boxes
        factor = 1 / math.sqrt(max(crowding, 1))
        return place(squeeze=(factor * across, factor * down), spare_given=spare)

    def lay_out(
        self,
        dice: Dice,
        captions: Sequence[str],
        beside: Sequence[SceneObject] = (),
        size: tuple[int, int] | None = None,
        camera: Camera = STILL,
    ) -> list[SceneObject]:
        """The objects that `captions` call for, from back to front: the first layout that obeys them, or the best."""
        captions = [" ".join(caption[:_LONGEST].split()[:MOST_WORDS]) for caption in captions]
        labels, given = self._asked(dice, captions), self._given(beside, camera)
        demands = [demand for caption in captions for demand in demands_of(caption, self._mentions)]
        best, fewest = np.empty((4, 0)), math.inf
        for _ in range(_DEMAND_TRIES if len(labels) <= _FEW else 1):
            boxes = self._boxes(dice, labels, given, size)
            if (broken := sum(not demand.holds(labels, boxes) for demand in demands)) < fewest:
                best, fewest = boxes, broken
            if not broken:
                break
        return self._objects(labels, best, camera)

    def boxes(self, dice: Dice, objects: Sequence[SceneObject], camera: Camera = STILL) -> list[Box]:
        """One for each of `objects` that has none."""
        labels = self._stand_ins([obj for obj in objects if obj.box is None])
        depths = np.argsort([obj.box is None for obj in objects], kind="stable")
        return _written(camera.from_usual(self._boxes(dice, labels, self._given(objects, camera), depths=depths)))

    def camera_for(self, dice: Dice, objects: Sequence[SceneObject], cameras: Sequence[Camera]) -> int:
        """The number of one of `cameras`, drawn by how well each puts the objects' boxes on the spots."""
        odds = np.array([self._placer.spots(self._given(objects, camera).boxes).sum() for camera in cameras])
        return dice.pick(np.exp(odds - odds.max()))

    def caption(self, dice: Dice, objects: Sequence[SceneObject], known: Callable[[str], bool]) -> str:
        """A sentence that fits `objects`, in `known` words. It is empty if there is none."""
        chain = self._tables.language.chains.get(self._numbers[str(objects[0].label)]) if len(objects) == 1 else None
        if chain and known(text := wording.sentence(dice, chain)):
            return text
        largest = sorted(objects, key=lambda obj: -math.prod(obj.box[2:]) if obj.box else 0)
        return wording.listing([str(obj.label) for obj in largest], known)
