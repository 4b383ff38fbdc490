import itertools

import numpy as np
import pytest
import torch

import whatwhere
from whatwhere.data.holdout import select
from whatwhere.evaluation.copy_paste import copy_paste
from whatwhere.evaluation.detector.model import Detector
from whatwhere.evaluation.detector.setup import Setup
from whatwhere.evaluation.usefulness import ARMS, Trial


@pytest.fixture
def lessons(monkeypatch):
    """The steps, and the size and share of each pool, of every detector that is trained."""
    taken, learn = [], Detector.learn

    def noted(self, pools, steps, *rest):
        learn(self, pools, steps, *rest)
        taken.append((steps, [(len(pool), count) for pool, count in pools if count]))

    monkeypatch.setattr(Detector, "learn", noted)
    return taken


def planned(monkeypatch, steps):
    """A plan follows the clock, so tests that count on its length set it."""
    monkeypatch.setattr(
        Trial,
        "_plan",
        lambda *_: {"images": torch.tensor(32), "steps": torch.tensor(steps), "imbalance": torch.tensor(0)},
    )


def test_any_budget_finishes_all_arms_on_equal_terms(painter, photos, tiny, lessons, tmp_path):
    options = tiny | {"usefulness": True, "minutes": 0.01, "share": 0.25}
    found = whatwhere.evaluate(painter(), photos, tmp_path / "r.html", **options)["usefulness"]
    assert all(len(found[arm]["seeds"]["ap"]) == 3 and 0 <= found[arm]["ap"] <= found[arm]["ap50"] for arm in ARMS)
    made, mixed = found["made_images"], [(40, 6), (found["made_images"], 2)]
    assert lessons[-12:] == 3 * [(found["steps"], pools) for pools in ([(40, 8)], mixed, mixed, [(made, 8)])]
    assert "Real + copy-paste" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_an_interrupted_trial_resumes_to_the_same_figures(painter, photos, tiny, lessons, monkeypatch, tmp_path):
    planned(monkeypatch, 3)
    options, train, calls = tiny | {"usefulness": True, "detector_steps": 1}, Trial._train, itertools.count()
    unbroken = whatwhere.evaluate(painter(), photos, **options)

    def interrupted(*arguments):
        if next(calls) == 5:
            raise KeyboardInterrupt
        return train(*arguments)

    monkeypatch.setenv("WHATWHERE_CACHE", str(tmp_path))
    monkeypatch.setattr(Trial, "_train", interrupted)
    with pytest.raises(KeyboardInterrupt):
        whatwhere.evaluate(painter(), photos, **options)
    lessons.clear()
    planned(monkeypatch, 99)
    assert whatwhere.evaluate(painter(), photos, **options) == unbroken
    assert [steps for steps, _ in lessons] == 7 * [3]


def test_it_says_so_when_synthetic_data_hurts(painter, photos, tiny, monkeypatch):
    planned(monkeypatch, 90)
    train = Trial._train

    def only_what_the_verdict_needs(self, arm, seed, count, steps, done):
        return train(self, arm, seed, count, steps if arm in ("real", "synthetic") else 1, done)

    monkeypatch.setattr(Trial, "_train", only_what_the_verdict_needs)
    figures = whatwhere.evaluate(
        painter("swaps labels"), photos, usefulness=True, share=0.9, **tiny | {"detector_steps": 1}
    )
    assert figures["usefulness"]["verdict"] == "hurts"
    assert figures["findings"]["usefulness"]["text"].startswith("Synthetic data hurts")


def test_copy_paste_puts_real_objects_of_the_right_label_in_their_boxes(painter, photos):
    training = select(photos, "train")
    setup = Setup.of(training)
    stream = copy_paste(painter(), training, setup.examples(training), setup.labels, 0, 0, {"disc": 0.6, "square": 0.4})
    pasted = list(itertools.islice(stream, 40))
    assert np.mean([obj.label == "disc" for _, scene in pasted for obj in scene.objects]) == pytest.approx(
        0.6, abs=0.03
    )
    assert {obj.box for sample in training for obj in sample.scene.objects} <= {
        obj.box for _, scene in pasted for obj in scene.objects
    }
    added = [(image, scene.objects[-1]) for image, scene in pasted if len(scene.objects) > 2]
    assert len(added) >= 30
    for image, obj in added:
        x, y, width, height = (np.multiply(obj.box, image.size * 2)).round().astype(int)
        red, _, blue = np.median(np.asarray(image)[y : y + height, x : x + width], axis=(0, 1))
        assert (red - blue if obj.label == "disc" else blue - red) > 80
