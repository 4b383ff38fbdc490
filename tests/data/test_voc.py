import pytest

from whatwhere.errors import WhatwhereError

CAT = [("cat", 10, 10, 30, 40)]
DOG = [("dog", 50, 0, 100, 25)]
BNDBOX = "<bndbox><ymax>40</ymax><xmax> 30 </xmax><xmin>10</xmin><ymin>10</ymin></bndbox>"


@pytest.mark.parametrize("size", [(100, 50), (0, 0), ("", ""), ("100.0", "50.0"), (100, 0)])
def test_floats_and_swapped_corners_whatever_the_declared_size(files, size):
    files.images("a.jpg")
    files.voc("a.xml", "a.jpg", [("cat", 30.5, 40, 10.25, 10)], size)
    assert (files.boxes(), files.faults()) == ({"a.jpg": [("cat", 10.25, 10, 30.5, 40)]}, [])


@pytest.mark.parametrize("attributes", ["", ' verified="yes"', ' xmlns="urn:voc"'])
def test_parts_are_not_objects(files, attributes):
    files.images("a.jpg")
    part = f"<part><name>head</name>{BNDBOX.replace('10', '12')}</part>"
    files.text("a.xml", f"<annotation{attributes}><object>{part}<name>\n cat\n</name>{BNDBOX}</object></annotation>")
    assert files.boxes() == {"a.jpg": CAT}


def test_incomplete_objects_are_reported_by_line(files):
    files.images("a.jpg")
    files.text("a.xml", f"<annotation>\n<object>{BNDBOX}</object>\n<object><name>cat</name></object></annotation>")
    faults = [(problem.line, problem.kind) for problem in files.read().problems]
    assert faults == [(2, "box without a label"), (3, "box without four finite numbers")]


def test_the_files_own_name_outranks_a_stale_one_inside(files):
    files.images("a.jpg", "b.jpg", "c.jpg")
    files.voc("a.xml", "b.jpg", CAT)
    files.voc("export_1.xml", r"C:\photos\c.jpg", DOG)
    assert files.boxes() == {"a.jpg": CAT, "b.jpg": [], "c.jpg": DOG}


def test_image_sets(files):
    for name in "abcde":
        files.images(f"JPEGImages/{name}.jpg", f"SegmentationClass/{name}.png")
        files.voc(f"Annotations/{name}.xml", f"{name}.jpg")
    lists = {"train": "a", "val": "b", "trainval": "a\r\nb\r\nc\r\n\r\n", "test": "d\ngone", "cat_test": "a -1\ne 1"}
    for name, text in lists.items():
        files.text(f"ImageSets/Main/{name}.txt", text)
    files.text("ImageSets/Segmentation/val.txt", "a")
    assert files.splits() == {"a": "train", "b": "val", "c": "train", "d": "test", "e": None}
    assert files.faults() == ["image not found"]
    assert (files.splits("Annotations/b.xml"), files.faults("Annotations/b.xml")) == ({"b": "val"}, [])


def test_two_years_with_the_same_names(files):
    files.images("a.jpg")
    for year, boxes, split in (("VOC2007", CAT, "test"), ("VOC2012", DOG, "trainval")):
        files.images(f"{year}/JPEGImages/a.jpg")
        files.voc(f"{year}/Annotations/a.xml", "a.jpg", boxes)
        files.text(f"{year}/ImageSets/Main/{split}.txt", "a")
    assert files.boxes() == {"VOC2007/JPEGImages/a.jpg": CAT, "VOC2012/JPEGImages/a.jpg": DOG}
    assert [sample.split for sample in files.read()] == ["test", "train"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<annotation><object>", "is not valid XML .*line 1"),
        ("", "is not valid XML"),
        ('<?xml version="1.0" encoding="unheard"?><annotation/>', "is not valid XML"),
        ('<!DOCTYPE annotation [<!ENTITY a "cat">]><annotation>&a;</annotation>', "declares XML entities"),
        ('<!DOCTYPE annotation [<!ENTITY a SYSTEM "b.txt">]><annotation>&a;</annotation>', "declares XML entities"),
    ],
)
def test_a_malformed_file_is_named_with_the_cause(files, text, cause):
    files.text("a.xml", text)
    with pytest.raises(WhatwhereError, match=rf"a\.xml {cause}"):
        files.read()
