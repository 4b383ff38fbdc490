"""Two processes under torchrun. This file is also the program that they run, and each writes down what it saw."""

import hashlib
import itertools
import json
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file

import whatwhere
from whatwhere.data.feeding.batches import Batches
from whatwhere.nn.gather import whole_batch
from whatwhere.training import loop, run
from whatwhere.training.state import State

PRESETS = ["compact", "op-mnist", "op-clevr", "op-stackgan-1", "op-stackgan-2", "op-attngan"]


def torchrun(*arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stderr


def work(data, backbone, out):
    dist.init_process_group("gloo")
    rank, seen = dist.get_rank(), {}
    at, advance, append_log, save = Batches.at, State.advance, run.Run.append_log, State.save

    def thinned(self, step):
        """The second process has no objects in every other step."""
        batch = at(self, step)
        notes["images"].append(batch.sources.tolist())
        return replace(batch, layout=batch.layout.take(slice(0))) if rank and step % 2 else batch

    def recorded(self, phase, batch, progress):
        losses = advance(self, phase, batch, progress)
        weights = torch.cat([weight.detach().flatten() for weight in self.recipe.parameters()])
        notes["steps"].append([phase, progress.spent, hashlib.sha256(weights.numpy()).hexdigest()])
        return losses

    Batches.at, State.advance = thinned, recorded
    run.Run.append_log = lambda *given: notes["wrote"].append("log") or append_log(*given)
    State.save = lambda *given: notes["wrote"].append("checkpoint") or save(*given)

    def train(name, preset, folder=None, **budget):
        nonlocal notes
        notes = seen[name] = {"images": [], "steps": [], "wrote": []}
        settings = {} if preset == "compact" else {"width": 1 / 24}
        settings |= {"vision": backbone, "vision_size": 64} if preset == "op-attngan" else {}
        settings |= {"text_width": 1 / 16} if "stackgan" in preset else {}
        settings |= {"halve_every": 0} if preset == "op-mnist" else {}
        options = {"batch_size": 4, "settings": settings, "device": "cpu", "quiet": True}
        whatwhere.train(data, Path(out, folder or name), preset=preset, **options, **budget)

    weight = torch.ones(1, requires_grad=True)
    whole_batch(weight * torch.tensor([rank + 2.0])).prod().backward()
    notes, seen["gradient"] = {}, weight.grad.item()
    for preset in PRESETS:
        train(preset, preset, steps=6)
    train("first half", "op-mnist", "resumed", steps=3)
    train("second half", "op-mnist", "resumed", steps=6)
    train("again", "op-mnist", "resumed", steps=6)
    ticks = itertools.count()  # The second process's clock runs a hundred times as fast.
    loop.time = type("Clock", (), {"monotonic": staticmethod(lambda: next(ticks) * (100 if rank else 1))})
    train("timed", "compact", minutes=8 / 60)
    Path(out, f"{rank}.json").write_text(json.dumps(seen))
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def out(captioned, backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torchrun(__file__, captioned, backbone, folder)
    return folder


def seen(out, name):
    return [json.loads((out / f"{rank}.json").read_text())[name] for rank in (0, 1)]


@pytest.mark.parametrize("preset", PRESETS)
def test_weights_stay_equal_on_different_data_even_where_one_has_no_objects(out, preset):
    first, second = seen(out, preset)
    assert first["steps"] == second["steps"]
    assert len({weights for *_, weights in first["steps"]}) == 6
    assert not set(first["images"][0]) & set(second["images"][0])
    assert len(first["images"][-1]) == 2


@pytest.mark.parametrize("preset", PRESETS)
def test_one_process_writes(out, preset):
    first, second = seen(out, preset)
    assert (set(first["wrote"]), second["wrote"]) == ({"log", "checkpoint"}, [])
    assert whatwhere.info(out / preset)["training"]["device"].startswith("2 x CPU")


def test_resuming_ends_with_the_weights_of_an_unbroken_run(out):
    assert [len(notes["steps"]) for name in ("second half", "again") for notes in seen(out, name)] == [3, 3, 0, 0]
    whole, resumed = (load_file(out / name / "checkpoint.safetensors") for name in ("op-mnist", "resumed"))
    torch.testing.assert_close(whole, resumed, rtol=0, atol=0)


def test_the_first_clock_decides_the_budget_and_its_phases(out):
    first, second = seen(out, "timed")
    assert first["steps"] == second["steps"]
    assert [phase for phase, *_ in first["steps"]] == [0] * 3 + [1] * 5


def test_a_loss_on_the_whole_batch_has_the_gradient_that_one_process_would_find(out):
    assert sum(seen(out, "gradient")) / 2 == 12  # Of 2w times 3w, at w = 1.


def test_the_command_line(toys, tmp_path):
    said = torchrun("-m", "whatwhere", "train", toys, "-o", tmp_path, "--steps", 4, "--device", "cpu")
    assert said.count("Saved") == 1
    assert whatwhere.info(tmp_path)["training"]["steps"] == 4


if __name__ == "__main__":
    work(*sys.argv[1:])
