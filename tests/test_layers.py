"""Each layer, in every form that it takes, against the ordinary convolution."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from whatwhere.nn.blocks import Norm
from whatwhere.nn.layers import Conv, OutputConv, TiledConv, UpConv
from whatwhere.nn.winograd import convolve_3x3, convolve_to_4x4

counts, sides = st.integers(1, 4), st.integers(2, 9)


def weighted(layer):
    torch.manual_seed(0)
    weight = torch.randn(layer.shape).double()
    layer.double().assign(weight)
    return layer, weight


def random(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def assert_same(ours, theirs, *inputs):
    direction = torch.randn_like(theirs)
    torch.testing.assert_close(*((y, torch.autograd.grad(y, inputs, direction)) for y in (ours, theirs)))


@given(counts, st.sampled_from([1, 5, 96]), st.sampled_from([1, 3, 40]), st.integers(1, 6), st.integers(1, 6))
def test_upconv(count, inputs, outputs, height, width):
    (layer, weight), x = weighted(UpConv(inputs, outputs)), random(count, inputs, height, width)
    assert_same(layer(x), F.conv2d(F.interpolate(x, scale_factor=2), weight, padding=1), x)


@given(counts, st.sampled_from([2, 300]), st.sampled_from([(3, 1), (3, 2), (4, 1), (4, 2)]), sides, sides)
def test_conv(count, outputs, form, height, width):
    (layer, weight), x = weighted(Conv(3, outputs, *form)), random(count, 3, height, width)
    assert_same(layer(x), F.conv2d(x, weight, stride=form[1], padding=1), x)


@given(counts, st.sampled_from([1, 3]), sides, sides)
def test_output_conv(count, outputs, height, width):
    (layer, weight), x = weighted(OutputConv(72, outputs)), random(count, 72, height, width)
    assert_same(layer(x), F.conv2d(x, weight, padding=1), x)


@given(counts, st.sampled_from([3, 4]), sides)
def test_tiled_conv(count, kernel, side):
    (layer, weight), x, vectors = (
        weighted(TiledConv(2, 3, 4, kernel, side)),
        random(count, 2, side, side),
        random(count, 3),
    )
    tiled = torch.cat([x, vectors[:, :, None, None].expand(-1, -1, side, side)], dim=1)
    assert_same(layer(x, vectors), F.conv2d(tiled, weight, padding=1), x, vectors)


@pytest.mark.parametrize("stride", [1, 2])
def test_winograd(stride):
    x, weight = random(3, 5, 4 * stride, 4 * stride), random(7, 5, stride + 2, stride + 2)
    assert_same(convolve_to_4x4(x, weight, stride), F.conv2d(x, weight, stride=stride, padding=1), x, weight)


@given(counts, st.integers(1, 4), sides)
def test_winograd_on_rows(count, pairs, width):
    x, weight = random(count, 3, 2 * pairs, width), random(2, 3, 3, 3)
    assert_same(convolve_3x3(x, weight), F.conv2d(x, weight, padding=1), x, weight)


@pytest.mark.parametrize(
    ("layer", "side"),
    [
        (Conv(16, 16), 4),
        (Conv(16, 16, 4, 2), 8),
        (Conv(16, 200), 4),
        (Conv(96, 96), 16),
        (UpConv(192, 8), 4),
        (OutputConv(72, 3), 8),
    ],
)
def test_the_forms_for_bf16_are_within_its_rounding(layer, side):
    layer, x = weighted(layer)[0].float(), torch.randn(4, layer.shape[1], side, side)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = layer(x.bfloat16())
    assert (rounded - layer(x)).norm() < 0.01 * layer(x).norm()


@given(st.lists(st.integers(0, 4), min_size=2, max_size=6).filter(lambda copies: sum(copies) > 1))
def test_norm_with_copies_equals_norm_of_the_copies(copies):
    torch.manual_seed(0)
    ours, theirs, x, copies = Norm(3).double(), Norm(3).double(), random(len(copies), 3), torch.tensor(copies)
    assert_same(ours(x, copies=copies.double()).repeat_interleave(copies, 0), theirs(x.repeat_interleave(copies, 0)), x)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
