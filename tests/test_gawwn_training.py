"""The what-where presets from the user's side: train, save, load, complete and draw."""

import json
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import whatwhere
from whatwhere import Scene, UnreadText, WhatwhereError
from whatwhere.data.feeding.batches import Batches, Feed
from whatwhere.data.keypoints import VISIBLE
from whatwhere.models.captions import Reader
from whatwhere.models.gawwn.framing import box_around, fit_into, usual_margins
from whatwhere.models.header import part_of
from whatwhere.models.presets import configure
from whatwhere.training.state import State

PHASES = {
    "gawwn-box": ["text", "images"],
    "gawwn-keypoints": ["text", "completion", "images"],
    "gawwn-pose": ["text", "completion", "images"],
}
PARTS = {"top": (0.5, 0.1), "left side": (0.1, 0.5), "right side": (0.9, 0.5), "bottom": (0.5, 0.9)}
BOX, OTHER = {"box": [0.1, 0.1, 0.4, 0.4]}, {"box": [0.5, 0.4, 0.3, 0.5]}


def changed(samples, **fields):
    return [replace(sample, scene=sample.scene.model_copy(update=fields)) for sample in samples]


def with_objects(samples, change):
    return [changed([sample], objects=list(map(change, sample.scene.objects)))[0] for sample in samples]


@pytest.fixture(scope="module")
def posed(captioned):
    """Discs and squares are both of the kind `toy`, and have four parts at fixed places in their boxes."""

    def pose(obj):
        x, y, width, height = obj.box
        points = {name: (x + u * width, y + v * height) for name, (u, v) in PARTS.items()}
        return obj.model_copy(update={"keypoints": points})

    return [replace(sample, kind="toy") for sample in with_objects(whatwhere.read_dataset(captioned), pose)]


@pytest.fixture(scope="module")
def train(posed):
    def run(preset, out, data=posed, steps=3, **settings):
        small = {"width": 1 / 64} | ({} if "text_from" in settings else {"text_width": 1 / 16})
        small |= {} if preset == "gawwn-box" else {"completion_width": 1 / 16, "completion_batch_size": 4}
        return whatwhere.train(data, out, preset=preset, steps=steps, batch_size=2, settings=small | settings)

    return run


