"""`synth`: true labels, the same set from the same seed, and real images in the right splits."""

import json
from dataclasses import replace

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import whatwhere
from tests.stand_in import posed_model
from tests.test_cli import run  # noqa: F401
from tests.test_writers import BOXES, SIZE, by_supervision, each_format, in_pixels, picture
from whatwhere import Scene, SceneObject, WhatwhereError
from whatwhere.models.pairing import as_trained
from whatwhere.nn.composite import Patch
from whatwhere.synthesis.stream import synthesize
from whatwhere.synthesis.visibility import seen_by_boxes, seen_by_opacity, stands_out

pytestmark = pytest.mark.filterwarnings("ignore:OpenCV")


@pytest.fixture(scope="module")
def digits():
    return whatwhere.load("digits")


def thing(*box, label="bird", **more):
    return SceneObject(label=label, box=box, **more)


def always(monkeypatch, model, *objects, caption=None):
    monkeypatch.setattr(model, "invent", lambda seed, **_: Scene(seed=seed, objects=list(objects), caption=caption))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}


@each_format
def test_the_files_hold_what_the_stream_gives(tmp_path, digits, form):
    summary = whatwhere.synth(digits, tmp_path, 5, format=form, seed=3, image_format="png", quiet=True)
    data, theirs = whatwhere.read_dataset(tmp_path), by_supervision(form, tmp_path)
    for sample, (image, scene) in zip(data, synthesize(digits, 5, seed=3), strict=True):
        labels, boxes = theirs[sample.path.stem]
        assert (sample.image.tobytes(), labels) == (image.tobytes(), [obj.label for obj in scene.objects])
        np.testing.assert_allclose(boxes, in_pixels(scene, digits.size), atol=1e-3)
    assert (summary.labels, data.problems) == (data.labels, [])
    assert json.loads((tmp_path / "whatwhere-synth.json").read_text())["seed"] == 3


def test_an_image_follows_from_the_seed_and_its_number_alone(digits):
    few, many, other = (
        [image.tobytes() for image, _ in synthesize(digits, count, seed=seed)]
        for count, seed in [(3, 1), (40, 1), (40, 2)]
    )
    assert few == many[:3]
    assert len({*many, *other}) == 80


def test_the_recorded_scene_draws_the_same_picture():
    chess = whatwhere.load("chess")
    for image, scene in synthesize(chess, 3):
        assert Scene.model_validate_json(image.info["scene"]) == scene
        np.testing.assert_allclose(np.asarray(chess.draw(scene), int), np.asarray(image, int), atol=1)


def test_the_balance_reaches_the_layout_model(monkeypatch, digits):
    asked, invent = [], digits.invent
    monkeypatch.setattr(digits, "invent", lambda seed, **more: asked.append(more["balance"]) or invent(seed, **more))
    next(synthesize(digits, 1, balance=0.9))
    assert set(asked) == {0.9}


def test_a_covered_object_is_neither_labelled_nor_drawn(monkeypatch, toy_model):
    front = thing(0.25, 0.25, 0.375, 0.5, label="square", seed=1)
    always(monkeypatch, toy_model, thing(0.3, 0.35, 0.28, 0.37, label="disc"), front)
    image, scene = next(synthesize(toy_model, 1))
    assert scene.objects == [front]
    np.testing.assert_allclose(np.asarray(image, int), np.asarray(toy_model.draw(scene), int), atol=1)


def test_an_object_shows_through_a_hole_that_boxes_know_nothing_of():
    ring = np.ones((10, 10), np.float32)
    ring[2:8, 2:8] = 0
    objects = [thing(0.3, 0.3, 0.4, 0.4), thing(0, 0, 1, 1)]
    patches = [Patch(3, 3, ring[None, :2, :2], np.ones((4, 4), np.float32)), Patch(0, 0, ring[None], ring)]
    assert (seen_by_opacity(objects, patches, (10, 10)).places, seen_by_boxes(objects).places) == ([0, 1], [1])


@pytest.mark.parametrize(("colour", "opacity", "seen"), [(0.5, 1, True), (0.01, 1, False), (1, 0.01, False)])
def test_an_object_like_its_background_or_transparent_cannot_be_seen(colour, opacity, seen):
    patch = Patch(0, 0, np.full((3, 5, 5), colour * opacity), np.full((5, 5), opacity))
    assert stands_out(patch, np.zeros((3, 5, 5))) is seen


