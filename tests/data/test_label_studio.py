import contextlib
import json

import pytest

from whatwhere.errors import WhatwhereError

SIZE = {"original_width": 100, "original_height": 50}
BOX = {"x": 10, "y": 20, "width": 20, "height": 60, "rotation": 0, "rectanglelabels": ["cat"]}
DOG = BOX | {"rectanglelabels": ["dog"]}
CAT = [("cat", 10, 10, 30, 40)]


def annotation(*values, **fields):
    return {"result": [SIZE | {"id": f"r{index}", "value": value} for index, value in enumerate(values)]} | fields


def task(*annotations, image="/data/upload/1/0a1b2c3d-a.png", **fields):
    return {"id": 1, "data": {"image": image}, "annotations": annotations} | fields


def export(files, *tasks, image="a.png"):
    files.images(image)
    files.text("project.json", json.dumps(tasks))


@pytest.mark.parametrize("minimal", [False, True])
@pytest.mark.parametrize(
    ("value", "box"),
    [
        (BOX, (10, 10, 30, 40)),
        (BOX | {"x": 50, "rotation": 90}, (20, 10, 50, 30)),  # Clockwise about the first corner, in pixels.
        (BOX | {"y": 60, "rotation": 270}, (10, 10, 40, 30)),
        ({"points": [[10, 40], [20, 10], [40, 60]], "polygonlabels": ["cat"]}, (10, 5, 40, 30)),
        ({"vertices": [{"x": 10, "y": 40}, {"x": 40, "y": 10}], "vectorlabels": ["cat"]}, (10, 5, 40, 20)),
        ({"x": 50, "y": 50, "radiusX": 20, "radiusY": 20, "ellipselabels": ["cat"]}, (30, 15, 70, 35)),
        ({"x": 50, "y": 50, "radiusX": 20, "radiusY": 20, "rotation": 90, "ellipselabels": ["cat"]}, (40, 5, 60, 45)),
    ],
)
def test_every_shape_gives_its_box(files, minimal, value, box):
    export(
        files, {"image": "a.png", "annotation_id": 1, "label": [SIZE | value]} if minimal else task(annotation(value))
    )
    assert (files.boxes(), files.faults()) == ({"a.png": [("cat", *box)]}, [])


@pytest.mark.parametrize(
    ("address", "image"),
    [
        ("/data/upload/7/0a1b2c3d-a.png", "images/0a1b2c3d-a.png"),
        ("/data/upload/7/0a1b2c3d-a.png", "images/a.png"),
        ("/data/upload/0a1b2c3d-1111-2222-3333-444455556666-a.png", "a.png"),
        ("/data/upload/7/0a1b2c3d-mon_caf%C3%A9_1.png", "mon café (1).png"),
        ("/data/local-files/?d=pets%2Fday%202%2Fa.png", "day 2/a.png"),
        ("/data/local-files/?d=Users%5Cme%5Ca.png", "a.png"),
        ("https://example.invalid/pets/a%20b.png?signature=x/y.z", "a b.png"),
        ("s3://bucket/pets/a.png", "a.png"),
        ("100%25.png", "100%25.png"),
    ],
)
def test_addresses_lead_to_the_users_file(files, address, image):
    export(files, task(annotation(BOX), data={"note": "x", "photo": address}), image=image)
    assert files.boxes() == {image: CAT}


def test_a_rectangle_and_its_label_may_be_separate_results(files):
    plain = {key: BOX[key] for key in ("x", "y", "width", "height")}
    results = [{"id": "a", "value": plain}, {"id": "a", "value": plain | {"labels": ["cat"]}}]
    export(files, task({"result": [*results, {"value": {"choices": ["indoors"]}}, {"type": "relation"}]}))
    assert (files.boxes(), files.faults()) == ({"a.png": CAT}, [])


def test_keypoints_go_to_their_parent_or_else_to_the_box_around_them(files):
    nose, tail = ({"x": 20, "y": y, "width": 0.3, "keypointlabels": [name]} for name, y in (("nose", 40), ("tail", 60)))
    drawn = annotation(BOX, BOX | {"x": 50}, nose, tail)
    drawn["result"][3]["parentID"] = "r1"
    export(files, task(drawn))
    assert files.points() == [{"nose": (20, 20), "tail": None}, {"nose": None, "tail": (20, 30)}]


@pytest.mark.parametrize(
    "annotations",
    [
        [annotation(DOG), annotation(BOX)],
        [annotation(BOX, updated_at="2024-02"), annotation(DOG, updated_at="2024-01")],
        [annotation(BOX, ground_truth=True), annotation(DOG, updated_at="2024-01")],
    ],
)
def test_of_several_annotations_one_is_used(files, annotations):
    export(files, task(*annotations, annotation(DOG, was_cancelled=True), predictions=[annotation(DOG)]))
    assert (files.boxes(), files.faults()) == ({"a.png": CAT}, ["task with several annotations"])


@pytest.mark.parametrize(
    ("second", "kind", "kept"),
    [
        (task(annotation(DOG, was_cancelled=True)), "task that is cancelled or only predicted, left out", {}),
        (task(predictions=[annotation(DOG)]), "task that is cancelled or only predicted, left out", {}),
        (task(annotation({"rle": [1, 2], "brushlabels": ["dog"]})), "brush mask, not read", {}),
        (task(), "task without an annotation, kept as a background", {"b.png": []}),
    ],
)
def test_only_what_was_submitted_is_a_label(files, second, kind, kept):
    files.images("b.png")
    files.text("train.txt", "a.png\nb.png")
    export(files, task(annotation(BOX)), second | {"data": {"image": "b.png"}})
    assert (files.boxes(), files.faults()) == ({"a.png": CAT} | kept, [kind])


def test_pixels_are_refused(files):
    export(files, task(annotation(BOX | {"width": 320})))
    with pytest.raises(WhatwhereError, match=r"region r0, task 1.* looks like pixels.* percent"):
        files.read()


@pytest.mark.parametrize("value", [None, 0, 1e999, 10**400, "", "\ud800", [], [[]], [{}], {"a": 1}], ids=range(10))
def test_no_value_in_any_field_crashes(files, value):
    turned = BOX | {"rotation": 30}
    result = annotation(turned)["result"][0]
    tasks = [value, *(task() | {key: value} for key in task()), task(image=value), task({"result": value})]
    tasks += [task({"result": [result | {key: value}]}) for key in result]
    tasks += [task(annotation(turned | {key: value})) for key in (*BOX, "points", "radiusX", "parentID")]
    for changed in tasks:
        export(files, task(annotation(BOX), image="b.png"), changed)
        with contextlib.suppress(WhatwhereError):
            files.read()


def test_an_image_with_only_a_bitmask_is_no_background(files):
    files.images("b.png")
    export(files, task(annotation(BOX)), task(annotation({"bitmasklabels": ["cat"]}), image="b.png"))
    assert (files.boxes(), files.faults()) == ({"a.png": CAT}, ["brush mask, not read"])
