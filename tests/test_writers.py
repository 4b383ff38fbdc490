"""Each format, read back by whatwhere and by the tools that detectors use."""

import gc
import json
import tracemalloc
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

import whatwhere
from whatwhere import Scene, WhatwhereError
from whatwhere.data.keypoints import point_array
from whatwhere.files import new_folder

pytestmark = pytest.mark.filterwarnings("ignore:OpenCV")

WRITERS = {"coco": whatwhere.write_coco, "yolo": whatwhere.write_yolo, "voc": whatwhere.write_voc}
SIZE = (40, 30)
LABELS = ["no", "../x", "<b>", "007", "1e3", "a: b # c", "é 猫 🐈", 'R&D "x"', "null"]
each_format = pytest.mark.parametrize("form", WRITERS)


def picture(*objects, caption=None):
    """Each object is a label and a box in pixels, and perhaps more fields."""
    made = [{"label": label, "box": np.divide(box, SIZE * 2).tolist(), **dict(*more)} for label, box, *more in objects]
    return Image.new("RGB", SIZE, "grey"), Scene(objects=made, caption=caption)


def by_supervision(form, out, split="train"):
    """For each image's name without its ending, the labels and the boxes as x, y, width, height in pixels."""
    from supervision import DetectionDataset

    if form == "coco":
        home = out if split == "train" else out / split
        data = DetectionDataset.from_coco(str(home / "images"), str(home / "annotations.json"))
    elif form == "yolo":
        data = DetectionDataset.from_yolo(
            *(str(out / name) for name in (f"images/{split}", f"labels/{split}", "data.yaml"))
        )
    else:
        data = DetectionDataset.from_pascal_voc(str(out / "JPEGImages"), str(out / "Annotations"))
    return {
        (out / path).stem: (
            [data.classes[number] for number in found.class_id],
            np.c_[found.xyxy[:, :2], found.xyxy[:, 2:] - found.xyxy[:, :2]],
        )
        for path, found in data.annotations.items()
    }


def in_pixels(scene, size):
    return np.reshape([obj.box for obj in scene.objects], (-1, 4)) * (size * 2)


def span(side):
    return st.integers(0, side - 2).flatmap(lambda start: st.tuples(st.just(start), st.integers(2, side - start)))


BOXES = st.builds(lambda across, down: (across[0], down[0], across[1], down[1]), span(SIZE[0]), span(SIZE[1]))


@each_format
@settings(max_examples=15)
@given(st.lists(st.lists(st.tuples(st.sampled_from(LABELS), BOXES), max_size=4, unique=True), min_size=1, max_size=3))
def test_every_reader_gets_the_same_labels_and_boxes(tmp_path_factory, form, layouts):
    out, items = tmp_path_factory.mktemp(form), [picture(*layout) for layout in layouts]
    WRITERS[form](items, out, LABELS)
    theirs, ours = by_supervision(form, out), whatwhere.read_dataset(out)
    assert (len(theirs), len(ours), ours.problems) == (len(items), len(items), [])
    for number, (_, scene) in enumerate(items):
        labels, boxes = theirs[f"{number:05d}"]
        assert labels == [obj.label for obj in scene.objects] == [obj.label for obj in ours[number].scene.objects]
        np.testing.assert_allclose(boxes, in_pixels(scene, SIZE), atol=1e-3)
        np.testing.assert_allclose(in_pixels(ours[number].scene, SIZE), in_pixels(scene, SIZE), atol=1e-3)
    if form == "coco":
        coco = COCO(out / "annotations.json")
        found = [
            [(coco.cats[a["category_id"]]["name"], tuple(a["bbox"])) for a in coco.imgToAnns[n]] for n in coco.imgs
        ]
        assert found == layouts


POSED = [
    picture(("cat", (2, 2, 20, 20), {"keypoints": {"left ear": (0.1, 0.2), "no": None}}), caption=["a\ncat", "<i>"]),
    picture(
        ("ball", (5, 5, 5, 5)), ("cat", (9, 2, 20, 20), {"keypoints": {"no": (0.5, 0.5), "right ear": (0.3, 0.1)}})
    ),
]


@each_format
def test_captions_are_read_back(tmp_path, form):
    WRITERS[form](POSED, tmp_path, ["ball", "cat"])
    data = whatwhere.read_dataset(tmp_path)
    assert [[" ".join(text.split()) for text in s.scene.captions] for s in data] == [["a cat", "<i>"], []]
    assert data.problems == []


def test_a_yolo_set_with_nothing_held_out_is_read_back_for_training(tmp_path):
    whatwhere.write_yolo(POSED, tmp_path, ["ball", "cat"])
    assert {sample.split for sample in whatwhere.read_dataset(tmp_path)} == {"train"}


@each_format
def test_keypoints_are_read_back_though_a_part_is_first_named_late(tmp_path, form):
    WRITERS[form](POSED, tmp_path, ["ball", "cat"])
    (first,), (ball, second) = (sample.scene.objects for sample in whatwhere.read_dataset(tmp_path))
    expected = [[(0.1, 0.2, 1), (0, 0, 0), (0, 0, 0)], [(0, 0, 0), (0.5, 0.5, 1), (0.3, 0.1, 1)]]
    np.testing.assert_allclose(point_array([first, second], ["left ear", "no", "right ear"]), expected, atol=1e-6)
    assert ball.keypoints is None


