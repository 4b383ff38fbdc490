"""The object-pathway presets from the user's side: train, save, load and draw."""

import json
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import whatwhere
from tests.downloads import download_or_skip
from whatwhere import Scene, UnreadText, WhatwhereError
from whatwhere.data.feeding.batches import Batches
from whatwhere.models.family import Budget
from whatwhere.models.header import part_of
from whatwhere.models.presets import configure, find_preset
from whatwhere.training.schedule import Position, Schedule
from whatwhere.training.state import State

PHASES = {
    "op-mnist": ["images"],
    "op-clevr": ["images"],
    "op-stackgan-1": ["text", "images"],
    "op-stackgan-2": ["text", "stage one", "images"],
    "op-attngan": ["text", "images"],
}
CAPTIONED = list(PHASES)[2:]
OFF = {"layout": False, "generator_objects": False, "discriminator_objects": False}
DISC, SQUARE = {"label": "disc", "box": [0.1, 0.1, 0.4, 0.4]}, {"label": "square", "box": [0.5, 0.4, 0.3, 0.5]}


@pytest.fixture(scope="module")
def train(captioned, request):
    def run(preset, out, data=captioned, steps=3, **settings):
        settings = {"width": 1 / 24, **settings}
        if preset == "op-attngan" or settings.get("text_encoder") == "damsm" or settings.get("text_loss") == "images":
            settings = {"vision": request.getfixturevalue("backbone"), "vision_size": 64, **settings}
        elif preset in CAPTIONED and "text_from" not in settings:
            settings = {"text_width": 1 / 16, **settings}
        return whatwhere.train(data, out, preset=preset, steps=steps, batch_size=2, settings=settings, quiet=True)

    return run


