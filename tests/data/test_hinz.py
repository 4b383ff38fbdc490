"""The authors' own files are not at hand, so these are written in the layouts that their code loads."""

import pickle
import struct
from typing import ClassVar

import numpy as np
import pytest

from whatwhere.data.formats.hinz import COCO_LABELS, read_vocabulary
from whatwhere.errors import WhatwhereError

BOX, OTHER, PAD = [0.125, 0.25, 0.25, 0.5], [0.5, 0.0, 0.5, 0.5], [-1] * 4
PIXELS, OTHER_PIXELS = (12.5, 12.5, 37.5, 37.5), (50, 0, 100, 25)
VECTORS = "char-CNN-RNN-embeddings"
WORDS = dict(enumerate(["<end>", "a", "dog", "café"]))


class Python2(pickle._Pickler):
    """Writes text and bytes as Python 2's `str`, and NumPy's modules under their names of that time."""

    def save_string(self, value):
        data = value.encode() if isinstance(value, str) else value
        self.write(b"T" + struct.pack("<i", len(data)) + data if self.bin else b"S" + repr(data)[1:].encode() + b"\n")

    def save_global(self, value, name=None):
        self.write(f"c{value.__module__.replace('_core', 'core')}\n{value.__name__}\n".encode())

    dispatch: ClassVar = pickle._Pickler.dispatch | {str: save_string, bytes: save_string}


def dump(files, folder, pickler=Python2, protocol=2, **contents):
    for name, value in contents.items():
        if value is not None:
            with files.path(f"{folder}/{name}.pickle").open("wb") as file:
                pickler(file, protocol).dump(value)


def coco(files, folder="train", images="train/train2014", **changes):
    """Two images: one with a person and a toothbrush, and one that is all padding."""
    names = [f"COCO_{images.rpartition('/')[2]}_{index}" for index in range(2)]
    files.images(*(f"{images}/{name}.jpg" for name in names))
    boxes = np.array([[BOX, OTHER, PAD], [PAD] * 3], np.float32)
    labels = np.array([[0, 79, -1], [-1] * 3])[..., None]
    dump(files, folder, **{"filenames": names, "bboxes": boxes, "labels": labels} | changes)


def digits(files, folder, shown=(3, 0), image="0.png", **changes):
    files.images(f"{folder}/imgs/{image}", mode="L")
    contents = {"filenames": [f"/home/x/{image}"], "bboxes": [[BOX, OTHER]], "labels": [list(np.eye(10)[list(shown)])]}
    dump(files, folder, **contents | changes)


def test_coco_labels():
    assert len(set(COCO_LABELS)) == 80
    assert [COCO_LABELS[i] for i in (0, 11, 52, 79)] == ["person", "stop sign", "hot dog", "toothbrush"]


@pytest.mark.parametrize(("pickler", "protocol"), [(Python2, 0), (Python2, 2), (pickle.Pickler, 5)])
@pytest.mark.parametrize("given", [".", "train", "train/normal", "train/normal/labels.pickle"])
def test_multi_mnist(files, pickler, protocol, given):
    digits(files, "train/normal", image="café 缺.png", pickler=pickler, protocol=protocol)
    assert files.boxes(given) == {"train/normal/imgs/café 缺.png": [("3", *PIXELS), ("0", *OTHER_PIXELS)]}
    data = files.read(given)
    assert (data[0].split, data[0].image.mode, data.problems, data.attributes) == ("train", "L", [], {})


def test_the_three_multi_mnist_sets_are_not_mixed(files):
    for digit, name in enumerate(["normal", "split_digits", "bottom_half_empty"]):
        digits(files, f"train/{name}", (digit, digit))
        digits(files, f"test/{name}", (digit, digit))
    assert (files.read().labels, files.faults()) == ({"0": 4}, ["other Multi-MNIST set left out"] * 4)
    data = files.read("train/split_digits", "test/split_digits")
    assert (data.labels, [sample.split for sample in data], data.problems) == ({"1": 4}, ["train", "test"], [])
    files.path("train/normal/imgs/0.png").rename(files.path("train/normal/imgs/1.png"))
    assert list(files.boxes()) == ["test/normal/imgs/0.png"] and "image not found" in files.faults()


@pytest.mark.parametrize("above", ["{}/", "images/", ""])
def test_coco_with_its_splits(files, above):
    coco(files, "train", above.format("train") + "train2014")
    coco(files, "test", above.format("test") + "val2014")
    assert list(files.boxes().values()) == [[("person", *PIXELS), ("toothbrush", *OTHER_PIXELS)], []] * 2
    assert files.splits() == {
        f"COCO_{name}2014_{i}": split for name, split in [("train", "train"), ("val", "test")] for i in range(2)
    }
    assert files.faults() == []


