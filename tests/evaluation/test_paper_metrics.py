"""`evaluate` with `metrics`, from end to end."""

import json
import pickle
import shutil
import sys
from dataclasses import replace
from urllib.error import URLError

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import whatwhere
from tests.downloads import download_or_skip
from tests.evaluation.conftest import Painter
from whatwhere import Dataset, Model, Scene, WhatwhereError
from whatwhere.cli import main
from whatwhere.evaluation.boxes import Found
from whatwhere.evaluation.papers import inception
from whatwhere.evaluation.papers.coco_labels import coco_number
from whatwhere.evaluation.papers.detection import DETECTOR, CocoDetector
from whatwhere.evaluation.papers.sources import Drawn
from whatwhere.hardware import Hardware

fidelity = pytest.importorskip("torch_fidelity.feature_extractor_inceptionv3")
ANIMALS = {"disc": "dog", "square": "cat"}


class Animals(Painter):
    """Draws a dog as a red disc, and a cat as a blue square."""

    inputs = Painter.inputs | {"caption"}

    def _picture(self, scene):
        shapes = {animal: shape for shape, animal in ANIMALS.items()}
        objects = [obj.model_copy(update={"label": shapes[obj.label]}) for obj in scene.objects]
        return super()._picture(scene.model_copy(update={"objects": objects}))


@pytest.fixture(scope="module")
def pets(photos):
    """Each photo has one dog or cat, and five captions of which two name it."""

    def told(number, sample):
        obj = sample.scene.objects[0]
        name = ANIMALS[obj.label]
        captions = [
            f"A {name}, number {number}.",
            f"{number} is a {name}",
            *(f"{n}, {number}" for n in "xyz"),
        ]
        return replace(sample, scene=Scene(caption=captions, objects=[obj.model_copy(update={"label": name})]))

    return Dataset([told(*pair) for pair in enumerate(photos)], name="pets")


@pytest.fixture(scope="module")
def drawing(pets, tmp_path_factory):
    header = whatwhere.train(pets, tmp_path_factory.mktemp("run"), steps=1, quiet=True).header
    return lambda fault="none": Model(Animals(fault, []), header)


@pytest.fixture
def by_colour(detector_folder, monkeypatch):
    """A detector that takes all that is strongly red for one dog, and blue for one cat."""

    def detect(self, images):
        for image in images:
            pixels, boxes, labels = np.asarray(image).astype(int), [], []
            for channel, name in ((0, "dog"), (2, "cat")):
                ys, xs = np.nonzero((pixels[..., channel] > 180) & (pixels.sum(2) - pixels[..., channel] < 140))
                if len(xs) > 80:
                    boxes.append(np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]) / 64)
                    labels.append(coco_number(name))
            yield Found(np.array(boxes, np.float32).reshape(-1, 4), np.array(labels), np.ones(len(labels)))

    monkeypatch.setattr(CocoDetector, "__call__", detect)
    return {"detector": detector_folder, "precision": "fp32", "quiet": True}


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    timm, folder = pytest.importorskip("timm"), tmp_path_factory.mktemp("classifier")
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet", num_classes=9).state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text('{"architecture": "test_resnet", "num_classes": 9}')
    return {"network": folder, "precision": "fp32", "quiet": True}


def metrics(*arguments, **options):
    return whatwhere.evaluate(*arguments, **options)["metrics"]


def test_the_detector_test_tells_what_from_where(drawing, pets, by_colour):
    faults = ("none", "swaps labels", "ignores boxes")
    good, swapped, lost = (metrics(drawing(f), pets, metrics="detector", **by_colour)["detector"] for f in faults)
    assert good["recall"] == 1 and good["iou"] > 0.9 and set(good["labels"]) == {"cat", "dog"}
    assert good["samples"] == 24 * 2 * 3 and sum(row["images"] for row in good["real"]["labels"].values()) == 24 * 2
    assert (swapped["recall"], swapped["iou"]) == (0, None)
    assert lost["recall"] > 0.5 > lost["iou"]
    assert good["real"] == lost["real"] and not good["comparable"] and "YOLOv3" in good["why_not"][0]


