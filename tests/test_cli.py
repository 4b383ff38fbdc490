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
from tests.stand_in import posed_model
from whatwhere.cli import main

THREE = {"label": "3", "box": [0.1, 0.15, 0.25, 0.31]}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder. Gives the exit status (0, or the error message) and the output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("whatwhere.hardware.keep_freed_memory", lambda: None)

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


def test_a_label_or_a_caption_is_enough(run):
    assert run("draw digits --object 3 --object 8@0.1,0.1,0.25,0.3 -o a.png")[0] == 0
    chosen, kept = (obj["box"] for obj in picture("a.png")[1]["objects"])
    assert (len(chosen), kept) == (4, [0.1, 0.1, 0.25, 0.3])
    assert run("draw birds --caption 'two red birds' -o b.png")[0] == 0
    assert [obj["label"] for obj in picture("b.png")[1]["objects"]] == ["bird"] * 2


def test_a_jsonl_gives_a_folder(run):
    Path("scenes.jsonl").write_bytes(b"\r\n\r\n".join([json.dumps({"objects": [THREE]}).encode()] * 3) + b"\r\n")
    Path("out/.0123456789ab.partial").mkdir(parents=True)
    assert run("draw digits scenes.jsonl --seed 5 -o out")[0] == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["00000.png", "00001.png", "00002.png"]
    pixels, scene = picture("out/00002.png")
    assert scene["seed"] == 7
    assert np.abs(pixels - whatwhere.load("digits").draw(scene)).max() <= 1
    assert "already exists" in run("draw digits scenes.jsonl -o out")[0]


def test_a_bad_line_is_named_and_nothing_is_written(run):
    Path("scenes.jsonl").write_text(
        json.dumps({"objects": [THREE]}) + '\n\n{"objects": [{"label": "3", "box": [0]}]}\n'
    )
    assert "scenes.jsonl:3: objects[0].box" in run("draw digits scenes.jsonl -o out")[0]
    assert not Path("out").exists()


@pytest.fixture
def posed(run, monkeypatch):
    """Like `run`, for the options of `draw` on a model with keypoints and captions."""

    def command(options, labels=("bird", "nest")):
        monkeypatch.setattr(whatwhere, "load", lambda name: posed_model(labels))
        return run(f"draw posed -o a.png {options}")

    return command


def test_points_and_captions_belong_to_the_object_before_them(posed):
    first = "--object bird --point beak@0.1,0.2 --caption --point --point='left eye@hidden' --object-caption red"
    third = "--object=bird@0.5,0.5,0.4,0.4 --object-caption a --point tail@null --seed 1 --point 'beak @ 0.6, 0.7'"
    assert posed(f"{first} --object nest@0,0,0.2,0.2 {third} --object-caption b")[0] == 0
    scene = picture("a.png")[1]
    red, nest, other = scene["objects"]
    assert (scene["caption"], red["caption"], other["caption"]) == ("--point", "red", ["a", "b"])
    assert (red["keypoints"]["beak"], red["keypoints"]["left eye"], len(red["box"])) == ([0.1, 0.2], None, 4)
    assert (other["keypoints"]["beak"], other["keypoints"]["tail"]) == ([0.6, 0.7], None)
    assert nest.keys() == {"label", "box", "seed"}


def test_with_one_label_points_need_no_object(posed):
    assert posed("--point beak@0.1,0.2 --point tail@0.8,0.7", ["bird"])[0] == 0
    (bird,) = picture("a.png")[1]["objects"]
    assert (bird["label"], bird["keypoints"]["tail"], len(bird["keypoints"])) == ("bird", [0.8, 0.7], 3)
    Path("scene.json").write_text('{"objects": [{}]}')
    assert "whose they are" in posed("scene.json --point beak@0.1,0.2", ["bird"])[0]
    assert posed("--caption red", ["bird"])[0] == 0
    assert [obj["label"] for obj in picture("a.png")[1]["objects"]] == ["bird"]
    Path("scene.json").write_text('{"objects": []}')
    assert (posed("scene.json --caption red", ["bird"])[0], picture("a.png")[1]["objects"]) == (0, [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--object bird --point bill@0.1,0.2", "Known: 'beak', 'left eye', 'tail'"),
        ("--object bird --point beak@16,32", "use 0.25,0.5"),
        ("--object bird --point beak@nan,0", "finite"),
        ("--object bird --point beak", "NAME@x,y"),
        ("--object bird --point 0.1,0.2", "NAME@x,y"),
        ("--object bird --point beak@0.1,0.2 --point beak@0.3,0.4", "twice"),
        ("--point beak@0.1,0.2 --object bird", "Put it first"),
        ("--point beak@0.1,0.2", "whose they are"),
        ("--object nest", "needs a box"),
        ("--object brid", "Did you mean 'bird'"),
    ],
)
def test_a_mistake_with_keypoints_gets_one_message(posed, options, words):
    assert words in posed(options)[0]
    assert not Path("a.png").exists()


