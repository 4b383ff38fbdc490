"""What the names of files and folders say about splits."""

import re
from collections.abc import Iterable
from functools import lru_cache

from whatwhere.data.dataset import Split

_WORDS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "trainval": "train",  # Its validation part is listed again elsewhere, and that listing wins.
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def strictest(splits: Iterable[Split | None]) -> Split | None:
    """The split of an image that is given several: held out if any of them is."""
    given = set(splits)
    return "val" if "val" in given else "test" if "test" in given else "train" if "train" in given else None


def split_named(name: str) -> Split | None:
    """The split that a whole name stands for, as `valid` and `train2017` do."""
    return _WORDS.get(name.casefold().rstrip("0123456789_- "))


@lru_cache(maxsize=1024)
def split_mentioned(name: str) -> Split | None:
    """The one split among the words of a name, as in `instances_val2017` or `obj_train_data`."""
    splits = {_WORDS[word] for word in re.findall(r"[^\W\d_]+", name.casefold()) if word in _WORDS}
    return splits.pop() if len(splits) == 1 else None


@lru_cache(maxsize=1024)
def split_of_folders(names: tuple[str, ...]) -> Split | None:
    """The split of a file below these folders. Whole names outrank words, so `train/test_tubes` is for training."""
    return strictest(map(split_named, names)) or strictest(map(split_mentioned, names))
