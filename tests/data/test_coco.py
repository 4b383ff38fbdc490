import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

from whatwhere.data.writers.coco import write_coco
from whatwhere.errors import WhatwhereError
from whatwhere.scene import Scene

CAT = [("cat", 10, 10, 30, 40)]
DOG = [("dog", 50, 0, 100, 25)]
IMAGES = [{"id": 1, "file_name": "a.png"}]
CATEGORIES = [{"id": 1, "name": "cat"}]
ANNOTATION = {"id": 5, "image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 30]}


def one_image(files, annotations, images=IMAGES, categories=CATEGORIES):
    files.images("a.png")
    files.json("annotations.json", images=images, categories=categories, annotations=annotations)


def test_roboflow_layout_with_the_same_names_in_each_split(files):
    files.images("train/a.png", "valid/a.png")
    files.coco("train/_annotations.coco.json", {"a.png": CAT})
    files.coco("valid/_annotations.coco.json", {"a.png": DOG})
    assert files.boxes() == {"train/a.png": CAT, "valid/a.png": DOG}
    assert [sample.split for sample in files.read()] == ["train", "val"]
    assert files.splits("valid/_annotations.coco.json") == {"a": "val"}


def test_official_layout_with_the_same_names_in_each_split(files):
    files.images("train2017/a.png", "val2017/a.png")
    files.coco("annotations/instances_train2017.json", {"a.png": CAT})
    files.coco("annotations/instances_val2017.json", {"a.png": DOG})
    assert files.boxes() == {"train2017/a.png": CAT, "val2017/a.png": DOG}
    assert files.boxes("annotations/instances_val2017.json") == {"val2017/a.png": DOG}
    assert files.read("annotations/instances_val2017.json").name == "pets"


def test_instances_captions_and_keypoints_are_joined(files):
    files.images("val2017/a.png")
    files.coco("annotations/instances_val2017.json", {"a.png": [("person", 10, 10, 30, 40), *DOG], "gone.png": []})
    images = [*IMAGES, {"id": 2, "file_name": "gone.png"}]
    captions = [{"id": i, "image_id": 1, "caption": text} for i, text in enumerate([" A dog.\n", "<b>", " "])]
    files.json("annotations/captions_val2017.json", images=images, annotations=captions)
    files.json(
        "annotations/a_keypoints_val2017.json",
        images=images,
        categories=[{"id": 1, "name": "person", "keypoints": ["nose"]}],
        annotations=[ANNOTATION | {"bbox": [11, 9, 20, 30], "keypoints": [0, 0, 0], "num_keypoints": 0}],
    )
    assert files.boxes() == {"val2017/a.png": [("person", 10, 10, 30, 40), *DOG]}
    assert files.faults() == ["image not found"]
    assert files.read(".", ".")[0].scene.caption == ["A dog.", "<b>"]
    assert files.boxes("annotations/a_keypoints_val2017.json") == {"val2017/a.png": [("person", 11, 9, 31, 39)]}


def test_split_files_beside_a_file_of_all_images(files):
    files.images("val2014/a.png", "val2014/b.png")
    files.coco("all.json", {"a.png": CAT, "b.png": DOG})
    files.coco("train.json", {"a.png": CAT})
    files.coco("test.json", {"b.png": DOG})
    assert (files.splits(), files.faults()) == ({"a": "train", "b": "test"}, [])
    assert files.read().labels == {"cat": 1, "dog": 1}


@pytest.mark.parametrize(("given", "used"), [(0, 0), (90, 90), ("x", "x"), (7, "7"), (7, 7.0), (2**60 + 1, 2**60 + 1)])
def test_ids_of_any_kind(files, given, used):
    categories = [{"id": 2**60, "name": "pets", "supercategory": "none"}, {"id": given, "name": "cat"}]
    annotation = ANNOTATION | {"image_id": used, "category_id": used}
    one_image(files, [annotation], [{"id": given, "file_name": "a.png"}], categories)
    assert (files.boxes(), files.read().labels, files.faults()) == ({"a.png": CAT}, {"cat": 1}, [])


@pytest.mark.parametrize(("flag", "count"), [(1, 0), (True, 0), ("1", 0), (0, 1), ("0", 1), (None, 1)])
def test_crowds_are_not_objects(files, flag, count):
    one_image(files, [ANNOTATION | {"iscrowd": flag}, ANNOTATION | {"bbox": [50, 10, 20, 30]}])
    assert (len(files.boxes()["a.png"]), files.faults()) == (count + 1, [])


@pytest.mark.parametrize(
    "change",
    [
        {"bbox": ["10", "10", "20", "30.0"]},
        {"bbox": [30, 40, -20, -30]},
        {"bbox": [], "segmentation": [[10, 10, 20, 15, 12, 20], [30, 40, 25, 35, 22, 38]]},
    ],
)
def test_other_ways_to_give_a_box(files, change):
    one_image(files, [ANNOTATION | change])
    assert files.boxes() == {"a.png": CAT}


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"image_id": 9}, "annotation of an unlisted image"),
        ({"category_id": 9}, "unknown class"),
        ({"bbox": None}, "box without four finite numbers"),
        ({"bbox": [1, 2, 3]}, "box without four finite numbers"),
        ({"bbox": [1, 2, None, "x"]}, "box without four finite numbers"),
    ],
)
def test_a_bad_annotation_is_reported_by_its_id(files, change, kind):
    one_image(files, [ANNOTATION | {"id": 77} | change, ANNOTATION])
    (problem,) = files.read().problems
    assert (files.boxes(), problem.kind) == ({"a.png": CAT}, kind)
    assert "annotation 77" in problem.detail