def test_voc_counts_pixels_from_one_and_holds_keypoints(tmp_path):
    whatwhere.write_voc(POSED, tmp_path, ["ball", "cat"])
    cat = ElementTree.parse(tmp_path / "Annotations/00000.xml").find("object")
    assert [end.text for end in cat.find("bndbox")] == ["3", "3", "22", "22"]
    assert [[field.text for field in point] for point in cat.iter("keypoint")] == [
        ["left ear", "4.000", "6.000"],
        ["no"],
        ["right ear"],
    ]
    assert (tmp_path / "ImageSets/Main/train.txt").read_text() == "00000\n00001\n"
    assert (tmp_path / "JPEGImages/00000.jpg").is_file()


def test_data_yaml_names_no_place_outside_its_folder(tmp_path):
    whatwhere.write_yolo(POSED, tmp_path, ["ball", "cat", *LABELS])
    assert yaml.safe_load((tmp_path / "data.yaml").read_text(encoding="ascii")) == {
        "train": "images/train",
        "val": "images/train",
        "nc": 11,
        "names": ["ball", "cat", *LABELS],
        "kpt_shape": [3, 3],
        "kpt_names": {1: ["left ear", "no", "right ear"]},
        "flip_idx": [2, 1, 0],
    }
    assert {len(line.split()) for line in (tmp_path / "labels/train/00001.txt").read_text().splitlines()} == {14}


@each_format
def test_samples_keep_their_splits_and_their_bytes_and_namesakes_stay_apart(tmp_path, toys, form):
    splits = ["train", "val", "test", "train", "val"]
    samples = [replace(s, split=split) for s, split in zip(whatwhere.read_dataset(toys), splits, strict=True)]
    for number, sample in enumerate(samples):
        (path := tmp_path / str(number) / ("a b.png", "A b.png")[number % 2]).parent.mkdir()
        path.write_bytes(sample.path.read_bytes())
        samples[number] = replace(sample, path=path)
    WRITERS[form]([picture(("disc", (1, 1, 9, 9))), *samples], tmp_path / "out", ["disc", "square"])
    data = whatwhere.read_dataset(tmp_path / "out")
    assert {s.digest: s.split for s in data if s.path.name.startswith("real_")} == {s.digest: s.split for s in samples}
    assert ([s.split for s in data if s.path.stem == "00000"], data.problems) == (["train"], [])


def test_a_turned_or_cropped_sample_is_saved_as_it_is_seen(tmp_path, toys):
    sample, exif = whatwhere.read_dataset(toys)[0], Image.Exif()
    exif[0x0112] = 6
    sample.image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    cut = replace(sample, crop=(0, 0, 20, 10), size=(20, 10))
    whatwhere.write_coco([replace(sample, path=tmp_path / "turned.png"), cut], tmp_path / "out", ["disc", "square"])
    for name, expected in (("real_turned.png", sample), ("real_00000.png", cut)):
        with Image.open(tmp_path / "out/images" / name) as image:
            assert (image.tobytes(), dict(image.getexif())) == (expected.image.tobytes(), {})


def test_an_image_may_be_painted_over_once_it_is_handed_in(tmp_path):
    def reused(image):
        for level in range(20):
            image.paste(level, (0, 0, 300, 300))
            yield image, Scene()

    whatwhere.write_coco(reused(Image.new("L", (300, 300))), tmp_path, ["a"])
    assert [s.image.getextrema() for s in whatwhere.read_dataset(tmp_path)] == [(n, n) for n in range(20)]


@each_format
def test_memory_does_not_grow_with_the_images(tmp_path, form):
    item, held = picture(*[("a", (1, 1, 5, 5))] * 20), []

    def items():
        for number in range(120):
            if number in (19, 119):
                gc.collect(1)
                held.append(tracemalloc.get_traced_memory()[0])
            yield item

    tracemalloc.start()
    try:
        WRITERS[form](items(), tmp_path, ["a"])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 150_000  # Holding the 2,000 annotations between takes 800,000.


@each_format
@pytest.mark.parametrize(
    ("second", "message"),
    [(picture(("dgo", (1, 1, 5, 5))), "Did you mean 'dog'"), ((picture()[0], Scene(objects=[{}])), "lacks a label")],
)
def test_a_fault_leaves_nothing(tmp_path, form, second, message):
    with pytest.raises(WhatwhereError, match=message):
        WRITERS[form]([picture(), second], tmp_path / "out", ["dog"])
    assert list(tmp_path.iterdir()) == []


def test_only_voc_refuses_a_control_character(tmp_path):
    items = [picture(("a\x1bb", (1, 1, 5, 5)))]
    with pytest.raises(WhatwhereError, match="XML cannot hold"):
        whatwhere.write_voc(items, tmp_path, ["a\x1bb"])
    whatwhere.write_coco(items, tmp_path, {7: "a\x1bb"})
    assert json.loads((tmp_path / "annotations.json").read_text())["categories"] == [{"id": 7, "name": "a\x1bb"}]


def test_a_users_folder_is_not_taken_for_a_leftover(tmp_path):
    (tmp_path / ".mine.partial").mkdir()
    with pytest.raises(WhatwhereError, match="not an empty folder"), new_folder(tmp_path):
        pass
    assert (tmp_path / ".mine.partial").is_dir()


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    def items():
        (tmp_path / "annotations.json").write_text("mine")
        yield picture()

    with pytest.raises(WhatwhereError, match="appeared while"):
        whatwhere.write_coco(items(), tmp_path, ["a"])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"annotations.json": "mine"}
