"""What a model promises about its pictures."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import whatwhere
from whatwhere import Scene, WhatwhereError
from whatwhere.models.header import BUNDLED
from whatwhere.scene import MAX_OBJECTS

seeds = st.integers(0, 2**32)
DISC = {"label": "disc", "box": [0.1, 0.3, 0.3, 0.4]}
SQUARE = {"label": "square", "box": [0.6, 0.1, 0.3, 0.4]}


@pytest.fixture(scope="module", params=["digits", "chess"])
def model(request):
    return whatwhere.load(request.param)


def random_scene(model, seed, count=None):
    rng = np.random.default_rng(seed)
    objects = [
        {"label": rng.choice(model.labels), "box": [*rng.uniform(0, 0.9, 2), *np.exp(rng.uniform(-4, -0.7, 2))]}
        for _ in range(rng.integers(1, 8) if count is None else count)
    ]
    return model.complete({"seed": seed, "objects": objects})


def pixels(image):
    return np.atleast_3d(image).astype(int)


def reach(model, box):
    """The pixels that the box touches once it is grown by the stated margin, a tenth of its size on each side."""
    x, y, width, height = np.multiply(box, model.size * 2)
    columns, rows = np.meshgrid(*map(np.arange, model.size))
    across = (columns + 1 > x - 0.1 * width) & (columns < x + 1.1 * width)
    return across & (rows + 1 > y - 0.1 * height) & (rows < y + 1.1 * height)


def colour_at(image, x, y):
    return pixels(image)[int(y * image.height), int(x * image.width)]


def test_five_images_teach_what_goes_where(toy_model):
    image = toy_model.draw({"seed": 0, "objects": [DISC, SQUARE]})
    assert (image.mode, image.size) == ("RGB", (64, 48))
    np.testing.assert_allclose(colour_at(image, 0.25, 0.5), (255, 0, 0), atol=30)
    np.testing.assert_allclose(colour_at(image, 0.75, 0.3), (0, 0, 255), atol=30)
    np.testing.assert_allclose(colour_at(image, 0.11, 0.31), (128, 128, 128), atol=30)  # A disc has no corners.


def test_the_background_holds_no_ghosts_of_the_training_objects(toy_model):
    for image in toy_model.draw_many({"seed": seed} for seed in range(10)):
        assert np.abs(pixels(image) - 128).max() <= 8


def test_later_objects_are_in_front(toy_model):
    square = SQUARE | {"box": DISC["box"]}
    assert colour_at(toy_model.draw({"seed": 0, "objects": [DISC, square]}), 0.25, 0.5).argmax() == 2
    assert colour_at(toy_model.draw({"seed": 0, "objects": [square, DISC]}), 0.25, 0.5).argmax() == 0


@given(seeds)
def test_moving_or_rerolling_an_object_changes_nothing_beyond_its_margin(model, seed):
    scene = random_scene(model, seed)
    before, obj = pixels(model.draw(scene)), scene.objects[seed % len(scene.objects)]
    allowed = reach(model, obj.box)
    if seed % 2:
        obj.box = random_scene(model, seed + 1).objects[0].box
    else:
        obj.seed += 1
    changed = (pixels(model.draw(scene)) != before).any(2)
    assert not changed[~(allowed | reach(model, obj.box))].any()


def test_each_seed_changes_its_own_part(model):
    obj = {"label": model.labels[-1], "box": [0.3, 0.3, 0.1, 0.25]}
    looks = {model.draw({"seed": 0, "objects": [obj | {"seed": seed}]}).tobytes() for seed in range(5)}
    assert len(looks) == 5


def test_an_image_does_not_depend_on_its_batch_mates(model):
    scenes = [random_scene(model, seed, count=seed % 5) for seed in range(70)]
    for scene, image in zip(scenes, model.draw_many(scenes), strict=True):
        assert np.abs(pixels(image) - pixels(model.draw(scene))).max() <= 1


def test_drawing_neither_uses_nor_disturbs_torch_state(model):
    scene = random_scene(model, 0)
    plain = model.draw(scene)
    state = torch.manual_seed(5).get_state()
    with torch.autocast("cpu", torch.bfloat16):
        assert model.draw(scene).tobytes() == plain.tobytes()
    whatwhere.load("digits")
    assert torch.equal(torch.get_rng_state(), state)


def test_the_recorded_scene_gives_the_same_picture(model, tmp_path):
    scene = Scene(objects=[{"label": model.labels[1], "box": [0.2, 0.2, 0.2, 0.3]}])
    whatwhere.save_png(model.draw(scene), tmp_path / "a.png")
    assert scene.seed is None
    with Image.open(tmp_path / "a.png") as saved:
        recorded = json.loads(saved.text["scene"])
        assert {"seed"} <= recorded.keys() & recorded["objects"][0].keys()
        assert model.draw(recorded).tobytes() == saved.tobytes()


@pytest.mark.parametrize("count", [0, 200, MAX_OBJECTS])
def test_any_number_of_objects_up_to_the_limit(toy_model, count):
    crowd = [SQUARE] * (count - 1) + [DISC] * (count > 0)
    image = toy_model.draw({"seed": 0, "objects": crowd})
    np.testing.assert_allclose(colour_at(image, 0.25, 0.5), (255, 0, 0) if count else (128, 128, 128), atol=30)


@pytest.mark.parametrize("box", [[0.5, 0.5, 1e-300, 1e-300], [0.999999, 0.999999, 1e-6, 1e-6], [0, 0.5, 1e-9, 1e-9]])
def test_a_vanishing_box_leaves_the_rest_alone(toy_model, box):
    bare, marked = (pixels(toy_model.draw({"seed": 0, "objects": objects})) for objects in ([], [DISC | {"box": box}]))
    assert (bare != marked).any(2).sum() <= 4


@pytest.mark.parametrize(
    ("scene", "words"),
    [
        ({"objects": [DISC, SQUARE | {"label": "sqare"}]}, r"objects\[1\].label: .*Did you mean 'square'"),
        ({"objects": [{"box": DISC["box"]}]}, r"objects\[0\].label: .*needs a label"),
        ({"objects": [DISC | {"box": [16, 12, 32, 24]}]}, r"objects\[0\].box: .*use 0.25,0.25,0.5,0.5"),
        ({"objects": [DISC | {"keypoints": {"beak": None}}]}, r"objects\[0\].keypoints"),
        ({"objects": [DISC | {"caption": "red"}]}, r"objects\[0\].caption"),
        ({"caption": "a disc"}, "without captions"),
    ],
)
def test_what_a_model_cannot_honour_is_an_error(toy_model, scene, words):
    with pytest.raises(WhatwhereError, match=words):
        toy_model.draw(scene)


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_damaged_model_file_is_refused(toy_run, tmp_path_factory, share, cut):
    content = bytearray((toy_run / "model.safetensors").read_bytes())
    place = int(share**4 * len(content))  # Often in the header.
    content[place] ^= 0x41
    path = tmp_path_factory.getbasetemp() / "damaged.safetensors"
    path.write_bytes(content[:place] if cut else content)
    with pytest.raises(WhatwhereError, match=r"damaged\.safetensors"):
        whatwhere.load(path)


def test_a_scene_that_was_changed_in_place_is_checked(toy_model):
    scene = Scene(seed=0)
    scene.objects.append(DISC)
    assert toy_model.draw(scene) == toy_model.draw({"seed": 0, "objects": [DISC]})


def test_draw_many_says_which_scene_is_wrong(toy_model):
    with pytest.raises(WhatwhereError, match=r"^scene 1: objects\[0\].box"):
        list(toy_model.draw_many([{}, {"objects": [DISC | {"box": [0, 0, 0, 0]}]}]))


def test_a_foreign_or_newer_file_is_refused_by_name(toy_run, tmp_path):
    source, path = toy_run / "model.safetensors", tmp_path / "other.safetensors"
    save_file({"weight": torch.zeros(1)}, path)
    with pytest.raises(WhatwhereError, match="not a whatwhere model"):
        whatwhere.load(path)
    for version, remedy in (("99", "Upgrade"), ("0", "Train the model again")):
        with safe_open(source, "pt") as file:
            save_file(load_file(source), path, file.metadata() | {"format_version": version})
        with pytest.raises(WhatwhereError, match=f"other.safetensors has format {version}.*{remedy}"):
            whatwhere.load(path)


def test_a_run_named_like_a_bundled_model_is_never_passed_over(toy_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_model.save("chess/model.safetensors")
    with pytest.raises(WhatwhereError, match=r"\./chess"):
        whatwhere.load("chess")
    assert whatwhere.load("./chess").labels == ["disc", "square"]


@pytest.mark.parametrize(("name", "megabytes"), [("digits", 5), ("chess", 5), ("birds", 15)])
def test_a_bundled_model_is_small_and_has_a_card(name, megabytes):
    facts, card = whatwhere.info(name), BUNDLED[name].with_suffix(".md").read_text(encoding="utf-8")
    assert BUNDLED[name].stat().st_size < megabytes * 1_000_000
    assert f'--credit "{facts["credit"]}"' in card
    assert f'--terms "{facts["terms"]}"' in card


@pytest.mark.parametrize("shape", ["cube", "cylinder", "sphere"])
def test_bundled_shapes_cover_earlier_ones_and_cast_shadows(shape):
    model = whatwhere.load("shapes")
    red = {"label": f"red {shape}", "box": [0.3, 0.3, 0.3, 0.32]}
    blue = {"label": f"blue {shape}", "box": [0.38, 0.36, 0.3, 0.32]}
    floor, alone, *overlapping = (
        np.asarray(model.draw({"seed": 0, "objects": objects})).astype(int)
        for objects in ([], [red], [blue, red], [red, blue])
    )
    for pixels, channel in zip(overlapping, (0, 2), strict=True):
        shared = pixels[58:68, 58:68]
        assert (shared[..., channel] > 2 * shared[..., 2 - channel]).all()
    outside = (floor - alone).min(2)
    outside[36:82, 36:79] = 0
    assert (outside[:, 64:] > 15).sum() > 10  # The light comes from the left.
    assert outside[:, :36].max() <= 15


def test_bundled_shapes_leave_no_specks_in_their_margin():
    model = whatwhere.load("shapes")
    for seed, label in enumerate(model.labels):
        scene = {"seed": seed, "objects": [{"label": label, "box": [0.375, 0.375, 0.25, 0.25]}]}
        whole, floor = (np.asarray(model.draw(scene, off), int) for off in (None, "object"))
        assert np.abs(whole - floor)[:45].max() <= 3  # Above the box, where no shadow falls.


def test_compact_draws_either_pathway_alone(model):
    scene = random_scene(model, 0, 3)
    bare = model.draw(scene.model_copy(update={"objects": []}))
    assert model.draw(scene, off="object").tobytes() == bare.tobytes()
    assert set(np.unique(model.draw({"seed": 0}, off="global"))) == {128}
    assert len(np.unique(model.draw(scene, off="global"))) > 10
    with pytest.raises(WhatwhereError, match="no pathway 'both'"):
        model.draw(scene, off="both")


@pytest.mark.parametrize("preset", ["compact", "op-clevr"])
def test_any_combination_of_attributes_is_a_label(toys, tmp_path, preset):
    def renamed(sample):
        names = {"disc": "red disc", "square": "blue square"}
        objects = [obj.model_copy(update={"label": names[obj.label]}) for obj in sample.scene.objects]
        groups = ("colour", ("red", "blue", "unseen")), ("shape", ("disc", "square"))
        return replace(sample, scene=Scene(objects=objects), attributes=groups)

    data = list(map(renamed, whatwhere.read_dataset(toys)))
    model = whatwhere.train(data, tmp_path, preset=preset, steps=4, batch_size=4, settings={"width": 0.25}, quiet=True)
    assert model.labels == ["red disc", "red square", "blue disc", "blue square"]
    pictures = {model.draw({"seed": 0, "objects": [DISC | {"label": name}]}).tobytes() for name in model.labels}
    assert len(pictures) == 4
