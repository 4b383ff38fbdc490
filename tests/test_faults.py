"""What the machine does to a command: each fault gives a clear message, and loses nothing."""

import errno
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pytest
import torch
from PIL import Image

import whatwhere
from tests.test_training import assert_same_weights, contents, train
from whatwhere import WhatwhereError, files
from whatwhere.evaluation.store import kept
from whatwhere.nn.devices import exact_fp32

COMMAND = [sys.executable, "-m", "whatwhere"]


@contextmanager
def room_for(size):
    """The system refuses to let any file grow past `size`."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def started(command, **options):
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(happened, *processes):
    while not happened():
        assert all(process.poll() is None for process in processes)
        time.sleep(0.02)


@pytest.mark.parametrize(("size", "name"), [(500, "run.json"), (20_000, "pixels"), (500_000, "checkpoint")])
def test_a_full_disk_stops_training_and_the_same_call_goes_on(toys, tmp_path, size, name):
    train(toys, tmp_path / "whole", steps=3)
    with room_for(size), pytest.raises(WhatwhereError, match=rf"{name}.* cannot be written.*Free some space"):
        train(toys, tmp_path / "run", steps=3)
    assert not list(tmp_path.rglob(f".*{files.PARTIAL}"))
    train(toys, tmp_path / "run", steps=3)
    assert_same_weights(tmp_path / "whole", tmp_path / "run")


def test_a_full_disk_leaves_the_last_checkpoint_and_model(toys, tmp_path):
    train(toys, tmp_path, steps=2)
    before = {path: content for path, content in contents(tmp_path).items() if path.suffix == ".safetensors"}
    with room_for(500_000), pytest.raises(WhatwhereError, match="unharmed"):
        train(toys, tmp_path, steps=4)
    assert before.items() <= contents(tmp_path).items()


@pytest.mark.parametrize("size", [100, 6_000], ids=["images", "labels"])
def test_a_full_disk_leaves_no_half_of_a_data_set(tmp_path, size):
    with room_for(size), pytest.raises(WhatwhereError, match="Free some space") as caught:
        whatwhere.synth("digits", tmp_path / "set", 40, quiet=True)
    assert str(caught.value).startswith(f"{tmp_path / 'set'} cannot be written")
    assert not list(tmp_path.iterdir())


def test_a_result_outlives_a_cache_that_cannot_take_it(tmp_path, monkeypatch):
    monkeypatch.setenv("WHATWHERE_CACHE", str(tmp_path))
    with room_for(100), pytest.warns(UserWarning, match="nothing is cached"):
        assert kept("sum", 1, lambda: {"ones": torch.ones(99)})["ones"].sum() == 99


def test_a_damaged_cached_result_is_computed_again(tmp_path, monkeypatch):
    monkeypatch.setenv("WHATWHERE_CACHE", str(tmp_path))
    kept("sum", 1, lambda: {"value": torch.ones(9)})
    assert kept("sum", 1, dict)["value"].sum() == 9
    (path,) = tmp_path.rglob("*.safetensors")
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    assert kept("sum", 1, lambda: {"value": torch.ones(7)})["value"].sum() == 7


@pytest.mark.skipif(sys.platform == "win32", reason="a folder's mode means nothing there")
def test_a_read_only_folder_is_named(toys, tmp_path):
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if as_a_user and (not shutil.which("setpriv") or subprocess.run([*as_a_user, "true"]).returncode):
        pytest.skip("root may write anywhere")
    script = """if True:
        import sys, whatwhere
        for call in (
            lambda: whatwhere.train(sys.argv[1], "run", steps=1, quiet=True),
            lambda: whatwhere.synth("digits", "set", 1, quiet=True),
            lambda: whatwhere.load("digits").save("copy.safetensors"),
            lambda: whatwhere.check(sys.argv[1]).save_sheet("sheet.png"),
        ):
            try:
                call()
            except whatwhere.WhatwhereError as error:
                print(error)
    """
    tmp_path.chmod(0o555)
    done = subprocess.run(
        [*as_a_user, sys.executable, "-c", script, toys], cwd=tmp_path, capture_output=True, text=True
    )
    tmp_path.chmod(0o755)
    if as_a_user and any(tmp_path.iterdir()):
        pytest.skip("root may write anywhere")
    named = [line.partition(" cannot be written: Permission denied")[0] for line in done.stdout.splitlines()]
    assert named == ["run", "set", "copy.safetensors", "sheet.png"], done.stderr


def test_a_synth_keeps_others_out_and_its_kill_leaves_the_folder_free(tmp_path):
    out = tmp_path / "set"
    with started([*COMMAND, "synth", "digits", "-n", 10**7, "-o", out]) as first:
        wait_until(lambda: any(out.rglob("*.png")), first)
        with pytest.raises(WhatwhereError, match="Another process is writing"):
            whatwhere.synth("digits", out, 2, quiet=True)
        assert any(out.rglob("00000.png"))
    with pytest.raises(WhatwhereError, match="no annotations"):
        whatwhere.read_dataset(out)
    whatwhere.synth("digits", out, 2, quiet=True)
    assert sorted(path.name for path in out.iterdir()) == ["annotations.json", "images", files.SYNTH_RECORD]
    assert len(whatwhere.read_dataset(out)) == 2


@pytest.mark.parametrize("lost", [0, 1])
def test_a_lost_process_is_reported_and_the_run_goes_on(toys, tmp_path, lost):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    script = "import whatwhere.cli, whatwhere.training.loop as loop; loop.CHECKPOINT_SECONDS = 0; whatwhere.cli.main()"
    options = ["train", toys, "-o", tmp_path, "--batch-size", 2, "--device", "cpu"]
    with ExitStack() as stack:
        ranks = [
            stack.enter_context(started([sys.executable, "-c", script, *options], env=os.environ | group | {"RANK": n}))
            for n in "01"
        ]
        wait_until((tmp_path / "checkpoint.safetensors").exists, *ranks)
        ranks[lost].kill()
        said = ranks[1 - lost].communicate(timeout=120)[1]
    assert "\nError: Another process of this run has ended" in said
    assert "Traceback" not in said and ranks[1 - lost].returncode
    steps = json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])["step"] + 2
    assert train(toys, tmp_path, steps=steps).header.provenance.steps == steps


def test_an_image_that_changed_between_resumes_is_noticed(toys, tmp_path):
    data = shutil.copytree(toys, tmp_path / "data")
    train(data, tmp_path / "run", steps=1)
    before, image = contents(tmp_path / "run"), data / "images" / "00002.png"
    original = image.read_bytes()
    Image.new("RGB", (64, 48)).save(image)
    with pytest.raises(WhatwhereError, match="other images or annotations"):
        train(data, tmp_path / "run", steps=2)
    assert contents(tmp_path / "run") == before
    image.write_bytes(original)
    assert train(data, tmp_path / "run", steps=2).header.provenance.steps == 2


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: os.truncate(path, 100)], ids=["gone", "cut short"])
def test_a_spoiled_cache_is_made_again(toys, tmp_path, spoil):
    for name in ("whole", "spoiled"):
        train(toys, tmp_path / name, steps=2)
    spoil(*(tmp_path / "spoiled" / "cache").iterdir())
    for name in ("whole", "spoiled"):
        train(toys, tmp_path / name, steps=3)
    assert_same_weights(tmp_path / "whole", tmp_path / "spoiled")


def test_the_checkpoint_of_another_run_is_refused(toys, toy_run, tmp_path):
    train(toys, tmp_path, steps=1, settings={"width": 0.25})
    shutil.copy(toy_run / "checkpoint.safetensors", tmp_path)
    with pytest.raises(WhatwhereError, match="networks of another run"):
        train(toys, tmp_path, steps=2, settings={"width": 0.25})


def test_a_run_of_a_newer_release_is_refused_by_name(toys, tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(WhatwhereError, match=r"run\.json has format 99.*Upgrade"):
        train(toys, tmp_path, steps=1)


def test_an_unreachable_hub_stops_a_run_that_a_folder_then_starts(captioned, backbone, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    options, settings = {"preset": "op-attngan", "steps": 2}, {"width": 1 / 64, "vision_size": 64}
    with pytest.raises(WhatwhereError, match=r"'nobody/nothing'.*connection.*local folder"):
        train(captioned, tmp_path, settings=settings | {"vision": "nobody/nothing"}, **options)
    assert train(captioned, tmp_path, settings=settings | {"vision": backbone}, **options).header.provenance.steps == 2


def test_a_file_that_another_program_has_open_is_replaced_once_it_is_free(tmp_path, monkeypatch):
    refusals, replace = [PermissionError(errno.EACCES, "In use")] * 3, Path.replace

    def as_on_windows(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    with files.atomic_file(tmp_path / "file") as file:
        file.write(b"new")
    assert contents(tmp_path) == {tmp_path / "file": b"new"}


def test_a_file_browsers_leavings_do_not_fill_a_folder(tmp_path):
    (tmp_path / ".DS_Store").touch()
    whatwhere.write_coco([(Image.new("RGBA", (8, 8)), whatwhere.Scene())], tmp_path, ["a"], image_format="jpg")
    assert whatwhere.read_dataset(tmp_path)[0].image.getpixel((0, 0)) == (255, 255, 255)


def test_a_diverging_run_with_local_codes_gives_the_usual_error(make_toys, tmp_path):
    settings = {"local": True, "learning_rate": 1e12, "width": 0.25}
    with pytest.raises(whatwhere.WhatwhereError, match="no longer finite"):
        whatwhere.train(make_toys(), tmp_path, steps=20, batch_size=2, settings=settings, quiet=True)


def test_exact_fp32_restores_the_callers_precision(request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    with exact_fp32(torch.device("cuda")):
        assert matmul.fp32_precision == torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert matmul.fp32_precision == "tf32"