def test_text_of_stackgan_and_attngan_is_joined_by_image(files):
    vectors = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    for split, images, offset in [("train", "train2014", 0), ("test", "val2014", 100)]:
        coco(files, f"MS-COCO/{split}", f"MS-COCO/{split}/{images}", **{VECTORS: list(vectors + offset)})
        coco(files, f"coco/coco/{split}", f"MS-COCO/{split}/{images}")
    dump(files, "coco/coco", captions=[[[1, 2], [2], [3, 0], []], [[2, 2], [1, 3]], WORDS, {}])
    data = files.read()
    assert [sample.scene.caption for sample in data] == [["dog dog"], ["a café"], ["a dog", "dog"], ["café"]]
    assert [sample.text_vectors.tolist() for sample in data] == [*(vectors + 100).tolist(), *vectors.tolist()]
    assert (data.labels, data.problems) == ({"person": 2, "toothbrush": 2}, [])
    assert data[0] == files.read()[0] and "vectors" not in repr(data[0])
    assert read_vocabulary(files.root / "coco/coco/captions.pickle") == ["<end>", "a", "dog", "café"]


@pytest.mark.parametrize(
    ("box", "label", "kept", "faults"),
    [
        ([0.5, -0.25, 0.75, 0.75], 2, [("car", *OTHER_PIXELS)], []),
        (PAD, 80, [], []),
        (BOX, 0, [], ["duplicate box"]),
        ([0.5, 0.5, 0, 0.25], 2, [], ["box of zero size"]),
        ([1.25, 0.5, 0.25, 0.25], 2, [], ["box outside the image"]),
        ([np.nan, 0.5, np.inf, 0.25], 2, [], ["box without four finite numbers"]),
        *((OTHER, label, [], ["unknown class"]) for label in (80, -1, 1.5, np.nan)),
    ],
)
def test_one_bad_box(files, box, label, kept, faults):
    coco(files, filenames=["COCO_train2014_0"], bboxes=[[box, BOX]], labels=[[[label], [0]]])
    files.path("train/train2014/COCO_train2014_1.jpg").unlink()
    assert (*files.boxes().values(), files.faults()) == ([*kept, ("person", *PIXELS)], faults)


@pytest.mark.parametrize("vector", [[0] * 10, [1] * 10, [np.nan] + [0] * 9])
def test_a_label_that_is_not_one_hot(files, vector):
    digits(files, ".", labels=[[vector, np.eye(10)[7]]])
    assert (files.read().labels, files.faults(), files.splits()) == ({"7": 1}, ["unknown class"], {"0": None})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"filenames": ["a"]}, r"bboxes\.pickle has 2 rows, but .*filenames\.pickle lists 1 "),
        ({"labels": np.zeros((3, 3, 1))}, r"labels\.pickle has 3 rows"),
        ({VECTORS: np.zeros((1, 5, 4))}, r"embeddings\.pickle has 1 rows"),
        ({"filenames": {"a": 1}}, "is not a list of file names"),
        ({"filenames": [1, 2]}, "is not a list of file names"),
        ({"bboxes": np.zeros((2, 4))}, r"bboxes\.pickle holds the shape \(2, 4\)"),
        ({"bboxes": np.zeros((2, 3, 5))}, "a box is 4 numbers"),
        ({"bboxes": [[BOX], [BOX, BOX]]}, "rows of different lengths"),
        ({"bboxes": [[BOX] * 3, [BOX, BOX, [5, 5, 20, 30]]]}, r"bboxes\.pickle\[1\]\[2\]: 5 5 20 30 looks like pixels"),
        ({"labels": np.zeros((2, 2, 1))}, r"labels\.pickle has the shape \(2, 2, 1\)"),
        ({"labels": np.zeros((2, 3, 7))}, "1 class number or 10 one-hot values"),
        ({"labels": [print]}, r"labels\.pickle holds a reference to the code"),
        ({"labels": None}, r"holds no annotations .*labels\.pickle missing"),
    ],
)
def test_files_that_do_not_fit(files, changes, message):
    coco(files, **changes)
    with pytest.raises(WhatwhereError, match=message):
        files.read()


@pytest.mark.parametrize(
    ("captions", "message"),
    [
        ([[[1]] * 3, [], WORDS, {}], "has 3 train captions, but .* lists 2 images"),
        *(
            ([[[1], caption], [], WORDS, {}], "not a list of word ids below 4")
            for caption in ([4], [-1], "a", 1, [[1]])
        ),
        ([[], [], {1: "a"}, {}], "is not AttnGAN's"),
        ({"a": 1}, "is not AttnGAN's"),
    ],
)
def test_captions_that_do_not_fit(files, captions, message):
    coco(files)
    dump(files, ".", captions=captions)
    with pytest.raises(WhatwhereError, match=rf"captions\.pickle .*{message}"):
        files.read()


def test_text_vectors_of_two_sizes(files):
    coco(files, **{VECTORS: np.zeros((2, 5, 4))})
    coco(files, "test", "test/val2014", **{VECTORS: np.zeros((2, 5, 3))})
    with pytest.raises(WhatwhereError, match=r"differ in size: 3 for .* and 4 for"):
        files.read()


def test_unrelated_pickles_are_not_opened(files):
    coco(files)
    for name in ("train/class_info.pickle", "model.pkl", "other/labels.pickle", "other/captions.pickle"):
        files.text(name, "not a pickle")
    assert (len(files.read()), files.faults()) == (2, [])
