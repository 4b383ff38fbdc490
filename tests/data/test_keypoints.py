"""Keypoints in COCO, YOLO and LSP."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from scipy.io import savemat

from whatwhere import WhatwhereError
from whatwhere.data.formats import lsp
from whatwhere.data.formats.poses import COCO_PARTS
from whatwhere.data.spec import DataSpec

PARTS = ["nose", "left ear", "right ear"]
BOX = "0.5 0.5 0.8 0.8"


def coco(files, *annotations, name="keypoints.json", parts=PARTS, size=(100, 50)):
    files.json(
        name,
        images=[{"id": 1, "file_name": "a.png", "width": size[0], "height": size[1]}],
        categories=[{"id": 1, "name": "cat", "keypoints": parts}],
        annotations=[{"image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 30]} | one for one in annotations],
    )


def yolo(files, rows, config=None):
    files.images("images/a.png")
    files.text("labels/a.txt", "\n".join(rows))
    if config:
        files.text("data.yaml", config)


def mirrored(files):
    data = files.read()
    return DataSpec.of(data).with_keypoints(data).mirrored


@given(st.lists(st.tuples(st.integers(-9, 120), st.integers(1, 60), st.integers(0, 2)), min_size=2, max_size=2))
def test_coco_and_yolo_hide_what_is_occluded_missing_or_outside(new_files, drawn):
    joints, as_coco, as_yolo = [(20, 20, 2), *drawn], new_files(), new_files()
    as_coco.images("a.png")
    coco(as_coco, {"keypoints": [value for joint in joints for value in joint]})
    row = " ".join(f"{x / 100} {y / 50} {flag}" for x, y, flag in joints)
    yolo(as_yolo, [f"0 {BOX} {row}"], f"kpt_shape: [3, 3]\nkpt_names: {PARTS}")
    places = [(x, y) if flag == 2 and 0 <= x <= 100 and y <= 50 else None for x, y, flag in joints]
    assert as_coco.points() == as_yolo.points() == [dict(zip(PARTS, places, strict=True))]


@pytest.mark.parametrize(
    ("annotation", "points", "faults"),
    [
        ({"keypoints": [0] * 9, "num_keypoints": 0}, None, []),
        ({"keypoints": [20, 20, 2] * 3, "num_keypoints": 0}, None, []),
        ({"keypoints": [20, 20, 2]}, None, ["wrong number of keypoints"]),
        ({"keypoints": [20, 20, 1, 0, 0, 0, None, 5, 1]}, dict.fromkeys(PARTS) | {"nose": (20, 20)}, []),
    ],
)
def test_coco_annotations_as_they_come(files, annotation, points, faults):
    files.images("a.png")
    coco(files, annotation)
    assert (files.points(), files.faults()) == ([points], faults)


def test_poses_join_the_instances_that_they_overlap_most(files):
    files.images("a.png")
    files.coco("instances.json", {"a.png": [("dog", 10, 10, 30, 40), ("cat", 13, 10, 33, 40), ("cat", 9, 9, 30, 40)]})
    coco(files, {"keypoints": [20, 20, 2]}, {"bbox": [70, 0, 9, 9], "keypoints": [75, 5, 2]}, parts=["nose"])
    assert (files.points(), files.faults()) == ([None, None, {"nose": (20, 20)}], ["keypoints that fit no box"])


def test_a_coco_object_may_have_captions_and_no_box(files):
    files.images("a.png")
    coco(files, {"bbox": None, "keypoints": [20, 10, 2, 40, 20, 1], "caption": " a tabby "}, parts=None)
    assert (files.boxes(), files.points()) == ({"a.png": [("cat", 18, 8, 42, 22)]}, [{"0": (20, 10), "1": None}])
    assert files.read()[0].scene.objects[0].caption == ["a tabby"]


@pytest.mark.parametrize("parts", [["a", "a"], "nose", [""], [["a"]]])
def test_coco_part_names_must_differ(files, parts):
    files.images("a.png")
    coco(files, {}, parts=parts)
    with pytest.raises(WhatwhereError, match="a different name for each"):
        files.read()


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_points_turn_with_the_pixels(files, orientation):
    image, exif = Image.new("L", (100, 50)), Image.Exif()
    image.putpixel((20, 12), 255)
    exif[ExifTags.Base.Orientation] = orientation
    image.save(files.path("a.png"), exif=exif)
    coco(files, {"keypoints": [20.5, 12.5, 2]}, parts=["nose"])
    assert files.read()[0].image.getpixel(tuple(map(int, files.points()[0]["nose"]))) == 255


@pytest.mark.parametrize(
    ("row", "config"),
    [
        ("0.2 0.4 2 0 0 0", None),
        ("0.2 0.4 2 0.3 0.3 1 0.9", None),
        ("0.2 0.4 0 0", "task: pose"),
        ("0.2 0.4 -1 -1", "kpt_shape: [2, 2]\nflip_idx: null"),
        ("0.2 0.4 0.93 0.3 0.3 0.1 0.8", "kpt_shape: [2, 3]"),
    ],
)
def test_yolo_rows_with_flags_confidences_or_neither(files, row, config):
    yolo(files, [f"0 {BOX} {row}"], config)
    assert (files.points(), files.faults(), mirrored(files)) == ([{"0": (20, 20), "1": None}], [], [])


@pytest.mark.parametrize(
    ("config", "named"),
    [(None, True), ("names: [person]", True), ("names: [dog]", False), (f"nc: 1\nflip_idx: {[*range(17)]}", False)],
)
def test_17_unnamed_points_are_cocos_unless_the_yaml_speaks_against_it(files, config, named):
    yolo(files, [f"0 {BOX}" + " 0.5 0.5 2" * 17], config)
    assert files.read().keypoints == list(COCO_PARTS if named else map(str, range(17)))


def test_yolo_names_by_class_and_declared_pairs(files):
    config = "names: [cat, car]\nkpt_shape: [3, 3]\nflip_idx: [0, 2, 1]\nkpt_names: {0: [a, b, c], car: [d]}"
    yolo(files, [f"{n} {BOX}" + " 0.5 0.5 2" * 3 for n in (0, 1)] + ["0 0.5 0.5 0.1 0.1 0.5 0.5 2"], config)
    assert [points and list(points) for points in files.points()] == [["a", "b", "c"], ["d"], None]
    assert (files.faults(), mirrored(files)) == (["wrong number of keypoints"], [0, 1, 3, 2])


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("kpt_shape: 2", "'kpt_shape' to be"),
        ("kpt_shape: [2, 4]", "'kpt_shape' to be"),
        ("kpt_shape: [2, 3]\nflip_idx: [1, 2]", "'flip_idx' to list"),
        ("kpt_shape: [2, 3]\nflip_idx: [[1], x]", "'flip_idx' to list"),
        ("kpt_shape: [2, 3]\nkpt_names: [a, b, c]", "'kpt_names' to list"),
        ("kpt_shape: [2, 3]\nkpt_names: {0: [[a]]}", "'kpt_names' to list"),
        ("kpt_shape: [2, 3]", "looks like pixels"),
    ],
)
def test_a_bad_yolo_skeleton_says_why(files, config, cause):
    yolo(files, [f"0 {BOX} 20 20 2 30 30 2"], config)
    with pytest.raises(WhatwhereError, match=cause):
        files.read()


@given(
    st.integers(0, 2**31),
    st.sampled_from([1, 2, 3, 14]),
    st.sampled_from([(1, 2, 0), (2, 1, 0), (0, 1, 2)]),
    st.sampled_from([0, 1]),
)
def test_lsp_in_either_axis_order_and_sense_of_the_flag(new_files, seed, count, axes, visible):
    rng, files = np.random.default_rng(seed), new_files()
    places, hidden = rng.integers(2, 50, (count, 14, 2)), rng.permuted([np.arange(14) < 4] * count, axis=1)
    savemat(files.path("joints.mat"), {"joints": np.dstack([places, hidden ^ visible]).transpose(axes)})
    files.images(*(f"{at}/im{n + 1:04}.jpg" for n in range(count) for at in ("images", "visualized")))
    with mock.patch("whatwhere.data.formats.mat_files.in_processes", map):  # A process each would take minutes.
        assert files.points() == [
            {name: None if gone else tuple(place) for name, place, gone in zip(lsp.PARTS, *pose, strict=True)}
            for pose in zip(places.tolist(), hidden, strict=True)
        ]
        assert {sample.path.parent.name for sample in files.read()} == {"images"}


@pytest.mark.parametrize(
    ("numbers", "kept", "faults"),
    [((2, 5, 9), [2, 5], ["person without joints"]), ((2, 3), [2], ["person without joints", "image not found"])],
)
def test_lsp_rows_find_their_images(files, numbers, kept, faults):
    joints = np.zeros((14, 3, 3))
    joints[:3, :, :2] = np.array([[20, 10, 1], [40, 30, 1], [0, -16, 0]])[:, :, None]
    savemat(files.path("joints.mat"), {"joints": joints})
    files.images(*(f"im{n:05}.png" for n in numbers))
    assert files.boxes() == {f"im{n:05}.png": [("person", 18, 8, 42, 32)] for n in kept}
    assert files.faults()[:-1] == faults


@pytest.mark.parametrize("joints", [np.ones((16, 3, 2)), "text", {"a": 1}, np.ones((14, 3, 2, 2))])
def test_other_joints_are_refused(files, joints):
    savemat(files.path("joints.mat"), {"joints": joints})
    with pytest.raises(WhatwhereError, match="14x3xN or 3x14xN"):
        files.read()


def test_a_damaged_matlab_file_is_named(files):
    files.text("joints.mat", "not MATLAB")
    with pytest.raises(WhatwhereError, match=r"joints\.mat: unreadable MATLAB file"):
        files.read()
