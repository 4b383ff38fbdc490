"""What holds for every format."""

import hashlib
import math
import os
import shutil
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from whatwhere.data.reading.api import read_dataset
from whatwhere.errors import WhatwhereError

CAT = [("cat", 10, 10, 30, 40)]
DOG = [("dog", 50, 0, 100, 25)]
NAMING = ["coco", "voc", "labelme", "cvat", "label_studio", "csv"]
"""The formats whose files name their images."""

quick = settings(derandomize=True, database=None, deadline=None, max_examples=30)


def test_a_sample_holds_its_scene_in_fractions(files, form):
    files.images("images/a.png")
    files.annotate(form, {"a.png": CAT})
    data = files.read()
    (sample,) = data
    assert sample.scene.objects[0].box == pytest.approx((0.1, 0.2, 0.2, 0.6))
    assert (sample.size, sample.split, sample.scene.caption) == ((100, 50), None, None)
    assert sample.digest == hashlib.sha256(sample.path.read_bytes()).hexdigest()[:16]
    assert (data.name, data.labels, data.problems) == ("pets", {"cat": 1}, [])


def test_boxes_are_clipped(files, form):
    files.images("images/a.png")
    files.annotate(form, {"a.png": [("cat", -1, -0.5, 104, 52), ("dog", 90, 40, 160, 90)]})
    assert files.boxes() == {"images/a.png": [("cat", 0, 0, 100, 50), ("dog", 90, 40, 100, 50)]}
    assert files.faults() == []


@pytest.mark.parametrize(
    ("corners", "kind"),
    [
        ((5, 5, 5, 20), "box of zero size"),
        ((300, 5, 320, 20), "box outside the image"),
        ((100, 5, 120, 20), "box outside the image"),
        ((5, -30, 20, -1), "box outside the image"),
        ((math.nan, 5, 20, 20), "box without four finite numbers"),
        ((5, 5, math.inf, 20), "box without four finite numbers"),
        ((10, 10, 30, 40), "duplicate box"),
    ],
)
def test_a_bad_box_alone_is_dropped_and_reported(files, form, corners, kind):
    files.images("images/a.png")
    files.annotate(form, {"a.png": [*CAT, ("cat", *corners), *DOG]})
    assert files.boxes() == {"images/a.png": CAT + DOG}
    (problem,) = files.read().problems
    line = {"coco": None, "voc": 4, "yolo": 2, "labelme": 3, "cvat": 4, "label_studio": 2, "csv": 3}[form]
    assert (problem.kind, problem.path, problem.line) == (kind, files.annotation_file(form), line)
    assert problem.image == files.root / "images/a.png"


@pytest.mark.parametrize("label", ["café", "缺陷", "hot dog", "<b>", "=1+1", "../x", "no", "007"])
def test_labels_stay_text(files, form, label):
    files.images("images/a.png")
    files.annotate(form, {"a.png": [(label, 10, 10, 30, 40)]})
    assert files.read().labels == {label: 1}


def test_windows_text_reads_the_same(files, form):
    files.images("images/a.png")
    files.annotate(form, {"a.png": [("café", 10, 10, 30, 40), *DOG]})
    clean = files.boxes()
    for path in files.root.rglob("*"):
        if path.suffix in (".json", ".xml", ".txt", ".csv"):
            text = path.read_bytes().replace(b" ", b"\t").replace(b"\n", b" \r\n\r\n")
            path.write_bytes(b"\xef\xbb\xbf" + text + b"\r\n\r\n")
    assert (files.boxes(), files.faults()) == (clean, [])


def test_litter_is_not_data(files, form):
    files.images("images/a.png")
    files.annotate(form, {"a.png": CAT})
    litter = [".DS_Store", "images/Thumbs.db", "images/._a.png", "labels/._a.txt", "._a.json", "__MACOSX/a.xml"]
    for name in litter:
        files.text(name, b"\0\5\x16\xff")
    files.text("README.txt", b"caf\xe9")
    files.json("package.json", name="pets", images=3)
    files.text("build.xml", "<project/>")
    files.text("environment.yml", "name: pets")
    assert (files.boxes(), files.faults()) == ({"images/a.png": CAT}, [])


def test_an_image_without_objects_is_kept_and_a_missing_one_is_reported(files, form):
    files.images("images/a.png", "images/empty.png")
    files.annotate(form, {"a.png": CAT, "empty.png": [], "gone.png": DOG})
    assert files.boxes() == {"images/a.png": CAT, "images/empty.png": []}
    (problem,) = files.read().problems
    assert problem.kind == "image not found"
    assert "gone" in str(problem)


