"""Drawing onto photos: nothing else changes, and nothing is blown up."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps

import whatwhere
from tests.stand_in import posed_model
from tests.test_cli import run  # noqa: F401
from whatwhere import Scene, WhatwhereError
from whatwhere.models.photo import Photo
from whatwhere.synthesis.stream import synthesize

KING = {"label": "black-king", "box": [0.45, 0.4, 0.05, 0.15]}


@pytest.fixture(scope="module")
def chess():
    return whatwhere.load("chess")


def draw_onto(model, scene, photo):
    return model.draw(scene, background=photo)


def tiles(size, blur=0, noise=0):
    """Squares of 20 pixels in two greys."""
    across, down = np.meshgrid(*(np.arange(side) // 20 for side in size))
    image = Image.fromarray((110 + 100 * ((across + down) % 2)).astype(np.uint8)).filter(ImageFilter.BoxBlur(blur))
    grain = np.random.default_rng(0).normal(0, noise, across.shape)
    return Image.fromarray((np.asarray(image) + grain).round().astype(np.uint8)).convert("RGB")


def outside(size, objects, margin=0.1):
    """The pixels that no object's frame touches."""
    mask = np.ones(size[::-1], bool)
    for obj in objects:
        corner, extent = np.reshape(obj.box, (2, 2)) * size
        (left, top), (right, bottom) = (
            np.maximum(corner - margin * extent - 0.01, 0),
            corner + (1 + margin) * extent + 1,
        )
        mask[int(top) : int(bottom), int(left) : int(right)] = False
    return mask


@settings(max_examples=10)
@given(st.integers(100, 300), st.integers(100, 300), st.floats(0, 0.95), st.floats(0, 0.85))
def test_only_the_objects_own_pixels_change(chess, width, height, x, y):
    photo = tiles((width, height), noise=5)
    image = draw_onto(chess, {"objects": [KING | {"box": [x, y, 0.05, 0.15]}], "seed": 1}, photo)
    change = np.asarray(photo, int) - np.asarray(image)
    assert not change[outside(photo.size, Scene.model_validate_json(image.info["scene"]).objects)].any()
    assert change.max() > 60


def test_on_the_models_own_background_an_object_is_as_the_model_draws_it(chess):
    scene = {"objects": [KING], "seed": 3}
    image = draw_onto(chess, scene, chess.draw(scene, off="object"))
    np.testing.assert_allclose(np.asarray(image, int), np.asarray(chess.draw(scene), int), atol=4)


def test_an_object_takes_the_photos_light_and_grain(chess):
    scene = {"objects": [KING | {"label": "white-king"}], "seed": 3}
    board = chess.draw(scene, off="object")
    grainy = np.asarray(board) + np.random.default_rng(0).normal(0, 6, (171, 256, 1))
    plain, dim, rough = (
        np.asarray(draw_onto(chess, scene, photo), float)[82:92, 119:124]
        for photo in (board, board.point(lambda v: 0.85 * v), Image.fromarray(grainy.clip(0, 255).astype(np.uint8)))
    )
    assert dim.mean() / plain.mean() == pytest.approx(0.85, abs=0.06)
    assert (rough - plain).std() == pytest.approx(6, abs=2)


@pytest.mark.parametrize(("blur", "width"), [(0, 1), (1, 3), (3, 7)])
def test_the_width_of_edges_is_measured(blur, width):
    assert Photo(tiles((200, 150), blur)).edge_width == pytest.approx(width, rel=0.1)


@pytest.mark.parametrize("size", [(1, 1), (3, 500), (200, 150)])
def test_a_blank_photo_counts_as_sharp_and_clean(size):
    photo = Photo(Image.new("L", size))
    assert (photo.edge_width, photo.grain) == (1, 0)


def test_past_the_limit_both_remedies_work_and_a_soft_photo_allows_more(chess):
    with pytest.raises(WhatwhereError, match=r"objects\[0\].box: .* 120 px long .* past 61 px") as refusal:
        draw_onto(chess, {"objects": [KING]}, tiles((1200, 800)))
    across, down, width, height = re.search(r"most (.*),(.*), or .* (\d+)x(\d+)", str(refusal.value)).groups()
    smaller = KING | {"box": [0.45, 0.4, float(across), float(down)]}
    assert draw_onto(chess, {"objects": [smaller]}, tiles((1200, 800))).size == (1200, 800)
    assert draw_onto(chess, {"objects": [KING]}, tiles((int(width), int(height)))).size == (616, 410)
    assert draw_onto(chess, {"objects": [KING]}, tiles((1200, 800), blur=3)).size == (1200, 800)


