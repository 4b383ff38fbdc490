import base64
import contextlib
import json

import pytest

from whatwhere.errors import WhatwhereError


def shape(kind, *points, label="cat", group=None):
    return {"label": label, "shape_type": kind, "points": points, "group_id": group}


def point(name, x, y, group=None):
    return shape("point", (x, y), label=name, group=group)


def draw(files, *shapes, name="a"):
    files.images(f"{name}.png")
    files.json(f"{name}.json", imagePath=f"{name}.png", imageData=None, shapes=shapes)


BOX = shape("rectangle", (10, 10), (30, 40))


@pytest.mark.parametrize(
    ("drawn", "box"),
    [
        (shape("rectangle", (30, 40), (10, 10)), (10, 10, 30, 40)),
        (shape("rectangle", (10, 10), (30, 10), (30, 40), (10, 40)), (10, 10, 30, 40)),
        (shape("circle", (20, 20), (23, 24)), (15, 15, 25, 25)),
        (shape("polygon", (10, 20), (20, 5), (40, 30)), (10, 5, 40, 30)),
        (shape(None, (10, 20), (20, 5), (40, 30)), (10, 5, 40, 30)),
        (shape("line", (40, 5), (10, 30)), (10, 5, 40, 30)),
        (shape("linestrip", (10, 20), (20, 5), (40, 30)), (10, 5, 40, 30)),
        (shape("mask", (10, 10), (30, 40)), (10, 10, 30, 40)),
    ],
)
def test_every_primitive_gives_its_box(files, drawn, box):
    draw(files, drawn, BOX | {"label": "__ignore__"})
    assert (files.boxes(), files.faults()) == ({"a.png": [("cat", *box)]}, [])


def test_pieces_of_one_group_and_label_are_one_object(files):
    far = shape("polygon", (60, 5), (70, 5), (70, 20), group=0)
    draw(files, BOX | {"group_id": 0}, far, far | {"label": 7}, far | {"group_id": 1})
    assert files.boxes()["a.png"] == [("cat", 10, 5, 70, 40), ("7", 60, 5, 70, 20), ("cat", 60, 5, 70, 20)]


def test_points_go_to_their_group_or_else_to_the_box_around_them(files):
    other = shape("rectangle", (50, 10), (70, 40), group=1)
    draw(files, BOX, other, point("nose", 20, 20), point("tail", 25, 25, group=1))
    draw(files, BOX, point("ear", 11, 12), name="b")
    hidden = dict.fromkeys(["nose", "tail", "ear"])
    assert files.points() == [hidden | {"nose": (20, 20)}, hidden | {"tail": (25, 25)}, hidden | {"ear": (11, 12)}]
    assert files.faults() == []


@pytest.mark.parametrize("group", [None, 3])
def test_a_pose_without_a_box_gets_one(files, group):
    draw(files, point("nose", 10, 10, group), point("tail", 30, 20, group))
    assert files.boxes() == {"a.png": [("object", 8, 8, 32, 22)]}
    assert files.points() == [{"nose": (10, 10), "tail": (30, 20)}]


def test_points_that_are_no_keypoints_are_reported(files):
    dots = point("far", 90, 5), point("both", 28, 20), point("dot", 12, 12), point("dot", 14, 14)
    draw(files, BOX, shape("rectangle", (25, 10), (50, 40)), *dots)
    assert files.points() == [None, None]
    assert [(problem.kind, problem.detail) for problem in files.read().problems] == [
        ("point that belongs to no one box", "far, shapes[2]"),
        ("point that belongs to no one box", "both, shapes[3]"),
        ("point without a name of its own in its box", "dot, shapes[4]"),
        ("point without a name of its own in its box", "dot, shapes[5]"),
    ]


def test_the_embedded_image_is_used_only_where_the_file_is_absent(files):
    files.images("../source.png", size=(60, 50))
    embedded = base64.b64encode(files.path("../source.png").read_bytes()).decode()
    files.images("b.png")
    for name, path, data in (("a", "../source.png", embedded), ("b", "b.png", embedded), ("c", "c.png", "AAAA")):
        files.json(f"{name}.json", imagePath=path, imageData=data, shapes=[BOX])
    assert [(sample.path.name, sample.image.size) for sample in files.read()] == [
        ("a.json", (60, 50)),
        ("b.png", (100, 50)),
    ]
    assert (files.boxes("a.json"), files.faults()) == ({"a.json": [("cat", 10, 10, 30, 40)]}, ["unreadable image"])


@pytest.mark.parametrize("value", [None, True, 10**400, "", "\ud800", [], [[]], [[1, None]], {"a": 1}], ids=range(9))
def test_no_value_in_any_field_crashes(files, value):
    sound = {"imagePath": "a.png", "imageData": None, "imageWidth": 100, "shapes": [BOX]}
    files.images("a.png")
    changed = [{"shapes": [BOX, drawn | {key: value}]} for drawn in (BOX, point("a", 11, 11)) for key in BOX]
    for change in [*({key: value} for key in sound), *changed]:
        files.text("a.json", json.dumps(sound | change))
        with contextlib.suppress(WhatwhereError):
            files.read()
