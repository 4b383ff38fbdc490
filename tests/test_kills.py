"""Training that is killed again and again. This file is also the program that does the killing."""

import itertools
import json
import math
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import whatwhere
from whatwhere.files import PARTIAL
from whatwhere.training import loop

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")

STEPS = 10
TEXT = {"text_width": 1 / 32, "text_share": 0.3}
SETTINGS = {
    "compact": {"width": 0.25},
    "op-stackgan-1": {"width": 1 / 64, **TEXT},
    "gawwn-box": {"width": 1 / 64, "dropout": 0.2, **TEXT},
}


def die_in_save(number):
    """When a new file is about to take the old one's place, and with only half of it written."""
    saves = itertools.count()

    def hook(event, arguments):
        if event == "os.rename" and next(saves) == number:
            os.truncate(arguments[0], Path(arguments[0]).stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def work(data, preset, out):
    """Forking spares each start the import of PyTorch."""

    def train(name):
        options = {"steps": STEPS, "batch_size": 2, "device": "cpu", "quiet": True}
        whatwhere.train(data, Path(out, name), preset=preset, settings=SETTINGS[preset], **options)

    train("whole")
    began, run = time.process_time(), Path(out, "killed")
    train("timed")
    seconds, rng, kills = time.process_time() - began, random.Random(0), []
    loop.CHECKPOINT_SECONDS, loop._SAVING_SHARE, loop._MODEL_SECONDS = 0, math.inf, (seconds / 4,) * 2
    for attempt in itertools.count():
        in_save, moment = attempt % 2 == 0, rng.random()
        if not (child := os.fork()):
            if in_save:
                die_in_save(attempt // 2)
            train("killed")
            os._exit(0)
        if not in_save:
            time.sleep(moment * seconds)
            os.kill(child, signal.SIGKILL)
        if not (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])):
            break
        assert status == -signal.SIGKILL
        if (run / "model.safetensors").exists():
            whatwhere.load(run)
        kills.append({"in_save": any(run.rglob(f".*{PARTIAL}")), "resumes": (run / "checkpoint.safetensors").exists()})
    print(json.dumps(kills))


@pytest.mark.parametrize("preset", SETTINGS)
def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(captioned, tmp_path, preset):
    command = [sys.executable, __file__, captioned, preset, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert done.returncode == 0, done.stderr[-4000:]
    assert {"in_save": True, "resumes": True} in json.loads(done.stdout)
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    for name in ("model.safetensors", "checkpoint.safetensors"):
        torch.testing.assert_close(load_file(whole / name), load_file(killed / name), rtol=0, atol=0)
    steps = [json.loads(line)["step"] for line in (killed / "log.jsonl").read_text().splitlines()]
    assert steps == sorted({1, *steps, STEPS})
    assert not list(killed.rglob(f".*{PARTIAL}"))


if __name__ == "__main__":
    work(*sys.argv[1:])
