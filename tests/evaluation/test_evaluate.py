import json
import re
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

import whatwhere
from tests.downloads import download_or_skip
from tests.stand_in import PARTS, posed_model
from whatwhere import Dataset, Scene, WhatwhereError
from whatwhere.cli import main
from whatwhere.evaluation.detector.model import Detector
from whatwhere.evaluation.detector.network import BACKBONE
from whatwhere.evaluation.features import FEATURES
from whatwhere.evaluation.twins import Easel
from whatwhere.models.pairing import as_trained


def failed(figures):
    return {name for name, finding in figures["findings"].items() if finding["passed"] is False}


@pytest.fixture(params=["tiny", "pretrained"])
def networks(request, tiny):
    if request.param == "tiny":
        return tiny
    download_or_skip(FEATURES, f"timm/{BACKBONE}")
    return {"detector_steps": 80, "quiet": True}


def test_a_faithful_model_passes(painter, photos, networks):
    figures = whatwhere.evaluate(painter(), photos, **networks)
    assert {finding["passed"] for finding in figures["findings"].values()} == {True}
    assert min(figures["ap50"].values()) > 0.9
    assert sum(row["objects"] for row in figures["labels"].values()) == figures["objects"] == 48


@pytest.mark.parametrize(
    ("fault", "caught", "spared"),
    [
        ("ignores boxes", {"boxes", "strays"}, {"memorising"}),
        ("swaps labels", {"labels"}, {"boxes", "strays", "variety", "memorising"}),
        ("one object", {"variety", "realism"}, {"boxes", "labels", "memorising"}),
        ("replays", {"memorising"}, set()),
    ],
)
def test_each_fault_is_caught_by_its_own_check(painter, photos, networks, fault, caught, spared):
    faults = failed(whatwhere.evaluate(painter(fault), photos, **networks))
    assert caught <= faults
    assert not spared & faults


def test_the_detector_is_trained_once_and_only_on_training_photos(painter, photos, tiny, monkeypatch, tmp_path):
    pools, learn = [], Detector.learn
    monkeypatch.setenv("WHATWHERE_CACHE", str(tmp_path))
    monkeypatch.setattr(Detector, "learn", lambda self, given, *rest: (pools.append(given), learn(self, given, *rest)))
    options = tiny | {"detector_steps": 2}
    assert whatwhere.evaluate(painter(), photos, **options) == whatwhere.evaluate(painter(), photos, **options)
    assert [len(pool) for given in pools for pool, _ in given] == [40]
    for file in tmp_path.glob("*/detector-*"):
        file.write_bytes(b"damaged")
    assert whatwhere.evaluate(painter(), photos, **options)["findings"]["boxes"]["passed"] is None
    assert len(pools) == 2


def test_the_command_prints_json_and_writes_a_report_that_needs_nothing_else(
    photo_run, photo_folder, tiny, monkeypatch, capsys
):
    options = [f"--{name}={tiny[name]}".replace("r_steps", "r-steps") for name in tiny.keys() - {"quiet"}]
    command = ["whatwhere", "evaluate", str(photo_run), str(photo_folder), *options]
    for extra in ([], ["--json"]):
        monkeypatch.setattr(sys, "argv", command + extra)
        with pytest.raises(SystemExit, match=r"^0$"):
            main()
        printed = capsys.readouterr().out
        assert "Are objects in their boxes?" in printed
    figures = json.loads(printed, parse_constant=pytest.fail)
    assert figures["ap50"]["real"] > figures["ap50"]["drawn"]
    assert figures["kid"] > figures["realism"]["images"]["training"]["kid"]
    page = (photo_run / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src|href)="(data:|.)', page)) == {"data:", "#"}
    assert "24 held-out photos with 48 objects" in page


def test_labels_stay_text_in_the_report(relabelled, tiny, tmp_path):
    data = relabelled({"disc": "<script>x</script>", "square": "{{ 6 * 7 }}缺陷"})
    model = whatwhere.train(data, tmp_path / "run", steps=1, quiet=True)
    whatwhere.evaluate(model, data, tmp_path / "r.html", **tiny | {"detector_steps": 1})
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;x" in page
    assert "{{ 6 * 7 }}缺陷" in page