@pytest.mark.parametrize("form", ["voc", "yolo", "labelme"])
def test_an_image_without_a_label_file_is_a_background(files, form):
    files.images("images/a.png", "images/b.png", "images/more/c.png", "docs/logo.png")
    files.annotate(form, {"a.png": CAT})
    assert files.boxes() == {"images/a.png": CAT, "images/b.png": [], "images/more/c.png": []}


@pytest.mark.parametrize(
    ("written", "real"),
    [
        ("a.jpg", "a.JPG"),
        ("a.jpg", "a.jpeg"),
        ("a.jpg", "a.png"),
        ("Img.jpg", "img.jpg"),
        ("at 9\u00a0PM.jpg", "at 9 PM.jpg"),
        ("a_jpg.rf.12.jpg", "a_jpg.rf.12.png"),
        ("mon café.jpg", unicodedata.normalize("NFD", "mon café.jpg")),
    ],
)
def test_an_image_is_found_under_another_spelling(files, form, written, real):
    files.images(f"images/{real}")
    files.annotate(form, {written: CAT})
    assert list(files.boxes().values()) == [CAT]


@pytest.mark.parametrize("name", [r"day2\a.png", r"C:\Users\me\day2\a.png", "/home/me/day2/a.png", "../day2/a.png"])
@pytest.mark.parametrize("form", NAMING)
def test_paths_from_other_machines_are_found_by_their_end(files, form, name):
    files.images("photos/day1/a.png", "photos/day2/a.png")
    files.annotate(form, {name: CAT})
    assert files.boxes() == {"photos/day2/a.png": CAT}


@pytest.mark.parametrize("both", [("images/x/a.jpg", "images/y/a.jpg"), ("images/a.jpeg", "images/a.png")])
def test_two_candidates_are_both_named(files, form, both):
    files.images(*both)
    files.annotate(form, {"a.jpg": CAT})
    with pytest.raises(WhatwhereError) as error:
        files.read()
    assert all(str(files.root / name) in str(error.value) for name in both)


def test_frames_of_many_videos_go_to_their_own(files):
    for number in range(25):
        files.images(f"Data/{number}/0.png")
        files.voc(f"Annotations/{number}/0.xml", "0.png", [(str(number), 10, 10, 30, 40)])
    assert files.boxes() == {f"Data/{number}/0.png": [(str(number), 10, 10, 30, 40)] for number in range(25)}


def test_a_namesake_does_not_stand_in_for_a_missing_image(files):
    files.images("train/b.png", "valid/a.png", "train/day1/c.png", "train/day2/d.png")
    files.coco("train/annotations.json", {"a.png": CAT, "b.png": CAT, "day1/d.png": CAT})
    assert (list(files.boxes()), files.faults()) == (["train/b.png"], ["image not found"] * 2)


@pytest.mark.parametrize("relative", [True, False])
@pytest.mark.parametrize("form", NAMING)
def test_an_image_outside_the_root_is_refused(files, form, relative):
    files.images("images/a.png", "../private.png")
    name = "../private.png" if relative else str(files.root.parent / "private.png")
    files.annotate(form, {"a.png": CAT, name: CAT})
    for path in (".",) if form in ("voc", "labelme") else (".", files.annotation_file(form)):
        with pytest.raises(WhatwhereError, match=r"private\.png, which is outside the data set's folder"):
            files.read(path)


def test_linked_folders_are_followed_but_not_in_circles(files):
    files.images("../store/a.png")
    files.annotate("yolo", {"a.png": CAT})
    (files.root / "images").symlink_to(files.root.parent / "store")
    (files.root / "labels/up").symlink_to(files.root)
    assert files.boxes() == {"images/a.png": CAT}


def test_too_many_objects_are_refused_with_the_limit(files, form):
    files.images("images/a.png")
    files.annotate(form, {"a.png": CAT * 5001})
    with pytest.raises(WhatwhereError, match="5,001 objects, and the limit is 5,000"):
        files.read()


@pytest.mark.parametrize("form", ["coco", "voc", "labelme", "cvat"])
def test_fractions_in_a_pixel_format_are_refused(files, form):
    files.images("images/a.png")
    files.annotate(form, {"a.png": [("cat", 0.1, 0.2, 0.3, 0.8)]})
    with pytest.raises(WhatwhereError, match="look like fractions"):
        files.read()


