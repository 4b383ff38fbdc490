import pytest

from whatwhere.errors import WhatwhereError

BOX = "0.2 0.5 0.2 0.6"
CORNERS = (10, 10, 30, 40)


def one_image(files, rows):
    files.images("images/a.png")
    files.text("labels/a.txt", rows)


@pytest.mark.parametrize(
    ("name", "text", "label"),
    [
        ("data.yaml", "names: [dog, cat]", "cat"),
        ("data.yaml", "names:\n  1: cat\n  0: dog", "cat"),
        ("pets.yml", "names: {'1': café}", "café"),
        ("data.yaml", "names: [yes, no]", "no"),
        ("data.yaml", "names: [1.50, 007]", "007"),
        ("data.yaml", "nc: 2", "1"),
        ("classes.txt", "dog\nhot dog\n", "hot dog"),
        ("labels/classes.txt", "dog\ncat", "cat"),
        ("cfg/obj.names", "dog\ncat", "cat"),
        ("labels/notes.txt", "dog\ncat", "1"),
    ],
)
def test_class_names(files, name, text, label):
    one_image(files, f"1 {BOX}")
    files.text(name, text)
    assert (files.boxes(), files.faults()) == ({"images/a.png": [(label, *CORNERS)]}, [])


def test_each_set_in_a_folder_keeps_its_own_names(files):
    for name, config in (("cat", "data.yaml"), ("dog", "classes.txt")):
        files.images(f"{name}/images/a.png")
        files.text(f"{name}/labels/a.txt", f"0 {BOX}")
        files.text(f"{name}/{config}", f"names: [{name}]" if config == "data.yaml" else name)
    assert files.read().labels == {"cat": 1, "dog": 1}


def test_another_data_sets_list_of_names_is_not_used(files):
    files.images("ours/images/a.png", "theirs/more/b.png")
    files.text("ours/labels/a.txt", f"0 {BOX}")
    files.text("theirs/more/labels.txt", "dog")
    assert files.read().labels == {"0": 1}


def test_names_that_conflict_are_refused(files):
    one_image(files, f"0 {BOX}")
    files.text("a.yaml", "names: [cat]")
    files.text("b.yaml", "names: [dog]")
    with pytest.raises(WhatwhereError, match=r"a\.yaml and .*b\.yaml give different class names"):
        files.read()
    assert files.read("b.yaml").labels == {"dog": 1}


@pytest.mark.parametrize(
    ("row", "config"),
    [
        (f"0.000000e+00 {BOX}", ""),
        (f"0 {BOX} 0.93", ""),
        (f"0 {BOX} # checked", ""),
        ("0 0.1 0.2 0.3 0.3 0.2 0.8", ""),
        ("0 0.1 0.2 0.3 0.2 0.3 0.8 0.1 0.8", ""),
        ("0 0.1 0.2 0.3 0.2 0.3 0.8 0.1 0.8 0.93", ""),
        (f"0 {BOX} 0.2 0.4 2 0 0 0", ""),
        (f"0 {BOX} 0.2 0.4 2 0 0 0 0.93", ""),
        (f"0 {BOX} 0.2 0.4 1", ""),
        (f"0 {BOX} 0.2 0.4 0.87", ""),
        (f"0 {BOX} 0.2 0.4 0.25 0.6", "kpt_shape: [2, 2]"),
    ],
)
def test_rows_of_every_kind_give_their_box(files, row, config):
    one_image(files, row)
    files.text("data.yaml", f"names: [cat]\n{config}")
    assert (files.boxes(), files.faults()) == ({"images/a.png": [("cat", *CORNERS)]}, [])


def test_a_cut_row_does_not_turn_poses_into_polygons(files):
    one_image(files, f"0 {BOX} 0.2 0.4 2 0.2 0.6 2\n1 {BOX} 0.2 0.4")
    assert files.boxes() == {"images/a.png": [("0", *CORNERS), ("1", *CORNERS)]}


@pytest.mark.parametrize(("points", "shape"), [("0.2 0.4 0.25 0.6", "2, 2"), ("0.2 0.4 1 0.25 0.6 1", "2, 3")])
def test_rows_that_fit_two_readings_ask_what_to_state(files, points, shape):
    one_image(files, f"\n0 {BOX} {points}")
    with pytest.raises(WhatwhereError, match=rf"a\.txt:2: .*'task: segment'.*'kpt_shape: \[{shape}\]'"):
        files.read()
    files.text("data.yaml", f"kpt_shape: [{shape}]")
    assert files.boxes() == {"images/a.png": [("0", *CORNERS)]}
    files.text("data.yaml", "task: segment")
    assert files.boxes()["images/a.png"][0][1] == 20


