"""Public data sets as they were exported. They are not part of the project, so these tests skip without them."""

import shutil
from collections import Counter

import pytest
from PIL import Image

from whatwhere.data.formats.poses import COCO_PARTS
from whatwhere.data.holdout import resplit
from whatwhere.data.reading.api import read_dataset


@pytest.mark.parametrize(
    ("name", "splits", "objects", "labels", "captions", "problems"),
    [
        ("chess-roboflow-coco", {"train": 202, "val": 58, "test": 29}, 2870 - 1, 13, 0, {"duplicate box": 1}),
        ("bccd-voc", {"train": 205, "val": 87, "test": 72}, 4888 - 2, 3, 0, {"box of zero size": 2}),
        ("tiles-yolo", {"train": 262, "val": 90, "test": 80}, 445, 5, 0, {}),
        (
            "coco128-yolo",
            {"train": 128},
            929,
            71,
            0,
            {"image not found": 2, "split not found in the data set's folder": 1},
        ),
        ("coco", {"train": 130, "val": 128}, 2196 - 23, 80, 1290, {}),  # 23 are crowds.
        ("coco-val3k", {"val": 2874}, 26886 - 1, 80, 14377, {"box of zero size": 1}),
        ("clevr", {"train": 267 + 10, None: 10}, 1721 + 65 + 56, 24, 0, {"image not found": 990}),
        ("cub", {"train": 810, "test": 739}, 1549, 27, 9000, {}),
        ("lspet", {None: 2000}, 2000, 1, 0, {}),
        ("mpii", {"test": 5}, 5, 1, 0, {"image not found": 17372 - 5}),
    ],
)
def test_counts(unpack, name, splits, objects, labels, captions, problems):
    data = read_dataset(unpack(name))
    assert Counter(sample.split for sample in data) == splits
    assert (sum(data.labels.values()), len(data.labels)) == (objects, labels)
    assert sum(len(sample.scene.caption or []) for sample in data) == captions
    assert Counter(problem.kind for problem in data.problems) == problems
    assert data[0].image.mode == ("L" if name == "tiles-yolo" else "RGB")


def test_one_sample_exported_in_six_formats_agrees_with_itself(unpack):
    root = unpack("tool-exports") / "cvat-multi-format"
    data = read_dataset(root)
    assert (len(data), sum(data.labels.values())) == (8, 16)
    assert {problem.kind for problem in data.problems} == {"image not found"}
    exports = sorted((root / "gts").iterdir())
    assert len(exports) == 6
    for export in exports:
        alone = root.with_name(export.name)
        shutil.copytree(export, alone / "export")
        shutil.copytree(root / "images", alone / "images")
        assert boxes_of(read_dataset(alone)) == boxes_of(data), export.name
    assert boxes_of(read_dataset(root / "gts/labelme_format")) == boxes_of(data), "from the embedded images"


def boxes_of(data):
    """In whole pixels."""
    return {
        s.path.stem: sorted(
            (o.label, *(round(v * n) for v, n in zip(o.box, s.size * 2, strict=True))) for o in s.scene.objects
        )
        for s in data
    }


@pytest.mark.parametrize(
    ("name", "exports"),
    [
        ("clevr", {"CLEVR_v1.0": (267, 1721), "original-size": (10, 65), "generator-output": (10, 56)}),
        ("mpii", {"sample": (5, 5), "mpii_dataset.csv.gz": (5, 5)}),
        ("cub-crops", {".": (5902, 5902)}),
        (
            "tool-exports",
            {
                ".": (117, 360),
                "labelme/bbox_detection": (3, 9),
                "labelme/instance_segmentation": (3, 12),
                "labelme/primitives": (1, 7),
                "roboflow-coco": (2, 2),
            },
        ),
    ],
)
def test_each_export_with_images_loads(unpack, name, exports):
    root = unpack(name)
    read = {export: read_dataset(root / export) for export in exports}
    assert {export: (len(data), sum(data.labels.values())) for export, data in read.items()} == exports
    assert not any("__ignore__" in data.labels for data in read.values())


@pytest.mark.parametrize(
    ("export", "label", "box"),
    [
        ("data.json", "parasites", (0.378871, 0.717668, 0.038251, 0.045537)),  # Of the later of two annotations.
        ("data_obb.json", "Butterfly", (0.105371, 0.717854, 0.217012, 0.146936)),
        ("data_polygons.json", "Airplane", (0.6, 0.14876, 0.304587, 0.688705)),
    ],
)
def test_label_studio_exports_with_stand_in_images(unpack, export, label, box):
    root = unpack("tool-exports") / "label-studio"
    for number in (1, 2, 3):
        Image.new("RGB", (8, 8)).save(root / f"image{number}.png")
    first = read_dataset(root / export)[0].scene.objects[0]
    assert (first.label, first.box) == (label, pytest.approx(box, abs=1e-4))


def test_halved_clevr_has_the_boxes_of_the_original(unpack):
    root = unpack("clevr")
    halved = {sample.path.name: sample.scene.objects for sample in read_dataset(root / "CLEVR_v1.0")}
    for sample in read_dataset(root / "original-size"):
        expected = [(obj.label, pytest.approx(obj.box)) for obj in halved[sample.path.name]]
        assert [(obj.label, obj.box) for obj in sample.scene.objects] == expected


def test_pose_rows_without_a_yaml(unpack):
    data = read_dataset(unpack("tool-exports") / "yolo-pose")
    assert (len(data), data.labels, data.problems) == (100, {"0": 314}, [])
    assert data.keypoints == list(COCO_PARTS)


def test_coco_keypoints_go_to_the_right_people(unpack):
    root = unpack("coco") / "coco"
    alone, joined = (read_dataset(path) for path in (root / "annotations/person_keypoints_val2017.json", root))
    posed = [
        [(s.path, obj.box, obj.keypoints) for s in data if s.split == "val" for obj in s.scene.objects if obj.keypoints]
        for data in (alone, joined)
    ]
    assert posed[0] == posed[1] != []
    assert joined.keypoints == list(COCO_PARTS)


def test_no_held_out_bird_is_trained_on_as_a_crop(unpack):
    data = resplit(read_dataset(unpack("cub"), unpack("cub-crops")), 0.1)
    assert Counter(sample.split for sample in data) == {"train": 6705, "val": 746}
    assert len({(sample.path.stem, sample.split) for sample in data}) == len(data) - 762