def test_soa_takes_boxes_from_held_out_photos_and_leaves_out_training_ones(drawing, pets, by_colour, tmp_path):
    dogs = {s: [x for x in pets if x.split == s and x.scene.objects[0].label == "dog"] for s in ("train", "val")}
    entries = [{"caption": s.scene.captions[0].upper(), "image_id": 0} for s in dogs["val"][:4] + dogs["train"][:2]]
    (tmp_path / "label_16_dog.pkl").write_bytes(pickle.dumps(entries))
    (tmp_path / "cat.txt").write_text("nothing but a cat\n")
    figures = whatwhere.evaluate(drawing(), pets, metrics=["soa"], soa_captions=tmp_path, **by_colour)
    rows = figures["metrics"]["soa"]["labels"]
    assert {name: (row["images"], row["recall"]) for name, row in rows.items()} == {"dog": (12, 1), "cat": (3, 1)}
    assert rows["dog"]["iou"] > 0.9
    assert "leaves out 2 captions" in figures["cautions"][0] and "For 1 of SOA's 5" in figures["cautions"][1]


def test_a_folder_gives_the_figures_of_the_model_that_drew_it(drawing, pets, by_colour, classifier, tmp_path):
    held_out, model = Dataset(s for s in pets if s.split == "val"), drawing()
    source = Drawn(model, held_out, None, 0)
    for number, picture in enumerate(source.pictures(source.everything())):
        picture.image.info["scene"] = picture.scene.to_json()
        whatwhere.save_png(picture.image, tmp_path / f"{number:03d}.png")
    (tmp_path / "broken.png").write_bytes(b"no")
    options = {"metrics": "is,fid,detector", **by_colour, **classifier}
    stored, drawn = whatwhere.evaluate(tmp_path, pets, **options), metrics(model, pets, **options)
    assert [stored["metrics"][name] for name in ("is", "fid", "kid")] == [drawn[name] for name in ("is", "fid", "kid")]
    assert drawn["is"]["samples"] == 120 and drawn["fid"]["value"] is None and drawn["kid"]["real_samples"] == 24
    assert drawn["is"]["real"]["samples"] == 24 and drawn["is"]["real"]["drawn"]["value"] is not None
    assert stored["metrics"]["detector"]["recall"] == 1 and stored["metrics"]["detector"]["iou"] > 0.9
    assert "unreadable image" in stored["cautions"][0]


def test_other_generators_folders(pets, by_colour, tmp_path):
    for folder, colours in (("label_16_dog", ["red", "red", "grey"]), ("label_15", ["grey"])):
        (tmp_path / folder).mkdir()
        for number, colour in enumerate(colours):
            Image.new("RGB", (64, 64), colour).save(tmp_path / folder / f"{number}.JPG")
    found = metrics(tmp_path, pets, metrics="soa", **by_colour)["soa"]
    assert (found["soa_c"], found["soa_i"], found["iou_c"]) == (pytest.approx(1 / 3, abs=1e-4), 0.5, None)
    with pytest.raises(WhatwhereError, match="text file of the same name"):
        whatwhere.evaluate(tmp_path, pets, metrics="detector", **by_colour)
    (tmp_path / "label_15" / "0.txt").write_text("a dog")
    assert metrics(tmp_path, pets, metrics="soa", **by_colour)["soa"]["samples"] == 4
    for image in tmp_path.glob("*/*.JPG"):
        image.with_suffix(".txt").write_text("a dog")
    assert metrics(tmp_path, pets, metrics="detector", **by_colour)["detector"]["recall"] == 0.5


def test_r_precision_says_when_its_judge_taught_the_model(pets, drawing, backbone, tmp_path):
    settings = {"width": 1 / 48, "vision": backbone, "vision_size": 64, "residual_blocks": 0}
    attngan = whatwhere.train(pets, tmp_path, preset="op-attngan", steps=2, batch_size=2, settings=settings, quiet=True)
    options = {"metrics": "r-precision", "samples": 10, "quiet": True}
    own, other = (
        whatwhere.evaluate(attngan, pets, **options),
        whatwhere.evaluate(drawing(), pets, damsm=tmp_path, **options),
    )
    assert "inflates" in own["cautions"][0] and not other["cautions"]
    assert own["metrics"]["r_precision"]["real"] == other["metrics"]["r_precision"]["real"]
    assert own["metrics"]["r_precision"]["samples"] == 10
    few = Dataset([s for s in pets if s.split == "val"][:19])
    assert "99 captions" in metrics(attngan, few, **options)["r_precision"]["missing"]


