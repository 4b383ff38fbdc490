"""The fast object-pathway networks against the literal ones, which share no code with them."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import whatwhere
from benchmarks.batches import as_batch
from benchmarks.literal import Inputs, System, example_inputs
from whatwhere.models.op.authors import copy_weights, generator_names
from whatwhere.models.presets import configure, find_preset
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
        if inputs.words is not None:  # As small as an LSTM's outputs.
            inputs.words.mul_(0.25)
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


def twins_for(preset, dtype):
    """`op-mnist` is at its full size."""
    width = {"op-mnist": 1, "op-clevr": 1 / 4, "op-stackgan-1": 1 / 4}.get(preset, 1 / 12)
    return Twins(preset, dtype, width, 12 if preset in PRESETS[:3] else 3)


def above(errors, tolerance):
    return {name: value for name, value in errors.items() if not value < tolerance}


@pytest.mark.parametrize("preset", PRESETS)
def test_a_step_equals_the_literal_one_in_fp64(preset):
    tolerance = 1e-6 if preset == "op-attngan" else 1e-10  # DAMSM's softmaxes are always in fp32.
    assert above(compare_step(twins_for(preset, torch.float64)), tolerance) == {}


@pytest.mark.parametrize("preset", PRESETS)
def test_a_step_equals_the_literal_one_in_fp32(preset, monkeypatch):
    """Among millions of ReLUs, rounding puts a few on the other side of 0, in any two programs. Each moves the
    gradient by about 1e-3. So gradients are compared with that corner rounded off, on both sides alike."""
    assert {name.split()[-1] for name in above(compare_step(twins_for(preset, torch.float32)), 1e-4)} <= {"gradients"}

    def rounded(x, slope=0, inplace=False):
        return slope * x + (1 - slope) * F.softplus(x, beta=4)

    monkeypatch.setattr(F, "relu", lambda x, inplace=False: rounded(x))
    for name in ("relu_", "leaky_relu", "leaky_relu_"):
        monkeypatch.setattr(F, name, rounded)
    assert above(compare_step(twins_for(preset, torch.float32)), 1e-4) == {}


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("preset", PRESETS)
def test_drawing_equals_the_literal_generator_with_its_empty_slots(preset, align_corners):
    twins = Twins(preset, torch.float32, 1 / 12 if preset != "op-mnist" else 1 / 4, 3, align_corners)
    twins.theirs.fixed = False
    twins.ours.eval(), twins.theirs.eval()
    with torch.no_grad():
        assert error(twins.draw().images, twins.theirs.generate(twins.inputs).images) < 1e-4
