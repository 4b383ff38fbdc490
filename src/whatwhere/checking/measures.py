"""Counts and sizes, and what a person should know of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from whatwhere.data.dataset import Dataset, Split
from whatwhere.data.feeding.augment import cover
from whatwhere.data.spec import SMALL

SPLITS: tuple[Split, ...] = ("train", "val", "test")

_RARE = 10  # Objects to train on.
_SHOWN = 4  # Names in a sentence.
_TYPOS_FROM = 5  # Letters. Shorter names, such as `car` and `cat`, are often one letter apart.
_TYPO_SHARE = 0.1  # A slip of the hand is rarer than the name that was meant.


class LabelFacts(NamedTuple):
    """One label's objects."""

    objects: int
    splits: dict[str, int]
    median_side: float
    """Of the boxes' shorter sides, in pixels at the training size."""
    small: int


class Finding(NamedTuple):
    """Something that is no fault in a file, but that may spoil a model."""

    kind: str
    message: str
    labels: list[str]


def shorter_sides(data: Dataset, canvas: tuple[int, int]) -> NDArray[np.float64]:
    """Of every object's box, in pixels of its image as scaled for training."""
    scaled = {size: cover(size, canvas, padded=True) for size in {sample.size for sample in data}}
    sides = (
        min(obj.box[2] * width, obj.box[3] * height) if obj.box else 0
        for sample in data
        for width, height in [scaled[sample.size]]
        for obj in sample.scene.objects
    )
    return np.fromiter(sides, np.float64).round(6)


def label_facts(data: Dataset, sides: NDArray[np.float64]) -> dict[str, LabelFacts]:
    """The most frequent label comes first."""
    places: dict[str, list[int]] = defaultdict(list)
    splits: list[Split | None] = []
    for sample in data:
        for obj in sample.scene.objects:
            places[obj.label or ""].append(len(splits))
            splits.append(sample.split)
    facts = {}
    for label in sorted(places, key=lambda label: (-len(places[label]), label)):
        own, counts = sides[places[label]], Counter(splits[place] for place in places[label])
        by_split: dict[str, int] = {split: counts[split] for split in SPLITS}
        facts[label] = LabelFacts(len(own), by_split, round(float(np.median(own)), 1), int((own < SMALL).sum()))
    return facts


def near_duplicates(counts: dict[str, int]) -> list[list[str]]:
    """Groups of names that differ only in case, punctuation or a plural, or by one slip in a much rarer name."""
    spellings = defaultdict(list)
    for label in counts:
        key = re.sub(r"[\s_.-]+(?!\d)|(?<!\d)[\s_.-]+(?=\d)(?<=\w.)", "", label.casefold())
        spellings[re.sub(r"(?<=...)s$", "", key)].append(label)
    groups = {frozenset(names): names for names in spellings.values() if len(names) > 1}
    # Two names that are one slip apart are the same once each has lost at most a letter.
    shortened = defaultdict(list)
    for key, (label, *_) in spellings.items():
        if _TYPOS_FROM <= len(key) <= 100:
            for rest in {key, *(key[:i] + key[i + 1 :] for i, letter in enumerate(key) if letter.isalpha())}:
                shortened[rest].append(label)
    for names in shortened.values():
        meant = max(names, key=counts.__getitem__)
        for label in names:
            # `type a` and `type b` differ in a whole word.
            words = set(re.split(r"[\W_]+", meant)) ^ set(re.split(r"[\W_]+", label))
            if counts[label] <= _TYPO_SHARE * counts[meant] and all(len(word) > 2 for word in words):
                groups[frozenset((meant, label))] = [meant, label]
    return sorted(groups.values())


def plural(count: int, noun: str) -> str:
    """Such as `1 image` and `1,200 images`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else "")


def findings(data: Dataset, facts: dict[str, LabelFacts], canvas: tuple[int, int]) -> list[Finding]:
    """What to look at before training, the gravest first."""
    found = []

    def add(kind: str, labels: Iterable[str], message: str) -> None:
        if names := list(labels):
            found.append(Finding(kind, message.format(_listed([repr(name) for name in names])), names))

    if groups := near_duplicates({label: fact.objects for label, fact in facts.items()}):
        alike = _listed([" / ".join(map(repr, names)) for names in groups])
        message = f"Nearly the same names, which train as different labels: {alike}."
        found.append(Finding("near-duplicate labels", message, [name for names in groups for name in names]))
    trained = {label: fact.splits["train"] for label, fact in facts.items()}
    untrained = (label for label, count in trained.items() if not count)
    add("labels missing from train", untrained, "In no training image, so they cannot be learned: {}.")
    rare = (label for label, count in trained.items() if 0 < count < _RARE)
    add("rare labels", rare, f"Fewer than {_RARE} objects to train on: {{}}.")
    if all(sample.split == "train" for sample in data):
        found.append(Finding("nothing held out", "Too few images to hold any out, so a model cannot be scored.", []))
    else:
        unscored = (label for label, fact in facts.items() if trained[label] == fact.objects)
        add("labels missing from held-out", unscored, "In no held-out image, so they cannot be scored: {}.")
    if small := sum(fact.small for fact in facts.values()):
        share = small / sum(fact.objects for fact in facts.values())
        message = (
            f"{plural(small, 'object')} ({share:.{1 if share >= 0.001 else 2}%}) under {SMALL} px across "
            f"at {canvas[0]}x{canvas[1]}: {{}}. A larger --size, or images cut into tiles, keeps more detail."
        )
        order = sorted(facts, key=lambda label: -facts[label].small)
        add("small objects", (label for label in order if facts[label].small), message)
    if facts and (empty := sum(not sample.scene.objects for sample in data)) > len(data) / 2:
        message = (
            f"{plural(empty, 'image')} of {len(data):,} train as backgrounds. Remove any that are only unlabelled."
        )
        found.append(Finding("mostly backgrounds", message, []))
    return found