@pytest.mark.parametrize("form", ["coco", "voc", "labelme", "cvat", "csv"])
@pytest.mark.parametrize(("declared", "box"), [((200, 100), ("cat", 20, 20, 60, 80)), ((64, 64), CAT[0])])
def test_a_wrong_declared_size_is_reported(files, form, declared, box):
    files.images("images/a.png")
    files.annotate(form, {"a.png": [box]}, declared)
    assert (files.boxes(), files.faults()) == ({"images/a.png": CAT}, ["image size is not as declared"])


def test_copies_in_several_formats_count_once(files):
    files.images("images/a.png")
    for form in (*NAMING, "yolo"):
        files.annotate(form, {"a.png": CAT + DOG})
    assert (files.boxes(), files.faults()) == ({"images/a.png": CAT + DOG}, [])


def test_copies_that_disagree_say_which_was_used(files):
    files.images("images/a.png")
    files.annotate("coco", {"a.png": CAT})
    files.annotate("voc", {"a.png": DOG})
    assert files.boxes() == {"images/a.png": CAT}
    (problem,) = files.read().problems
    assert problem.detail == f"used {files.root / 'annotations.json'}, not {files.root / 'Annotations/a.xml'}"


@pytest.mark.parametrize("form", NAMING)
def test_an_annotation_file_finds_its_images_one_level_up(files, form):
    files.images("images/a.png")
    files.annotate(form, {"a.png": CAT})
    path = files.annotation_file(form)
    assert files.boxes(path.rename(files.path(f"export/{path.name}"))) == {"images/a.png": CAT}


def test_a_truncated_image_is_skipped_in_every_format(files, form):
    files.images("images/a.png", "images/b.png")
    files.text("images/b.png", files.path("images/b.png").read_bytes()[:60])
    files.annotate(form, {"a.png": CAT, "b.png": DOG})
    assert (files.boxes(), files.faults()) == ({"images/a.png": CAT}, ["unreadable image"])


def test_split_lists_hold_in_every_format(files, form):
    files.images("images/a.png", "images/b.png", "images/c.png")
    files.annotate(form, {"a.png": CAT, "b.png": CAT, "c.png": CAT})
    for split, name in (("train", "a"), ("validation", "b"), ("test", "c")):
        files.text(f"{split}.txt", name)
    assert files.splits() == {"a": "train", "b": "val", "c": "test"}


def test_a_folder_for_each_split_holds_in_every_format(files, form):
    for split, boxes in (("train", CAT), ("valid", DOG)):
        part = type(files)(files.root / split)
        part.images("images/a.png")
        part.annotate(form, {"a.png": boxes})
    assert [(sample.split, sample.scene.objects[0].label) for sample in files.read()] == [
        ("train", "cat"),
        ("val", "dog"),
    ]


def test_a_file_past_the_limit_is_refused_unread(files, form):
    files.images("images/a.png")
    files.annotate(form, {"a.png": CAT})
    for path in (files.path("images/a.png"), files.annotation_file(form)):
        os.truncate(path, 2_000_000_001)  # Sparse, so it takes no room.
        with pytest.raises(WhatwhereError, match=f"{path.name} is too large: the limit is 2,000,000,000 bytes"):
            files.read()
    shutil.rmtree(files.root)


def test_several_paths_are_merged_with_each_image_once(files):
    files.images("one/a.png", mode="L")
    files.images("two/a.png")
    files.coco("one/annotations.json", {"a.png": CAT})
    files.voc("two/a.xml", "a.png", DOG)
    assert files.boxes("one", "two", "one/annotations.json") == {"one/a.png": CAT, "two/a.png": DOG}
    data = files.read("one", "two", "one")
    assert (data.name, [sample.grey for sample in data]) == ("one+two", [False, False])


@pytest.mark.parametrize(
    ("folder", "split"),
    [
        *[(name, "train") for name in ("train", "Training", "train2017", "obj_train_data", "train/test_tubes")],
        *[(name, "val") for name in ("val", "valid", "validation", "val2017", "val/train")],
        *[(name, "test") for name in ("test", "test_images")],
        *[(name, None) for name in ("contest", "interval", "train_test_split")],
    ],
)
def test_folders_name_splits(files, folder, split):
    files.images(f"{folder}/a.png")
    files.voc(f"{folder}/a.xml", "a.png")
    assert files.splits() == {"a": split}


@pytest.mark.parametrize("path", ["test/train/set", "test/train/set/annotations.json"])
def test_folders_above_the_root_name_no_split(files, path):
    files.images("test/train/set/a.png")
    files.coco("test/train/set/annotations.json", {"a.png": CAT})
    assert files.splits(path) == {"a": None}