@pytest.mark.parametrize(
    ("caption", "notes"),
    [("", 1), (" \n", 1), ("小鸟 🐦", 1), ("red " * 20_000, 0)],
    ids=["empty", "blank", "zh", "long"],
)
def test_any_caption_is_drawn_and_each_note_is_shown_once(posed, caption, notes):
    status, said = posed(f"--caption '{caption}' --object bird --object-caption '{caption}'")
    assert (status, picture("a.png")[1]["caption"]) == (0, caption)
    assert [line[:9] for line in said.err.splitlines()] == ["Note: The"] * notes


def test_a_broken_character_in_a_caption_is_replaced_and_reported(posed):
    Path("scene.json").write_text(json.dumps({"objects": [{"label": "bird", "caption": ["red \ud83d"]}]}))
    status, said = posed("scene.json --caption caf\udce9")  # How a byte that is not UTF-8 arrives.
    scene = picture("a.png")[1]
    assert (status, scene["caption"], scene["objects"][0]["caption"]) == (0, "caf\ufffd", ["red \ufffd"])
    assert said.err.startswith("Note: ")


def test_animate(run):
    keys = [{"objects": [THREE]}, {"objects": [THREE | {"box": [0.6, 0.5, 0.2, 0.4]}]}]
    Path("keys.json").write_text(json.dumps(keys))
    Path("keys.jsonl").write_text("\n".join(map(json.dumps, keys)))
    for name in ("keys.json", "keys.jsonl"):
        status, said = run(f"animate digits {name} -o {name}.GIF --frames 3 --fps 10 --loop bounce --seed 4")
        assert (status, said.out) == (0, f"Wrote {name}.GIF (6 frames, seed 4)\n")
    assert Path("keys.json.GIF").read_bytes() == Path("keys.jsonl.GIF").read_bytes()
    Path("keys.json").write_text(json.dumps([*keys, {"objects": [{"label": "3", "box": [0]}]}]))
    assert "keys.json[2]: objects[0].box" in run("animate digits keys.json -o a.gif")[0]


def test_info_shows_the_keypoints(run, monkeypatch):
    facts = whatwhere.info(posed_model())
    monkeypatch.setattr(whatwhere, "info", lambda name: facts)
    assert "keypoints   beak, left eye, tail" in run("info posed")[1].out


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
        ("draw digits --object 3@0.1,0.1,0.2 -o a.png", "Cannot read the object"),
        ("draw digits --object 3@0.1,0.1,0.2,0.3 --point top@0.1,0.1 -o a.png", "trained without any"),
        ("draw digits --object 3@0.1,0.1,0.2,0.3 --object-caption thin -o a.png", "without captions on objects"),
        ("animate digits broken.json -o a.gif", "not valid JSON"),
        ("animate digits empty -o a.gif", "not a scene file"),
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


@pytest.mark.parametrize("arguments", [["--help"], ["draw", "--help"], ["train", "nowhere", "-o", "run"]])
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


@pytest.mark.parametrize(("arguments", "status"), [(["--version"], 0), (["check", "nowhere"], 1), (["what"], 2)])
def test_the_program_ends_with_its_status_its_output_and_the_libraries_clean_ups(arguments, status, tmp_path):
    script = (
        "import atexit, whatwhere.cli as cli; main = cli.main; "
        "cli.main = lambda: (atexit.register(print, 'cleaned up', end=''), main()); cli.program()"
    )
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stdout.endswith("cleaned up")) == (status, True)
