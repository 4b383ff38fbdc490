"""A file that does not parse stops reading only where the rest would be wrong without it."""

import pytest

from whatwhere.errors import WhatwhereError

CAT = [("cat", 10, 10, 30, 40)]
UNREADABLE, LEFT_OUT = "unreadable annotation file", "image whose objects are not known, left out"


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("name", "text"),
    [("settings.json", '{\n// mine\n"a": 1}'), ("notes.xml", "<a>\n<b></a>"), ("compose.yml", "a: 1\nb: c: d")],
)
def test_a_stray_file_is_reported_by_line(files, form, name, text):
    files.images("images/a.png", "images/b.png")
    files.annotate(form, {"a.png": CAT, "b.png": []})
    path = files.text(name, text)
    assert files.boxes() == {"images/a.png": CAT, "images/b.png": []}
    assert [(problem.kind, problem.path, problem.line) for problem in files.read().problems] == [(UNREADABLE, path, 2)]


@pytest.mark.parametrize("form", ["voc", "labelme"])
@pytest.mark.parametrize("listed", [False, True])
def test_an_image_whose_own_file_is_broken_is_no_background(files, form, listed):
    files.images("images/a.png", "images/b.png", "images/empty.png")
    files.annotate(form, {"a.png": CAT, "b.png": CAT})
    files.text("train.txt", "a\nb\nempty" * listed)
    cut(files.annotation_file(form, "b"))
    assert (files.boxes(), files.faults()) == ({"images/a.png": CAT, "images/empty.png": []}, [UNREADABLE])


def test_a_sound_copy_stands_in(files):
    files.images("images/a.png")
    for form in ("voc", "coco"):
        files.annotate(form, {"a.png": CAT})
    cut(files.annotation_file("voc"))
    assert (files.boxes(), files.faults()) == ({"images/a.png": CAT}, [UNREADABLE])


def test_no_background_is_assumed_while_a_broken_file_may_speak_of_it(files):
    files.images("images/a.png", "images/b.png")
    files.voc("Annotations/a.xml", "a.png")
    cut(files.voc("Annotations/0001.xml", "b.png"))
    assert (files.boxes(), files.faults()) == ({"images/a.png": CAT}, [UNREADABLE, LEFT_OUT])


def test_captions_do_not_make_backgrounds_of_a_broken_files_images(files):
    files.images("train/a.png", "val/b.png")
    files.coco("instances_train.json", {"a.png": CAT})
    cut(files.coco("instances_val.json", {"b.png": CAT}))
    files.json(
        "captions_val.json", images=[{"id": 1, "file_name": "b.png"}], annotations=[{"image_id": 1, "caption": "a"}]
    )
    assert (files.boxes(), files.faults()) == ({"train/a.png": CAT}, [UNREADABLE, LEFT_OUT])


def test_a_broken_file_that_held_images_out_stops_reading(files):
    files.images("a.png", "b.png")
    files.coco("all.json", {"a.png": CAT, "b.png": CAT})
    cut(files.coco("val.json", {"b.png": CAT}))
    with pytest.raises(WhatwhereError, match=r"val\.json is not valid JSON"):
        files.read()


def test_broken_class_names_stop_reading(files):
    files.images("images/a.png")
    files.annotate("yolo", {"a.png": CAT})
    files.text("pets.yaml", "names: [cat\nnc: 1")
    with pytest.raises(WhatwhereError, match=r"pets\.yaml is not valid YAML .line 2"):
        files.read()


@pytest.mark.parametrize("form", ["coco", "voc", "labelme", "cvat", "label_studio"])
def test_with_nothing_usable_the_broken_file_is_the_error(files, form):
    files.images("images/a.png")
    files.annotate(form, {"a.png": CAT})
    cut(path := files.annotation_file(form))
    with pytest.raises(WhatwhereError, match=f"{path.name} is not valid .*line.*Repair it"):
        files.read()