def test_the_roots_own_name_counts_unless_it_holds_splits(files):
    for folder, name in (("test/train", "a"), ("test/valid", "b")):
        files.images(f"{folder}/{name}.png")
        files.coco(f"{folder}/annotations.json", {f"{name}.png": CAT})
    assert files.splits("test") == files.splits("test/train", "test/valid") == {"a": "train", "b": "val"}


def test_an_export_called_train_in_a_held_out_folder_is_held_out(files):
    for folder, name in (("train", "a"), ("valid", "b")):
        files.images(f"{folder}/obj_train_data/{name}.png")
        files.text(f"{folder}/obj_train_data/{name}.txt", "0 .5 .5 .2 .2")
        files.text(f"{folder}/train.txt", f"data/obj_train_data/{name}.png")
    assert files.splits() == files.splits("train", "valid") == {"a": "train", "b": "val"}


def test_lists_outrank_folders_and_held_out_wins(files):
    files.images("test/a.png", "train/b.png", "train/c.png")
    files.coco("all.json", {"a.png": CAT, "b.png": CAT, "c.png": CAT})
    files.text("train.txt", "test/a.png\ntrain/c.png\n")
    files.text("val.txt", "train/b.png\ntrain/c.png\n")
    assert files.splits() == {"a": "train", "b": "val", "c": "val"}


def test_order_depends_on_neither_the_file_nor_the_place(files, monkeypatch):
    files.images("images/b.png", "images/a.png", "images/c.png")
    files.coco("annotations.json", {"c.png": CAT, "a.png": DOG, "b.png": []})
    monkeypatch.chdir(shutil.copytree(files.root, files.root.with_name("moved")))
    moved = read_dataset(".")
    assert [sample.path.name for sample in moved] == ["a.png", "b.png", "c.png"]
    assert ([sample.scene for sample in moved], moved.name) == ([sample.scene for sample in files.read()], "moved")


def test_what_cannot_be_read_gets_one_message(files):
    with pytest.raises(WhatwhereError, match="No data was given"):
        read_dataset()
    with pytest.raises(WhatwhereError, match="pets' does not exist"):
        files.read()
    files.text("images/a.png", "not an image")
    for path in (".", "images/a.png"):
        with pytest.raises(WhatwhereError, match=r"holds no annotations .* COCO"):
            files.read(path)
    files.annotate("voc", {"a.png": CAT})
    with pytest.raises(WhatwhereError, match=r"(?s)holds the images too.*a\.xml: image not found"):
        files.read("Annotations")
    with pytest.raises(WhatwhereError, match=r"a\.png: unreadable image"):
        files.read()


def test_reading_does_not_import_torch():
    code = "import sys, whatwhere.data.reading.api; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@quick
@given(st.lists(st.tuples(st.sampled_from("ab"), *[st.integers(-20, 60)] * 4), max_size=6))
def test_every_box_is_either_kept_or_reported(new_files, form, boxes):
    files = new_files()
    files.images("images/a.png")
    files.annotate(form, {"a.png": boxes})
    clipped = [
        (label, max(min(x0, x1), 0), max(min(y0, y1), 0), min(max(x0, x1), 100), min(max(y0, y1), 50))
        for label, x0, y0, x1, y1 in boxes
    ]
    kept = files.boxes()["images/a.png"]
    assert set(kept) == {box for box in clipped if box[1] < box[3] and box[2] < box[4]}
    assert len(kept) + len(files.faults()) == len(boxes)


@settings(quick, max_examples=60)
@given(st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(new_files, form, data):
    files = new_files()
    files.images("images/a.png")
    files.annotate(form, {"a.png": CAT + DOG})
    path = files.annotation_file(form)
    text = path.read_bytes()
    start = data.draw(st.integers(0, len(text)))
    insert = data.draw(st.sampled_from([b"", b"-", b"e999", b"\0", b"\xff", b"\\ud800", b" 1 1", b"\n", b"/"]))
    path.write_bytes(text[:start] + insert + text[start + data.draw(st.integers(0, 4)) :])
    try:
        files.read()
    except WhatwhereError as error:
        assert "pets" in str(error)


def test_an_image_of_a_kind_that_is_not_read_is_not_called_missing(files, form):
    files.images("images/a.png")
    files.text("images/b.HEIC", b"\0\0\0\x18ftypheic")
    files.annotate(form, {"a.png": CAT, "b.HEIC": CAT})
    assert files.faults() == ["image of a kind that is not read"]
