"""What an animation promises about its movement, its noise and its file."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageSequence

import whatwhere
from tests.stand_in import PARTS, posed_model
from whatwhere import Scene, WhatwhereError

LEFT, RIGHT, WIDE = (0.1, 0.1, 0.2, 0.4), (0.7, 0.5, 0.2, 0.2), (0.1, 0.3, 0.8, 0.4)
suffixes = pytest.mark.parametrize("suffix", [".gif", ".webp"])
seeds, shares = st.integers(0, 2**32), st.floats(0, 1)
boxes = st.tuples(st.floats(0, 0.5), st.floats(0, 0.5), st.floats(1e-6, 0.5), st.floats(1e-6, 0.5))
poses = st.dictionaries(st.sampled_from(list(PARTS)), st.none() | st.tuples(shares, shares))
birds = st.fixed_dictionaries({"label": st.just("bird"), "box": st.none() | boxes, "keypoints": poses})
nests = st.fixed_dictionaries({"label": st.just("nest"), "box": boxes})
key_scenes = st.lists(st.fixed_dictionaries({"objects": st.lists(birds | nests, max_size=3)}), min_size=2, max_size=4)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("animations") / "a.gif"


def one(label="bird", **fields):
    return {"objects": [{"label": label} | fields]}


def played(path):
    """The pixels of each frame, and its milliseconds."""
    with Image.open(path) as clip:
        frames = [(np.asarray(f.convert("RGB")).astype(int), f.info["duration"]) for f in ImageSequence.Iterator(clip)]
    return np.array([pixels for pixels, _ in frames]), [duration for _, duration in frames]


def recorded(path):
    with Image.open(path) as clip:
        return json.loads(clip.info.get("comment") or clip.getexif()[ExifTags.Base.ImageDescription])


def places(obj):
    return np.array([obj.keypoints[name] or (np.nan, np.nan) for name in PARTS])


@suffixes
@pytest.mark.parametrize("name", ["digits", "chess", "shapes"])
def test_the_frames_are_what_draw_gives_and_nothing_else_flickers(name, suffix, out):
    model, out = whatwhere.load(name), out.with_suffix(suffix)
    keys = [one(model.labels[0], box=LEFT) | {"seed": 3}, one(model.labels[0], box=RIGHT)]
    scenes = whatwhere.animate(name, keys, out, frames=4)
    assert scenes[0] == model.complete(keys[0])
    assert scenes[-1] == model.complete(keys[1] | {"seed": 3})
    np.testing.assert_allclose([scene.objects[0].box for scene in scenes], np.linspace(LEFT, RIGHT, 5))
    drawn = np.array([image.convert("RGB") for image in model.draw_many(scenes)])
    frames, _ = played(out)
    assert np.abs(frames - drawn).mean() <= (0 if suffix == ".webp" or name == "digits" else 1.5)
    assert np.abs(frames - drawn).max() < 32
    assert (frames == frames[0])[:, (drawn == drawn[0]).all((0, 3))].all()


@given(key_scenes, st.integers(1, 4), seeds)
def test_key_scenes_are_kept_exactly_and_every_frame_is_a_valid_scene(out, keys, frames, seed):
    model = posed_model()
    scenes = whatwhere.animate(model, keys, out, frames=frames, seed=seed)
    assert model.generator.drawn == scenes
    assert {scene.seed for scene in scenes} == {seed}
    for scene in scenes:
        assert model.complete(json.loads(scene.to_json())) == scene
    looks = {}
    for key, scene in zip(keys, scenes[::frames], strict=True):
        for asked, obj in zip(key["objects"], scene.objects, strict=True):
            assert (obj.label, obj.box) == (asked["label"], asked["box"] or obj.box)
            assert asked.get("keypoints", {}).items() <= (obj.keypoints or {}).items()
            looks.setdefault(obj.label, set()).add(obj.seed)
    for label, used in looks.items():
        assert len(used) == max(sum(obj["label"] == label for obj in key["objects"]) for key in keys)


@suffixes
@given(keys=key_scenes)
def test_the_recorded_key_scenes_give_the_same_file(out, suffix, keys):
    out, keys = out.with_suffix(suffix), [keys[0] | {"caption": "<b>"}, *keys[1:]]
    whatwhere.animate(posed_model(), keys, out, frames=3)
    first = out.read_bytes()
    whatwhere.animate(posed_model(), recorded(out), out, frames=3)
    assert out.read_bytes() == first


@given(seeds)
def test_a_filled_in_pose_stretches_with_its_box(out, seed):
    scenes = whatwhere.animate(posed_model(), [one(box=box) for box in (LEFT, WIDE, RIGHT)], out, frames=3, seed=seed)
    within = [(places(obj) - obj.box[:2]) / obj.box[2:] for scene in scenes for obj in scene.objects]
    np.testing.assert_allclose(within, [within[0]] * 7, atol=1e-3)


@given(seeds)
def test_a_filled_in_pose_moves_and_shrinks_with_the_given_parts(out, seed):
    keys = [
        one(keypoints={"beak": (0.2, 0.2), "tail": (0.6, 0.8)}),
        one(keypoints={"beak": (0.5, 0.3), "tail": (0.7, 0.6)}),
    ]
    start, end = (scene.objects[0] for scene in whatwhere.animate(posed_model(), keys, out, frames=1, seed=seed))
    np.testing.assert_allclose(places(end), places(start) / 2 + (0.4, 0.2), atol=1e-3)
    np.testing.assert_allclose(end.box, np.divide(start.box, 2) + np.array((0.4, 0.2, 0, 0)), atol=1e-3)


def test_a_new_pose_is_the_models_own(out):
    model, ends = posed_model(), ((0.2, 0.5), (0.8, 0.5))
    for seed in range(10):
        keys = [one(keypoints={"beak": beak, "tail": tail}) | {"seed": seed} for beak, tail in (ends, ends[::-1])]
        assert whatwhere.animate(model, keys, out, frames=1) == list(map(model.complete, keys))


@given(seeds)
def test_filled_in_parts_are_steady_in_a_pose_sequence(out, seed):
    keys = [one(box=WIDE, keypoints={"beak": (0.2, y), "tail": (0.8, 0.5)}) for y in np.linspace(0.4, 0.6, 30)]
    scenes = whatwhere.animate(posed_model(), keys, out, frames=1, seed=seed)
    eyes = np.array([places(scene.objects[0])[1] for scene in scenes])
    assert not (np.abs(np.diff(eyes, axis=0)) > 0.03).any()
    assert np.diff(np.isnan(eyes[:, 0])).sum() <= 1


def test_a_pose_recovers_from_touching_the_edge(out):
    keys = [one(keypoints={"beak": (x, 0.5)}) for x in (0.5, 0.0, 1.0, 0.5)]
    scenes = whatwhere.animate(posed_model(), keys, out, frames=1, seed=0)
    assert scenes[0] == scenes[-1]


def test_a_pose_that_slides_off_the_edge_keeps_its_size(out):
    keys = [one(keypoints={"beak": (x, 0.3)}) for x in (0.1, 1.0)]
    for seed in range(5):
        objects = [scene.objects[0] for scene in whatwhere.animate("birds", keys, out, frames=9, seed=seed)]
        width = objects[0].box[2]
        assert [obj.box[2] for obj in objects] == pytest.approx(
            [min(width, 1 - obj.box[0]) for obj in objects], abs=0.01
        )


def test_captions_alone_animate_the_one_object_that_draw_gives(out):
    keys = [Scene(caption="a red bird"), {"caption": "a blue bird"}]
    first, last = whatwhere.animate("birds", keys, out, frames=1, seed=1)
    assert first == whatwhere.load("birds").complete({"caption": "a red bird", "seed": 1})
    assert (len(first.objects), last.objects, keys[0].seed) == (1, first.objects, None)


def test_a_part_that_is_hidden_in_one_key_scene_moves_with_the_box_until_halfway(out):
    keys = [one(box=LEFT, keypoints={"beak": (0.2, 0.3)}), one(box=RIGHT, keypoints={"beak": None})]
    beaks = [scene.objects[0].keypoints["beak"] for scene in whatwhere.animate(posed_model(), keys, out, frames=4)]
    assert beaks == [(0.2, 0.3), pytest.approx((0.35, 0.375)), None, None, None]


def test_objects_come_and_go_halfway_and_the_rest_keep_their_look(out):
    nest = {"label": "nest", "box": WIDE}
    keys = [{"objects": [nest, {"label": "bird", "box": LEFT}]}, one(box=RIGHT), {"objects": [nest]}]
    scenes = whatwhere.animate(posed_model(), keys, out, frames=3)
    assert ["".join(obj.label[0] for obj in scene.objects) for scene in scenes] == ["nb", "nb", "b", "b", "b", "n", "n"]
    assert len({(obj.label, obj.seed) for scene in scenes for obj in scene.objects}) == 2


def test_seeds_tell_which_object_is_which(out):
    first, second = {"label": "nest", "box": LEFT, "seed": 1}, {"label": "nest", "box": RIGHT, "seed": 2}
    keys = [
        {"objects": [first, second]},
        {"objects": [second]},
        one("nest", box=RIGHT),
        {},
        one("nest", box=WIDE, seed=3),
    ]
    scenes = whatwhere.animate(posed_model(), keys, out, frames=3)
    assert {(obj.seed, obj.box) for scene in scenes for obj in scene.objects} == {(1, LEFT), (2, RIGHT), (3, WIDE)}


def test_a_seed_in_any_key_scene_holds_throughout_and_the_input_is_left_alone(out):
    keys = [Scene(objects=[{"box": LEFT}]), Scene(**one(box=RIGHT, seed=5), seed=0)]
    copies = [key.model_copy(deep=True) for key in keys]
    scenes = whatwhere.animate(posed_model(["bird"]), keys, out, frames=3)
    assert {(scene.seed, scene.objects[0].seed) for scene in scenes} == {(0, 5)}
    whatwhere.animate(posed_model(["bird"]), keys, out, frames=1, seed=9)
    assert keys == copies


def test_a_caption_holds_until_another_is_given(out):
    keys = [one(caption="red") | {"caption": "day"}, one(caption="blue"), one() | {"caption": "night"}]
    texts = [(s.caption, s.objects[0].caption) for s in whatwhere.animate(posed_model(), keys, out, frames=3)]
    assert texts == [("day", "red")] * 2 + [("day", "blue")] * 3 + [("night", "blue")] * 2


def test_a_model_without_noise_for_objects(out):
    model = posed_model()
    model.generator.inputs = frozenset({"objects"})
    model.generator._picture = lambda scene: Image.new("RGB", model.size)
    scenes = whatwhere.animate(model, [one("nest", box=LEFT), one("nest", box=RIGHT)], out, frames=2)
    assert {scene.objects[0].seed for scene in scenes} == {None}


@suffixes
@given(fps=st.floats(0.1, 50), loop=st.sampled_from(["repeat", "bounce", "once"]))
def test_identical_frames_and_any_rate_keep_the_timing(out, suffix, fps, loop):
    out, keys = out.with_suffix(suffix), [one("nest", box=box) for box in (LEFT, LEFT, RIGHT, RIGHT)]
    scenes = whatwhere.animate(posed_model(), keys, out, frames=2, fps=fps, loop=loop)
    starts = [0, 3, 4, 9, 10, 12] if loop == "bounce" else [0, 3, 4, 7]
    assert len(scenes) == starts[-1]
    np.testing.assert_allclose(np.cumsum(played(out)[1]), np.array(starts[1:]) * 1000 / fps, atol=5.001)
    with Image.open(out) as clip:
        assert (clip.info.get("loop") == 0) == (loop != "once")


MOVE = [one(box=LEFT), one(box=RIGHT)]


@pytest.mark.parametrize(
    ("keys", "options", "words"),
    [
        (MOVE[:1], {}, "at least 2 scenes"),
        (MOVE[0], {}, "list of scenes"),
        ([MOVE[0], "bird"], {}, "^scene 1: "),
        ([MOVE[0], one(box=(16, 16, 32, 32))], {}, r"^scene 1: objects\[0\].box: .*use 0.25,0.25,0.5,0.5"),
        ([MOVE[0], one(keypoints={"bill": None})], {}, "^scene 1: .*Known: 'beak'"),
        ([MOVE[0], one("brid")], {}, "Did you mean 'bird'"),
        ([{"seed": 1}, {}, {"seed": 2}], {}, "^scene 2: seed: .* from 1 to 2"),
        ([one(seed=1), one(seed=2)], {}, r"^scene 1: objects\[0\].seed: .* from 1 to 2"),
        (MOVE, {"seed": -1}, "seed"),
        (MOVE, {"frames": 0}, "frames"),
        (MOVE, {"frames": 10**30, "loop": "bounce"}, "at most 1,000 frames"),
        (MOVE, {"frames": 501, "loop": "bounce"}, "at most 1,000 frames"),
        (itertools.repeat({}), {"frames": 1}, "at most 1,000 frames"),
        (MOVE, {"fps": 60}, "at most 50"),
        (MOVE, {"fps": float("nan")}, "fps"),
        (MOVE, {"fps": 0.01}, "600 s"),
        (MOVE, {"loop": "bonce"}, "Did you mean 'bounce'"),
        (MOVE, {"out": "a.mp4"}, r"\.gif or \.webp"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_drawn(keys, options, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = posed_model()
    with pytest.raises(WhatwhereError, match=words):
        whatwhere.animate(model, keys, **{"out": "a.gif"} | options)
    assert (model.generator.drawn, list(tmp_path.iterdir())) == ([], [])


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full(image, file, **options):
        file.write(b"half")
        raise OSError("No space left on device")

    (tmp_path / "a.gif").write_bytes(b"old")
    monkeypatch.setattr(Image.Image, "save", full)
    with pytest.raises(OSError, match="No space"):
        whatwhere.animate(posed_model(), MOVE, tmp_path / "a.gif")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
