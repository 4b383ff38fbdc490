"""Steps on a GPU. The other tests also use one where there is one."""

import copy
from dataclasses import is_dataclass, replace

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import whatwhere
from tests.test_stored import with_poses
from whatwhere.data.feeding.batches import Batches
from whatwhere.models.family import Staged
from whatwhere.pretrained import vision
from whatwhere.training.state import State

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

TEXT = {"width": 1 / 24, "text_width": 1 / 16}
CASES = {
    "compact": {"slip": True, "stance": True},
    "compact with local codes": {"clutter": True, "things": True, "local": True},
    "compact with closeups": {"magnification": 2},
    "compact with some poses": {},
    "compact with only poses": {},
    "op-mnist": {"width": 1 / 24},
    "op-clevr": {"width": 1 / 24},
    "op-stackgan-1": TEXT,
    "op-stackgan-2": TEXT,
    "op-attngan": {"width": 1 / 24, "vision_size": 64},
    "gawwn-box": TEXT,
    "gawwn-keypoints": TEXT,
    "gawwn-pose": TEXT,
}


@pytest.fixture
def train(captioned, backbone, tmp_path_factory):
    def run(case, steps, **more):
        preset, data = case.split()[0], list(whatwhere.read_dataset(captioned))
        if "poses" in case or preset in ("gawwn-keypoints", "gawwn-pose"):
            data = list(map(with_poses, data))
        if "only" in case:
            discs = ([obj for obj in sample.scene.objects if obj.keypoints] for sample in data)
            data = [replace(s, scene=whatwhere.Scene(objects=some)) for s, some in zip(data, discs, strict=True)]
        settings = CASES[case] | more | ({"vision": backbone} if preset == "op-attngan" else {})
        options = {"preset": preset, "steps": steps, "batch_size": 4, "settings": settings, "precision": "fp32"}
        return whatwhere.train(data, tmp_path_factory.mktemp("run"), quiet=True, **options)

    return run


class NoCopies(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)]
        assert len({tensor.device.type for tensor in tensors if tensor.ndim}) < 2, f"{operator} crosses devices"
        return result


def faked(value):
    """Under `FakeTensorMode`, which needs no GPU, its tensors are on one and hold no values."""
    if isinstance(value, torch.nn.Module):
        return value._apply(faked)
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="cuda")
    if is_dataclass(value):
        return replace(value, **{name: faked(part) for name, part in vars(value).items() if name != "outline"})
    return getattr(value, "_make", tuple)(map(faked, value)) if isinstance(value, tuple) else value


@pytest.mark.parametrize("wait", [torch.Tensor.cpu, torch.Tensor.nonzero, lambda tensor: tensor.sum().item()])
def test_fake_tensors_notice_a_wait(wait):
    with FakeTensorMode(), NoCopies(), pytest.raises((AssertionError, RuntimeError)):
        wait(faked(torch.empty(3)))


@pytest.mark.parametrize("case", CASES)
def test_losses_need_no_value_from_a_fake_gpu(train, monkeypatch, backbone, case):
    advance, met = State.advance, {}

    def step(state, phase, batch, progress):
        if isinstance(state.phases[phase].step, Staged):
            met[phase] = state.recipe, state.phases[phase].step.read(batch, torch.Generator(batch.sources.device))
        return advance(state, phase, batch, progress)

    monkeypatch.setattr(State, "advance", step)
    train(case, 4)
    network = vision._load(backbone, 64, torch.device("cpu"), torch.float32)
    assert met
    for phase, (recipe, given) in met.items():
        recipe, seeing = copy.deepcopy((recipe, network))
        monkeypatch.setattr(vision, "_load", lambda *_, seeing=seeing: seeing)
        with FakeTensorMode(allow_non_fake_inputs=True):
            learn, given, _ = faked(recipe).phases()[phase].step.learn, faked(given), faked(seeing)
            with NoCopies():
                losses = [loss for update in learn(given, None) for loss in update.losses.values()]
        assert losses and all(loss.is_cuda for loss in losses)


@needs_cuda
@pytest.mark.parametrize("case", CASES)
def test_no_step_waits_for_the_gpu(train, monkeypatch, case):
    """Only the first of a phase does, which loads networks."""
    states, advance, at = [], State.advance, Batches.at

    def strictly(work, *arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return work(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def step(state, phase, *rest):
        states.append(state)
        begun = state.position.step and phase == state.position.phase
        return strictly(advance, state, phase, *rest) if begun else advance(state, phase, *rest)

    monkeypatch.setattr(State, "advance", step)
    monkeypatch.setattr(Batches, "at", lambda *arguments: strictly(at, *arguments))
    train(case, 40)
    assert len(states) == 40 and states[0].hardware.device.type == "cuda"


@needs_cuda
def test_a_discriminator_that_is_far_ahead_rests(train, monkeypatch):
    advance, moved = State.advance, []

    def step(state, phase, *rest):
        game, ahead = state.recipe.game, state.position.step % 2
        game.fake_score.fill_(0.1 if ahead else 0.5)
        before = torch.nn.utils.parameters_to_vector(game.parameters())
        losses = advance(state, phase, *rest)
        if state.phases[phase].draws:
            moved.append((ahead, not torch.nn.utils.parameters_to_vector(game.parameters()).equal(before)))
        return losses

    monkeypatch.setattr(State, "advance", step)
    train("gawwn-pose", 20, rest_below=0.2)
    assert set(moved) == {(0, True), (1, False)}
