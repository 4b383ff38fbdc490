import json

import pytest

from whatwhere.errors import WhatwhereError

COLORS = ["gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow"]
SHAPES = ["cube", "cylinder", "sphere"]
CUBE = {"color": "red", "shape": "cube", "bbox": [10, 10, 20, 30]}
KEPT = [("red cube", 10, 10, 30, 40)]


def scene(*objects, name="a.png", **more):
    return {"image_filename": name, "objects": list(objects), "directions": {"right": [0.6, 0.8, 0]}} | more


def native(shape="sphere", centre=(340, 160), depth=10.5):
    """A large object at u = 2, v = -1, so that r = 3.45 * 0.7 * 16 = 38.64."""
    return {"color": "red", "shape": shape, "3d_coords": [2, 1, 0.7], "pixel_coords": [*centre, depth]}


@pytest.mark.parametrize(
    ("shape", "side", "above", "below"),
    [("sphere", 38.64, 38.64, 38.64), ("cube", 55.813, 55.813, 55.813), ("cylinder", 47.227, 57.167, 62.843)],
)
@pytest.mark.parametrize(
    ("size", "scale"), [((480, 320), 1), ((240, 160), 1 / 2), ((320, 240), 2 / 3), ((96, 96), 0.2), ((180, 240), 1 / 2)]
)
def test_boxes_are_derived_at_any_size(files, shape, side, above, below, size, scale):
    x, y = size[0] / 2 + 100 * scale, size[1] / 2
    files.images("a.png", size=size)
    files.json("scenes.json", scenes=[scene(native(shape, (x, y)))])
    [(label, *corners)] = files.boxes()["a.png"]
    expected = [x - side * scale, y - above * scale, x + side * scale, y + below * scale]
    assert (label, corners, files.faults()) == (f"red {shape}", pytest.approx(expected, abs=0.01), [])


def test_images_that_were_resized_after_rendering(files):
    files.json("scenes.json", scenes=[scene(native())])
    files.images("a.png", size=(240, 160))
    assert files.boxes() == {"a.png": [("red sphere", 150.68, 60.68, 189.32, 99.32)]}
    assert files.faults() == ["image size is not as declared"]
    files.images("a.png", size=(128, 128))
    with pytest.raises(WhatwhereError, match=r"render of 480x320, but that image is 128x128"):
        files.read()


def test_objects_run_from_back_to_front(files):
    files.images("a.png", size=(480, 320))
    files.json("a.json", **scene(native("cube", depth=10), CUBE | {"color": "blue"}, native("sphere", depth=11)))
    assert [obj.label for obj in files.read()[0].scene.objects] == ["red sphere", "red cube", "blue cube"]


@pytest.mark.parametrize("given", [".", "scenes/a.json", "all.json", "list.json"])
def test_combined_and_single_files_count_once(files, given):
    files.images("images/a.PNG")
    files.json("scenes/a.json", **scene(CUBE, name="C:\\renders\\a.jpg"))
    files.json("all.json", info={}, scenes=[scene(CUBE)])
    files.text("list.json", "\ufeff" + json.dumps([scene(CUBE)]))
    files.json("properties.json", shapes={}, colors={})
    files.text("questions/CLEVR_train_questions.json", "never opened")
    assert (files.boxes(given), files.faults(given)) == ({"images/a.PNG": KEPT}, [])
    assert files.read(given).attributes == {"color": COLORS, "shape": SHAPES}


@pytest.mark.parametrize(
    ("folder", "stated", "split"),
    [("test", "train", "test"), ("train", "new", "train"), (".", "valB", "val"), (".", "new", None), (".", [], None)],
)
def test_splits(files, folder, stated, split):
    files.images(f"{folder}/images/a.png")
    files.json(f"{folder}/scenes/a.json", **scene(CUBE, split=stated))
    assert files.splits() == {"a": split}


def test_other_values_extend_the_groups(files):
    files.images("a.png", "b.png")
    files.json("a.json", **scene(CUBE | {"color": " light cafe\u0301"}))
    files.json("b.json", **scene(CUBE | {"shape": "cone"}, name="b.png"))
    data = files.read()
    assert data.labels == {"light café cube": 1, "red cone": 1}
    assert data.attributes == {"color": [*COLORS, "light café"], "shape": [*SHAPES, "cone"]}


@pytest.mark.parametrize(
    ("obj", "fault"),
    [
        (CUBE, "duplicate box"),
        (CUBE | {"bbox": [10, 10, 0, 5]}, "box of zero size"),
        (CUBE | {"bbox": [110, 10, 5, 5]}, "box outside the image"),
        (CUBE | {"color": None}, "box without a label"),
        (CUBE | {"bbox": [1, 2, 3]}, "box without four finite numbers"),
        (CUBE | {"bbox": None}, "box without four finite numbers"),
        *(
            (native() | {"3d_coords": place}, "box without four finite numbers")
            for place in (None, [1, 2], ["x", 1, 1], [0, 1e308, 1], [0, 0, -9.4])
        ),
    ],
)
def test_one_bad_object(files, obj, fault):
    files.images("a.png")
    files.json("a.json", **scene(CUBE, obj))
    assert (files.boxes(), files.faults()) == ({"a.png": KEPT}, [fault])


def test_a_namesake_in_the_next_data_set_is_another_image(files):
    files.images("one/images/a.png", "one/images/unlisted.png", "two/images/b.png")
    files.json("one/scenes/all.json", scenes=[scene(), scene(CUBE, name="b.png")])
    assert files.boxes() == {"one/images/a.png": []}
    assert files.faults() == ["image not found", "image that no annotation file lists"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        *((bad, "scene 1 needs") for bad in (1, {"objects": []}, scene(1), scene() | {"objects": None})),
        (scene(CUBE | {"bbox": [0.1, 0.1, 0.2, 0.2]}), "look like fractions"),
    ],
)
def test_refused(files, second, message):
    files.images("a.png")
    files.json("all.json", scenes=[scene(), second])
    with pytest.raises(WhatwhereError, match=rf"all\.json .*{message}"):
        files.read()
