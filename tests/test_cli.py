"""The commands, as a user types them."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import whatwhere
from benchmarks.literal import System
from whatwhere.cli import main

THREE = {"label": "3", "box": [0.1, 0.15, 0.25, 0.31]}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder. Gives the exit status (0, or the error message) and the output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("whatwhere.training.hardware.keep_freed_memory", lambda: None)

    def command(line):
        monkeypatch.setattr(sys, "argv", ["whatwhere", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr()

    return command


def picture(path):
    with Image.open(path) as image:
        return np.asarray(image).astype(int), json.loads(image.text["scene"])


def test_draw_gives_the_picture_that_python_does(run):
    expected = np.asarray(whatwhere.load("digits").draw({"seed": 7, "objects": [THREE]}))
    assert run("draw digits --object 3@0.1,0.15,0.25,0.31 --seed 7 -o new/a.png")[0] == 0
    Path("scene.json").write_text(json.dumps({"seed": 7, "objects": [THREE | {"label": 3}]}), encoding="utf-8-sig")
    assert run("draw digits scene.json -o b.png")[0] == 0
    for path in ("new/a.png", "b.png"):
        pixels, scene = picture(path)
        assert np.array_equal(pixels, expected)
        assert (scene["seed"], scene["objects"][0]["box"]) == (7, THREE["box"])


def test_a_jsonl_gives_a_folder(run):
    Path("scenes.jsonl").write_bytes(b"\r\n\r\n".join([json.dumps({"objects": [THREE]}).encode()] * 3) + b"\r\n")
    Path("out/.from-a-kill.partial").mkdir(parents=True)
    assert run("draw digits scenes.jsonl --seed 5 -o out")[0] == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["00000.png", "00001.png", "00002.png"]
    pixels, scene = picture("out/00002.png")
    assert scene["seed"] == 7
    assert np.abs(pixels - whatwhere.load("digits").draw(scene)).max() <= 1
    assert "already exists" in run("draw digits scenes.jsonl -o out")[0]


def test_a_bad_line_is_named_and_nothing_is_written(run):
    Path("scenes.jsonl").write_text(json.dumps({"objects": [THREE]}) + '\n\n{"objects": [{"label": "3"}]}\n')
    assert "scenes.jsonl:3: objects[0].box" in run("draw digits scenes.jsonl -o out")[0]
    assert not Path("out").exists()


def test_train_then_info_then_draw(run, make_toys):
    awkward = {"disc": "[/b]a@b", "square": "缺陷"}
    data = make_toys(size=(96, 64))
    annotations = json.loads((data / "annotations.json").read_text())
    annotations["categories"] = [c | {"name": awkward[c["name"]]} for c in annotations["categories"]]
    annotations["annotations"][0]["bbox"][2] = 0
    (data / "annotations.json").write_text(json.dumps(annotations))

    status, output = run(f"train '{data}' -o run --steps 3 --set width=0.5 --set frame=64 --set flip=true --terms Mine")
    assert status == 0
    assert "images 5 (5 train), objects 9, labels 2" in output.err
    assert "zero size" in output.err
    facts = json.loads(run("info run --json")[1].out)
    assert (facts["labels"], facts["keypoints"], facts["size"]) == (list(awkward.values()), [], [96, 64])
    assert (facts["terms"], facts["config"]["width"], facts["config"]["frame"]) == ("Mine", 0.5, 64)
    assert "[/b]a@b, 缺陷" in run("info run/model.safetensors")[1].out
    assert run("draw run --object [/b]a@b@0.1,0.1,0.3,0.3 -o a.png")[0] == 0
    assert picture("a.png")[0].shape == (64, 96, 3)


def test_info_on_a_preset_counts_the_networks_that_it_trains(run):
    assert json.loads(run("info compact --json")[1].out)["parameters"] == whatwhere.info("digits")["parameters"]


def test_demo(run):
    assert run("demo")[0] == 0
    with Image.open("demo.png") as sheet:
        assert sheet.width > 700
        assert np.asarray(sheet).std() > 40


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train nowhere -o run", "does not exist"),
        ("train empty -o run", "annotations"),
        ("train empty -o run --set width", "KEY=VALUE"),
        ("draw digits --object three@0.1,0.1,0.2,0.3 -o a.png", "no label 'three'"),
        ("draw chess --object white-quen@0.1,0.1,0.2,0.3 -o a.png", "Did you mean 'white-queen'"),
        ("draw digits --object 3@8,8,16,20 -o a.png", "use 0.125,0.125,0.25,0.3125"),
        ("draw digits --object 3 -o a.png", "LABEL@x,y,w,h"),
        ("draw digits --caption three -o a.png", "without captions"),
        ("draw digits -o a.jpg", ".png"),
        ("draw digits -o broken.json/a.png", "broken.json"),
        ("draw digits missing.json -o a.png", "missing.json: No such file"),
        ("draw digits broken.json -o a.png", "not valid JSON"),
        ("draw broken.json -o a.png", "damaged"),
        ("draw digit -o a.png", "chess, digits"),
        ("info empty", "no model"),
        ("make-data multi-mnist -n 1 -o out --variant top", "top-half"),
        ("make-data multi-mnist -n 1 -o out --mnist empty", "--mnist"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(run, line, words):
    Path("empty").mkdir()
    Path("broken.json").write_text('{"objects": [')
    status, _ = run(line)
    assert status.startswith("Error: ")
    assert words in status
    assert sorted(path.name for path in Path().iterdir()) == ["broken.json", "empty"]


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["train", "nowhere", "-o", "run"]])
def test_help_and_early_errors_do_not_import_torch(arguments, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "whatwhere", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert result.returncode == ("nowhere" in arguments)
    assert "whatwhere.cli" in result.stderr
    assert "torch" not in result.stderr
    assert "Traceback" not in result.stderr


def test_from_rendered_shapes_to_a_captioned_picture(run):
    pytest.importorskip("mitsuba")
    assert run("make-data shapes -n 4 -o data --size 32 --variant cogent-a")[0] == 0
    small = "--set width=0.05 --set text_width=0.1 --set layout_widths=8,4,2"
    assert run(f"train data -o run --preset op-stackgan-1 --steps 2 --batch-size 2 {small}")[0] == 0
    assert "layout_widths=8,4,2" in run("info run")[1].out
    status, said = run("draw run --caption 'a cube 立方体' --off object -o a.png")
    assert (status, picture("a.png")[1]["caption"]) == (0, "a cube 立方体")
    assert said.err.startswith("Note: The model does not know")


def test_import(run):
    torch.save({"netG": System("op-mnist", 1 / 8).generator.state_dict()}, "checkpoint.pth")
    assert run("import checkpoint.pth --preset op-mnist --set width=0.125 -o m.safetensors")[0] == 0
    assert "imported from checkpoint.pth" in run("info m.safetensors")[1].out
    assert run("draw m.safetensors --object 3@0.1,0.1,0.3,0.3 -o a.png")[0] == 0
    assert "No such file" in run("import nothing.pth --preset op-mnist -o n.safetensors")[0]
