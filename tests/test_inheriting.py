"""Starting from a trained model, and keeping the best one when a run collapses."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import whatwhere
from whatwhere import WhatwhereError
from whatwhere.data.holdout import select
from whatwhere.data.relabelling import merge_labels
from whatwhere.models.compact.generator import CompactGenerator
from whatwhere.models.pairing import as_trained, doubt
from whatwhere.training.watch import collapsed, distance

STILL = {"learning_rate": 1e-9}


def train(data, out, **options):
    return whatwhere.train(data, out, **{"steps": 1, "quiet": True, **options})


def last_row(run):
    return json.loads((run / "log.jsonl").read_text().splitlines()[-1])


@pytest.fixture(scope="module")
def renamed(make_toys):
    return merge_labels(whatwhere.read_dataset(make_toys(seed=1)), {"disc": "wheel"})


def test_a_known_label_keeps_its_vector_wherever_it_now_stands(toy_run, toy_model, renamed, tmp_path):
    model = train(renamed, tmp_path, init=toy_run / "model.safetensors", settings=STILL)
    old, new = toy_model.generator, model.generator
    assert (toy_model.labels, model.labels) == (["disc", "square"], ["square", "wheel"])
    torch.testing.assert_close(new.label.weight[0], old.label.weight[1])
    torch.testing.assert_close(new.object.state_dict(), old.object.state_dict())
    assert (new.label.weight[1] - old.label.weight).norm(dim=1).min() > 1


@pytest.mark.parametrize("name", ["", "model.safetensors"], ids=["run", "file"])
def test_it_learns_new_labels_sooner(toy_run, renamed, tmp_path, name):
    for run, init in (("fresh", None), ("started", toy_run / name)):
        train(renamed, tmp_path / run, steps=12, init=init)
    assert last_row(tmp_path / "started")["objects"] < 0.8 * last_row(tmp_path / "fresh")["objects"]


def test_it_takes_the_parents_shape_and_terms_and_resumes_without_it(toys, renamed, tmp_path):
    parent, run = tmp_path / "parent", tmp_path / "run"
    train(toys, parent, settings={"width": 0.25, "object_code": 4}, credit="Them", terms="Research only")
    train(renamed, run, init=parent, settings={"object_code": 6}, terms="MIT")
    shutil.rmtree(parent)
    train(renamed, run, steps=2, init=f"{parent}/", settings={"object_code": 6, "frame": 32})
    facts = whatwhere.info(train(renamed, run, steps=3, settings={"object_code": 6}))
    assert (facts["config"]["width"], facts["config"]["object_code"], facts["started_from"]) == (0.25, 6, [toys.name])
    assert facts["terms"] == f"MIT; Started from a model of {toys.name}: Research only"
    with pytest.raises(WhatwhereError, match="not from digits"):
        train(renamed, run, steps=4, init="digits", settings={"object_code": 6})


@pytest.mark.parametrize("preset", ["op-mnist", "op-clevr"])
def test_the_papers_networks_start_from_a_model_too(toys, tmp_path, preset):
    options = {"preset": preset, "batch_size": 2, "settings": {"width": 0.05, "learning_rate": 1e-9}}
    parent = train(toys, tmp_path / "parent", seed=1, **options)
    child = train(toys, tmp_path / "child", seed=2, init=tmp_path / "parent", **options)
    torch.testing.assert_close(dict(child.generator.named_parameters()), dict(parent.generator.named_parameters()))


def test_the_best_model_of_an_abandoned_run_is_not_the_next_ones(toy_run, renamed, tmp_path):
    for name in ("best.safetensors", "run.json"):
        shutil.copy(toy_run / name, tmp_path)
    assert train(renamed, tmp_path, settings={"width": 0.25}).header.provenance.steps == 1


def test_training_says_which_held_out_images_the_parent_saw(toys, toy_run, renamed, tmp_path, capsys):
    data = [*(replace(s, split="train") for s in renamed), replace(whatwhere.read_dataset(toys)[0], split="val")]
    train(data, tmp_path, init=toy_run, quiet=False)
    assert "was trained on 1 of the 1 held-out images" in capsys.readouterr().err


def test_what_the_parent_saw_is_never_held_out(toys, toy_run, renamed, tmp_path):
    header = train(renamed, tmp_path, init=toy_run).header
    data = as_trained(header, [*renamed, *(replace(sample, split="val") for sample in whatwhere.read_dataset(toys))])
    assert (len(select(data, "val")), doubt(header, whatwhere.Dataset(renamed))) == (0, "")


def test_a_grey_model_starts_a_colour_one(toys, tmp_path):
    started = train(toys, tmp_path, init="digits", settings=STILL).generator
    torch.testing.assert_close(
        started.object.ups.state_dict(), whatwhere.load("digits").generator.object.ups.state_dict()
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [({"init": "nowhere"}, "no model at"), ({"init": "digits", "preset": "op-mnist"}, "--preset compact")],
)
def test_a_parent_that_cannot_serve_is_refused_before_anything_is_written(toys, tmp_path, options, words):
    with pytest.raises(WhatwhereError, match=words):
        train(toys, tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_collapse_is_reported_and_the_best_model_stays_until_the_run_recovers(
    toys, toy_run, tmp_path, monkeypatch, capsys
):
    run, draw = shutil.copytree(toy_run, tmp_path / "run"), CompactGenerator.draw
    with monkeypatch.context() as patch:
        patch.setattr(CompactGenerator, "draw", lambda self, request: draw(self, request._replace(off="object")))
        model = train(toys, run, steps=201, batch_size=5, quiet=False, terms="New")
    assert "collapsed: at step 201" in capsys.readouterr().err
    assert (model.header.provenance.steps <= 200, model.header.provenance.terms) == (True, "New")
    for name in ("model.safetensors", "best.safetensors"):
        torch.testing.assert_close(load_file(run / name), load_file(toy_run / "best.safetensors"))
        assert whatwhere.info(run / name)["terms"] == "New"
    assert train(toys, run, steps=202, batch_size=5).header.provenance.steps == 202


@pytest.mark.parametrize(
    ("spoil", "fails"),
    [
        (lambda images: images, False),
        (lambda images: images + 0.03, False),
        (lambda images: images[:1].expand_as(images), True),
        (lambda images: images + 0.4 * torch.randn_like(images), True),
        (lambda images: images.mean((2, 3), keepdim=True).expand_as(images), True),
    ],
    ids=["other samples", "a little lighter", "all alike", "speckled", "blank"],
)
def test_which_pictures_count_as_a_collapse(spoil, fails):
    torch.manual_seed(0)
    real, best, later = (
        torch.nn.functional.interpolate(
            0.2 * torch.randn(24, 3, 8, 8) + 0.3 * torch.randn(24, 3, 1, 1), 48, mode="bicubic"
        )
        for _ in range(3)
    )
    places = torch.tensor([[0.2, 0.2, 0.5, 0.5]] * 24), torch.arange(24)
    assert collapsed(distance(real, spoil(later), *places), distance(real, best, *places)) == fails
