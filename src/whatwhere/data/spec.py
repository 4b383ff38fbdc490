"""What a model takes from its data: the names that it knows, and the shape of its pictures."""

import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from whatwhere.data.dataset import Dataset, Sample, attribute_values
from whatwhere.data.keypoints import mirror_order
from whatwhere.errors import WhatwhereError
from whatwhere.scene import Strict

MIN_SIZE, DEFAULT_SIZE, MAX_SIZE = 64, 256, 512
_MIN_SHORT_SIDE = 8
_MOST_COMBINATIONS = 5000
MAX_PARTS = 150
WHOLE, ENOUGH_PLACED = 0.99, 100
"""An image that is no more than an object's box says nothing of its place, and has often been squashed. Such a box is
at least `WHOLE` each way. Places are learned without those where a label has `ENOUGH_PLACED` others."""
_POSED_SHARE, _POSED_COUNT = 0.25, 100  # A label is posed if so many of its objects have keypoints, by either measure.

Side = Annotated[int, Field(ge=_MIN_SHORT_SIDE, le=MAX_SIZE)]
SMALL = 8
"""An object with fewer pixels across than this at the training size is small."""


class DataSpec(Strict):
    """The facts about a data set that fix the shapes of a model's networks."""

    labels: list[str]
    attributes: dict[str, list[str]] = Field(default_factory=dict)
    """The values of each attribute group. If there are any, `labels` is every combination of them, in order."""
    keypoints: list[str] = Field(default_factory=list)
    parts: dict[str, list[int]] = Field(default_factory=dict)
    """For each label that is posed, which of `keypoints` it has."""
    mirrored: list[int] = Field(default_factory=list)
    """For each of `keypoints`, the one that takes its place in a mirror image. Empty if that is not known."""
    size: tuple[Side, Side]
    """Width and height."""
    channels: Literal[1, 3]
    vocabulary: list[str] = Field(default_factory=list)
    """For a text encoder that reads words."""

    @property
    def groups(self) -> list[list[str]]:
        """A label is one value of each of these. Atomic labels are a single group."""
        return list(self.attributes.values()) or [self.labels]

    @property
    def flippable(self) -> bool:
        """A mirror would put parts on the wrong side, unless it is known which are left and right."""
        return len(self.mirrored) == len(self.keypoints)

    def label_parts(self) -> list[tuple[int, ...]]:
        """For each label, the place of its value in each group."""
        return list(itertools.product(*(range(len(values)) for values in self.groups)))

    def part_names(self, label: str) -> list[str]:
        """The keypoints that a label has."""
        return [self.keypoints[number] for number in self.parts.get(label, ())]

    def most_alike(self, labels: Iterable[int], seen: Sequence[int]) -> dict[int, int]:
        """For each of `labels` that was not `seen`, the seen one that shares most of its attributes.

        Later groups, the nouns, count for more.
        """
        parts = np.array(self.label_parts())
        known, worth = parts[list(seen)], 2 ** np.arange(parts.shape[1])
        return {label: seen[((known == parts[label]) @ worth).argmax()] for label in sorted(set(labels) - set(seen))}

    def with_keypoints(self, data: Dataset) -> Self:
        """A copy that knows the parts of the labels that have enough annotated poses to learn from."""
        names: dict[str, dict[str, None]] = defaultdict(dict)
        posed, counts = Counter[str](), data.labels
        for obj in (obj for sample in data for obj in sample.scene.objects if obj.keypoints):
            names[str(obj.label)] |= dict.fromkeys(obj.keypoints or ())
            posed[str(obj.label)] += 1
        kept = [label for label in counts if posed[label] >= min(_POSED_SHARE * counts[label], _POSED_COUNT)]
        keypoints = list({name: None for label in kept for name in names[label]})
        if len(keypoints) > MAX_PARTS:
            raise WhatwhereError(
                f"{data.name} has {len(keypoints):,} kinds of keypoint, and the limit is {MAX_PARTS}. "
                "Use fewer, or train compact on the boxes alone with --set keypoints=false."
            )
        parts = {label: sorted(map(keypoints.index, names[label])) for label in kept}
        seen = [number for number, label in enumerate(self.labels) if label in counts]
        if parts:
            alike = self.most_alike(range(len(self.labels)), seen).items()
            parts |= {self.labels[new]: parts[self.labels[like]] for new, like in alike if self.labels[like] in parts}
        return self.model_copy(
            update={
                "keypoints": keypoints,
                "parts": parts,
                "mirrored": mirror_order(keypoints, {pair for sample in data for pair in sample.mirrored}),
            }
        )

    @classmethod
    def with_attributes(cls, attributes: Mapping[str, Sequence[str]], **fields: Any) -> Self:
        if (count := math.prod(map(len, attributes.values()))) > _MOST_COMBINATIONS:
            raise WhatwhereError(
                f"The attribute groups give {count:,} labels, and the limit is {_MOST_COMBINATIONS:,}. Use fewer."
            )
        labels = [" ".join(values) for values in itertools.product(*attributes.values())]
        return cls(labels=labels, attributes={name: list(values) for name, values in attributes.items()}, **fields)

    @staticmethod
    def canvas(data: Sequence[Sample], longer_side: int | None = None) -> tuple[int, int]:
        """The canvas has the median image's aspect ratio, and by default its size, up to `DEFAULT_SIZE`."""
        if longer_side is None:
            longer_side = min(max(statistics.median_low(max(s.size) for s in data), MIN_SIZE), DEFAULT_SIZE)
        aspect = statistics.median_low(s.size[0] / s.size[1] for s in data)
        shorter_side = max(round(longer_side * min(aspect, 1 / aspect)), _MIN_SHORT_SIDE)
        return (longer_side, shorter_side) if aspect >= 1 else (shorter_side, longer_side)

    @classmethod
    def of(cls, data: Dataset, longer_side: int | None = None) -> Self:
        """The labels that the data shows, on its `canvas`."""
        size = cls.canvas(data, longer_side)
        channels: Literal[1, 3] = 1 if all(s.grey for s in data) else 3
        labels, groups = list(data.labels), data.attributes
        if not (labels and groups):
            return cls(labels=labels, size=size, channels=channels)
        # A value that is declared but never shown could not be learned.
        shown = zip(*(attribute_values(label, groups) or () for label in labels), strict=True)
        kept = {name: [v for v in groups[name] if v in seen] for name, seen in zip(groups, shown, strict=True)}
        return cls.with_attributes(kept, size=size, channels=channels)