@given(st.lists(BOXES, max_size=8), st.lists(BOXES, max_size=3))
def test_what_is_kept_can_be_seen_and_buries_nothing(added, real):
    objects, beneath = (picture(*(("a", box) for box in boxes))[1].objects for boxes in (added, real))
    places, labels = seen_by_boxes(objects, beneath)
    assert labels == [*beneath, *(objects[place] for place in places)]
    front = np.full(SIZE[::-1], -1)
    for place in places:
        x, y, width, height = added[place]
        front[y : y + height, x : x + width] = place
    for owner, (x, y, width, height) in [*((place, added[place]) for place in places), *((-1, box) for box in real)]:
        assert (front[y : y + height, x : x + width] == owner).mean() > (0.7 if owner < 0 else 0.45)
    assert real or not added or places[-1] == len(added) - 1


def test_a_model_without_opacity_is_judged_by_boxes_and_covered_parts_are_hidden(monkeypatch):
    model, parts = posed_model(), {"beak": (0.1, 0.1), "left eye": None, "tail": (0.45, 0.45)}
    hidden, nest = thing(0.5, 0.5, 0.25, 0.25), thing(0.375, 0.375, 0.5, 0.5, label="nest")
    always(monkeypatch, model, hidden, thing(0, 0, 0.5, 0.5, keypoints=parts), nest, caption="two birds")
    _, scene = next(synthesize(model, 1))
    assert [obj.keypoints for obj in scene.objects] == [parts | {"tail": None}, None]
    assert [obj.keypoints for obj in model.generator.drawn[0].objects] == [parts, None]
    assert scene.caption is None


def test_keypoints_and_given_captions_are_written(tmp_path):
    (tmp_path / "captions.txt").write_text("a red bird\n\na blue bird\n")
    whatwhere.synth("birds", tmp_path / "out", 3, format="yolo", captions=tmp_path / "captions.txt", quiet=True)
    data = whatwhere.read_dataset(tmp_path / "out")
    assert [sample.scene.captions for sample in data] == [["a red bird"], ["a blue bird"], ["a red bird"]]
    assert data.keypoints == whatwhere.load("birds").keypoints


@pytest.fixture(scope="module")
def split_toys(toys, make_toys, tmp_path_factory):
    """The toy model's training images, with two more for validation and two for testing. Its numbers are unusual."""
    others = zip(whatwhere.read_dataset(make_toys(4, seed=1)), ["val", "val", "test", "test"], strict=True)
    samples = [*whatwhere.read_dataset(toys), *(replace(sample, split=split) for sample, split in others)]
    whatwhere.write_coco(samples, out := tmp_path_factory.mktemp("split"), {0: "toys", 4: "square", 9: "disc"})
    return out


@each_format
def test_with_data_validates_on_real_held_out_images_alone(tmp_path, toy_model, split_toys, form):
    summary = whatwhere.synth(toy_model, tmp_path / "a", 3, format=form, with_data=split_toys, quiet=True)
    out = (tmp_path / "a").rename(tmp_path / "moved")
    data, real = whatwhere.read_dataset(out), whatwhere.read_dataset(split_toys)
    assert {s.digest: s.split for s in data if s.path.name.startswith("real_")} == {s.digest: s.split for s in real}
    assert [s.split for s in data if not s.path.name.startswith("real_")] == ["train"] * 3
    assert (summary.real, data.problems) == ({"train": 5, "val": 2, "test": 2}, [])
    if form == "coco":
        categories = json.loads((out / "annotations.json").read_text())["categories"]
        assert {entry["id"]: entry["name"] for entry in categories} == {0: "toys", 4: "square", 9: "disc"}
    if form == "yolo":
        config = yaml.safe_load((out / "data.yaml").read_text())
        assert (config["names"], config["val"]) == (["toys", "square", "disc"], "images/val")
    if form != "voc":
        assert (len(by_supervision(form, out)), len(by_supervision(form, out, "val"))) == (8, 2)


