"""The what-where networks against the authors' counts, and against the literal baseline with the same weights."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import whatwhere
from benchmarks.batches import as_gawwn_batch
from benchmarks.literal import gawwn as literal
from whatwhere.data.feeding.batches import Layout
from whatwhere.data.keypoints import HIDDEN, OPEN, VISIBLE
from whatwhere.models.family import trainable
from whatwhere.models.gawwn.places import Boxes, Keypoints
from whatwhere.models.gawwn.units import Unit, initialise_as_torch7
from whatwhere.models.presets import configure, find_preset
from whatwhere.nn.layers import Transposed

PARAMETERS = {
    "gawwn-box": (73_545_699, 16_763_137),
    "gawwn-keypoints": (26_471_043, 14_667_905),
    "gawwn-pose": (27_288_451, 14_668_417),
}
COMPLETION = {"gawwn-keypoints": (2_715_949, 946_177), "gawwn-pose": (2_720_563, 949_249)}


def recipe(preset, **settings):
    return configure(preset, {"text_encoder": "vectors", **settings}).recipe(find_preset(preset).spec, [])


def counts(*networks):
    return tuple(trainable(network.parameters()) for network in networks)


@pytest.mark.parametrize("preset", PARAMETERS)
def test_parameter_counts_are_the_authors(preset):
    with torch.device("meta"):
        theirs = literal.System(preset)
    assert tuple(whatwhere.info(preset)["parameters"].values()) == PARAMETERS[preset]
    assert counts(theirs.generator, theirs.discriminator) == PARAMETERS[preset]


@pytest.mark.parametrize("preset", COMPLETION)
def test_the_counts_of_completion_and_the_text_encoder(preset):
    with torch.device("meta"):
        ours, parts = recipe(preset, text_encoder="characters"), literal.PARTS[preset]
        theirs = literal.CompletionGenerator(parts), literal.CompletionDiscriminator(parts)
    assert counts(ours.generator.completer, ours.completion_game) == counts(*theirs) == COMPLETION[preset]
    assert counts(ours.generator.reader) == (4_045_184,)


def take(ours, theirs, of=lambda weight: weight):
    """Both sides list their layers in the same order."""
    kinds = nn.Linear | nn.Conv2d | nn.ConvTranspose2d
    units = [unit for unit in ours.modules() if isinstance(unit, Unit)]
    stacks = [s for s in theirs.modules() if isinstance(s, nn.Sequential) and isinstance(s[0], kinds)]
    for unit, (layer, *rest) in zip(units, stacks, strict=True):
        weight = of(layer.weight).detach()
        unit.layer.assign(weight.transpose(0, 1).flip(2, 3) if isinstance(layer, nn.ConvTranspose2d) else weight)
        unit.bias.data.copy_(of(layer.bias))
        if unit.norm is not None:
            unit.norm.load_state_dict(
                {name: of(weight) for name, weight in rest[0].named_parameters()}
                | {name: buffer for name, buffer in rest[0].named_buffers() if name.startswith("running")}
            )


def roughened(network):
    """With nothing left at a value that would hide a fault."""
    for name, tensor in network.state_dict().items():
        if name.endswith(("bias", "running_mean", "running_var")):
            tensor.add_(0.1 * torch.rand_like(tensor))
    return network


def error(ours, theirs):
    return float((ours.detach() - theirs.detach()).norm() / theirs.detach().norm())


def gradient_error(loss, ours, their_loss, theirs):
    their_loss.backward(inputs=list(theirs.parameters()), retain_graph=True)
    expected = copy.deepcopy(ours)
    take(expected, theirs, lambda weight: weight.grad)
    gradients = torch.autograd.grad(loss, list(ours.parameters()), materialize_grads=True)
    return error(*(torch.cat([part.flatten() for part in parts]) for parts in (gradients, expected.parameters())))


@pytest.mark.parametrize(("dtype", "width", "tolerance"), [(torch.float64, 1 / 16, 1e-9), (torch.float32, 1 / 4, 1e-4)])
@pytest.mark.parametrize("preset", PARAMETERS)
def test_pictures_losses_and_gradients_equal_the_literal_ones(preset, dtype, width, tolerance):
    """In fp32, rounding puts a few ReLUs on the other side of 0, so gradients are compared in fp64 alone."""
    torch.manual_seed(0)
    ours = recipe(preset, width=width, dropout=0).to(dtype)
    theirs = roughened(literal.System(preset, width, fixed=True).to(dtype))
    theirs.discriminator.dropout = nn.Identity()
    painter, inputs = ours.generator.painter, literal.example_inputs(preset, 4).to(dtype)
    take(painter, theirs.generator)
    take(ours.game, theirs.discriminator)
    places = ours.generator.places(as_gawwn_batch(inputs).layout)
    for training in (False, True):
        fake, expected = painter.train(training)(places, inputs.text, inputs.z), theirs.train(training).generate(inputs)
        assert error(fake, expected) < tolerance

    updates = ours.game.step(fake, inputs.images, places, inputs.text, torch.Generator())
    losses = (
        theirs.discriminator_loss(inputs, theirs.judge(inputs, expected.detach())),
        literal.bce(theirs.judge(inputs, expected), 1),
    )
    pairs = (ours.game, theirs.discriminator), (painter, theirs.generator)
    for update, their_loss, (network, their_network) in zip(updates, losses, pairs, strict=True):
        (loss,) = update.losses.values()
        assert error(loss, their_loss) < tolerance
        assert dtype != torch.float64 or gradient_error(loss, network, their_loss, their_network) < tolerance


def test_completion_equals_the_literal_one():
    torch.manual_seed(0)
    ours, inputs = recipe("gawwn-keypoints", completion_width=0.25), literal.example_inputs("gawwn-keypoints", 6)
    generator, judge = roughened(literal.CompletionGenerator(15, 0.25)), literal.CompletionDiscriminator(15, 0.25)
    take(ours.generator.completer, generator)
    take(ours.completion_game, roughened(judge))
    kept = (torch.rand(6, 15, 1) < 0.3) & (inputs.points[..., 2:] == VISIBLE)
    given = inputs.points.where(kept, torch.tensor([0, 0, OPEN]))
    made = ours.generator.completer(given, inputs.text, inputs.z[None])[0].sigmoid()
    assert error(given.where(kept, made), generator(inputs.z, inputs.text, inputs.points * kept)) < 1e-5
    game = ours.completion_game
    assert error(game.judge(inputs.points, game.text(inputs.text)), judge(inputs.points, inputs.text)) < 1e-4


@pytest.mark.parametrize("fixed", [False, True])
def test_a_literal_step_moves_both_networks(fixed):
    system = literal.System("gawwn-box", 1 / 64, fixed)
    before = copy.deepcopy(system)
    assert torch.stack(system.step(literal.example_inputs("gawwn-box", 3))).isfinite().all()
    for (name, weight), old in zip(system.named_parameters(), before.parameters(), strict=True):
        assert name.endswith("bias") or not torch.equal(weight, old), name


@pytest.mark.parametrize(("inputs", "outputs", "side"), [(32, 8, 4), (8, 8, 8), (96, 3, 16)])
def test_each_form_of_the_transposed_convolution(inputs, outputs, side):
    layer, weight = Transposed(inputs, outputs).double(), torch.randn(inputs, outputs, 4, 4).double()
    layer.assign(weight.transpose(0, 1).flip(2, 3))
    x = torch.randn(2, inputs, side, side + 1).double().requires_grad_()
    ours, theirs = layer(x), F.conv_transpose2d(x, weight, stride=2, padding=1)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (ours, theirs)))


def layout_of(objects, boxes=None, points=None):
    boxes = np.tile([0, 0, 1, 1], (sum(objects), 1)) if boxes is None else boxes
    points = None if points is None else np.array(points, np.float32)
    return Layout.of(objects, np.zeros(sum(objects), np.int64), np.array(boxes, np.float32).reshape(-1, 4), points)


def test_several_boxes_are_averaged():
    layout = layout_of([2, 0, 1], [[0.1, 0.2, 0.5, 0.4], [0.3, 0.3, 0.6, 0.6], [0, 0.5, 0.3, 0.3]])
    boxes, patches = Boxes.of(layout), torch.randn(3, 5, 16, 16)
    each = literal.warp(patches, layout.boxes, paste=True)
    expected = torch.stack([each[:2].mean(0), torch.zeros(5, 16, 16), each[2]])
    torch.testing.assert_close(boxes.paste(patches), expected, rtol=0, atol=1e-4)
    torch.testing.assert_close(boxes.mean(each), expected)


def test_a_keypoint_marks_the_cell_that_it_lies_in():
    points = [[[0.06, 0.07, VISIBLE], [0, 0, HIDDEN]], [[0.06, 0.07, VISIBLE], [1, 1, VISIBLE]], [[0, 0, OPEN]] * 2]
    maps = Keypoints.of(layout_of([2, 1], points=points)).maps
    assert (maps.nonzero().tolist(), maps.max()) == ([[0, 0, 1, 0], [0, 1, 15, 15]], 1)


def started(preset, **settings):
    torch.manual_seed(0)
    ours = recipe(preset, width=1 / 64, **settings)
    initialise_as_torch7(ours)
    return ours, as_gawwn_batch(literal.example_inputs(preset, 3))


def losses_of(ours, batch):
    updates = ours.phases()[-1].step(batch, torch.Generator().manual_seed(0))
    return {name: float(loss.detach()) for update in updates for name, loss in update.losses.items()}


@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("objects", [0, 1])
@pytest.mark.parametrize("preset", ["gawwn-box", "gawwn-keypoints"])
def test_batches_of_no_object_or_one(preset, objects, paper):
    ours, batch = started(preset, paper=paper, wrong_places=True)
    batch = replace(batch, layout=batch.layout.take(slice(objects)))
    for phase in ours.phases():
        for update in phase.step(batch, torch.Generator()):
            assert all(loss.isfinite() and loss.requires_grad for loss in update.losses.values())


@pytest.mark.parametrize("preset", ["gawwn-box", "gawwn-keypoints"])
def test_the_papers_local_path_is_zero_away_from_the_object(preset):
    ours, batch = started(preset, paper=True)
    painter, places, joined = ours.generator.painter, ours.generator.places(batch.layout), []
    painter.picture.register_forward_pre_hook(lambda _, inputs: joined.append(inputs[0]))
    painter(places, batch.text_vectors, torch.randn(3, 100))
    assert torch.equal(joined[0][:, 16:32].abs().sum(1) > 0, places.cover > 0)


def test_a_wrong_text_that_is_the_true_one_or_none_is_not_counted():
    ours, batch = started("gawwn-keypoints")
    judge, places, rng = ours.game.discriminator, ours.generator.places(batch.layout), torch.Generator()
    real, fake = batch.images, batch.images.flip(2)
    text = batch.text_vectors[[0, 0, 1]] * torch.tensor([[1], [1], [0]])
    true, false = (judge(judge.see(images), places, text, rng) for images in (real, fake))
    wrong = judge(judge.see(real), places, text.roll(-1, 0), rng)
    expected = F.softplus(-true).mean() + (F.softplus(false).mean() + F.softplus(wrong[2])) / 2
    torch.testing.assert_close(next(ours.game.step(fake, real, places, text, rng)).losses["discriminator"], expected)


def test_the_discriminator_of_people_rests_while_it_is_far_ahead():
    ours, batch = started("gawwn-pose")
    ours.game.fake_score.fill_(0.199)
    assert list(losses_of(ours, batch)) == ["generator"]
    assert list(losses_of(ours, batch)) == ["discriminator", "generator"]