@pytest.mark.parametrize("row", ["0 20 25 20 30", "0 10 10 30 10 30 40", "0 20 25 20 30 15 15 2"])
def test_pixels_are_refused(files, row):
    one_image(files, f"0 {BOX}\n{row}")
    with pytest.raises(WhatwhereError, match=r"a\.txt:2: .* looks like pixels.*Divide"):
        files.read()


@pytest.mark.parametrize("row", ["0 0.5 0.5", f"cat {BOX}", f"-1 {BOX}", f"0.5 {BOX}", f"1 {BOX}", "0 0,5 0,5 0,1 0,1"])
def test_a_bad_row_is_reported_by_line(files, row):
    one_image(files, f"0 {BOX}\n{row}")
    files.text("classes.txt", "cat")
    (problem,) = files.read().problems
    assert (files.boxes(), problem.line) == ({"images/a.png": [("cat", *CORNERS)]}, 2)


@pytest.mark.parametrize(
    "config",
    [
        "train: one/images\nval: two/images\ntest:",
        "train: ../one/images\nval: ../two/images\ntest: null",
        "path: /home/me/pets\ntrain: [one/images]\nval: ./two/images/",
        "train: C:\\data\\one\\images\nval: /content/pets/two/images",
        "path: ../datasets/pets\ntrain: first.txt\nvalid: second.txt",
        "train: one\nval: two\ntest: two",
    ],
)
@pytest.mark.parametrize("place", ["data.yaml", "cfg/data.yaml"])
def test_splits_from_the_yaml(files, config, place):
    for folder, listing, class_id in (("one", "first", 0), ("two", "second", 1)):
        files.images(f"{folder}/images/a.png")
        files.text(f"{folder}/labels/a.txt", f"{class_id} {BOX}")
        files.text(f"{listing}.txt", f"./{folder}/images/a.png\n")
    files.text(place, f"names: [cat, dog]\n{config}")
    for data in (files.read(), files.read(place)):
        assert [(s.split, s.scene.objects[0].label) for s in data] == [("train", "cat"), ("val", "dog")]
        assert data.problems == []


def test_a_yaml_given_alone_reads_only_its_splits(files):
    files.images("images/train/a.png", "images/train/empty.png", "images/spare/b.png")
    files.text("labels/train/a.txt", f"0 {BOX}")
    files.text("labels/spare/b.txt", f"0 {BOX}")
    files.text("data.yaml", "train: images/train\nval: ../valid/images\nnames: [cat]")
    assert files.splits("data.yaml") == {"a": "train", "empty": "train"}
    assert files.splits() == {"a": "train", "empty": "train", "b": None}
    assert files.faults() == ["split not found in the data set's folder"]


def test_a_yaml_whose_data_is_elsewhere_says_so(files):
    one_image(files, f"0 {BOX}")
    files.text("far/away/data.yaml", f"path: {files.root}\ntrain: images\nnames: [cat]")
    with pytest.raises(WhatwhereError, match=r"data\.yaml: split not found in the data set's folder"):
        files.read("far/away/data.yaml")


def test_darknet_layout(files):
    files.images("obj/a.png", "obj/test.png")
    files.text("obj/a.txt", f"0 {BOX}")
    files.text("obj/test.txt", f"0 {BOX}")
    files.text("obj.names", "cat")
    files.text("train.txt", "data/obj/test.png")
    files.text("valid.txt", "data\\obj\\a.png")
    assert (files.splits(), files.read().labels, files.faults()) == ({"a": "val", "test": "train"}, {"cat": 2}, [])


def test_captions_and_tables_are_not_label_files(files):
    files.images("a.png")
    files.text("a.txt", "2 cats on a mat")
    files.text("bounding_boxes.txt", "1 60.0 27.0 325.0 304.0")
    (sample,) = files.read()
    assert (sample.scene.objects, sample.scene.captions) == ([], ["2 cats on a mat"])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("data.yaml", "names: [cat\nnc: 1", "is not valid YAML .line 2"),
        ("data.yaml", "names: cat", "needs 'names' to be a list"),
        ("data.yaml", "names: {cat: 0}", "needs 'names' to be a list"),
        ("data.yaml", "names: [[cat]]", "needs 'names' to be a list"),
        ("classes.txt", b"caf\xe9", "is not UTF-8"),
        ("labels/a.txt", f"0 {BOX}".encode("utf-16"), "is not UTF-8"),
    ],
)
def test_a_malformed_file_is_named_with_the_cause(files, name, text, cause):
    one_image(files, f"0 {BOX}")
    files.text(name, text)
    with pytest.raises(WhatwhereError, match=f"{name} {cause}"):
        files.read()
