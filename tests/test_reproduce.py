"""Every experiment, at a scale of a few steps, on toy data."""

import gzip
import json
import re
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from filelock import FileLock
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import whatwhere
from whatwhere import Dataset, Scene, SceneObject, WhatwhereError
from whatwhere.cli import main
from whatwhere.data.synthetic import shapes
from whatwhere.data.synthetic.multi_mnist import BOTTOM, read_mnist
from whatwhere.experiments import lab, posed
from whatwhere.experiments.api import STUDIES
from whatwhere.experiments.changes import change
from whatwhere.experiments.digit_layouts import digit_judge, layouts
from whatwhere.experiments.probe import Probe, box_marks, word_marks
from whatwhere.experiments.scales import SCALES, Effort
from whatwhere.models.presets import configure


@pytest.fixture(autouse=True)
def tiny_scale(monkeypatch, backbone, dino, tmp_path_factory):
    def small(key, effort):
        if key.startswith("compact"):
            return Effort(2, settings={"width": 0.25, "batch_size": 2})
        changed = {"width": 1 / 48, "batch_size": 2, "vision": backbone, "vision_size": 64, "text_width": 1 / 32}
        changed |= {"completion_width": 1 / 32}
        return Effort(2, settings={name: changed.get(name, value) for name, value in effort.settings.items()})

    efforts = {key: small(key, effort) for key, effort in SCALES["cpu"].efforts.items()}
    counts = {"digit_images": 12, "shape_images": 12, "judged": 50, "samples": 24, "detected": 2}
    monkeypatch.setitem(SCALES, "cpu", SCALES["cpu"]._replace(efforts=efforts, **counts))
    monkeypatch.setattr(posed, "BACKBONE", backbone)
    monkeypatch.setattr(posed, "FEATURES", dino)
    monkeypatch.setenv("WHATWHERE_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="module")
def mnist(tmp_path_factory):
    """Each digit is a block whose grey level tells its label."""
    folder, labels = tmp_path_factory.mktemp("mnist"), np.arange(300, dtype=np.uint8) % 10
    images = np.zeros((300, 28, 28), np.uint8)
    images[:, 4:24, 8:20] = 30 + 25 * labels[:, None, None]
    images[:, 4:24, 8:20][np.arange(300), 2 * labels] = 1
    for part in ("train", "t10k"):
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = np.array([0x800 + array.ndim, *array.shape], ">u4")
            (folder / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(header.tobytes() + array.tobytes()))
    return folder


def annotated(toys, label):
    def told(sample):
        x, y, width, height = box = sample.scene.objects[0].box
        obj = SceneObject(label=label, box=box, keypoints={"beak": (x, y), "tail": (x + width, y + height)})
        kind = sample.scene.objects[0].label
        return replace(sample, scene=Scene(objects=[obj], caption=[f"a {label} like a {kind}", f"<b>a {kind}</b> | _"]))

    return Dataset(map(told, whatwhere.read_dataset(toys)), name="toys")


def check_pages(folder, study, results):
    assert list(results) == list(STUDIES[study][1])
    for name, result in results.items():
        page = (folder / f"{name}.md").read_text()
        assert "at most 15 minutes" in page and "nan" not in page.split() and "<b>" not in page
        pictures = re.findall(r"]\((figures/.*)\)", page)
        assert (pictures or result["tables"]) and all(Image.open(folder / path).width > 300 for path in pictures)
        stored = json.loads((folder / f"{name}.json").read_text(), parse_constant=pytest.fail)
        assert stored["figures"] == result["figures"] and {m["steps"] for m in stored["models"].values()} == {2}


def test_multi_mnist_and_resuming(mnist, tmp_path, monkeypatch):
    results = whatwhere.reproduce("multi-mnist", tmp_path, mnist=mnist, quiet=True)
    check_pages(tmp_path, "multi-mnist", results)
    ablations = results["ablations"]
    assert ablations["figures"]["real digits"]["3 digits"] == {"accuracy": 1, "ink_outside": 0}
    parts = "layout", "generator_objects", "discriminator_objects"
    configs = [
        whatwhere.info(tmp_path / "runs" / name)["config"] for name in ablations["models"] if "compact" not in name
    ]
    assert ["".join(str(int(config[part])) for part in parts) for config in configs] == [
        "111",
        "011",
        "110",
        "101",
        "100",
    ]
    assert not list(tmp_path.glob("runs/*/cache"))

    trained, train = [], lab.train
    monkeypatch.setattr(
        lab, "train", lambda data, out, **options: (trained.append(out.name), train(data, out, **options))
    )
    (tmp_path / "runs" / "digits-normal-op" / "model.safetensors").unlink()
    (tmp_path / "steps" / "model-digits-normal-compact.json").write_text('{"basis": ')
    assert (
        whatwhere.reproduce("ablations", tmp_path, mnist=mnist, quiet=True)["ablations"]["figures"]
        == ablations["figures"]
    )
    assert trained == ["digits-normal-op", "digits-normal-compact"]


def test_a_model_that_another_process_holds_is_left_for_last(mnist, tmp_path):
    (tmp_path / "steps").mkdir()
    (tmp_path / "whatwhere-reproduce.json").write_text('{"scale": "cpu, 15 minutes"}')
    lock, second = FileLock(tmp_path / "steps" / "model-digits-normal-op.lock", thread_local=False), []

    def release():
        while not (tmp_path / "steps" / "model-digits-normal-compact.json").exists():
            time.sleep(0.05)
        second.append((tmp_path / "runs" / "digits-normal-op").exists())
        lock.release()

    lock.acquire()
    threading.Thread(target=release, daemon=True).start()
    assert whatwhere.reproduce("box-size", tmp_path, mnist=mnist, quiet=True)["box-size"]["models"]["digits-normal-op"]
    assert second == [False]


def test_shapes(tmp_path):
    pytest.importorskip("mitsuba")
    results = whatwhere.reproduce("shapes", tmp_path, quiet=True)
    check_pages(tmp_path, "shapes", results)
    assert results["overlap"]["figures"]["front"]["compact"]["50%"]["count"] == 5
    assert "red cube" not in whatwhere.read_dataset(tmp_path / "data" / "shapes-cogent-a").labels


def test_coco(make_toys, backbone, detector_folder, tmp_path):
    pytest.importorskip("torch_fidelity")
    options = {"data": annotated(make_toys(20), "dog"), "network": backbone, "detector": detector_folder}
    with pytest.raises(WhatwhereError, match="Could not load the detector"):
        whatwhere.reproduce("coco", tmp_path, quiet=True, **options | {"detector": str(tmp_path)})
    assert not list(tmp_path.iterdir())
    results = whatwhere.reproduce("coco", tmp_path, quiet=True, **options)
    check_pages(tmp_path, "coco", results)
    found = results["coco-detector"]["figures"]
    assert found["AttnGAN"]["dog"]["iou"]["value"] is None and found["AttnGAN + OP"]["dog"]["iou"]["value"] is not None
    assert "There is no FID" in (tmp_path / "coco-scores.md").read_text()
    assert results["coco-boxes"]["figures"]["compact"]["boxes upside down"]["outside"] < 1


def test_birds_and_poses(make_toys, tmp_path):
    data = annotated(make_toys(100), "bird")
    check_pages(tmp_path, "birds", whatwhere.reproduce("birds", tmp_path, data=data, quiet=True))
    zeroed = whatwhere.load(tmp_path / "runs" / "birds-gawwn-keypoints-zeroed")
    assert zeroed.complete({"caption": "a bird"}).objects == []
    with pytest.raises(WhatwhereError, match="without their places"):
        zeroed.draw({"caption": "a bird", "objects": [{"keypoints": {"beak": (0.1, 0.1)}}]})
    bare = [replace(sample, scene=Scene(objects=sample.scene.objects)) for sample in data]
    check_pages(tmp_path, "poses", whatwhere.reproduce("poses", tmp_path, data=bare, quiet=True))
    with pytest.raises(WhatwhereError, match="need captions"):
        whatwhere.reproduce("birds", tmp_path, data=bare)


@pytest.mark.parametrize("scale", SCALES)
def test_every_scale_has_valid_settings(scale, monkeypatch):
    monkeypatch.undo()
    for key, effort in SCALES[scale].efforts.items():
        configure("op-stackgan-1" if key in ("characters", "damsm") else key.split()[0], effort.settings)
    assert SCALES[scale].most_minutes == {"cpu": 15, "paper": None}[scale]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ablation", {}, "Did you mean 'ablations'"),
        ("coco", {}, "with --data"),
        ("overlap", {"data": "."}, "--data does not apply"),
        ("overlap", {"scale": "gpu"}, "no scale"),
        ("overlap", {"scale": "paper", "minutes": 1}, "at the cpu scale"),
        ("overlap", {"minutes": float("nan")}, "above 0"),
        ("ablations", {"mnist": "nowhere"}, "IDX files"),
    ],
)
def test_bad_requests_leave_nothing_behind(tmp_path, name, options, message):
    with pytest.raises(WhatwhereError, match=message):
        whatwhere.reproduce(name, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_the_command_keeps_to_its_own_folder_and_scale(mnist, tmp_path, monkeypatch, capsys):
    def run(*options):
        monkeypatch.setattr(
            sys, "argv", ["whatwhere", "reproduce", "box-size", "--mnist", str(mnist), *map(str, options)]
        )
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or capsys.readouterr().out

    (tmp_path / "box-size.md").write_text("mine")
    assert "holds no experiments" in run("-o", tmp_path) and (tmp_path / "box-size.md").read_text() == "mine"
    printed = run("-o", tmp_path / "out", "--minutes", 3)
    assert "| real digits " in printed and "at most 3 minutes" in printed
    assert "another scale" in run("-o", tmp_path / "out", "--scale", "paper")
    assert "another scale than cpu, 15 minutes" in run("-o", tmp_path / "out")
    monkeypatch.setattr(sys, "argv", ["whatwhere", "reproduce", "--help"])
    with pytest.raises(SystemExit):
        main()
    names = set(re.findall(r"[\w-]+", capsys.readouterr().out))
    assert {name for study, (_, experiments, _) in STUDIES.items() for name in (study, *experiments)} <= names


def test_a_run_of_steps_ends_at_its_time_limit(toys, tmp_path):
    assert whatwhere.train(toys, tmp_path, steps=10**6, most_minutes=0.002, quiet=True).header.provenance.steps < 1000
    with pytest.raises(WhatwhereError, match="Give steps too"):
        whatwhere.train(toys, tmp_path, most_minutes=1)


def test_the_judge_reads_what_is_there_and_not_what_was_asked(mnist):
    pictures = layouts(read_mnist(mnist, "test"), 30, 2, rows=[BOTTOM] * 10)
    assert min(obj.box[1] for _, scene in pictures for obj in scene.objects) >= 0.5
    judge = digit_judge(read_mnist(mnist))
    assert judge.read(pictures).accuracy == 1
    image, scene = pictures[0]
    reading = judge.read([(image, Scene(objects=[scene.objects[0].model_copy(update={"label": "x"})]))])
    assert (reading.accuracy, reading.read[0]) == (0, scene.objects[0].label) and reading.outside > 0.05


@settings(max_examples=4)
@given(st.sampled_from([0, 0.3, 0.5, 0.6]), st.integers(0, 2**32))
def test_pairs_overlap_as_asked_with_the_front_one_last(overlap, seed):
    pairs = list(shapes.overlapping(overlap, 300, np.random.default_rng(seed)))
    assert len(pairs) == 300
    for back, front in pairs:
        (a, b), (c, d) = back.box_xyxy().reshape(2, 2), front.box_xyxy().reshape(2, 2)
        common = (np.minimum(b, d) - np.maximum(a, c)).clip(0).prod()
        assert common / min((b - a).prod(), (d - c).prod()) == pytest.approx(overlap, abs=0.0201 * (overlap > 0))
        assert front.depth <= back.depth


def test_change_worked_by_hand():
    first, second = Image.new("L", (10, 10)), Image.new("L", (10, 10), 2)
    ImageDraw.Draw(second).rectangle((0, 0, 4, 9), 100)
    assert change([(first, second, [SceneObject(box=(0, 0, 0.5, 1))])]) == {"inside": 100, "outside": 2}
    assert change([(first, second, [])]) == {"inside": None, "outside": 51}


@pytest.mark.parametrize("marks", [box_marks, word_marks([str(n) for n in range(40)])])
def test_a_probe_tells_pictures_that_follow_from_those_that_do_not(marks):
    rng = np.random.default_rng(0)
    scenes = [
        Scene(objects=[{"box": (*rng.uniform(0, 0.6, 2), 0.4, 0.4)}], caption=" ".join(map(str, rng.choice(40, 8))))
        for _ in range(400)
    ]
    seen = torch.cat([marks(scenes), torch.randn(*marks(scenes).shape[:2], 3) / 10], dim=2)
    probe = Probe(seen[:200], scenes[:200], marks)
    assert probe.recognised(seen[200:], scenes[200:]) > 0.9
    assert probe.recognised(seen[:200], scenes[200:]) == pytest.approx(0.1, abs=0.07)
