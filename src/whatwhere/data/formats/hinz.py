"""The pickled Multi-MNIST and COCO sets of Hinz et al. 2019, with StackGAN's text vectors and AttnGAN's captions."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whatwhere.data.coco_classes import COCO_LABELS
from whatwhere.data.dataset import Problem, Split
from whatwhere.data.reading.folder import Folder, malformed, parts_of
from whatwhere.data.reading.pickles import read_array, read_embeddings, read_pickle
from whatwhere.data.reading.records import PIXELS_FROM, RawBox, Record, corners_of_xywh, in_pixels
from whatwhere.data.reading.splits import split_named
from whatwhere.errors import WhatwhereError

_DIGITS = tuple("0123456789")
_NAMES, _BOXES, _LABELS = _REQUIRED = "filenames.pickle", "bboxes.pickle", "labels.pickle"
_VECTORS = "char-cnn-rnn-embeddings.pickle"
_CAPTIONS = "captions.pickle"
_MAIN_SET, *_OTHER_SETS = "normal", "split_digits", "bottom_half_empty"
_PADDING = -1


class _Captions(NamedTuple):
    """AttnGAN's `captions.pickle`."""

    path: Path
    ids: dict[Split | None, list[Any]]
    """Each split's captions as word ids, image after image."""
    words: list[str]


def read(folder: Folder) -> Iterator[Record]:
    """A record for each image of each folder that holds the three pickles. No other pickle is opened."""
    known: dict[Path, dict[str, Path]] = defaultdict(dict)
    for path in folder.files(".pickle"):
        known[path.parent][path.name.lower()] = path
    captions_in = cache(_read_captions)
    for parent, files in known.items():
        ours = {name: files[name] for name in (*_REQUIRED, _VECTORS) if name in files}
        if len(ours) < 2 or (folder.chosen and folder.chosen not in ours.values()):
            continue
        if missing := [name for name in _REQUIRED if name not in ours]:
            folder.problems.append(Problem("incomplete set of pickles", parent, f"{' and '.join(missing)} missing"))
        elif not folder.chosen and parent.name in _OTHER_SETS and parent.with_name(_MAIN_SET) in known:
            detail = f"{_MAIN_SET!r} is used; to use this one, give its train and test folders"
            folder.problems.append(Problem("other Multi-MNIST set left out", parent, detail))
        else:
            # In `train/normal` the split's name is one level up, and counts even from above the root.
            home = parent.parent if parent.name in (_MAIN_SET, *_OTHER_SETS) else parent
            split = split_named(home.name)
            texts = known.get(home.parent, {}).get(_CAPTIONS) if split else None
            yield from _records(folder, ours, split, captions_in(texts) if texts else None)


def _records(folder: Folder, files: dict[str, Path], split: Split | None, texts: _Captions | None) -> Iterator[Record]:
    names = _file_names(files[_NAMES])
    boxes = read_array(files[_BOXES], np.float64, ("images", "objects", "4"))
    labels = read_array(files[_LABELS], np.float64, ("images", "objects", "1 class number or 10 one-hot values"))
    vectors = read_embeddings(files[_VECTORS]) if _VECTORS in files else None
    for name, array in ((_BOXES, boxes), (_LABELS, labels), (_VECTORS, vectors)):
        if array is not None and len(array) != len(names):
            raise _mismatch(files[name], f"has {len(array):,} rows", files[_NAMES], len(names))
    _check_boxes(files[_BOXES], boxes)
    if labels.shape[1:] not in ((boxes.shape[1], 1), (boxes.shape[1], len(_DIGITS))):
        needed = f"1 class number or 10 one-hot values for each of an image's {boxes.shape[1]} boxes"
        raise malformed(files[_LABELS], f"has the shape {labels.shape}, but needs {needed}")
    digits = labels.shape[2] > 1
    classes: dict[float, str] = dict(enumerate(_DIGITS if digits else COCO_LABELS))
    ids = _hot(labels) if digits else labels[..., 0]
    captions = _by_image(texts, split, files[_NAMES], len(names)) if texts else [[]] * len(names)
    for index, (name, own_boxes, own_ids) in enumerate(zip(names, boxes.tolist(), ids.tolist(), strict=True)):
        objects = []
        for slot, (box, class_id) in enumerate(zip(own_boxes, own_ids, strict=True)):
            place = f"[{index}][{slot}], {name}"
            if box == [_PADDING] * 4:
                continue
            if class_id in classes:
                objects.append(RawBox(classes[class_id], corners_of_xywh(box), None, place))
            else:
                cause = "not one-hot" if digits else f"class {class_id:g}"
                folder.problems.append(Problem("unknown class", files[_LABELS], f"{place}, {cause}"))
        yield Record(
            files[_BOXES],
            ("/".join(["imgs", *parts_of(name)[-1:]]) if digits else name,),
            objects,
            fractions=True,
            captions=captions[index],
            split=split,
            text_vectors=None if vectors is None else vectors[index],
            nearby=digits,
        )