def test_the_standard_network_loads_from_a_file_without_running_it(monkeypatch, tmp_path):
    hardware, make = Hardware.choose("cpu"), fidelity.FeatureExtractorInceptionV3
    with monkeypatch.context() as patch:
        patch.setattr(fidelity, "load_state_dict_from_url", lambda *_, **__: {})
        patch.setattr(make, "load_state_dict", lambda *_: None)
        theirs = make("theirs", ["2048", "logits_unbiased"])
        assert inception.load_network(None, hardware)[0].standard
    torch.save(theirs.state_dict(), file := tmp_path / "weights.pth")
    network, _ = inception.load_network(file, hardware)
    pixels = np.random.default_rng(0).integers(256, size=(1, 40, 50, 3), dtype=np.uint8)
    seen, expected = network([Image.fromarray(pixels[0])]), theirs(torch.from_numpy(pixels).movedim(3, 1))
    torch.testing.assert_close(tuple(seen), expected)
    assert (network.source, network.standard) == ("weights.pth", False)
    for content, message in (({"a": torch.ones(1)}, "does not hold the weights"), (Scene(), "more than weights")):
        torch.save(content, file)
        with pytest.raises(WhatwhereError, match=message):
            inception.load_network(file, hardware)


def test_without_the_standard_weights_timm_stands_in_and_that_is_said(drawing, pets, classifier, monkeypatch):
    def offline(*_, **__):
        raise URLError("no route")

    monkeypatch.setattr(fidelity, "load_state_dict_from_url", offline)
    monkeypatch.setattr(inception, "DAMSM_BACKBONE", str(classifier["network"]))
    figures = whatwhere.evaluate(drawing(), pets, metrics="is", samples=20, quiet=True)
    assert "could not be downloaded" in figures["cautions"][0]
    assert "not the standard Inception" in figures["metrics"]["is"]["why_not"][0]
    with pytest.raises(WhatwhereError, match="no route"):
        whatwhere.evaluate(drawing(), pets, metrics="is", network=inception.STANDARD)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "fdi"}, "no metric 'fdi'"),
        ({"metrics": []}, "no metric ''"),
        ({"metrics": "is", "samples": 0}, "samples is from 1"),
        ({"metrics": "is", "detector": "x"}, "applies to --metrics detector and soa"),
        ({"metrics": "is", "usefulness": True}, "own checks"),
        ({"samples": 5}, "applies to --metrics"),
        ({"metrics": "soa"}, "--soa-captions"),
        ({"metrics": "r-precision"}, "needs a DAMSM"),
        ({"metrics": "all", "damsm": "digits"}, "needs a DAMSM"),
    ],
)
def test_what_cannot_be_measured_is_refused_before_any_work(drawing, pets, options, message):
    with pytest.raises(WhatwhereError, match=message):
        whatwhere.evaluate(drawing(), pets, **options)


def test_the_command(photo_folder, classifier, tmp_path, monkeypatch, capsys):
    shutil.copytree(photo_folder / "train" / "images", tmp_path / "<b>")
    monkeypatch.chdir(tmp_path)
    command = ["whatwhere", "evaluate", "<b>", str(photo_folder), "--network", str(classifier["network"])]
    for extra in ([], ["--json", "--metrics", "all"]):
        monkeypatch.setattr(sys, "argv", command + extra)
        with pytest.raises(SystemExit) as stop:
            main()
        assert not stop.value.code
        printed = capsys.readouterr().out
        assert "There is no FID" in printed and "is not COCO's val2014" in printed
    assert sum("Not measured" in caution for caution in json.loads(printed)["cautions"]) == 3
    assert "<h1>&lt;b&gt; on" in (tmp_path / "<b>-metrics-all.html").read_text()


def test_any_of_transformers_detectors_runs(detector_folder):
    found = list(CocoDetector(detector_folder, Hardware.choose("cpu", "fp32"))([Image.new("RGB", (30, 50))] * 2))
    assert [set(some.labels.tolist()) for some in found] == [{coco_number("dog")}] * 2
    assert found[0].corners.shape == (3, 4) and found[0].corners.min() >= 0 and found[0].corners.max() <= 1


def test_the_real_detector_finds_real_objects(unpack, tmp_path):
    download_or_skip(DETECTOR)
    real = Dataset([sample for sample in whatwhere.read_dataset(unpack("coco")) if sample.split == "val"][:10])
    (pictures := tmp_path / "pictures").mkdir()
    for sample in real:
        shutil.copy(sample.path, pictures)
    found = metrics(pictures, real, metrics="detector", quiet=True)["detector"]
    assert found["recall"] > 0.6 and found["iou"] > 0.7 and found["labels"] == found["real"]["labels"]
