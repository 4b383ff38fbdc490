"""CUB-200-2011, and captions in a text file for each image."""

import pytest

from whatwhere import WhatwhereError

TABLES = {
    "images.txt": "3 001.Laysan_Albatross/a.jpg\n17 002.Crow/b c.jpg\n",
    "classes.txt": "1 001.Laysan_Albatross\n2 002.Crow\n3 003.Unused\n",
    "image_class_labels.txt": "17 2\n3 1\n",
    "train_test_split.txt": "3 1\n17 0\n",
    "bounding_boxes.txt": "3 10.0 10.0 20.0 30.0\n17 50 0 60 50\n",
    "parts/parts.txt": "1 beak\n2 left eye\n3 right eye\n",
    "parts/part_locs.txt": "3 2 20.0 15.0 1\n3 1 0.0 0.0 0\n3 3 101 15 1\n17 1 60 20 0\n",
}
BOXES = {
    "CUB/images/001.Laysan_Albatross/a.jpg": [("Laysan Albatross", 10, 10, 30, 40)],
    "CUB/images/002.Crow/b c.jpg": [("Crow", 50, 0, 100, 50)],
}


def write(files, changes=(), spell=str):
    files.images(*BOXES)
    for name, text in (TABLES | dict(changes)).items():
        if text is not None:
            files.text(f"CUB/{name}", spell(text))


@pytest.mark.parametrize("given", [".", "CUB", "CUB/images.txt"])
@pytest.mark.parametrize("spell", [str, lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n").replace("0 ", "0\t")])
def test_boxes_parts_splits_and_captions(files, given, spell):
    write(files, {"text_c10/001.Laysan_Albatross/a.txt": "a white\ufffd\ufffdbird.\nit flies\n"}, spell)
    assert (files.boxes(given), files.faults(given)) == (BOXES, [])
    assert files.points(given) == [{"beak": None, "left eye": (20, 15), "right eye": None}, None]
    facts = [(s.split, s.kind, s.scene.caption) for s in files.read(given)]
    assert facts == [("train", "bird", ["a white bird.", "it flies"]), ("test", "bird", None)]


def test_only_two_tables_are_needed(files):
    write(files, dict.fromkeys(TABLES.keys() - {"images.txt", "bounding_boxes.txt"}))
    assert (files.boxes(), files.points(), files.splits()) == (BOXES, [None, None], {"a": None, "b c": None})


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("parts/part_locs.txt", "3 9 1 1 1", "row that is not a known part, x, y and a flag"),
        ("parts/part_locs.txt", "3 1 20,5 15,5 1", "row that is not a known part, x, y and a flag"),
        ("parts/parts.txt", None, "keypoints not read"),
        ("parts/part_locs.txt", "", "keypoints not read"),
        ("bounding_boxes.txt", "3 10 10 20 30", "image without a box"),
        ("bounding_boxes.txt", "3 10 10 20 30\n17 1 2", "box without four finite numbers"),
        ("text_c10/002.Crow/gone.txt", "a bird", "image not found"),
    ],
)
def test_faults_are_reported(files, name, text, fault):
    write(files, {name: text})
    assert files.faults()[0] == fault


@pytest.mark.parametrize("place", ["images/{}.txt", "images/{}.png.txt", "images/{}.caption", "captions/{}.txt"])
def test_captions_join_any_format(files, form, place):
    files.images("images/a.png", "images/b.png")
    files.annotate(form, {"a.png": [("cat", 10, 10, 30, 40)]})
    files.text(place.format("a"), "1 cat, café\r\n\r\n <b> \r\n")
    files.text(place.format("b"), "nothing")
    # COCO does not list `b`, which may show anything. In the others it is a background.
    kept = 1 if form in ("coco", "cvat", "label_studio") else 2  # These list every image that belongs to the data.
    assert [s.scene.caption for s in files.read()] == [["1 cat, café", "<b>"], ["nothing"]][:kept]
    assert files.read().labels == {"cat": 1}


def test_a_plain_folder_of_captioned_images(files):
    files.images("train/a.png", "train/b.png", "val/a.png")
    files.text("train/a.txt", "one")
    files.text("val/a.txt", "two")
    files.text("train/notes.txt", "not a caption")
    assert [(s.split, s.scene.caption) for s in files.read()] == [("train", ["one"]), ("train", None), ("val", ["two"])]


def test_label_files_beside_the_images_are_not_captions(files):
    files.images("a.png", "b.png")
    files.text("a.txt", "0 0.5 0.5 0.2 0.2")
    files.text("b.txt", "damaged row")
    files.text("a.caption", "a cat")
    assert [s.scene.caption for s in files.read()] == [["a cat"], None]


@pytest.mark.parametrize("row", ["dog 10 20 30 40", "0,0.5,0.5,0.2,0.2"])
def test_boxes_in_an_unknown_format_are_not_captions(files, row):
    files.images("a.png")
    files.text("a.txt", row)
    with pytest.raises(WhatwhereError, match="neither captions nor YOLO labels"):
        files.read()
