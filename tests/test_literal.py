"""The literal baseline, against figures counted on the authors' own modules."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.literal import PRESETS, System, example_inputs, step_flops

PARAMETERS = {
    "op-mnist": [10_540_312, 5_716_993],
    "op-clevr": [5_767_188, 3_250_561],
    "op-stackgan-1": [25_922_368, 13_845_505],
    "op-stackgan-2": [67_891_760, 163_097_474],
    "op-attngan": [17_420_812, 14_742_530, 42_800_258, 160_774_274],
}


class TinyEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Conv2d(3, 256, 1)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        regions = self.project(F.adaptive_avg_pool2d(images, 4))
        return regions, regions.mean((2, 3))


def narrow(preset: str, fixed: bool) -> System:
    torch.manual_seed(0)
    return System(preset, width=1 / 48, fixed=fixed, image_encoder=TinyEncoder())


@pytest.mark.parametrize("preset", PRESETS)
def test_parameter_counts(preset: str) -> None:
    with torch.device("meta"):
        system = System(preset, image_encoder=TinyEncoder())
    networks = system.generator, *system.discriminators
    assert [sum(p.numel() for p in network.parameters()) for network in networks] == PARAMETERS[preset]


def test_a_step_costs_what_the_authors_does() -> None:
    assert step_flops("op-mnist", 128) == pytest.approx(2321e9, rel=0.03)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("preset", PRESETS)
def test_a_step_moves_the_trainable_parameters(preset: str, fixed: bool) -> None:
    system = narrow(preset, fixed)
    before = copy.deepcopy(system.state_dict())
    losses = system.step(example_inputs(preset, 2, full=False))
    assert torch.stack([*losses.discriminators, losses.generator]).isfinite().all()
    idle = ("image_encoder.", "generator.STAGE1_G.", *(["generator.label."] if preset == "op-mnist" else []))
    for name, parameter in system.named_parameters():
        assert torch.equal(parameter, before[name]) == name.startswith(idle), name
    assert bool(system.average) == (preset == "op-attngan")
    for name, average in system.average.items():
        torch.testing.assert_close(
            average, before[f"generator.{name}"].lerp(system.generator.get_parameter(name), 1e-3)
        )


@pytest.mark.parametrize("preset", PRESETS)
def test_the_fixes_change_nothing_in_eval_mode(preset: str) -> None:
    inputs, results = example_inputs(preset, 2, full=False), []
    for fixed in (False, True):
        system = narrow(preset, fixed).eval()
        fakes = system.generate(inputs)
        results.append([*fakes.images, system.discriminators[0](fakes.images[0], fakes.slots)])
    for plain, fixed in zip(*results, strict=True):
        torch.testing.assert_close(fixed, plain, rtol=0, atol=1e-4 * plain.abs().max().item())


@pytest.mark.parametrize("objects", [0, 1])
def test_fixed_steps_with_hardly_any_objects(objects: int) -> None:
    inputs = example_inputs("op-clevr", 2)
    inputs.boxes.view(-1, 4)[objects:] = -1
    assert narrow("op-clevr", fixed=True).step(inputs).generator.isfinite()


def test_fixed_leaves_out_wrong_pairs_that_are_right() -> None:
    system, inputs = narrow("op-mnist", fixed=True), example_inputs("op-mnist", 2)
    inputs.one_hots[1] = inputs.one_hots[0].flip(0)
    fakes, (network,) = system.generate(inputs), system.discriminators
    real, fake = (network.conditional(network(x, fakes.slots), fakes.condition) for x in (inputs.images, *fakes.images))
    expected = F.softplus(-real).mean() + F.softplus(fake).mean() / 2
    torch.testing.assert_close(system.discriminator_losses(inputs, fakes), [expected])


@pytest.mark.parametrize("fixed", [False, True])
def test_stage_one_trains_its_statistics_unless_fixed(fixed: bool) -> None:
    assert narrow("op-stackgan-2", fixed).train().generator.STAGE1_G.training != fixed
