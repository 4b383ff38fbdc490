"""`compact` on data with keypoints and captions: red and blue worms with a white head, beside plain green squares."""

import itertools
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import whatwhere
from whatwhere import Scene, UnreadText, WhatwhereError
from whatwhere.data.keypoints import point_array
from whatwhere.models.compact.config import CompactConfig
from whatwhere.models.compact.cutout import cut_out
from whatwhere.models.compact.prior import observe
from whatwhere.models.compact.skeleton import Skeleton
from whatwhere.text.words import Vocabulary, common_words

SIDE = 64
PARTS = ["head", "middle", "tail", "left fin", "right fin"]
QUICK = {"width": 0.25, "flip": True, "object_code": 4}


def worm(rng, colour):
    """It lies roughly level and shows the fin on the side that faces us."""
    middle, half = rng.uniform(24, 40, 2), rng.uniform(10, 18)
    way = rng.choice([-1, 1])
    reach = half * np.array([way, rng.uniform(-0.4, 0.4)])
    fin = "left fin" if way < 0 else "right fin"
    places = {"head": middle + reach, "middle": middle, "tail": middle - reach, fin: middle + np.array([0, 3])}
    image = Image.new("RGB", (SIDE, SIDE), (110, 110, 110))
    pen = ImageDraw.Draw(image)
    pen.line([tuple(places["head"]), tuple(places["tail"])], colour, 9)
    pen.ellipse([*(places["head"] - 4), *(places["head"] + 4)], "white")
    corner, end = (middle + sign * (abs(reach) + 5) for sign in (-1, 1))
    keypoints = {name: (places[name] / SIDE).tolist() if name in places else None for name in PARTS}
    return image, {"label": "worm", "box": [*corner / SIDE, *(end - corner) / SIDE], "keypoints": keypoints}


def pictures(count, squares=True):
    rng = np.random.default_rng(0)
    for number in range(count):
        colour = ("red", "blue")[number % 2]
        image, obj = worm(rng, colour)
        objects = [obj]
        if squares:
            x = int(rng.integers(50))
            ImageDraw.Draw(image).rectangle((x, 2, x + 9, 11), "green")
            objects.append({"label": "square", "box": [x / SIDE, 2 / SIDE, 10 / SIDE, 10 / SIDE]})
        caption = [f"a {colour} worm", f"this worm is {colour}"] if number % 3 else None
        yield image, Scene(objects=objects, caption=caption)


@pytest.fixture(scope="module")
def worms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("worms")
    whatwhere.write_coco(pictures(120), folder, ["worm", "square"])
    return folder