def test_yolo_class_numbers_are_kept_and_drawn_images_never_validate(tmp_path, toy_model, toys):
    whatwhere.write_yolo(whatwhere.read_dataset(toys), tmp_path / "real", ["square", "unused", "disc"])
    summary = whatwhere.synth(toy_model, tmp_path / "out", 1, format="yolo", with_data=tmp_path / "real", quiet=True)
    config = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert (config["names"], list((tmp_path / "out" / config["val"]).iterdir())) == (["square", "unused", "disc"], [])
    assert "nothing to validate on" in summary.notes[0]


def test_test_images_validate_where_nothing_else_can(tmp_path, toy_model, split_toys):
    real = [sample for sample in whatwhere.read_dataset(split_toys) if sample.split != "val"]
    assert whatwhere.synth(toy_model, tmp_path, 1, with_data=real, quiet=True).real == {"train": 5, "val": 2}


def test_onto_uses_each_training_photo_and_no_other(tmp_path, toy_model, split_toys):
    whatwhere.synth(toy_model, tmp_path, 5, onto=split_toys, quiet=True)
    written, real = (whatwhere.read_dataset(folder) for folder in (tmp_path, split_toys))
    expected = sorted(sample.scene.to_json() for sample in real if sample.split == "train")
    assert sorted(Scene(objects=sample.scene.objects[:2]).to_json() for sample in written) == expected
    assert sum(written.labels.values()) > 10


def test_the_command_repeats_itself_and_keeps_off_a_folder_in_use(run, tmp_path):  # noqa: F811
    status, said = run("synth digits -n 2 --seed 5 -o a")
    assert (status, said.out.endswith("to a (seed 5)\n"), run("synth digits -n 2 --seed 5 -o b")[0]) == (0, True, 0)
    assert "not an empty folder" in run("synth digits -n 3 -o a")[0]
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert set(contents(tmp_path / "a")) == {
        "annotations.json",
        "whatwhere-synth.json",
        "images/00000.png",
        "images/00001.png",
    }


def test_an_interrupted_run_leaves_nothing(monkeypatch, tmp_path, digits):
    seeds, invent = iter(range(20)), digits.invent

    def failing(seed, **more):
        if next(seeds, None) is None:
            raise KeyboardInterrupt
        return invent(seed, **more)

    monkeypatch.setattr(digits, "invent", failing)
    with pytest.raises(KeyboardInterrupt):
        whatwhere.synth(digits, tmp_path / "out", 50, quiet=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "from 1 up"),
        ({"format": "yolov8"}, "Did you mean 'yolo'"),
        ({"image_format": "jpeg"}, "Did you mean 'jpg'"),
        ({"seed": -1}, "from 0 up"),
        ({"balance": float("nan")}, "balance runs from 0"),
        ({"captions": ["a three"]}, "without captions"),
        ({"with_data": "nowhere"}, "does not exist"),
    ],
)
def test_bad_options_are_refused_and_leave_nothing(tmp_path, digits, options, message):
    with pytest.raises(WhatwhereError, match=message):
        whatwhere.synth(digits, tmp_path / "out", **{"count": 1, "quiet": True} | options)
    assert list(tmp_path.iterdir()) == []


def test_drawn_images_are_never_taken_for_real_ones(make_toys, toy_model):
    real = make_toys(10, seed=1)
    whatwhere.synth(toy_model, real / "drawn", 3, with_data=real, quiet=True)
    data = whatwhere.read_dataset(real)
    assert (len(data), [problem.kind for problem in data.problems]) == (10, ["drawn set, left out"])
    assert len(whatwhere.read_dataset(real / "drawn")) == 13
    assert len(as_trained(toy_model.header, real / "drawn")) == 10


def test_it_says_when_the_models_own_images_are_not_in_the_data(make_toys, toy_model, tmp_path):
    summary = whatwhere.synth(toy_model, tmp_path, 1, with_data=make_toys(10, seed=1), quiet=True)
    assert "5 of the model's 5 training images are not in" in summary.notes[0]


def test_a_tilde_is_the_home_folder(digits, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    whatwhere.synth(digits, "~/drawn", 1, quiet=True)
    assert (tmp_path / "drawn/images/00000.png").is_file()
