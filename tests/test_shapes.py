import json
import re
import subprocess
import sys
from collections import Counter
from itertools import combinations

import numpy as np
import pytest

import whatwhere
from whatwhere import WhatwhereError
from whatwhere.data.synthetic.rendering import Renderer
from whatwhere.data.synthetic.shapes import arrange, describe, make_shapes, shapes

COLORS = ["gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow"]
SHAPES = ["cube", "cylinder", "sphere"]


def layouts(count, **options):
    return [arrange(np.random.default_rng(seed), **options) for seed in range(count)]


@pytest.fixture
def mitsuba():
    return pytest.importorskip("mitsuba")


def test_solids_are_large_inside_and_apart():
    scenes = layouts(200)
    assert {len(solids) for solids in scenes} == {2, 3, 4}
    for solids in scenes:
        for box in (solid.box_xyxy() for solid in solids):
            assert box.min() > 0 and box.max() < 1
            assert all(0.18 <= side <= 0.4 for side in box[2:] - box[:2])
        assert all(np.hypot(a.x - b.x, a.y - b.y) > a.footprint + b.footprint for a, b in combinations(solids, 2))


@pytest.mark.parametrize(
    ("variant", "cubes", "cylinders"),
    [
        ("normal", COLORS, COLORS),
        ("cogent-a", ["gray", "blue", "brown", "yellow"], ["red", "green", "purple", "cyan"]),
        ("cogent-b", ["red", "green", "purple", "cyan"], ["gray", "blue", "brown", "yellow"]),
    ],
)
def test_palettes(variant, cubes, cylinders):
    solids = [solid for scene in layouts(120, variant=variant) for solid in scene]
    for shape, colors in zip(SHAPES, (cubes, cylinders, COLORS), strict=True):
        assert {solid.color for solid in solids if solid.shape == shape} == set(colors)
    assert min(Counter(solid.shape for solid in solids).values()) > len(solids) / 4


@pytest.mark.parametrize("count", range(1, 7))
def test_captions_are_distinct_short_and_true(count):
    for solids in layouts(10, objects=(count, count)):
        scene = describe(solids, np.random.default_rng(0))
        assert len(set(scene.caption)) == 5
        named = [re.findall(rf"\w+ (?:{'|'.join(SHAPES)})", caption) for caption in scene.caption]
        assert all(sorted(labels) == sorted(obj.label for obj in scene.objects) for labels in named)
        assert max(len(caption.split()) for caption in scene.caption) <= (11 if count <= 4 else 15)
        assert named[3] == [obj.label for obj in sorted(scene.objects, key=lambda obj: obj.box[0] + obj.box[2] / 2)]
        assert named[4] == [solid.label for solid in sorted(solids, key=lambda solid: solid.y)]


def test_boxes_are_the_extent_of_each_solid_rendered_alone(mitsuba):
    renderer = Renderer(96)
    solids = [solid for scene in layouts(6) for solid in scene]
    assert {solid.shape for solid in solids} == set(SHAPES)
    for solid in solids:
        mask = renderer.coverage([solid]) > 0
        rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
        assert solid.box_xyxy() * 96 == pytest.approx([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1], abs=1)


def test_later_solids_hide_earlier_ones_often_but_never_mostly(mitsuba):
    renderer, most_hidden = Renderer(48), []
    for solids in layouts(25):
        picture = np.array(renderer.render(solids), float)
        in_front, hidden = np.zeros((48, 48)), []
        for solid in reversed(solids):
            mask = renderer.coverage([solid])
            hidden.append((mask * in_front).sum() / mask.sum())
            # Shading scales a colour and leaves the ratios of its channels alone.
            seen, alone = picture[(mask == 1) & (in_front == 0)], np.array(renderer.render([solid]), float)[mask == 1]
            off_color = np.abs(seen / seen.sum(1, keepdims=True) - alone.sum(0) / alone.sum()).max(1) > 0.05
            assert off_color.mean() < 0.06  # A pixel on the edge may catch some floor in one rendering only.
            in_front = np.maximum(in_front, mask)
        most_hidden.append(max(hidden))
    assert max(most_hidden) < 0.4
    assert np.mean(np.array(most_hidden) > 0.05) > 0.2


def test_shadows_are_visible_and_short(mitsuba):
    renderer = Renderer(64)
    alone = layouts(10, objects=(1, 1))
    pictures = np.array([renderer.render(solids).convert("L") for solids in alone], float)
    floor = np.sort(pictures, axis=0)[-3]
    for (solid,), picture in zip(alone, pictures, strict=True):
        rows, columns = np.nonzero((picture < 0.9 * floor) & (renderer.coverage([solid]) == 0))
        start, end = solid.box_xyxy().reshape(2, 2) * 64
        shadow = np.stack([columns, rows], 1) + 0.5
        assert len(shadow) >= 3
        assert (np.maximum(start - shadow, shadow - end) / (end - start)).max() < 0.35


def test_a_picture_depends_only_on_the_seed_and_its_index(mitsuba):
    import drjit

    def made(count, seed):
        return [(image.tobytes(), scene) for image, scene in shapes(count, size=64, seed=seed)]

    first, threads = made(3, seed=1), drjit.thread_count()
    try:
        drjit.set_thread_count(threads + 5)
        assert made(2, seed=1) == first[:2]
    finally:
        drjit.set_thread_count(threads)
    assert made(1, seed=2)[0] not in first


def test_the_folder_reads_back(mitsuba, tmp_path):
    shares = []
    make_shapes(tmp_path / "set", 4, variant="cogent-a", size=32, seed=3, progress=shares.append)
    assert shares == [0.25, 0.5, 0.75, 1]
    data = whatwhere.read_dataset(tmp_path / "set")
    for sample, (image, scene) in zip(data, shapes(4, "cogent-a", 32, 3), strict=True):
        assert sample.image.tobytes() == image.tobytes()
        assert sample.scene.caption == scene.caption
        assert [obj.label for obj in sample.scene.objects] == [obj.label for obj in scene.objects]
        assert np.allclose([obj.box for obj in sample.scene.objects], [obj.box for obj in scene.objects])
    text = (tmp_path / "set" / "annotations.json").read_text()
    assert len(json.loads(text)["categories"]) == 16
    assert json.dumps({"color": COLORS, "shape": SHAPES}) in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "cogent_a"}, "Did you mean 'cogent-a'"),
        ({"count": 0}, "1 or more"),
        ({"count": 2.5}, "whole number"),
        ({"size": 8}, "from 16 to 2048"),
        ({"seed": -1}, "0 or more"),
        *(({"objects": objects}, "from 1 to 6") for objects in [(0, 2), (4, 2), (2, 7), 3, (1, 2, 3)]),
    ],
)
def test_bad_arguments(tmp_path, options, message):
    with pytest.raises(WhatwhereError, match=message):
        make_shapes(tmp_path / "set", **{"count": 1} | options)
    assert not (tmp_path / "set").exists()


def test_without_mitsuba_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mitsuba", None)
    with pytest.raises(WhatwhereError, match=r"pip install .*\[shapes\]"):
        make_shapes(tmp_path / "set", 1)
    assert not (tmp_path / "set").exists()


def test_importing_loads_neither_mitsuba_nor_torch():
    code = "import sys, whatwhere.data.synthetic.shapes; assert not {'mitsuba', 'torch'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