@pytest.fixture(scope="module")
def model(worms, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    return whatwhere.train(worms, run, steps=120, batch_size=6, settings=QUICK | {"sharpen_from": 0.9}, quiet=True)


def pixel(image, point):
    return np.array(image.getpixel((int(point[0] * SIDE), int(point[1] * SIDE))), int)


def lying(y, **fields):
    return {"label": "worm", "keypoints": {"head": [0.25, y], "tail": [0.75, y]}, **fields}


def test_written_keypoints_and_object_captions_are_read_back(tmp_path):
    (image, scene), (other, bare) = pictures(2)
    scene.objects[0].caption, bare.objects[0].keypoints = ["long", "thin"], None
    whatwhere.write_coco([(image, scene), (other, bare)], tmp_path, ["worm", "square"])
    first, second = (sample.scene.objects for sample in whatwhere.read_dataset(tmp_path))
    assert (first[0].captions, first[1].keypoints, second[0].keypoints) == (["long", "thin"], None, None)
    np.testing.assert_allclose(point_array(first, PARTS), point_array(scene.objects, PARTS), atol=1e-6)


def test_it_learns_the_parts_and_trains_on_images_without_a_caption(model):
    assert (model.keypoints, list(model.header.spec.parts)) == (PARTS, ["worm"])
    assert model.header.provenance.images == 108


@pytest.mark.parametrize("seed", range(6))
def test_each_object_follows_its_own_points_and_caption(model, seed):
    square = {"label": "square", "box": [0.4, 0.03, 0.16, 0.16]}
    scene = {"caption": "a red worm", "seed": seed, "objects": [lying(0.4), square, lying(0.75, caption="a blue worm")]}
    image = model.draw(scene)
    (red, _, blue), (other_red, _, other_blue) = pixel(image, (0.55, 0.4)), pixel(image, (0.55, 0.75))
    assert (red > blue + 100, other_blue > other_red + 100) == (True, True)
    assert pixel(image, (0.25, 0.4)).min() > 170
    assert pixel(image, (0.48, 0.11)).argmax() == 1
    assert abs(pixel(image, (0.5, 0.58)) - 110).max() < 25


def test_without_a_caption_it_draws_both_colours(model):
    images = model.draw_many({"seed": seed, "objects": [lying(0.5)]} for seed in range(20))
    assert {int(pixel(image, (0.55, 0.5)).argmax()) for image in images} == {0, 2}


@pytest.mark.parametrize(("head", "tail", "shown"), [(0.3, 0.7, "left fin"), (0.9, 0.6, "right fin")])
def test_completion_follows_what_is_given_and_varies(model, head, tail, shown):
    obj = {"label": "worm", "keypoints": {"head": [head, 0.5], "tail": [tail, 0.55]}}
    poses = [model.complete({"seed": seed, "objects": [obj]}).objects[0].keypoints for seed in range(20)]
    assert abs(np.array([pose["middle"] for pose in poses]) - [(head + tail) / 2, 0.525]).max() < 0.03
    assert sum([name for name in PARTS[3:] if pose[name]] == [shown] for pose in poses) >= 18
    free = {model.complete({"seed": seed, "objects": [{"label": "worm"}]}).objects[0].box for seed in range(20)}
    assert len(free) == 20


UNIT = st.floats(0, 1)


@given(
    points=st.dictionaries(st.sampled_from(PARTS), st.none() | st.tuples(UNIT, UNIT)),
    box=st.none() | st.tuples(*[st.floats(0, 0.5)] * 2, *[st.floats(1e-4, 0.5)] * 2),
    seed=st.integers(0, 2**64 - 1),
)
def test_any_request_is_completed_exactly_and_draws_the_same_again(model, points, box, seed):
    asked = Scene(seed=seed, objects=[{"label": "worm", "keypoints": points, "box": box}])
    scene = model.complete(asked)
    (obj,) = scene.objects
    assert sorted(obj.keypoints) == sorted(PARTS)
    assert {name: obj.keypoints[name] for name in points} == points
    assert box is None or obj.box == box
    image = model.draw(asked)
    assert model.draw(Scene.model_validate_json(image.info["scene"])).tobytes() == image.tobytes()


def test_a_picture_does_not_depend_on_its_batch(model):
    captions = [None, "a red worm", ["blue", "this worm is red"], "this worm is blue " * 9]
    scenes = [{"seed": n, "caption": text, "objects": [lying(0.3 + n / 10)] * n} for n, text in enumerate(captions)]
    for scene, image in zip(scenes, model.draw_many(scenes), strict=True):
        assert abs(np.array(image, int) - np.array(model.draw(scene))).max() <= 1


def test_a_point_outside_its_box_is_drawn(model):
    image = model.draw({"seed": 1, "objects": [lying(0.5, box=[0.45, 0.42, 0.38, 0.16])]})
    assert pixel(image, (0.29, 0.5)).min() > 200  # The middle of the white head, far left of the box and its margin.


def test_a_label_without_parts_gets_its_box_from_the_layout_model(model):
    (square,) = model.complete({"seed": 0, "objects": [{"label": "square"}]}).objects
    assert (square.box is not None, square.keypoints) == (True, None)


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ("", "empty"),
        ("?!", "no words"),
        ("小虫 🐛", "'小', '虫', '🐛'"),
        ("червяк", "'червяк'"),
        ("worm " * 9999, "first 64"),
    ],
    ids=["empty", "marks", "zh", "ru", "long"],
)
def test_an_odd_caption_is_drawn_and_reported(model, caption, words):
    scene = {"seed": 3, "objects": [lying(0.5)]}
    with pytest.warns(UnreadText, match=words):
        image = model.draw(scene | {"caption": caption})
    assert "worm" in caption or image.tobytes() == model.draw(scene).tobytes()