@pytest.mark.parametrize(
    ("model", "mode", "result"), [("chess", "L", "RGB"), ("digits", "L", "L"), ("digits", "RGBA", "RGB")]
)
def test_grey_and_colour_mix(model, mode, result):
    model, photo = whatwhere.load(model), tiles((64, 64)).convert(mode)
    image = draw_onto(model, {"objects": [{"label": model.labels[0], "box": [0.5, 0.5, 0.3, 0.3]}]}, photo)
    assert (image.mode, image.crop((0, 0, 64, 25)).tobytes()) == (
        result,
        photo.convert(result).crop((0, 0, 64, 25)).tobytes(),
    )


def test_the_command_draws_on_the_upright_photo_and_never_over_it(run, tmp_path):  # noqa: F811
    exif = Image.Exif()
    exif[0x0112] = 6
    tiles((170, 250), noise=5).save(tmp_path / "photo.png", exif=exif)
    assert run("draw chess --object black-king --seed 2 --background photo.png -o a.png")[0] == 0
    with Image.open(tmp_path / "a.png") as image, Image.open(tmp_path / "photo.png") as photo:
        kept = outside((250, 170), Scene(**json.loads(image.text["scene"])).objects)
        np.testing.assert_array_equal(np.asarray(image)[kept], np.asarray(ImageOps.exif_transpose(photo))[kept])
        assert draw_onto(whatwhere.load("chess"), json.loads(image.text["scene"]), photo).tobytes() == image.tobytes()
    assert "would replace the photo" in run("draw chess --background photo.png -o photo.png")[0]
    assert "no photo at gone.jpg" in run("draw chess --background gone.jpg -o b.png")[0]
    assert "not both" in run("draw chess --background photo.png --off global -o b.png")[0]


def test_a_preset_without_opacity_is_refused_by_name(tmp_path, toys):
    with pytest.raises(WhatwhereError, match=r"'stand-in' .* no opacity"):
        draw_onto(posed_model(), {}, tiles((64, 64)))
    with pytest.raises(WhatwhereError, match=r"'stand-in' .* no opacity"):
        whatwhere.synth(posed_model(), tmp_path, 1, onto=toys)


def annotated(folder, size):
    whatwhere.write_coco([(tiles(size), Scene(objects=[KING], caption="a lone king"))], folder, ["black-king"])
    return whatwhere.read_dataset(folder)


def test_a_photo_within_the_limit_keeps_its_pixels_and_its_labels_but_not_its_caption(tmp_path, chess):
    (sample,) = annotated(tmp_path, (300, 200))
    for image, scene in synthesize(chess, 3, onto=[sample]):
        first, *added = scene.objects
        kept = outside(sample.size, added)
        assert (first, bool(added), scene.caption) == (sample.scene.objects[0], True, None)
        np.testing.assert_array_equal(np.asarray(image)[kept], np.asarray(sample.image)[kept])


def test_a_large_photo_is_scaled_down_just_as_far_as_needed(tmp_path, chess):
    data = annotated(tmp_path / "data", (1500, 1000))
    for image, _ in synthesize(chess, 3, onto=data):
        drawn = Scene.model_validate_json(image.info["scene"])
        assert 256 <= image.width <= 700
        chess.onto.refuse_blur(drawn, Photo(image))
        with pytest.raises(WhatwhereError, match="blur"):
            chess.onto.refuse_blur(drawn, Photo(tiles((int(1.4 * image.width), int(1.4 * image.height)))))
    assert (
        "2 of 2 photos were scaled down" in whatwhere.synth(chess, tmp_path / "out", 2, onto=data, quiet=True).notes[0]
    )


def test_an_object_too_large_for_any_scale_shrinks(monkeypatch, tmp_path, chess):
    monkeypatch.setattr(chess, "invent", lambda seed, **_: Scene(seed=seed, objects=[KING | {"box": [0, 0, 0.3, 0.9]}]))
    image, scene = next(synthesize(chess, 1, onto=annotated(tmp_path, (512, 342))))
    assert (image.size, scene.objects[1].box[3] * 171) == ((256, 171), pytest.approx(72.5, abs=1))


def test_a_real_object_is_never_buried(monkeypatch, tmp_path, chess):
    monkeypatch.setattr(chess, "invent", lambda seed, **_: Scene(seed=seed, objects=[KING]))
    (sample,) = annotated(tmp_path / "data", (256, 171))
    summary = whatwhere.synth(chess, tmp_path / "out", 1, onto=[replace(sample, split="train")], quiet=True)
    assert (summary.labels, "no room" in summary.notes[0]) == ({"black-king": 1}, True)
