"""The fast object-pathway networks against the literal ones, which share no code with them."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import whatwhere
from benchmarks.batches import as_batch
from benchmarks.literal import Inputs, System, example_inputs
from whatwhere.models.op.authors import copy_weights, generator_names
from whatwhere.models.presets import configure, find_preset
from whatwhere.nn.layers import UpConv
from whatwhere.text.damsm import damsm_losses
from whatwhere.text.encoder import Text

PRESETS = ["op-mnist", "op-clevr", "op-stackgan-1", "op-stackgan-2", "op-attngan"]


@pytest.mark.parametrize(
    ("preset", "generator", "discriminator"),
    [
        ("op-mnist", 10_540_192, 5_716_993),
        ("op-clevr", 5_767_188, 3_250_561),
        ("op-stackgan-1", 25_922_368, 13_845_505),
        ("op-stackgan-2", 41_969_392, 163_097_474),
        ("op-attngan", 17_420_812, 14_742_530 + 42_800_258 + 160_774_274),
    ],
)
def test_parameter_counts_are_the_authors(preset, generator, discriminator):
    assert whatwhere.info(preset)["parameters"] == {"generator": generator, "discriminator": discriminator}


def discriminator_names(judge, theirs):
    """Ours paired with the literal discriminator's names, in which each kind of module comes in the same order."""
    names = [name for name, module in theirs.named_modules() if isinstance(module, nn.Conv2d | nn.BatchNorm2d)]
    local = [name for name in names if name.startswith("local")]
    unconditional = [name for name in names if "uncond" in name.lower()]
    head = [name for name in names if "cond" in name.lower() and name not in unconditional]
    trunk = [name for name in names if name not in local + unconditional + head]
    blocks = [*([judge.objects.first, *judge.objects.rest] if judge.objects else []), *judge.early, *judge.late]
    ours = [part for block in [*blocks, judge.head] for part in (block.layer, block.norm) if part is not None]
    ours += [logit for logit in (judge.conditional, judge.unconditional) if logit is not None]
    return zip(ours, local + trunk + head + unconditional, strict=True)


class Twins:
    """Our recipe and the literal system, with the same weights and the same batch."""

    def __init__(self, preset, dtype, width, count, align_corners=False):
        torch.manual_seed(0)
        settings = {"width": width, "align_corners": align_corners}
        if "stackgan" in preset:
            settings["text_encoder"] = "vectors"
        self.ours = configure(preset, settings).recipe(find_preset(preset).spec, []).to(dtype)
        self.seer = Seer()
        self.theirs = System(preset, width, fixed=True, align_corners=align_corners, image_encoder=self.seer).to(dtype)
        for name, tensor in self.theirs.state_dict().items():  # Nothing is left at a value that would hide a fault.
            if name.endswith(("bias", "running_mean", "running_var")):
                tensor.add_(0.1 * torch.rand_like(tensor))
        self.take(self.ours, lambda module: module.state_dict())
        inputs = example_inputs(preset, count, full=False)
        if preset == "op-mnist":  # Two neighbours with the same labels, whose wrong pair must be left out.
            inputs.one_hots[1] = inputs.one_hots[0].flip(0)
        self.inputs = Inputs(*(p.to(dtype) if p is not None and p.is_floating_point() else p for p in inputs))
        self.batch = as_batch(self.inputs, self.ours.generator)
        self.objects = self.ours.generator.objects(self.batch.layout)
        self.text = None if inputs.sentences is None else Text(*self.inputs[-3:])

    def take(self, recipe, tensors_of):
        copy_weights(generator_names(recipe.generator.stages), tensors_of(self.theirs.generator))
        for judge, theirs in zip(recipe.game.discriminators, self.theirs.discriminators, strict=True):
            copy_weights(discriminator_names(judge, theirs), tensors_of(theirs))

    def draw(self):
        noise = [part for part in (self.inputs.z, self.inputs.stage1_noise, self.inputs.noise) if part is not None]
        return self.ours.generator.stages(self.objects, self.text, torch.cat(noise, dim=1))

    def updates(self, drawn):
        def matching():
            if self.inputs.words is None:
                return {}
            regions, whole = self.seer(drawn.images[-1])
            losses = damsm_losses(regions.flatten(2).mT, whole, self.text, self.batch.sources)
            return {name: 50 * loss for name, loss in losses.items()}

        return self.ours.game.step(drawn, self.batch.images, self.objects, self.text, torch.Generator(), matching)

    def their_gradients(self):
        """In a copy of our networks, so that they lie as ours do."""
        holder = copy.deepcopy(self.ours)

        def gradients(module):
            return module.state_dict() | {name: w.grad for name, w in module.named_parameters() if w.grad is not None}

        self.take(holder, gradients)
        return holder


