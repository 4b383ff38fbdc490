"""Semantic Object Accuracy (Hinz, Heinrich and Wermter, 2020): recall over a list of captions for each class."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from whatwhere.data.coco_classes import COCO_LABELS
from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.reading.folder import lines_of, read_text
from whatwhere.data.reading.pickles import read_pickle
from whatwhere.errors import WhatwhereError
from whatwhere.evaluation.papers.coco_labels import coco_number
from whatwhere.evaluation.papers.sources import Prompt
from whatwhere.evaluation.section import figure
from whatwhere.scene import suggest
from whatwhere.text.words import words_of

_FORMS = "the authors' label_XX_name.pkl files, or text files such as dog.txt with a caption a line"


class Listed(NamedTuple):
    caption: str
    image_id: int | None


Lists = Mapping[str, Sequence[Listed]]


def _numbered(name: str) -> str | None:
    """The class of a name such as `label_04_plane`."""
    match = re.fullmatch(r"label_([0-7]\d)(_.*)?", name, re.IGNORECASE)
    return COCO_LABELS[int(match[1])] if match else None


def _entries(path: Path) -> list[Listed]:
    if path.suffix.lower() == ".txt":
        return [Listed(line, None) for line in lines_of(read_text(path))]
    rows = read_pickle(path)
    if not isinstance(rows, list) or not all(isinstance(r, dict) and isinstance(r.get("caption"), str) for r in rows):
        raise WhatwhereError(f"{path} is not a list of dictionaries that each have a caption. Give {_FORMS}.")
    ids = (str(row.get("image_id")) for row in rows)
    return [
        Listed(r["caption"], int(i) if re.fullmatch(r"\d{1,18}", i) else None) for r, i in zip(rows, ids, strict=True)
    ]


def read_lists(given: str | Path) -> Lists:
    """The captions for each class, from one file or a folder of them."""
    root, lists = Path(given).expanduser(), defaultdict[str, list[Listed]](list)
    for path in sorted(root.iterdir()) if root.is_dir() else [root]:
        if path.suffix.lower() in (".pkl", ".txt") and path.is_file() and not path.name.startswith("."):
            number = coco_number(_numbered(path.stem) or path.stem)
            if number is None:
                raise WhatwhereError(f"{path} is not named after a class of COCO. {suggest(path.stem, COCO_LABELS)}")
            lists[COCO_LABELS[number]] += _entries(path)
    if not any(lists.values()):
        raise WhatwhereError(f"There are no caption lists at {given}. Give a folder with {_FORMS}.")
    return lists


class Photos:
    """Finds the photo of a listed caption: by the id that ends its file's name, or else by the caption's words."""

    def __init__(self, data: Dataset) -> None:
        self._by_id, self._by_words = dict[int, Sample](), defaultdict[tuple[str, ...], list[Sample]](list)
        for sample in data:
            if digits := re.search(r"\d{1,18}$", sample.path.stem):
                self._by_id[int(digits[0])] = sample
            for words in {tuple(words_of(caption)) for caption in sample.scene.captions}:
                self._by_words[words].append(sample)

    def with_words(self, caption: str) -> list[Sample]:
        return self._by_words.get(tuple(words_of(caption)), [])

    def of(self, entry: Listed) -> Sample | None:
        """An id counts only if that photo has the caption, or none at all: other data sets have numbered files too."""
        worded, numbered = self.with_words(entry.caption), self._by_id.get(entry.image_id or -1)
        if numbered and (numbered in worded or not numbered.scene.captions):
            return numbered
        return worded[0] if worded else None


def drawn_from(lists: Lists, everything: Dataset) -> dict[str, list[Prompt]]:
    """A prompt for each caption, with its photo if the data has it. Those of training photos are left out."""
    photos = Photos(everything)
    found = {label: [Prompt(photos.of(entry), entry.caption) for entry in entries] for label, entries in lists.items()}
    return {label: [p for p in some if not p.sample or p.sample.split != "train"] for label, some in found.items()}


def stored_for(lists: Lists | None, pictures: Dataset) -> dict[str, list[Prompt]]:
    """The pictures in folders named `label_XX`, as the authors ask. Without those, the ones with listed captions."""
    prompts = defaultdict(list)
    for sample in pictures:
        if label := _numbered(sample.path.parent.name):
            prompts[label].append(Prompt(sample, None))
    if prompts or not lists:
        return prompts
    photos = Photos(pictures)
    for label, entries in lists.items():
        distinct = {tuple(words_of(entry.caption)): entry.caption for entry in entries}.values()
        prompts[label] = [Prompt(sample, caption) for caption in distinct for sample in photos.with_words(caption)]
    return prompts


def scores(rows: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """By class and by image. A class that was never found in a given box has an IoU of 0."""
    ranked = sorted(rows.values(), key=lambda row: -row["images"])
    counts, recalls, overlaps = (np.array([row[key] or 0 for row in ranked]) for key in ("images", "recall", "iou"))
    half, boxed = len(ranked) // 2, any(row["iou"] is not None for row in ranked)
    return {
        "soa_c": figure(recalls.mean()),
        "soa_i": figure(np.average(recalls, weights=counts)),
        "soa_c_top": figure(recalls[:half].mean()) if half else None,
        "soa_c_bottom": figure(recalls[half:].mean()) if half else None,
        "iou_c": figure(overlaps.mean()) if boxed else None,
        "iou_i": figure(np.average(overlaps, weights=counts)) if boxed else None,
        "labels": dict(rows),
    }