@pytest.fixture(scope="module")
def runs(train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gawwn")

    def run(preset):
        if not (folder / preset).exists():
            train(preset, folder / preset)
        return folder / preset

    return run


def scene(*objects, seed=1, caption="a disc"):
    return Scene(objects=list(objects), seed=seed, caption=caption)


def raw(model, scenes, off=None):
    """The generator's own output, in which an untrained model's faint changes are not rounded away."""
    seen = []
    hook = model.generator.painter.register_forward_hook(lambda _, inputs, drawn: seen.append(drawn))
    list(model.draw_many(scenes, off))
    hook.remove()
    return torch.cat(seen)


def phases(run):
    return list(dict.fromkeys(json.loads(row)["phase"] for row in (run / "log.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("preset", PHASES)
def test_three_steps_pass_through_every_phase_and_give_a_model(runs, preset):
    model = whatwhere.load(runs(preset))
    assert phases(runs(preset)) == PHASES[preset]
    assert (model.labels, model.keypoints) == (["toy"], [] if preset == "gawwn-box" else list(PARTS))
    assert model.draw(scene(BOX)).size == (128, 128)
    with pytest.raises(WhatwhereError, match="needs a caption"):
        model.draw(scene(BOX, caption=None))


@pytest.mark.parametrize("preset", PHASES)
def test_a_picture_follows_its_scene_and_not_its_batch(runs, preset):
    model = whatwhere.load(runs(preset))
    scenes = [scene(BOX), scene(BOX, seed=2), scene(OTHER), scene(BOX, OTHER), scene(BOX, caption=["a", "square"])]
    together, alone = raw(model, scenes), torch.cat([raw(model, [one]) for one in scenes])
    torch.testing.assert_close(together, alone, rtol=0, atol=1 / 255)
    assert not any(torch.equal(together[0], other) for other in together[1:])
    assert not any(torch.equal(alone[:1], raw(model, scenes[:1], off)) for off in ("object", "global"))


@pytest.mark.parametrize("preset", PHASES)
def test_the_papers_version_trains(train, tmp_path, preset):
    model = train(preset, tmp_path, paper=True, residual=True, smooth_start=True, vector_norm=False)
    assert [model.header.config[key] for key in ("masked", "additive", "residual")] == [True, True, True]
    assert raw(model, [scene(BOX, OTHER)]).isfinite().all()


def test_each_box_has_its_own_caption_or_the_scenes(runs):
    model, square = whatwhere.load(runs("gawwn-box")), OTHER | {"caption": "a square"}
    mixed, own, shared = (
        raw(model, [one])
        for one in (scene(BOX, square), scene(BOX | {"caption": "a disc"}, square, caption=None), scene(BOX, OTHER))
    )
    torch.testing.assert_close(mixed, own)
    assert not torch.equal(mixed, shared)
    for unused in (scene(square), scene()):
        with pytest.warns(UnreadText, match="is not used"):
            model.draw(unused)
    with pytest.raises(WhatwhereError, match="Put it on the scene"):
        whatwhere.load(runs("gawwn-keypoints")).draw(scene(square))


def test_training_averages_captions_and_takes_an_objects_own(train, posed, tmp_path, monkeypatch):
    asked, of_captions = [], Reader.of_captions
    monkeypatch.setattr(Reader, "of_captions", lambda self, given: asked.extend(given) or of_captions(self, given))
    data = with_objects(changed(posed, caption=list("abcdef")), lambda obj: obj.model_copy(update={"caption": "own"}))
    train("gawwn-box", tmp_path, data)
    assert {len(set(captions)) for captions in asked if captions != ["own"]} == {4}
    assert ["own"] in asked


@pytest.mark.parametrize("preset", ["gawwn-box", "gawwn-keypoints"])
def test_captions_on_objects_alone_are_enough(train, posed, tmp_path, preset):
    data = with_objects(changed(posed, caption=None), lambda obj: obj.model_copy(update={"caption": ["a", obj.label]}))
    assert train(preset, tmp_path, data).generator.needs_text


@pytest.mark.parametrize("preset", ["gawwn-box", "gawwn-pose"])
def test_data_without_captions_trains_and_draws_without_text(train, posed, tmp_path, capsys, preset):
    model = train(preset, tmp_path, changed(posed, caption=None))
    assert "It learns without text" in capsys.readouterr().err
    assert phases(tmp_path) == PHASES[preset][1:]
    assert not torch.equal(*raw(model, [scene(box, caption=None) for box in (BOX, OTHER)]))
    with pytest.raises(WhatwhereError, match="trained without captions"):
        model.draw(scene(BOX))
    with pytest.raises(WhatwhereError, match="no text encoder"):
        train(preset, tmp_path / "next", text_from=str(tmp_path))


def test_where_many_images_lack_a_caption_it_is_optional(train, posed, tmp_path, capsys):
    model = train("gawwn-keypoints", tmp_path, changed(posed[:2], caption=None) + posed[2:])
    assert "learns to draw without one: 2" in capsys.readouterr().err
    assert not torch.equal(*raw(model, [scene(BOX), scene(BOX, caption=None)]))


def test_where_few_lack_one_they_are_skipped(posed):
    data = whatwhere.Dataset(replace(s, split="train") for s in changed(posed[:1], caption=None) + posed * 4)
    config = configure("gawwn-box", {})
    assert "Images without a caption, which this preset skips: 1" in config.notes(data, config.usable(data))


def test_text_from_another_model_or_from_the_data(train, runs, posed, tmp_path):
    train("gawwn-keypoints", tmp_path, text_from=str(runs("gawwn-box")))
    readers = (part_of(load_file(run / "model.safetensors"), "reader") for run in (runs("gawwn-box"), tmp_path))
    torch.testing.assert_close(*readers, rtol=0, atol=0)
    data = [replace(sample, text_vectors=np.full((1, 7), n, np.float32)) for n, sample in enumerate(posed)]
    model = train("gawwn-keypoints", tmp_path / "vectors", changed(data, caption=None))
    assert raw(model, [Scene(objects=[{}], text_vector=[1] * 7)]).isfinite().all()


def test_all_objects_get_one_label(posed):
    plain = [replace(sample, kind="") for sample in posed]
    discs = with_objects(plain, lambda obj: obj if obj.label == "disc" else obj.model_copy(update={"keypoints": None}))
    data = whatwhere.Dataset(discs + changed(plain[:1], objects=[]))
    assert configure("gawwn-box", {}).usable(data).labels == {"object": 12}
    config = configure("gawwn-keypoints", {})
    assert config.usable(data).labels == {"disc": data.labels["disc"]}
    assert "without the keypoints of any 'disc'" in config.notes(data, config.usable(data))[0]


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("gawwn-box", {"size": 64}, "128x128 only"),
        ("gawwn-box", {"completion_fit": 1}, "unknown key"),
        ("gawwn-box", {"text_encoder": "characters"}, "learns from captions"),
        ("gawwn-box", {"text_encoder": "none", "text_from": "digits"}, "no encoder"),
        ("gawwn-pose", {"completion_share": 0.9}, "leave nothing"),
        ("gawwn-pose", {}, "learns from keypoints"),
    ],
)
def test_what_cannot_train_is_refused_before_anything_is_written(train, toys, tmp_path, preset, settings, message):
    with pytest.raises(WhatwhereError, match=message):
        train(preset, tmp_path / "run", toys, **settings)
    assert not (tmp_path / "run").exists()


def test_the_authors_checkpoints_are_refused(tmp_path):
    with pytest.raises(WhatwhereError, match="Torch7"):
        whatwhere.import_checkpoint(tmp_path / "net.t7", tmp_path / "out", preset="gawwn-box")


@pytest.mark.parametrize("given", [{}, {"top": (0.123456, 0.3)}, {"top": None, "bottom": (1, 1)}, dict.fromkeys(PARTS)])
def test_completion_keeps_what_is_given_and_follows_from_the_seeds(runs, given):
    model = whatwhere.load(runs("gawwn-keypoints"))
    first, again, other = (model.complete(scene({"keypoints": given}, seed=seed)) for seed in (1, 1, 2))
    (obj,) = first.objects
    assert obj.keypoints.keys() == PARTS.keys() and obj.keypoints.items() >= given.items()
    assert first == again == model.complete(first)
    assert model.complete(scene({"keypoints": given, "seed": obj.seed}, seed=2)).objects == [obj]
    assert other.objects[0].seed != obj.seed


def test_completion_learns_to_follow_given_parts_and_fills_a_given_box(train, posed, tmp_path):
    settings = {"completion_share": 0.99, "completion_batch_size": 8, "completion_keep": 0.5}
    model = train("gawwn-keypoints", tmp_path, changed(posed, caption=None), 200, text_share=0.005, **settings)

    def complete(obj, seed=1):
        return model.complete(scene(obj, seed=seed, caption=None)).objects[0].keypoints

    for x in (0.2, 0.75):
        given = {"keypoints": {"top": (x, 0.3), "bottom": (x, 0.6)}}
        left, right = (complete(given)[f"{side} side"] for side in ("left", "right"))
        assert (left[0] + right[0]) / 2 == pytest.approx(x, abs=0.2)
        assert complete(given) != complete(given, seed=2)
    points = np.array([point for point in complete(OTHER).values() if point])
    np.testing.assert_allclose([points.min(0), points.max(0)], [[0.53, 0.45], [0.77, 0.85]], atol=0.01)


def test_a_pose_is_fitted_to_a_box_around_its_given_parts():
    wide = np.array([[0.1, 0.3, VISIBLE], [0.3, 0.5, VISIBLE], [0.4, 0.6, VISIBLE], [0.5, 0.7, VISIBLE], [0, 0, 0]])
    far, box = wide + np.outer([1, 0, 1, 1, 0], [0.4, 0.3, 0]), np.array([0, 0, 1, 0.8])
    margins = np.array([[0.1, 0], [0.1, 0]])
    fitted = fit_into(box, np.stack([far, wide]), np.array([False, True, False, False, False]), margins)
    np.testing.assert_allclose(fitted[:, :2], [[0.1, 0], [0.3, 0.5], [0.6, 0.65], [0.9, 0.8], [0, 0]])
    np.testing.assert_allclose(box_around(fitted, margins), box, atol=1e-9)
    np.testing.assert_allclose(usual_margins(box[None], fitted[None]), margins, atol=1e-9)


def test_batches_of_layouts_alone_or_of_captioned_images_alone(posed, tmp_path):
    data = whatwhere.Dataset(changed(posed[:4], caption=None) + posed[4:])
    config = configure("gawwn-keypoints", {"batch_size": 4, "text_encoder": "none"})
    data = config.usable(data)
    _, spec = config.fitted(data)
    whole, bare = (Batches(data, spec, tmp_path, config.feed(spec)._replace(pixels=p)).at(3) for p in (True, False))
    assert torch.equal(whole.layout.points, bare.layout.points) and not bare.images.numel()
    assert set(Batches(data, spec, tmp_path, Feed((0, 0), 5, captioned=True)).at(0).sources.tolist()) == {4, 5}


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA's sums are not repeatable")
def test_stopping_in_any_phase_ends_with_the_same_weights(train, tmp_path, monkeypatch):
    settings, stops, advance = {"steps": 7, "completion_share": 0.3}, (0, 2, 5), State.advance
    train("gawwn-pose", tmp_path / "whole", **settings)

    def interrupted(self, *given):
        if self.position.step in stops:
            signal.raise_signal(signal.SIGINT)
        return advance(self, *given)

    monkeypatch.setattr(State, "advance", interrupted)
    for _ in stops:
        with pytest.raises(KeyboardInterrupt):
            train("gawwn-pose", tmp_path / "broken", **settings)
    train("gawwn-pose", tmp_path / "broken", **settings)
    whole, broken = (load_file(tmp_path / name / "checkpoint.safetensors") for name in ("whole", "broken"))
    torch.testing.assert_close(whole, broken, rtol=0, atol=0)
