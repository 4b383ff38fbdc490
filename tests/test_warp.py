"""Crop, paste and composite, against `grid_sample` and against the formula for "over"."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from whatwhere.nn.composite import composite, dense_composite
from whatwhere.nn.noise import object_seeds, seeded_noise
from whatwhere.nn.warp import crop, paste, placement

sizes = st.tuples(st.integers(2, 24), st.integers(2, 24))
cases = given(st.integers(0, 2**31), st.integers(1, 7), sizes, sizes, st.booleans())


def scatter(seed, count, images=3):
    """Boxes of many sizes, some partly outside, and the image that each is in."""
    torch.manual_seed(seed)
    boxes = torch.cat([torch.rand(count, 2) * 1.1 - 0.2, torch.rand(count, 2) * 0.9 + 0.03], dim=1).double()
    return boxes.requires_grad_(), torch.randint(images, (count,))


def random(*shape):
    return torch.rand(*shape, dtype=torch.float64, requires_grad=True)


def sample(source, scale, shift, size, align_corners):
    theta = torch.cat([scale.diag_embed(), shift[:, :, None]], dim=2)
    grid = F.affine_grid(theta, [len(source), 1, *size], align_corners=align_corners)
    return F.grid_sample(source, grid, align_corners=align_corners)


def assert_same_values_and_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs)
    direction = torch.randn_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(result, inputs, direction) for result in (ours, theirs)))


@cases
def test_crop_equals_grid_sample(seed, count, canvas, patch, align_corners):
    boxes, index = scatter(seed, count)
    images = random(3, 2, *canvas)
    expected = sample(images[index], boxes[:, 2:], 2 * boxes[:, :2] + boxes[:, 2:] - 1, patch, align_corners)
    cropped = crop(images, boxes, index, patch, align_corners=align_corners)
    assert_same_values_and_gradients(cropped, expected, (images, boxes))


@cases
def test_paste_equals_grid_sample(seed, count, canvas, patch, align_corners):
    boxes, index = scatter(seed, count)
    patches, canvas = random(count, 2, patch[0], patch[0]), canvas[:1] * 2
    each = sample(
        patches, 1 / boxes[:, 2:], (1 - 2 * boxes[:, :2] - boxes[:, 2:]) / boxes[:, 2:], canvas, align_corners
    )
    expected = torch.stack([each[index == image].sum(0) for image in range(3)])
    pasted = paste(patches, placement(boxes, patch[0], canvas[0], align_corners=align_corners), index, 3)
    assert_same_values_and_gradients(pasted, expected, (patches, boxes))


def test_both_are_differentiable_twice():
    boxes, index = scatter(0, 3, images=2)
    assert torch.autograd.gradgradcheck(lambda x, b: crop(x, b, index, (3, 4)), (random(2, 1, 5, 7), boxes))
    assert torch.autograd.gradgradcheck(
        lambda x, b: paste(x, placement(b, 3, 5), index, 2), (random(3, 1, 3, 3), boxes)
    )


def test_no_boxes():
    boxes, index = scatter(0, 0)
    assert crop(random(2, 3, 5, 7), boxes, index, (4, 4)).shape == (0, 3, 4, 4)
    assert torch.equal(paste(random(0, 3, 4, 4), placement(boxes, 4, 5), index, 2), torch.zeros(2, 3, 5, 5).double())


def test_an_antialiased_crop_averages_fine_stripes():
    stripes = (torch.arange(96) % 2).float().expand(1, 1, 96, 96)
    arguments = stripes, torch.tensor([[0.25, 0.25, 0.5, 0.5]]), torch.tensor([0]), (16, 16)
    assert (crop(*arguments) - 0.5).abs().min() > 0.49
    assert (crop(*arguments, antialias=True) - 0.5).abs().max() < 0.1


@given(st.integers(0, 2**31), st.integers(1, 9))
def test_composite_equals_over_on_whole_canvases(seed, count):
    boxes, index = scatter(seed, count)
    boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + 0.21], dim=1).detach()  # Large enough to need no averaging.
    canvas, inner = random(3, 2, 50, 70), random(count, 3, 6, 6)
    expected = list(canvas)
    for sprite, box, image in zip(F.pad(inner, (1, 1, 1, 1)), boxes, index, strict=True):
        layer = sample(sprite[None], 1 / box[None, 2:], (1 - 2 * box[None, :2]) / box[2:] - 1, (50, 70), False)[0]
        expected[image] = layer[:2] + (1 - layer[2:]) * expected[image]
    laid = composite(canvas, F.pad(inner, (1, 1, 1, 1)), boxes, index)
    assert_same_values_and_gradients(laid, torch.stack(expected), (canvas, inner))


@given(st.integers(0, 2**31), st.integers(1, 9), st.sampled_from([2, 100]))
def test_the_composite_for_gpus_equals_the_other(seed, count, at_once):
    boxes, index = scatter(seed, count)
    boxes = torch.cat([boxes[:, :2].clamp(0, 0.9), boxes[:, 2:]], dim=1).detach()
    canvas, sprites = random(3, 2, 50, 70), random(count, 3, 6, 6)
    with mock.patch("whatwhere.nn.composite._DENSE_PIXELS", at_once * 50 * 70):
        dense = dense_composite(canvas, sprites, boxes, index)
    assert_same_values_and_gradients(dense, composite(canvas, sprites, boxes, index), (canvas, sprites))


def test_noise_is_splitmix64():
    # The generator's first output for the seed 1234567, which has the top 23 bits of the uniform number.
    uniform, _ = seeded_noise(np.array([1234567], np.uint64), 1)
    assert uniform[0].item() == ((6457827717110365317 >> 41) + 0.5) / 2**23


def test_noise_is_standard_normal_and_independent_between_neighbouring_seeds():
    uniform, normal = seeded_noise(np.arange(20_000, dtype=np.uint64), 4)
    assert uniform.mean().item() == pytest.approx(0.5, abs=0.01)
    np.testing.assert_allclose(np.cov(np.hstack([normal[1:], normal[:-1]]).T), np.eye(8), atol=0.04)


def test_objects_of_neighbouring_scenes_get_different_seeds():
    assert len(np.unique(object_seeds(np.arange(50, dtype=np.uint64)[:, None], np.arange(50, dtype=np.uint64)))) == 2500