@pytest.fixture(scope="module")
def runs(train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("op")

    def run(preset):
        if not (folder / preset).exists():
            train(preset, folder / preset)
        return folder / preset

    return run


def scene_for(preset, *objects, seed=1, caption="a disc and a square"):
    return Scene(objects=list(objects), seed=seed, caption=caption if preset in CAPTIONED else None)


def raw(model, scenes, off=None):
    """The generator's own output, in which an untrained model's faint changes are not rounded away."""
    seen = []
    hook = model.generator.stages.register_forward_hook(lambda _, inputs, drawn: seen.append(drawn.images[-1]))
    list(model.draw_many(scenes, off))
    hook.remove()
    return torch.cat(seen)


def phases(run):
    return list(dict.fromkeys(json.loads(row)["phase"] for row in (run / "log.jsonl").read_text().splitlines()))


def weights(run, part):
    return part_of(load_file(run / "model.safetensors"), part)


@pytest.mark.parametrize("preset", PHASES)
def test_even_three_steps_pass_through_every_phase_and_give_a_model(runs, preset):
    model = whatwhere.load(runs(preset))
    assert phases(runs(preset)) == PHASES[preset]
    assert model.labels == ["disc", "square"]
    assert model.draw(scene_for(preset, DISC)).size == ((256, 256) if preset in CAPTIONED[1:] else (64, 64))


@pytest.mark.parametrize("preset", PHASES)
def test_a_picture_follows_its_scene_and_not_its_batch(runs, preset):
    model = whatwhere.load(runs(preset))
    scenes = [
        scene_for(preset, DISC, SQUARE),
        scene_for(preset, DISC, SQUARE, seed=2),
        scene_for(preset, SQUARE, caption="square"),
        scene_for(preset, caption="a disc to the right of a disc and a square"),
    ]
    together, alone = raw(model, scenes), torch.cat([raw(model, [scene]) for scene in scenes])
    torch.testing.assert_close(together, alone, rtol=0, atol=1 / 255)
    assert not any(torch.equal(together[0], other) for other in together[1:])


@pytest.mark.parametrize("preset", ["op-mnist", "op-stackgan-2"])
def test_each_pathway_can_be_switched_off(runs, preset):
    model, empty, full = whatwhere.load(runs(preset)), scene_for(preset), scene_for(preset, DISC)
    assert torch.equal(raw(model, [empty]), raw(model, [empty], "object"))
    both, *single = (raw(model, [full], off) for off in (None, "object", "global"))
    assert not any(torch.equal(both, other) for other in single)
    if preset == "op-mnist":  # Noise enters through the global pathway alone.
        assert torch.equal(single[1], raw(model, [scene_for(preset, DISC, seed=5)], "global"))


def test_a_box_between_the_cells_of_the_grid_still_shows(runs):
    model = whatwhere.load(runs("op-mnist"))
    speck = scene_for("op-mnist", {"label": "disc", "box": [0.495, 0.495, 0.01, 0.01]})
    assert not torch.equal(raw(model, [speck]), raw(model, [speck], "object"))


@pytest.mark.parametrize(
    ("preset", "scene", "message"),
    [
        ("op-mnist", {"caption": "a disc"}, "trained without captions"),
        ("op-mnist", {"text_vector": [0]}, "trained without captions"),
        ("op-mnist", {"objects": [DISC | {"seed": 1}]}, "no noise for single objects"),
        ("op-mnist", {"objects": [DISC] * 201}, "at most 200"),
        ("op-stackgan-1", {}, "needs a caption"),
        ("op-stackgan-1", {"text_vector": [0, 1]}, "1024 numbers, not 2"),
        ("op-stackgan-1", {"text_vector": [0] * 1024, "caption": "a disc"}, "only one of them"),
        ("op-attngan", {"text_vector": [0] * 256}, "single words"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(runs, preset, scene, message):
    with pytest.raises(WhatwhereError, match=message):
        whatwhere.load(runs(preset)).draw(scene)


@pytest.mark.parametrize("preset", ["op-stackgan-1", "op-attngan"])
def test_any_text_is_drawn_and_the_user_is_told_what_was_not_read(runs, preset):
    model = whatwhere.load(runs(preset))
    assert raw(model, [Scene(caption=["a disc", "square"])]).isfinite().all()
    for caption, note in (("", "empty"), ("a 鳥", "does not know '鳥'"), ("a disc " * 500, "reads only the first")):
        with pytest.warns(UnreadText, match=note):
            assert raw(model, [Scene(caption=caption)]).isfinite().all()


def test_a_captions_vector_draws_what_the_caption_does(runs):
    model = whatwhere.load(runs("op-stackgan-1"))
    vector = model.generator.reader.encoder(["a disc"]).sentence[0]
    by_caption, by_vector = raw(model, [Scene(seed=1, caption="a disc", objects=[]), Scene(seed=1, text_vector=vector)])
    torch.testing.assert_close(by_caption, by_vector)


@pytest.mark.parametrize("switch", OFF)
@pytest.mark.parametrize("preset", ["op-clevr", "op-stackgan-2"])
def test_each_ablation_trains_a_smaller_network(train, runs, tmp_path, preset, switch):
    model = train(preset, tmp_path, **{switch: False})
    whole, ablated = (whatwhere.info(some)["parameters"] for some in (runs(preset), model))
    changed = "discriminator" if switch.startswith("discriminator") else "generator"
    assert [name for name in whole if ablated[name] < whole[name]] == [changed]
    assert raw(model, [scene_for(preset, DISC)]).isfinite().all()


@pytest.mark.parametrize("preset", CAPTIONED)
def test_with_all_three_off_captions_alone_are_enough(train, captioned, tmp_path, preset):
    data = [replace(s, scene=Scene(caption=s.scene.caption)) for s in whatwhere.read_dataset(captioned)]
    model = train(preset, tmp_path, data, **OFF)
    assert raw(model, [Scene(caption="a disc")]).isfinite().all()
    with pytest.raises(WhatwhereError, match="trained without their places"):
        model.draw(scene_for(preset, DISC))


def test_plain_stackgan_has_the_layers_that_its_own_paper_gives():
    ups = 9 * (1536 * 768 + 768 * 384 + 384 * 192 + 192 * 96) + 2 * (768 + 384 + 192 + 96)
    expected = 1025 * 256 + (228 + 2) * 1536 * 16 + ups + 9 * 96 * 3
    assert configure("op-stackgan-1", OFF).parameter_counts(find_preset("op-stackgan-1").spec)["generator"] == expected


@pytest.mark.parametrize("preset", PHASES)
def test_the_papers_version_trains(train, tmp_path, preset):
    model = train(preset, tmp_path, paper=True, first_norm=False)
    assert (model.header.config["minimax"], model.header.config["first_norm"]) == (True, False)
    assert raw(model, [scene_for(preset, DISC)]).isfinite().all()


def test_four_residual_blocks_give_the_papers_count():
    config = configure("op-stackgan-2", {"residual_blocks": 4})
    assert config.parameter_counts(find_preset("op-stackgan-2").spec)["generator"] == 63_209_200


def test_a_given_stage_one_and_its_text_encoder_stay_as_they_are(train, runs, tmp_path):
    first = runs("op-stackgan-1")
    train("op-stackgan-2", tmp_path, stage_one=str(first), width=1 / 12)
    assert phases(tmp_path) == ["images"]
    for given, kept in (("stages", "stages.first"), ("reader", "reader")):
        torch.testing.assert_close(weights(first, given), weights(tmp_path, kept), rtol=0, atol=0)


@pytest.mark.parametrize("preset", ["op-stackgan-1", "op-attngan"])
def test_a_text_encoder_is_taken_from_another_model(train, runs, tmp_path, preset):
    train(preset, tmp_path, text_from=str(runs("op-attngan")))
    assert phases(tmp_path) == ["images"]
    torch.testing.assert_close(weights(runs("op-attngan"), "reader"), weights(tmp_path, "reader"), rtol=0, atol=0)


@pytest.mark.parametrize("settings", [{"text_encoder": "damsm"}, {"text_loss": "images"}])
def test_stackgan_with_the_other_pretrainings(train, tmp_path, settings):
    assert raw(train("op-stackgan-1", tmp_path, **settings), [Scene(caption="a disc")]).isfinite().all()
    assert phases(tmp_path) == ["text", "images"]


def test_a_sentence_encoder_from_the_hub_is_named_and_not_stored(train, tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    download_or_skip(name)
    model = train("op-stackgan-1", tmp_path, text_encoder=name)
    assert (phases(tmp_path), weights(tmp_path, "reader"), model.header.config["text_size"]) == (["images"], {}, 384)
    assert not torch.equal(*raw(model, [Scene(seed=1, caption=text) for text in ("a disc", "two zebras")]))


def test_data_that_brings_text_vectors(train, toys, tmp_path):
    rng = np.random.default_rng(0)
    data = [replace(s, text_vectors=rng.random((2, 7), np.float32)) for s in whatwhere.read_dataset(toys)]
    model = train("op-stackgan-1", tmp_path, data)
    assert raw(model, [Scene(text_vector=data[0].text_vectors[0])]).isfinite().all()
    with pytest.raises(WhatwhereError, match="text_vector of 7 numbers"):
        model.draw({"caption": "a disc"})


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("op-mnist", {"size": 128}, "64x64 only"),
        ("op-mnist", {"kl_weight": 1}, "unknown key"),
        ("op-attngan", {"text_encoder": "characters"}, "damsm"),
        ("op-stackgan-1", {"text_from": "digits"}, "no text encoder"),
        ("op-stackgan-1", {"text_encoder": "vectors"}, "learns from text vectors"),
        ("op-stackgan-1", {"text_loss": "captions", "vision_size": 64}, "with no vision"),
        ("op-stackgan-2", {"stage_one_share": 0.9}, "leave nothing"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(train, tmp_path, preset, settings, message):
    with pytest.raises(WhatwhereError, match=message):
        train(preset, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_given_backbone_means_that_captions_are_matched_with_images(train, backbone, tmp_path):
    assert train("op-stackgan-1", tmp_path, vision=backbone, vision_size=64).header.config["text_loss"] == "images"


def test_settings_that_a_given_model_contradicts_are_refused(train, runs, tmp_path):
    with pytest.raises(WhatwhereError, match="text_size=256, and this run needs 7"):
        train("op-stackgan-1", tmp_path, text_from=str(runs("op-attngan")), text_size=7)
    with pytest.raises(WhatwhereError, match="layout=True"):
        train("op-stackgan-2", tmp_path, stage_one=str(runs("op-stackgan-1")), **OFF)


def test_a_run_continues_whatever_became_of_the_model_that_it_was_given(train, runs, tmp_path):
    given = str(shutil.copytree(runs("op-attngan"), tmp_path / "given"))
    words = train("op-stackgan-1", tmp_path / "run", text_from=given).header.spec.vocabulary
    shutil.rmtree(given)
    continued = train("op-stackgan-1", tmp_path / "run", steps=4, text_from=given).header
    assert (continued.provenance.steps, continued.spec.vocabulary) == (4, words)


def test_running_out_of_memory_names_the_remedy(train, tmp_path, monkeypatch):
    monkeypatch.setattr(State, "advance", lambda *given: torch.empty(2**60))
    with pytest.raises(WhatwhereError, match="smaller batch size"):
        train("op-mnist", tmp_path)


def test_a_captioned_preset_needs_captions(train, toys, tmp_path):
    with pytest.raises(WhatwhereError, match="learns from captions"):
        train("op-stackgan-1", tmp_path, toys)


def test_only_the_coco_presets_keep_the_three_largest_boxes_of_at_least_two_percent(captioned):
    sample = whatwhere.read_dataset(captioned)[0]

    def kept(preset, sides):
        scene = Scene(caption="text", objects=[{"label": "disc", "box": [0, 0, side, side]} for side in sides])
        (used,) = configure(preset, {}).usable(whatwhere.Dataset([replace(sample, scene=scene)]))
        return [obj.box[2] for obj in used.scene.objects]

    for preset in CAPTIONED:
        assert kept(preset, [0.2, 0.5, 0.3, 0.4]) == [0.5, 0.4, 0.3]
        assert kept(preset, [0.141, 0.142]) == [0.142]
    for preset in ("compact", "op-mnist", "op-clevr"):
        assert kept(preset, [0.1, 0.5, 0.3, 0.4]) == [0.1, 0.5, 0.3, 0.4]


@pytest.mark.parametrize("preset", ["op-clevr", "op-stackgan-2", "op-attngan"])
@pytest.mark.parametrize("objects", [0, 1])
def test_batches_of_no_object_or_one(train, tmp_path, monkeypatch, preset, objects):
    at = Batches.at

    def thinned(self, step):
        batch = at(self, step)
        return replace(batch, layout=batch.layout.take(slice(objects)))

    monkeypatch.setattr(Batches, "at", thinned)
    assert raw(train(preset, tmp_path), [scene_for(preset, DISC)]).isfinite().all()


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA's sums are not repeatable")
@pytest.mark.parametrize(("preset", "stops"), [("op-stackgan-2", (0, 2, 4)), ("op-attngan", (0, 3))])
def test_stopping_in_any_phase_ends_with_the_same_weights(train, tmp_path, monkeypatch, preset, stops):
    train(preset, tmp_path / "whole", steps=7)
    advance = State.advance

    def interrupted(self, *given):
        if self.position.step in stops:
            signal.raise_signal(signal.SIGINT)
        return advance(self, *given)

    monkeypatch.setattr(State, "advance", interrupted)
    for stop in stops:
        with pytest.raises(KeyboardInterrupt):
            train(preset, tmp_path / "broken", steps=7)
        assert (tmp_path / "broken" / "model.safetensors").exists() == (stop == stops[-1])
    train(preset, tmp_path / "broken", steps=7)
    whole, broken = (load_file(tmp_path / name / "checkpoint.safetensors") for name in ("whole", "broken"))
    torch.testing.assert_close(whole, broken, rtol=0, atol=0)


def schedule(preset, budget, images, **settings):
    """For each step, its phase and the factor on its learning rate."""
    with torch.device("meta"):
        all_phases = configure(preset, settings).recipe(find_preset(preset).spec, []).phases()
    plan, position, steps = Schedule(all_phases, budget, images), Position(), []
    while not plan.is_done(position):
        position.phase, progress = plan.next(position)
        steps.append((all_phases[position.phase].name, all_phases[position.phase].rate(progress)))
        position.step += 1
    return steps


def test_the_default_budget_is_the_papers_schedule():
    assert schedule("op-mnist", None, 50_000) == [("images", 1)] * 3900 + [("images", 0.5)] * 3900
    stages = schedule("op-stackgan-2", None, 640, text_encoder="vectors")
    halved = [
        (name, 0.5**n)
        for name, steps in (("stage one", 5), ("images", 16))
        for n in range(6)
        for _ in range(20 * steps)
    ]
    assert stages == halved


def test_stage_one_is_never_skipped_for_lack_of_time():
    with torch.device("meta"):
        plan = Schedule(
            configure("op-stackgan-2", {}).recipe(find_preset("op-stackgan-2").spec, []).phases(), Budget(60), 9
        )
    assert plan.next(Position(step=1, seconds=50))[0] == 1
    with pytest.raises(WhatwhereError, match=r"'stage one'.*at least 5.56 minutes"):
        plan.check(Position(step=300, seconds=50))


def test_a_budget_stretches_the_schedule():
    assert [rate for _, rate in schedule("op-clevr", Budget(steps=8), 10)] == [1, 1, 0.5, 0.5, 0.25, 0.25, 0.125, 0.125]
