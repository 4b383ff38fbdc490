"""The trainer: budgets, resuming, and never losing or overwriting work."""

import json
import shutil
import signal
from dataclasses import replace

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

import whatwhere
from whatwhere import Scene, WhatwhereError
from whatwhere.data.feeding.batches import Batches
from whatwhere.hardware import Hardware
from whatwhere.training import loop


def train(data, out, **options):
    return whatwhere.train(data, out, **{"batch_size": 2, "quiet": True, "device": "cpu", **options})


def rows(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def assert_same_weights(first, second):
    for name in ("model.safetensors", "checkpoint.safetensors"):
        torch.testing.assert_close(load_file(first / name), load_file(second / name), rtol=0, atol=0)


@pytest.fixture
def at_step(monkeypatch):
    """Have `action` change the batch of one step."""

    def arrange(when, action):
        at = Batches.at
        monkeypatch.setattr(
            Batches, "at", lambda self, step: action(at(self, step)) if step == when else at(self, step)
        )

    return arrange


def test_a_run_folder(toy_run):
    log = rows(toy_run)
    assert (log[0]["step"], log[-1]["step"]) == (1, 200)
    assert [row["seconds"] for row in log] == sorted(row["seconds"] for row in log)
    assert (log[0]["phase"], log[-1]["phase"]) == ("rebuild", "sharpen")
    assert (toy_run / "previews" / "0000200.png").is_file()


def test_a_time_budget_ends_at_the_first_step_past_it(toys, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "LOG_SECONDS", 0)
    train(toys, tmp_path, minutes=0.01)
    *before, last = (row["seconds"] for row in rows(tmp_path))
    assert max(before, default=0) <= 0.6 <= last


@pytest.mark.parametrize("when", [1, 8])
def test_ctrl_c_saves_and_the_same_call_ends_with_the_same_weights(toys, tmp_path, at_step, when):
    train(toys, tmp_path / "whole", steps=12)
    at_step(when, lambda batch: signal.raise_signal(signal.SIGINT) or batch)
    with pytest.raises(KeyboardInterrupt):
        train(toys, tmp_path / "broken", steps=12)
    assert whatwhere.info(tmp_path / "broken")["training"]["steps"] == when + 1
    train(toys, tmp_path / "broken", steps=12)
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize("cut", ['{"step": 1', '{"step": 1}'])
def test_rows_from_after_the_checkpoint_are_dropped(toys, tmp_path, cut):
    train(toys, tmp_path, steps=2)
    with (tmp_path / "log.jsonl").open("a") as log:
        log.write('{"step": 79, "seconds": 9}\n' + cut)
    train(toys, tmp_path, steps=3)
    assert [row["step"] for row in rows(tmp_path)] == [1, 2, 3]


def test_a_larger_budget_continues_and_a_spent_one_changes_nothing(toys, tmp_path):
    train(toys, tmp_path, steps=4)
    before = contents(tmp_path)
    train(toys, tmp_path, steps=4)
    train(toys, tmp_path, steps=2)
    assert contents(tmp_path) == before
    train(toys, tmp_path, steps=6)
    assert {1, 4, 5, 6} <= {row["step"] for row in rows(tmp_path)}


def test_a_run_keeps_its_terms_until_new_ones_are_given(toys, tmp_path):
    train(toys, tmp_path, steps=1, credit="Us", terms="Private")
    assert whatwhere.info(train(toys, tmp_path, steps=2))["terms"] == "Private"
    train(toys, tmp_path, steps=2, terms="CC BY")
    assert (whatwhere.info(tmp_path)["credit"], whatwhere.info(tmp_path)["terms"]) == ("Us", "CC BY")


def test_a_run_among_the_images_is_not_read_as_data(toys, tmp_path):
    shutil.copytree(toys / "images", tmp_path / "images")
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels" / "00000.txt").write_text("0 0.5 0.5 0.2 0.2")
    train(tmp_path, tmp_path / "images" / "run", steps=1)
    assert len(whatwhere.read_dataset(tmp_path)) == 5


def test_a_moved_data_set_still_resumes(toys, tmp_path):
    train(toys, tmp_path / "run", steps=2)
    model = train(shutil.copytree(toys, tmp_path / "moved"), tmp_path / "run", steps=3)
    assert whatwhere.info(model)["training"]["steps"] == 3


def test_other_data_or_settings_never_overwrite_a_run(toys, make_toys, tmp_path):
    train(toys, tmp_path, steps=2)
    before = contents(tmp_path)
    one_box_fewer = make_toys(change=lambda image, scene: (image, Scene(objects=scene.objects[:1])))
    for data, options, words in [
        (make_toys(seed=1), {}, "other images or annotations"),
        (one_box_fewer, {}, "other images or annotations"),
        (toys, {"seed": 1}, "seed=0, not 1"),
        (toys, {"size": 96}, "size=64, not 96"),
        (toys, {"settings": {"width": 2}}, "width=1.0, not 2.0"),
    ]:
        with pytest.raises(WhatwhereError, match=words):
            train(data, tmp_path, steps=4, **options)
        assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["model.safetensors", "log.jsonl", "run.json"])
