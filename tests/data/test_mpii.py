"""MPII in its three forms, and the crop around a single person."""

import contextlib
import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

from whatwhere import WhatwhereError
from whatwhere.data.feeding.cache import ImageCache
from whatwhere.data.formats.mpii import JOINTS

PLACES = [(40, 15), (60, 35), *[(-1, -1)] * 14]
ENTRY = {"image": "a.png", "joints": PLACES, "joints_vis": [1, 1, *[0] * 14], "center": [50, 25], "scale": 0.2}
CROP = (28, 3, 72, 47)
POINTS = dict.fromkeys(JOINTS) | {"r ankle": (12, 12), "r knee": (32, 32)}
HEADER = ",NAME," + ",".join(f"{joint}_{axis}" for joint in JOINTS for axis in "XY") + ",Scale,Activity"
ROW = "0,a.png," + ",".join(str(value) for place in PLACES for value in place) + ",0.2,golf"


def structs(*rows):
    """A MATLAB struct array. A field that a row lacks is empty."""
    keys = list({key: None for row in rows for key in row})
    array = np.empty((1, len(rows)), [(key, object) for key in keys])
    for index, row in enumerate(rows):
        array[0, index] = tuple(row.get(key, np.empty((0, 0))) for key in keys)
    return array


def person(shift=0, **fields):
    points = structs(
        {"id": 9, "x": 60 + shift, "y": 35},
        {"id": 3, "x": 50 + shift, "y": 20, "is_visible": "0"},
        {"id": 0, "x": 40 + shift, "y": 15, "is_visible": "1"},
    )
    return {"annopoints": {"point": points}, "scale": 0.2, "objpos": {"x": 50 + shift, "y": 25}} | fields


def release(files, images, singles):
    cells = np.empty((len(singles), 1), object)
    for index, single in enumerate(singles):
        cells[index, 0] = np.array(single, float).reshape(-1, 1)
    entries = [
        {"image": {"name": name}} | ({"annorect": structs(*rects)} if rects else {}) for name, rects in images.items()
    ]
    savemat(files.path("annot/mpii.mat"), {"RELEASE": {"annolist": structs(*entries), "single_person": cells}})
    files.images(*(f"images/{name}" for name in images))


@pytest.mark.parametrize("given", [".", "annot/mpii.mat"])
def test_the_release_gives_17_points_in_the_papers_crop(files, given):
    release(files, {"a.png": [person(x1=48, y1=16, x2=52, y2=20)]}, [[1]])
    assert files.points(given) == [
        dict.fromkeys(JOINTS) | {"r ankle": (12, 12), "head top": (32, 32), "head": (22, 15)}
    ]
    assert (files.read(given)[0].crop, files.boxes(given)) == (CROP, {"images/a.png": [("person", 10, 10, 34, 34)]})


def test_only_an_image_with_one_single_person_is_cropped(files):
    pair = [person(-38), person()]
    images = {"a.png": pair, "b.png": pair, "c.png": pair, "test.png": [{"scale": 1}], "none.png": []}
    release(files, images, [[2], [1, 2], [], [1], []])
    assert [(s.crop, len(s.scene.objects)) for s in files.read()] == [(CROP, 1), (None, 2), (None, 2)]
    assert [points["head"] for points in files.points()] == [None] * 5
    assert files.faults() == ["image that no annotation file lists"] * 2