def _mismatch(path: Path, found: str, names: Path, count: int) -> WhatwhereError:
    return WhatwhereError(f"{path} {found}, but {names} lists {count:,} images. Use files that were made together.")


def _text(value: str | bytes) -> str:
    """Text as it was meant. Python 2's strings arrive as Latin-1, though most are UTF-8."""
    try:
        return (value.encode("latin1") if isinstance(value, str) else value).decode()
    except UnicodeError:
        return value if isinstance(value, str) else value.decode("latin1")


def _file_names(path: Path) -> list[str]:
    names = read_pickle(path)
    if not isinstance(names, list | tuple) or not all(isinstance(name, str | bytes) for name in names):
        raise malformed(path, "is not a list of file names")
    return [_text(name) for name in names]


def _check_boxes(path: Path, boxes: NDArray[np.float64]) -> None:
    if boxes.shape[2] != 4:
        raise malformed(path, f"has the shape {boxes.shape}, but a box is 4 numbers: x, y, width, height")
    sides = boxes[..., 2:]
    if len(large := np.argwhere((sides > PIXELS_FROM) & np.isfinite(sides))):
        image, slot, _ = large[0]
        raise in_pixels(f"{path}[{image}][{slot}]", boxes[image, slot].tolist(), "these")


def _hot(labels: NDArray[np.float64]) -> NDArray[Any]:
    """Which value of each vector is the 1 among zeros, or -1 if it is no such vector."""
    one_hot = (np.count_nonzero(labels, axis=2) == 1) & (labels.max(axis=2) == 1)
    return np.where(one_hot, labels.argmax(axis=2), -1)


def _read_captions(path: Path) -> _Captions:
    match read_pickle(path):
        case [list(train), list(test), dict(words), *_] if words and all(
            isinstance(words.get(index), str | bytes) for index in range(len(words))
        ):
            vocabulary = [_text(words[index]) for index in range(len(words))]
            return _Captions(path, {"train": train, "val": test, "test": test}, vocabulary)
    raise malformed(path, "is not AttnGAN's list of training captions, test captions and words by id from 0")


def read_vocabulary(path: str | Path) -> list[str]:
    """The words of AttnGAN's `captions.pickle`, by id. Id 0 is padding."""
    return _read_captions(Path(path)).words


def _by_image(texts: _Captions, split: Split | None, names: Path, count: int) -> list[list[str]]:
    """The captions of a split's images, each of which has as many as the next."""
    captions = texts.ids[split]
    if not captions or not count:
        return [[]] * count
    if len(captions) % count:
        raise _mismatch(texts.path, f"has {len(captions):,} {split} captions", names, count)
    words = dict(enumerate(texts.words))
    try:
        lines = [" ".join([words[word] for word in caption if word != 0]) for caption in captions]
    except (KeyError, TypeError, ValueError) as error:
        raise malformed(texts.path, f"has a caption that is not a list of word ids below {len(words):,}") from error
    each = len(lines) // count
    return [list(filter(None, lines[start : start + each])) for start in range(0, len(lines), each)]