def test_a_users_own_file_is_never_overwritten(toys, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(WhatwhereError, match="new folder"):
        train(toys, tmp_path, steps=1)
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_two_processes_cannot_share_a_run(toys, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(WhatwhereError, match="Another process"):
        train(toys, tmp_path, steps=1)


def test_a_model_whose_fit_is_not_finite_is_never_saved(toys, tmp_path, monkeypatch):
    monkeypatch.setattr("whatwhere.models.compact.prior.CodePrior.fit", lambda self, *_, **__: self.means.div_(0))
    with pytest.raises(WhatwhereError, match="no longer finite"):
        train(toys, tmp_path, steps=1)
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize("when", [4, 6, 9])
def test_a_non_finite_loss_leaves_the_last_good_model(toys, tmp_path, at_step, when):
    train(toys, tmp_path, steps=4)
    kept = {name: (tmp_path / name).read_bytes() for name in ("model.safetensors", "checkpoint.safetensors")}
    at_step(when, lambda batch: replace(batch, images=batch.images * torch.nan))
    with pytest.raises(WhatwhereError, match=r"no longer finite.*last good model"):
        train(toys, tmp_path, steps=10)
    assert kept == {name: (tmp_path / name).read_bytes() for name in kept}


def test_held_out_images_never_reach_training(make_toys, tmp_path):
    data = whatwhere.read_dataset(make_toys(20))
    trained_on = set(train(data, tmp_path, steps=1).header.provenance.image_hashes)
    held_out = {digest for _, digest in json.loads((tmp_path / "run.json").read_text())["held_out"]["val"]}
    assert (len(trained_on), len(held_out)) == (18, 2)
    assert trained_on | held_out == {sample.digest for sample in data}


def test_images_without_objects_and_with_captions_train(toys, tmp_path):
    first, *rest = whatwhere.read_dataset(toys)
    samples = [first, *(replace(sample, scene=Scene(caption="nothing here")) for sample in rest)]
    train(samples, tmp_path, steps=12, batch_size=1)
    assert rows(tmp_path)[-1]["step"] == 12


@pytest.mark.parametrize(
    ("mode", "image", "size", "drawn"),
    [("L", (64, 48), None, (64, 48)), ("RGB", (171, 101), None, (171, 101)), ("RGB", (64, 48), 512, (512, 384))],
)
def test_pictures_have_the_datas_mode_and_shape(make_toys, tmp_path, mode, image, size, drawn):
    data = make_toys(size=image, change=lambda picture, scene: (picture.convert(mode), scene))
    picture = train(data, tmp_path, steps=3, size=size).draw({"objects": [{"label": "disc", "box": [0, 0, 1, 1]}]})
    assert (picture.mode, picture.size) == (mode, drawn)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"minutes": 1, "steps": 1}, "not both"),
        ({"minutes": 0}, "above 0"),
        ({"minutes": float("nan")}, "above 0"),
        ({"size": 1024}, "size: .* 512"),
        ({"preset": "compat"}, "Did you mean 'compact'"),
        ({"settings": {"widht": 2}}, "Did you mean 'width'"),
        ({"settings": {"frame": 40}}, "32, 48, 64, 96 or 128"),
        ({"precision": "fp16"}, "no precision"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(toys, tmp_path, options, words):
    with pytest.raises(WhatwhereError, match=words):
        train(toys, tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_bf16_only_where_the_hardware_has_it(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    assert (Hardware.choose("cpu").precision, Hardware.choose("cpu", "fp32").precision) == ("bf16", "fp32")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})
    assert Hardware.choose("cpu").precision == "fp32"
    with pytest.raises(WhatwhereError, match="no bf16"):
        Hardware.choose("cpu", "bf16")


@pytest.mark.parametrize(("cuda", "mps", "chosen"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")])
def test_the_best_device_is_chosen(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert Hardware.choose(precision="fp32").device.type == chosen
