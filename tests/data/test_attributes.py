import json

import pytest
from PIL import Image
from pycocotools.coco import COCO

from whatwhere.data.dataset import Dataset, attribute_values
from whatwhere.data.writers.coco import write_coco
from whatwhere.errors import WhatwhereError
from whatwhere.scene import Scene

GROUPS = {"color": ["red", "light", "light blue"], "shape": ["cube", "ball"]}


def write(out, label, groups=None, captions=(None,)):
    objects = [{"label": label, "box": [0, 0, 0.5, 0.5]}]
    items = [(Image.new("L", (8, 8)), Scene(objects=objects, caption=caption)) for caption in captions]
    write_coco(items, out, [label], attributes=groups)


@pytest.mark.parametrize(
    ("label", "values"),
    [
        ("red cube", ("red", "cube")),
        ("light blue ball", ("light blue", "ball")),
        *((label, None) for label in ("cube red", "red", "red cube cube", "redcube", "")),
    ],
)
def test_values_of_a_label(label, values):
    assert attribute_values(label, GROUPS) == values


@pytest.mark.parametrize(
    ("label", "groups", "merged"),
    [
        ("red ball", None, GROUPS),
        ("tan cube", {"color": ["tan", "red"], "shape": ["cube"]}, GROUPS | {"color": [*GROUPS["color"], "tan"]}),
        ("hot dog", None, {}),
        ("red cube", {"hue": ["red"], "shape": ["cube"]}, {}),
    ],
)
def test_groups_are_written_read_and_merged(files, label, groups, merged):
    write(files.root / "a", "red cube", GROUPS)
    write(files.root / "b", label, groups)
    assert (files.read("a").attributes, files.read("b").attributes) == (GROUPS, groups or {})
    data = files.read("a", "b")
    assert data.attributes == data[:1].attributes == Dataset([data[1]]).attributes == merged
    assert data[0].attributes is data[1].attributes
    assert Dataset([*files.read("a"), *files.read("b")]).attributes == merged
    assert files.faults("a", "b") == ([] if merged else ["attribute groups not used"])


@pytest.mark.parametrize("groups", [["color"], {"color": "red"}, {"color": [None]}, {"color": [""]}])
def test_malformed_groups(files, groups):
    write(files.root, "red")
    path = files.path("annotations.json")
    files.json(path.name, **json.loads(path.read_text()), attribute_groups=groups)
    with pytest.raises(WhatwhereError, match=r"annotations\.json needs 'attribute_groups'"):
        files.read()


def test_writing_a_label_outside_the_groups(files):
    with pytest.raises(WhatwhereError, match="'hot dog' is not one value each of color, shape"):
        write(files.root, "hot dog", GROUPS)


def test_captions_are_written_only_if_there_are_any(files):
    write(files.root / "a", "cat", captions=["one", None, ["two", "缺陷"]])
    data = files.read("a")
    assert [sample.scene.caption for sample in data] == [["one"], None, ["two", "缺陷"]]
    assert (data.labels, data.problems) == ({"cat": 3}, [])
    assert [entry["caption"] for entry in COCO(files.root / "a/captions.json").imgToAnns[3]] == ["two", "缺陷"]
    write(files.root / "b", "cat")
    assert not (files.root / "b/captions.json").exists()
