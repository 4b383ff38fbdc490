"""`check`, and what it finds."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from whatwhere.checking.measures import SPLITS, Finding, LabelFacts, findings, label_facts, shorter_sides
from whatwhere.checking.sheet import save_sheet
from whatwhere.checking.wording import describe
from whatwhere.data.dataset import Dataset, Problem
from whatwhere.data.holdout import with_splits
from whatwhere.data.reading.api import Data, as_dataset, collector_paused
from whatwhere.data.spec import MAX_SIZE, MIN_SIZE, DataSpec
from whatwhere.errors import WhatwhereError

_QUANTILES = {"min": 0, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1}


@dataclass(frozen=True, repr=False)
class Report:
    """What is kept of a data set, over all its splits. `print` it for the summary."""

    data: Dataset
    """With the splits that training will use."""
    own_split: bool
    """Whether those are the data's own. If not, training holds some images out."""
    splits: dict[str, dict[str, int]]
    """The `images`, `objects` and `backgrounds` of each split that has any."""
    size: tuple[int, int]
    """The width and height that training will use."""
    box_sides: dict[str, float]
    """Quantiles of the boxes' shorter sides, in pixels at that size."""
    by_label: dict[str, LabelFacts]
    warnings: list[Finding]

    @property
    def images(self) -> int:
        return len(self.data)

    @property
    def objects(self) -> int:
        return sum(self.labels.values())

    @property
    def labels(self) -> dict[str, int]:
        """How many objects carry each label, the most frequent first."""
        return {label: facts.objects for label, facts in self.by_label.items()}

    @property
    def small_objects(self) -> int:
        """How many are under 8 px across at the training size."""
        return sum(facts.small for facts in self.by_label.values())

    @property
    def captions(self) -> int:
        return sum(len(sample.scene.captions) for sample in self.data)

    @property
    def problems(self) -> list[Problem]:
        return self.data.problems

    @property
    def usable(self) -> bool:
        """Whether there is anything to learn from."""
        return bool(self.objects or self.captions or any(sample.text_vectors is not None for sample in self.data))

    def to_dict(self) -> dict[str, Any]:
        """All of the report, in JSON's types."""
        return {
            "name": self.data.name,
            "images": self.images,
            "objects": self.objects,
            "labels": self.labels,
            "usable": self.usable,
            "captions": self.captions,
            "keypoints": self.data.keypoints,
            "splits": self.splits,
            "own_split": self.own_split,
            "size": list(self.size),
            "box_sides": self.box_sides,
            "small_objects": self.small_objects,
            "by_label": {label: facts._asdict() for label, facts in self.by_label.items()},
            "warnings": [finding._asdict() for finding in self.warnings],
            "problems": [
                {"kind": p.kind, "file": str(p.path), "line": p.line, "detail": p.detail, "message": str(p)}
                for p in self.problems
            ],
        }

    def save_sheet(self, out: str | Path | None = None) -> Path:
        """Write a PNG of some images with their annotations, by default in the working folder. Gives its path."""
        return save_sheet(self.data, self.labels, None if out is None else Path(out))

    def text(self, everything: bool = False) -> str:
        """The summary, or with `everything` all labels and all problems."""
        return describe(self, everything)

    def __repr__(self) -> str:
        return self.text()


@collector_paused()
def check(data: Data, *, size: int | None = None) -> Report:
    """Read data as training would, and report what is there and what is wrong. Nothing is written.

    `size` is the longer side to train at: by default the data's own, up to 256.
    """
    if size is not None and not MIN_SIZE <= size <= MAX_SIZE:
        raise WhatwhereError(f"The size is the longer side in pixels, from {MIN_SIZE} to {MAX_SIZE}. {size} is not.")
    if not (given := as_dataset(data)):
        raise WhatwhereError("There are no samples to check. Give a folder, an annotation file or some samples.")
    split = with_splits(given)
    canvas = DataSpec.canvas([sample for sample in split if sample.split == "train"] or split, size)
    sides = shorter_sides(split, canvas)
    facts = label_facts(split, sides)
    images = Counter(sample.split for sample in split)
    empty = Counter(sample.split for sample in split if not sample.scene.objects)
    splits: dict[str, dict[str, int]] = {
        name: {
            "images": images[name],
            "objects": sum(fact.splits[name] for fact in facts.values()),
            "backgrounds": empty[name],
        }
        for name in SPLITS
        if images[name]
    }
    quantiles = {name: round(float(np.quantile(sides, q)), 1) for name, q in _QUANTILES.items() if len(sides)}
    own_split = len({sample.split or "train" for sample in given}) > 1
    return Report(split, own_split, splits, canvas, quantiles, facts, findings(split, facts, canvas))