def test_a_conversions_split_applies_to_the_release(files):
    release(files, {"a.png": [person()], "b.png": [person()]}, [[1], [1]])
    files.text("annot/valid.json", json.dumps([ENTRY]))
    assert (files.splits(), len(files.read().keypoints)) == ({"a": "val", "b": None}, 17)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps([ENTRY])),
        ("a.json", json.dumps([{"image": "a.png", "joints": PLACES, "scale": 0.2}])),
        (
            "a.json",
            json.dumps([{"img_paths": "a.png", "joint_self": [(*p, 1) for p in PLACES], "scale_provided": 0.2}]),
        ),
        ("a.csv", f"{HEADER}\n{ROW}"),
        ("a.csv", f"{HEADER}\n{ROW.replace('-1', '')}"),
        ("a.CSV", f"\ufeffPoses\r\n\r\n{HEADER.upper()}\r\n,,\r\n{ROW}\r\n".replace(",", ";").replace("0.2", "0,2")),
        ("a.tsv", "\n".join("\t".join(line.split(",")[::-1]) for line in (HEADER.replace(" ", "_"), ROW))),
        ("a.csv.gz", gzip.compress(f"{HEADER}\n{ROW}".encode(), mtime=0)),
    ],
    ids=range(8),
)
def test_conversions(files, name, text):
    files.images("a.png")
    files.text(name, text)
    files.text("other.csv", b"caf\xe9,x\n1,2")
    assert (files.points(), files.points(name), files.faults()) == ([POINTS], [POINTS], [])


@pytest.mark.parametrize(
    ("delimiter", "x", "scale"),
    [(",", '"1,040"', "9.5"), (";", "1.040", "9,5"), (";", "1 040,0", ""), (";", "1040.000", "9.5")],
)
def test_thousands_are_not_taken_for_decimals(files, delimiter, x, scale):
    files.images("a.png", size=(1050, 50))
    files.text("a.csv", f"{HEADER}\n{ROW}".replace(",", delimiter).replace("0.2", scale).replace("40", x))
    assert files.points()[0]["r ankle"] == (1040, 15)


@given(st.integers(0, 99), st.integers(1, 49), st.floats(0.1, 0.6))
def test_the_image_the_cache_and_the_points_agree_on_the_crop(new_files, x, y, scale):
    files, image = new_files(), Image.new("L", (100, 50))
    image.putpixel((40, 15), 255)
    image.save(files.path("a.png"))
    joints = [(40.5, 15.5), (x, y), *PLACES[2:]]
    files.text("a.json", json.dumps([ENTRY | {"joints": joints, "center": [x, y], "scale": scale}]))
    data = files.read()
    (sample,), (points,) = data, files.points()
    assert np.array_equal(ImageCache(data, [s.size for s in data], 1, files.root)[0][:, :, 0], sample.image)
    rows, columns = np.nonzero(sample.image)
    assert points["r ankle"] == ((columns[0] + 0.5, rows[0] + 0.5) if len(rows) else None)
    assert (sample.digest == sample.file_digest) == (sample.size == image.size)


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        (ROW.replace("40", "forty"), "cell that is not a number"),
        (ROW[:30], "row without a column"),
        (ROW.replace("40", "-1"), "person without joints"),
    ],
)
def test_a_bad_row_is_reported_with_its_line(files, row, fault):
    files.images("a.png")
    files.text("a.csv", f"{HEADER}\n{ROW}\n{row}")
    assert [(problem.kind, problem.line) for problem in files.read().problems] == [(fault, 3)]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", json.dumps([ENTRY | {"joints": PLACES[:14]}]), "16 joints"),
        ("a.csv.gz", "not gzip", "not a valid CSV"),
        ("a.csv", f"{HEADER}\n{ROW}\xe9".encode("latin1"), "not UTF-8"),
    ],
    ids=range(3),
)
def test_a_malformed_file_is_named_with_the_cause(files, name, text, cause):
    files.text(name, text)
    with pytest.raises(WhatwhereError, match=f"{name}.*{cause}"):
        files.read()


@pytest.mark.parametrize(
    "value", [None, "", "x", -1, 1e308, 10**400, True, [], [[]], [None, 1], {}, {"a": 1}], ids=range(12)
)
def test_no_value_crashes_the_json_reader(files, value):
    files.images("a.png")
    for changed in (value, *(ENTRY | {key: value} for key in ENTRY)):
        files.text("a.json", json.dumps([ENTRY | {"image": "b.png"}, changed]))
        with contextlib.suppress(WhatwhereError):
            files.read()