def test_problems_have_their_lines_where_the_file_has_any(files):
    files.images("a.png")
    images, annotations = [*IMAGES, {"id": 2, "file_name": "b.png"}], [ANNOTATION, ANNOTATION | {"bbox": [1, 1, 0, 0]}]
    text = json.dumps({"images": images, "categories": CATEGORIES, "annotations": annotations}, indent=1)
    files.text("annotations.json", text)
    named = {problem.kind: text.split("\n")[problem.line - 1 :] for problem in files.read().problems}
    assert named["image not found"][0].strip() == '"file_name": "b.png"'
    assert "".join(named["box of zero size"]).count("image_id") == 1 == named["box of zero size"][0].count("image_id")


def test_an_unlisted_image_is_reported_and_not_taken_for_a_background(files):
    one_image(files, [ANNOTATION])
    files.images("b.png")
    assert (list(files.boxes()), files.faults()) == (["a.png"], ["image that no annotation file lists"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"images": [', "is not valid JSON .*line 1"),
        ("", "is not valid JSON"),
        pytest.param("[" * 100_000, "is not valid JSON", id="deep"),
        (b'{"a": "caf\xe9"}', "is not UTF-8"),
        ('{"annotations": [], "categories": []}', "has no 'images' list"),
        ('{"images": [1], "annotations": []}', "is not COCO: 'images' must be a list of objects"),
        ('{"images": [{"id": 1}], "annotations": []}', r"is not COCO: images\[0\] needs 'id' and 'file_name'"),
        (json.dumps({"images": [*IMAGES, {"id": 1, "file_name": "b"}], "annotations": []}), "gives the id 1 to two"),
    ],
)
def test_a_malformed_file_is_named_with_the_cause(files, text, cause):
    files.text("annotations.json", text)
    with pytest.raises(WhatwhereError, match=rf"annotations\.json {cause}.*Repair it"):
        files.read()


@pytest.mark.parametrize(
    "value", [None, True, -1, 10**400, "", "\0", "\ud800", "x" * 300, [], [[]], {"a": 1}], ids=range(11)
)
def test_no_value_in_any_field_crashes(files, value):
    files.images("a.png")
    image = IMAGES[0] | {"width": 100, "height": 50}
    annotation = ANNOTATION | {"iscrowd": 0, "segmentation": [], "caption": "a"}
    sound = {"images": image, "categories": CATEGORIES[0] | {"keypoints": []}, "annotations": annotation}
    for section, entry in sound.items():
        for changed in (value, *([entry | {key: value}] for key in entry)):
            document = {name: [first] for name, first in sound.items()} | {section: changed}
            files.text("annotations.json", json.dumps(document))
            with contextlib.suppress(WhatwhereError):
                files.read()


def test_pycocotools_reads_what_is_written(tmp_path):
    scene = Scene(objects=[{"label": "缺陷", "box": [0.1, 0.2, 0.2, 0.6]}, {"label": "3", "box": [0, 0, 1, 1]}])
    items = [(Image.new("RGB", (100, 50), "red"), scene), (Image.new("L", (8, 8)), Scene())]
    write_coco(iter(items), tmp_path / "out", ["3", "unused", "缺陷"], "Drawn")
    coco = COCO(tmp_path / "out/annotations.json")
    assert coco.dataset["info"]["description"] == "Drawn"
    assert [category["name"] for category in coco.loadCats([1, 2, 3])] == ["3", "unused", "缺陷"]
    first, second = coco.loadImgs(coco.getImgIds())
    assert (first["file_name"], first["width"], first["height"]) == ("00000.png", 100, 50)
    assert Image.open(tmp_path / "out/images" / first["file_name"]).getpixel((0, 0)) == (255, 0, 0)
    found = coco.loadAnns(coco.getAnnIds(imgIds=first["id"], iscrowd=False))
    assert [(a["category_id"], a["bbox"], a["area"]) for a in found] == [
        (3, [10, 10, 20, 30], 600),
        (1, [0, 0, 100, 50], 5000),
    ]
    assert coco.getAnnIds(imgIds=second["id"]) == []


def test_the_writer_never_overwrites(files):
    files.text("notes.txt", "mine")
    with pytest.raises(WhatwhereError, match="already exists"):
        write_coco([], files.root, [])
    assert [path.name for path in files.root.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("obj", "cause"), [({"label": "cat"}, "lacks a label or a box"), ({"label": "cot", "box": [0, 0, 1, 1]}, "'cat'")]
)
def test_a_failed_write_leaves_nothing(tmp_path, obj, cause):
    with pytest.raises(WhatwhereError, match=cause):
        write_coco([(Image.new("L", (8, 8)), Scene(objects=[obj]))], tmp_path / "out", ["cat"])
    assert list(tmp_path.iterdir()) == []


starts, lengths, sides = st.floats(0, 0.9), st.floats(0.1, 0.55), st.integers(16, 70)


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(st.lists(st.tuples(starts, starts, lengths, lengths), max_size=5), st.tuples(sides, sides))
def test_what_is_written_reads_back(new_files, boxes, size):
    files = new_files()
    scene = Scene(objects=[{"label": index, "box": box} for index, box in enumerate(boxes)])
    write_coco([(Image.new("L", size), scene)], files.root, "01234")
    (sample,) = data = files.read()
    assert (data.problems, sample.size, sample.split) == ([], size, None)
    assert [(obj.label, obj.box) for obj in sample.scene.objects] == [
        (obj.label, pytest.approx(obj.box, abs=1e-6)) for obj in scene.objects
    ]


def test_an_image_whose_objects_are_not_given_is_no_background(files):
    files.images("b.png", "c.png")
    crowd = ANNOTATION | {"image_id": 2, "iscrowd": 1}
    one_image(files, [ANNOTATION, ANNOTATION | {"iscrowd": 1}, crowd], [*IMAGES, {"id": 2, "file_name": "b.png"}])
    files.json("image_info_unlabeled.json", images=[{"id": 3, "file_name": "c.png"}, *IMAGES], categories=CATEGORIES)
    assert files.boxes() == {"a.png": CAT}
    assert sorted(files.faults()) == [
        "image with only a crowd, left out",
        "list of images without annotations, left out",
    ]


def test_a_panoptic_file_gives_its_things(files):
    segments = [{"id": 7, "category_id": kind, "bbox": [10, 10, 20, 30], "iscrowd": 0} for kind in (1, 2)]
    categories = [{"id": 1, "name": "cat", "isthing": 1}, {"id": 2, "name": "sky", "isthing": 0}]
    one_image(files, [{"image_id": 1, "file_name": "mask.png", "segments_info": segments}], categories=categories)
    assert (files.boxes(), files.faults()) == ({"a.png": CAT}, [])