class Seer(nn.Module):
    """A small stand-in for DAMSM's image encoder."""

    def __init__(self):
        super().__init__()
        self.look = nn.Conv2d(3, 256, 64, 64)

    def forward(self, images):
        regions = self.look(images)
        return regions, regions.mean((2, 3))


def error(ours, theirs):
    ours, theirs = (torch.cat([part.detach().flatten() for part in parts]) for parts in (ours, theirs))
    return float((ours - theirs).norm() / theirs.norm())


def compare_step(twins):
    """The relative errors of the pictures, the losses, the gradients and the running statistics."""
    twins.ours.train()
    drawn, fakes = twins.draw(), twins.theirs.generate(twins.inputs)
    errors = {"images": error(drawn.images, fakes.images)}
    losses = (
        sum(twins.theirs.discriminator_losses(twins.inputs, fakes)),
        twins.theirs.generator_loss(twins.inputs, fakes),
    )
    networks = twins.theirs.discriminators, twins.theirs.generator
    for update, loss, network in zip(twins.updates(drawn), losses, networks, strict=True):

        def weights(recipe, name=update.optimizer):
            return recipe.generator.stages.learned() if name == "generator" else list(recipe.game.parameters())

        ours = sum(update.losses.values())
        loss.backward(inputs=[weight for weight in network.parameters() if weight.requires_grad])
        gradients, expected = torch.autograd.grad(ours, weights(twins.ours)), weights(twins.their_gradients())
        errors[f"{update.optimizer} loss"] = error([ours], [loss])
        errors[f"{update.optimizer} gradients"] = error(gradients, expected)
        if ours.dtype == torch.float64:
            errors[f"{update.optimizer}'s worst"] = max(
                error([a], [b]) for a, b in zip(gradients, expected, strict=True)
            )
    statistics = (recipe.generator.stages.buffers() for recipe in (twins.ours, twins.their_gradients()))
    return errors | {"statistics": error(*statistics)}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-6)], ids=["fp32", "fp64"])
@pytest.mark.parametrize("preset", PRESETS)
def test_a_training_step_equals_the_literal_one(preset, dtype, tolerance):
    small = preset in PRESETS[:3]
    errors = compare_step(Twins(preset, dtype, 1 / 4 if small else 1 / 12, 12 if small else 3))
    assert {name: value for name, value in errors.items() if not value < tolerance} == {}


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("preset", PRESETS)
def test_drawing_equals_the_literal_generator_with_its_empty_slots(preset, align_corners):
    twins = Twins(preset, torch.float32, 1 / 12 if preset != "op-mnist" else 1 / 4, 3, align_corners)
    twins.theirs.fixed = False
    twins.ours.eval(), twins.theirs.eval()
    with torch.no_grad():
        assert error(twins.draw().images, twins.theirs.generate(twins.inputs).images) < 1e-4


@given(st.integers(1, 3), st.integers(1, 5), st.sampled_from([1, 3, 128]), st.integers(1, 6), st.integers(1, 6))
def test_upconv_equals_upsampling_and_then_convolving(count, inputs, outputs, height, width):
    torch.manual_seed(0)
    weight, layer = torch.randn(outputs, inputs, 3, 3).double(), UpConv(inputs, outputs).double()
    layer.assign(weight)
    x = torch.randn(count, inputs, height, width, dtype=torch.float64, requires_grad=True)
    ours, theirs = layer(x), F.conv2d(F.interpolate(x, scale_factor=2), weight, padding=1)
    direction = torch.randn_like(theirs)
    torch.testing.assert_close(*((y, torch.autograd.grad(y, x, direction)) for y in (ours, theirs)))
