"""Which images may be trained on."""

from collections import Counter
from dataclasses import replace

from whatwhere.data.dataset import Dataset

HELD_OUT_SHARE = 0.1
MOST_HELD_OUT = 1000


def _hold_out(data: Dataset) -> list[str]:
    """The digests of a tenth of the images. The choice follows from their contents, and never takes a label's last."""
    labels = {sample.digest: {obj.label for obj in sample.scene.objects} for sample in data}
    left = Counter(label for names in labels.values() for label in names)
    wanted, chosen = min(int(len(labels) * HELD_OUT_SHARE), MOST_HELD_OUT), list[str]()
    for digest in sorted(labels):
        if len(chosen) < wanted and all(left[label] > 1 for label in labels[digest]):
            left.subtract(labels[digest])
            chosen.append(digest)
    return chosen


def with_splits(data: Dataset) -> Dataset:
    """Give every sample a split.

    The user's splits are kept, and images in none of them are trained on. Data with no split, or a lone one, has some
    held out as `val`, the same on every machine and in every run. A copy of a held-out file is never trained on.
    """
    if len({sample.split or "train" for sample in data}) > 1:
        held_out = {s.digest: s.split for s in data if s.split in ("val", "test")}
    else:
        held_out = dict.fromkeys(_hold_out(data), "val")
        data = Dataset((replace(s, split=None) for s in data), data.problems, data.name)
    samples = (s if s.split in ("val", "test") else replace(s, split=held_out.get(s.digest, "train")) for s in data)
    return Dataset(samples, data.problems, data.name)


def select(data: Dataset, *splits: str) -> Dataset:
    """The samples of the named splits."""
    return Dataset((sample for sample in data if sample.split in splits), data.problems, data.name)