def test_a_users_file_is_never_replaced(painter, photos, tiny, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(WhatwhereError, match="is not a report"):
        whatwhere.evaluate(painter(), photos, tmp_path / "index.html", **tiny)
    assert (tmp_path / "index.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "train"}, "no held-out split 'train'. Use val"),
        ({"minutes": 0}, "minutes must be"),
        ({"share": 1}, "share is"),
        ({"share": 0.3}, "applies to --usefulness"),
        ({"balance": 2}, "balance"),
        ({"out": "report.png"}, "ends in .html"),
    ],
)
def test_bad_options_are_named(painter, photos, tiny, options, message):
    with pytest.raises(WhatwhereError, match=message):
        whatwhere.evaluate(painter(), photos, **tiny | options)


def test_data_with_other_labels_is_refused(painter, relabelled, tiny):
    with pytest.raises(WhatwhereError, match="no label in common"):
        whatwhere.evaluate(painter(), relabelled({"disc": "cat", "square": "dog"}), **tiny)


def test_what_the_model_trained_on_is_never_held_out(painter, photos, tiny):
    swapped = Dataset(replace(sample, split={"train": "val", "val": "train"}[sample.split]) for sample in photos)
    with pytest.raises(WhatwhereError, match="no held-out images that the model was not trained on"):
        whatwhere.evaluate(painter(), swapped, **tiny)


def test_merged_labels_and_a_new_split_are_taken_from_the_model(photos, tmp_path):
    header = whatwhere.train(photos, tmp_path, steps=1, merge_labels="thing", resplit=0.25, quiet=True).header
    data = as_trained(header, photos)
    assert data.labels == {"thing": 128}
    held_out = json.loads((tmp_path / "run.json").read_text())["held_out"]["val"]
    assert {sample.digest for sample in data if sample.split == "val"} == {digest for _, digest in held_out}


def test_a_photo_of_another_shape_is_drawn_in_that_shape(painter, photos):
    scene = Scene(objects=[{"label": "square", "box": [0.5, 0.25, 0.25, 0.5]}])
    sample, easel = replace(photos[0], size=(200, 100), scene=scene), Easel(painter())
    (image,) = easel.draw([sample], [easel.scene(sample, 0)])
    rows, columns = np.nonzero((np.asarray(image) != image.getpixel((0, 0))).any(2))
    assert (image.size, columns.min(), columns.max(), rows.min(), rows.max()) == ((64, 32), 32, 47, 8, 23)


@pytest.mark.parametrize("obeys", [True, False])
def test_pck_tells_whether_parts_are_at_their_keypoints(obeys, tiny, photo_run, tmp_path_factory, monkeypatch):
    model, folder = posed_model(["bird"]), tmp_path_factory.mktemp("birds")
    model.header.preset, model.header.config = "compact", {}
    rng = np.random.default_rng(0)
    boxes = [(*rng.uniform(0, 0.3, 2), 0.6, 0.6) for _ in range(60)]
    scenes = [model.complete({"seed": n, "objects": [{"box": box}]}) for n, box in enumerate(boxes)]
    whatwhere.write_coco(zip(model.draw_many(scenes), scenes, strict=True), folder, ["bird"])

    def without_parts(scene):
        image = Image.new("RGB", model.size)
        x, y, width, height = np.multiply(scene.objects[0].box, 64)
        ImageDraw.Draw(image).rectangle((x, y, x + width, y + height), "grey")
        return image

    if not obeys:
        monkeypatch.setattr(model.generator, "_picture", without_parts)
    figures = whatwhere.evaluate(model, folder, **tiny)
    assert figures["pck"]["real"] > 0.8
    assert 0 < figures["pck"]["points"] <= figures["images"] * len(PARTS)
    assert figures["findings"]["keypoints"]["passed"] is obeys


def test_a_held_out_folder_alone_is_not_split_for_training(painter, photo_folder, tiny):
    assert {sample.split for sample in as_trained(painter().header, photo_folder / "val")} == {"val"}
    with pytest.raises(WhatwhereError, match="Give the whole data set"):
        whatwhere.evaluate(painter(), photo_folder / "val", **tiny)