def test_case_and_punctuation_do_not_matter(model):
    with warnings.catch_warnings(action="error"):
        plain, loud = (
            model.draw({"seed": 3, "caption": c, "objects": [lying(0.5)]}) for c in ("red worm", "Red, WORM.")
        )
    assert plain.tobytes() == loud.tobytes()


@pytest.mark.parametrize(
    ("obj", "words"),
    [
        ({"label": "worm", "keypoints": {"nose": [0.1, 0.1]}}, "Known: 'head', 'middle', 'tail', 'left fin'"),
        ({"label": "square", "keypoints": {"head": [0.1, 0.1]}}, "'square' was trained without any"),
    ],
)
def test_what_it_cannot_honour_is_an_error(model, obj, words):
    with pytest.raises(WhatwhereError, match=words):
        model.draw({"objects": [obj]})


def test_captions_also_steer_plain_boxes_and_backgrounds(tmp_path):
    def picture(colour, sky, x):
        image = Image.new("RGB", (SIDE, SIDE), {"day": (200, 200, 200), "night": (40, 40, 40)}[sky])
        ImageDraw.Draw(image).rectangle((x, 24, x + 15, 39), colour)
        box = {"label": "box", "box": [x / SIDE, 0.375, 0.25, 0.25]}
        return image, Scene(objects=[box], caption=f"a {colour} box by {sky}")

    cases = list(itertools.product(["red", "blue"], ["day", "night"], range(4, 44, 4)))
    whatwhere.write_coco((picture(*case) for case in cases), tmp_path / "data", ["box"])
    model = whatwhere.train(tmp_path / "data", tmp_path / "run", steps=200, batch_size=8, settings=QUICK, quiet=True)
    for seed, (image, scene) in enumerate(picture(*case) for case in cases[::3]):
        drawn, middle = model.draw(scene.model_copy(update={"seed": seed})), (scene.objects[0].box[0] + 0.125, 0.5)
        assert pixel(drawn, middle).argmax() == pixel(image, middle).argmax()
        assert abs(pixel(drawn, (0.5, 0.1)) - pixel(image, (0.5, 0.1))).max() < 50


def test_keypoints_and_captions_can_be_left_unlearned(worms, tmp_path):
    settings = QUICK | {"keypoints": False, "captions": False}
    model = whatwhere.train(worms, tmp_path, steps=2, settings=settings, quiet=True)
    assert (model.keypoints, model.generator.inputs) == ([], {"objects", "object seeds"})


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_few_crops_train_with_a_pretrained_critic_and_resume(mode, backbone, tmp_path):
    def cropped(image, scene):
        scene.objects[0].box = (0, 0, 1, 1)
        return image.convert(mode), scene

    whatwhere.write_coco((cropped(*item) for item in pictures(3, squares=False)), tmp_path / "data", ["worm"])
    for steps in (2, 4):
        model = whatwhere.train(
            tmp_path / "data", tmp_path / "run", steps=steps, settings=QUICK | {"critic": backbone}, quiet=True
        )
    assert "figure_features" in (tmp_path / "run/log.jsonl").read_text()
    image = model.draw({"seed": 0, "caption": "a worm"})
    assert (image.mode, len(Scene.model_validate_json(image.info["scene"]).objects)) == (mode, 1)


@pytest.mark.parametrize(("keypoints", "words"), [(False, "only posed objects"), (True, "nonesuch|timm")])
def test_a_critic_that_cannot_serve_is_refused_before_anything_is_written(keypoints, words, tmp_path):
    whatwhere.write_coco(pictures(3, squares=False), tmp_path / "data", ["worm"])
    with pytest.raises(whatwhere.WhatwhereError, match=words):
        whatwhere.train(tmp_path / "data", tmp_path / "run", settings={"critic": "nonesuch", "keypoints": keypoints})
    assert not (tmp_path / "run").exists()


