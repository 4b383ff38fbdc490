"""Which images may be trained on."""

import hashlib
from dataclasses import replace

from whatwhere.data.dataset import Dataset

HELD_OUT_SHARE = 0.1
MOST_HELD_OUT = 1000


def with_splits(data: Dataset) -> Dataset:
    """Give every sample a split.

    The user's splits are kept, and images in none of them are trained on. Data with no split, or a lone one, has a
    tenth held out as `val`. That choice follows from the files' contents, so it is the same on every machine and in
    every run. A copy of a held-out file is never trained on.
    """
    if len({sample.split for sample in data}) > 1:
        held_out = {s.digest: s.split for s in data if s.split in ("val", "test")}
    else:
        digests = sorted({s.digest for s in data}, key=lambda digest: hashlib.sha256(digest.encode()).digest())
        held_out = dict.fromkeys(digests[: min(int(len(digests) * HELD_OUT_SHARE), MOST_HELD_OUT)], "val")
        data = Dataset((replace(s, split=None) for s in data), data.problems, data.name)
    samples = (s if s.split in ("val", "test") else replace(s, split=held_out.get(s.digest, "train")) for s in data)
    return Dataset(samples, data.problems, data.name)


def select(data: Dataset, *splits: str) -> Dataset:
    """The samples of the named splits."""
    return Dataset((sample for sample in data if sample.split in splits), data.problems, data.name)
