"""What each part of an evaluation hands to the JSON and to the report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image


class Finding(NamedTuple):
    name: str
    question: str
    passed: bool | None
    """`None` where the data cannot tell."""
    text: str


class Strip(NamedTuple):
    """A row of pictures in the report."""

    title: str
    images: Sequence[Image.Image]
    notes: Sequence[str] = ()


@dataclass
class Section:
    figures: dict[str, Any] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    protocols: dict[str, str] = field(default_factory=dict)
    pictures: dict[str, list[Strip]] = field(default_factory=dict)

    def __or__(self, other: Section) -> Section:
        return Section(
            self.figures | other.figures,
            self.findings + other.findings,
            self.protocols | other.protocols,
            self.pictures | other.pictures,
        )


def figure(value: Any) -> float | None:
    """A number for JSON, which has no NaN."""
    return None if value is None or np.isnan(value) else float(f"{value:.5g}")


def ratio(part: Any, whole: Any) -> float | None:
    return figure(part / whole) if whole else None


def showable(counts: Sequence[int]) -> list[int]:
    """Which images to show, given how many objects each has: four, from the fuller half."""
    fuller = np.flatnonzero(np.array(counts) >= np.median(counts))
    return some(fuller.tolist(), 4)


def some[Item](items: Sequence[Item], most: int) -> list[Item]:
    """At most so many, in their order, and the same ones every time. Even steps could miss a label that alternates."""
    return [items[number] for number in np.sort(np.random.default_rng(0).permutation(len(items))[:most]).tolist()]