def test_training_says_which_poses_it_leaves_out(tmp_path, capsys):
    def changed(number, image, scene):
        worm, square = scene.objects
        worm.keypoints = {f"kp_{n}": at for n, at in enumerate(worm.keypoints.values())} if number < 7 else None
        square.keypoints = None if number else {"corner": square.box[:2]}
        return image, scene

    whatwhere.write_coco(
        (changed(n, *item) for n, item in enumerate(pictures(9))), tmp_path / "data", ["worm", "square"]
    )
    whatwhere.train(tmp_path / "data", tmp_path / "run", steps=1, settings=QUICK)
    said = capsys.readouterr().err
    assert [words in said for words in ("boxes alone: square", "not learned from: 2", "No image is flipped")] == [
        True
    ] * 3


def test_rare_poses_do_not_make_batches_huge(worms):
    data = whatwhere.read_dataset(worms)
    for number, sample in enumerate(data):
        sample.scene.objects = sample.scene.objects[: number < 2]
    assert CompactConfig().fitted(data)[0].batch_size == 32


def test_a_new_combination_of_attributes_is_posed_too(tmp_path):
    labels = ["red worm", "blue worm", "red eel"]
    items = list(pictures(9, squares=False))
    for number, (_, scene) in enumerate(items):
        scene.objects[0].label = labels[number % 3]
    whatwhere.write_coco(items, tmp_path / "data", labels, attributes={"hue": ["red", "blue"], "kind": ["worm", "eel"]})
    model = whatwhere.train(tmp_path / "data", tmp_path / "run", steps=2, settings=QUICK, quiet=True)
    new, old = (model.complete({"seed": 0, "objects": [lying(0.5, label=f"{hue} eel")]}) for hue in ("blue", "red"))
    assert new.objects[0].keypoints == old.objects[0].keypoints


def test_a_caption_on_a_label_that_never_had_one_is_reported(tmp_path):
    items = list(pictures(4))
    for _, scene in items:
        scene.objects[0].caption, scene.caption = scene.caption, None
    whatwhere.write_coco(items, tmp_path / "data", ["worm", "square"])
    model = whatwhere.train(tmp_path / "data", tmp_path / "run", steps=1, settings=QUICK, quiet=True)
    with pytest.warns(UnreadText, match="No 'square' had a caption"):
        model.draw({"objects": [{"label": "square", "box": [0, 0, 0.2, 0.2], "caption": "red"}]})


def test_the_cutout_finds_an_object_from_its_skeleton():
    rng = np.random.default_rng(1)
    images, objects = zip(*(worm(rng, "red") for _ in range(8)), strict=True)
    pixels = torch.tensor(np.array(images)).permute(0, 3, 1, 2) / 127.5 - 1
    truth = pixels[:, :1] > 0.5
    points, skeleton = torch.from_numpy(point_array(Scene(objects=objects).objects, PARTS)), Skeleton(len(PARTS))
    skeleton.fit(points[:, :, :2], points[:, :, 2] == 1)
    figure = skeleton(points, torch.tensor([[0.0, 0, 1, 1]] * 8), SIDE)
    noise = 0.1 * torch.randn(pixels.shape, generator=torch.Generator().manual_seed(0))
    found = cut_out(pixels + noise, figure, torch.ones_like(truth), torch.ones_like(truth)) > 0.5
    assert (found & truth).sum() / (found | truth).sum() > 0.9


def test_observe_is_gaussian_conditioning():
    rng = torch.Generator().manual_seed(0)
    roots, gaps = (torch.randn(2, count, 4, generator=rng, dtype=torch.float64) for count in (6, 3))
    covariances, firmness = roots.mT @ roots, torch.tensor([2, 0.5, 0, 0], dtype=torch.float64)
    evidence, shifts = observe(roots, firmness, gaps)
    seen = covariances[:, :2, :2] + (1 / firmness[:2]).diag()
    torch.testing.assert_close(shifts, gaps[:, :, :2] @ seen.inverse() @ covariances[:, :2])
    exact = torch.distributions.MultivariateNormal(gaps.new_zeros(2), seen[:, None]).log_prob(gaps[:, :, :2])
    assert (evidence - exact).std() < 1e-9


@given(st.lists(st.text(), min_size=1, max_size=4))
def test_a_few_captions_are_read_whole_by_their_own_vocabulary(captions):
    vocabulary = Vocabulary(common_words(captions))
    assert all("does not know" not in vocabulary.unread(caption) for caption in captions)
    assert vocabulary.numbers(captions).max() < len(vocabulary)
