"""Which images may be trained on."""

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from whatwhere.data.dataset import Dataset, Problem, Sample, Split
from whatwhere.data.reading.folder import fold
from whatwhere.data.reading.splits import split_mentioned, strictest
from whatwhere.errors import WhatwhereError

HELD_OUT_SHARE = 0.1
MOST_HELD_OUT = 1000

_COMMON_NAME = re.compile(r"\D*\d{0,8}\D*")  # Unrelated data sets each have a `0001`, an `IMG_1234` or a `frame_10`.

_VARIANT = re.compile(r"(.+)\.rf\.[0-9a-f]{32}")  # Roboflow's augmented copies of a photo differ only in the hash.
_MOST_VARIANTS = 10  # More files than that are different photos, which were uploaded under one name.

Picture = list[int]
"""The places in a data set of the samples that show one picture."""


def _is_rare(stem: str) -> bool:
    return not _COMMON_NAME.fullmatch(stem)


def _one_picture(stem: str, namesakes: list[Sample], telling: Callable[[str], bool]) -> bool:
    """Whether files of one name are in different data sets. Read as one, those differ in more than a split's folder."""
    if len({sample.root for sample in namesakes}) > 1:
        return telling(stem)
    homes = {tuple(name for name in sample.path.parent.parts if not split_mentioned(name)) for sample in namesakes}
    return len(homes) > 1 and _is_rare(stem)


def _pictures(data: Dataset, telling: Callable[[str], bool] = bool) -> list[Picture]:
    """Group the copies and variants of a file, and the files of different data sets that share a `telling` name.

    The order is as good as random, but follows from the files' contents alone.
    """
    by_stem, variants = defaultdict(list), defaultdict(list)
    for sample in data:
        by_stem[stem := fold(sample.path.stem)].append(sample)
        if variant := _VARIANT.fullmatch(stem):
            variants[sample.path.parent, variant[1]].append(sample)
    copies = {sample.file_digest: {sample.file_digest} for sample in data}
    groups = [group for stem, group in by_stem.items() if len(group) > 1 and _one_picture(stem, group, telling)]
    for group in groups + [group for group in variants.values() if len(group) <= _MOST_VARIANTS]:
        united = set[str]().union(*(copies[sample.file_digest] for sample in group))
        copies |= dict.fromkeys(united, united)
    pictures = defaultdict(list)
    for index, sample in enumerate(data):
        digests = sorted(copies[sample.file_digest])
        # The least of several digests would come early, and such pictures would be held out more than their share.
        key = digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
        pictures[key].append(index)
    return [pictures[key] for key in sorted(pictures)]


def _spare(data: Dataset, pictures: list[Picture]) -> list[Picture]:
    """Those that can be held out, one after another, without taking the last picture of a label."""
    labels = [{obj.label for index in picture for obj in data[index].scene.objects} for picture in pictures]
    left = Counter(label for names in labels for label in names)
    spare = []
    for picture, names in zip(pictures, labels, strict=True):
        if all(left[label] > 1 for label in names):
            left.subtract(names)
            spare.append(picture)
    return spare


def _holding_out(data: Dataset, pictures: Iterable[Picture]) -> Dataset:
    held_out = {index for picture in pictures for index in picture}
    samples = (replace(sample, split="val" if index in held_out else "train") for index, sample in enumerate(data))
    return data.with_samples(samples)


def with_splits(data: Dataset) -> Dataset:
    """Give every sample a split.

    The user's splits are kept, and images in none of them are trained on. Data with no split, or a lone one, has some
    held out as `val`, the same on every machine and in every run. A copy of a held-out picture is never trained on.
    """
    pictures = _pictures(data, _is_rare)
    if len({sample.split or "train" for sample in data}) < 2:
        return _holding_out(data, _spare(data, pictures)[: min(int(len(pictures) * HELD_OUT_SHARE), MOST_HELD_OUT)])
    splits: list[Split] = [sample.split or "train" for sample in data]
    problems = list(data.problems)
    for picture in pictures:
        if len(picture) > 1 and (split := strictest(splits[index] for index in picture)) in ("val", "test"):
            original = next(data[index].path for index in picture if splits[index] == split)
            for index in (index for index in picture if splits[index] == "train"):
                splits[index] = split
                path = data[index].path
                problems.append(Problem("copy of a held-out image, not trained on", path, str(original), image=path))
    samples = (s if s.split == split else replace(s, split=split) for s, split in zip(data, splits, strict=True))
    return Dataset(samples, problems, data.name)


def resplit(data: Dataset, share: float) -> Dataset:
    """Pool all splits, and hold out at least `share` of the samples as `val`.

    The choice depends on no seed and not on the order of the samples. Copies of a file stay on one side, and so do
    files that have one name in different data sets. Every label keeps a picture to train on.
    """
    if not 0 < share < 1:
        raise WhatwhereError(f"resplit is the share to hold out, above 0 and below 1, such as 0.1. {share} is not.")
    missing, chosen = math.ceil(round(share * len(data), 6)), []
    for picture in _spare(data, _pictures(data)):
        if missing > 0:
            chosen.append(picture)
            missing -= len(picture)
    if missing > 0 or sum(map(len, chosen)) == len(data):
        raise WhatwhereError(
            f"{data.name} has too few distinct pictures to hold out {share:g} of its {len(data):,} images and still "
            "train on every label. Give a smaller share, or more images."
        )
    return _holding_out(data, chosen)


def select(data: Dataset, *splits: str) -> Dataset:
    """The samples of the named splits."""
    return data.with_samples(sample for sample in data if sample.split in splits)
