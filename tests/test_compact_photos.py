"""What `compact` needs for photographs: clutter, grain, a slipping camera, shade, and the original pixels."""

import signal

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from safetensors.torch import load_file
from torch.nn import functional as F

import whatwhere
from whatwhere import Scene
from whatwhere.data.feeding.augment import aimed, cut_view
from whatwhere.data.feeding.batches import Batches, Feed
from whatwhere.data.spec import DataSpec
from whatwhere.models.compact.camera import BORDER, SLIP, measure_slips, slipped
from whatwhere.models.compact.clutter import Grain
from whatwhere.models.compact.config import CompactConfig
from whatwhere.models.compact.flow import Flow
from whatwhere.models.compact.prior import CodePrior
from whatwhere.models.compact.smoothing import continued
from whatwhere.models.compact.sprites import SpriteDecoder, Sprites
from whatwhere.models.compact.texture import roughness
from whatwhere.models.layering import flattened, taken_apart
from whatwhere.nn.composite import composite
from whatwhere.nn.muon import orthogonal
from whatwhere.nn.warp import crop, quick_crop, through

PARTS = ("clutter", "local", "slip", "stance", "things")
EVERYTHING = {"width": 0.25, "magnification": 2, "sharpen_from": 0.2, **dict.fromkeys(PARTS, True)}
BOXES = st.lists(st.tuples(*[st.floats(-0.2, 0.9)] * 2, *[st.floats(0.02, 1)] * 2), min_size=1, max_size=5)


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def written(folder, grounds, side=12):
    """A dark square on each ground."""
    items = []
    for number, ground in enumerate(grounds):
        image, (x, y) = Image.fromarray(ground.clip(0, 255).astype(np.uint8)), (7 + 5 * number, 40 - 3 * number)
        ImageDraw.Draw(image).rectangle((x, y, x + side - 1, y + side - 1), 20)
        items.append(
            (image, Scene(objects=[{"label": "spot", "box": np.divide([x, y, side, side], image.size * 2).tolist()}]))
        )
    whatwhere.write_coco(items, folder, ["spot"])
    return whatwhere.read_dataset(folder)


def board(shift=0):
    y, x = np.mgrid[:64, :64]
    return 60.0 + 150 * ((x + shift) // 12 % 2 ^ y // 12 % 2)


def clouds(seed):
    return 128 + 40 * F.interpolate(noise(1, 1, 6, 6, seed=seed), 64, mode="bicubic")[0, 0].numpy()


@pytest.mark.parametrize(
    ("grounds", "chosen"),
    [
        ([np.full((64, 64), 100.0 + 15 * n) for n in range(8)], {"stance"}),
        ([board(n // 6) for n in range(8)], {"slip", "stance"}),
        ([clouds(n) for n in range(8)], {"clutter", "local"}),
        ([200.0 - 60 * (clouds(n) > 145) for n in range(8)], {"clutter", "local", "things"}),
    ],
    ids=["plain", "fixed camera", "varied", "strewn"],
)
def test_the_data_decides_which_parts_the_model_has(tmp_path, grounds, chosen):
    config = CompactConfig().fitted(written(tmp_path, grounds))[0]
    assert {name for name in PARTS if getattr(config, name)} == chosen
    assert config.magnification == 1


@given(boxes=BOXES)
def test_a_quick_crop_is_a_crop(boxes):
    boxes, images = torch.tensor(boxes), noise(3, 2, 30, 44)
    index, stride = torch.arange(len(boxes)) % 3, (boxes[:, 2:] * torch.tensor([44, 30])).amax(1) / 16
    plain, averaged = (crop(images, boxes, index, (16, 16), antialias=way) for way in (False, True))
    wanted = averaged.where(stride[:, None, None, None] > 1.25, plain)
    torch.testing.assert_close(quick_crop(images, boxes, index, 16), wanted, atol=2e-4, rtol=0)


@given(place=st.tuples(*[st.floats(3, 20)] * 2, *[st.floats(2, 15.9)] * 2))
def test_through_is_a_paste_and_a_crop(place):
    sprite, box, first = F.pad(noise(1, 1, 12, 12), [2] * 4), torch.tensor([place]), torch.zeros(1, dtype=torch.long)
    canvas = composite(torch.zeros(1, 1, 40, 40), F.pad(sprite, (0, 0, 0, 0, 0, 1)), box / 40, first)
    torch.testing.assert_close(through(sprite, box), crop(canvas, box / 40, first, (16, 16)), atol=1e-4, rtol=0)


@given(
    whole=st.tuples(st.integers(20, 120), st.integers(20, 120)),
    corner=st.tuples(st.floats(0, 1), st.floats(0, 1)),
    position=st.tuples(st.floats(0, 1), st.floats(0, 1)),
    mirror=st.booleans(),
)
def test_an_aimed_view_holds_its_object_whether_it_is_cut_or_padded(whole, corner, position, mirror):
    x, y = (round(share * (side - 12)) + 2 for share, side in zip(corner, whole, strict=True))
    pixels, boxes = np.zeros((*whole[::-1], 1), np.uint8), np.float32([np.divide([x, y, 8, 8], whole * 2)])
    pixels[y : y + 8, x : x + 8] = 255
    view = cut_view(pixels, boxes, (48, 40), aimed(position, boxes, whole, (48, 40)), mirror)
    left, top, width, height = (view.boxes[0] * (48, 40, 48, 40)).round().astype(int)
    assert (view.pixels.shape, min(width, height) >= 7) == ((40, 48, 1), True)
    assert view.pixels[top : top + height, left : left + width].sum() == view.pixels.sum() == 255 * width * height
    np.testing.assert_allclose(view.placed(boxes), view.boxes, atol=1 / 39)


def test_a_narrow_image_is_padded_and_not_enlarged(make_toys, tmp_path):
    data = whatwhere.read_dataset(make_toys(2), make_toys(1, (128, 32)))
    batch = Batches(data, DataSpec.of(data), tmp_path, Feed((64, 48), 3, padded=True)).at(0)
    torch.testing.assert_close(batch.extents[batch.sources == 2, 2:], torch.tensor([[1, 1 / 3]]))


@pytest.mark.parametrize("seed", range(4))
def test_a_slip_is_measured_past_the_objects(seed):
    scenery = F.interpolate(noise(1, 1, 10, 12), (96 + 2 * BORDER, 128 + 2 * BORDER), mode="bicubic") / 2
    wanted, bare = 0.4 * noise(1, SLIP, seed=seed), torch.ones(1, 1, 96, 128)
    bare[:, :, 30:60, 40:80] = 0
    real = (slipped(scenery, wanted) + 0.1).where(bare > 0, 1)
    found = measure_slips(slipped(scenery, 0 * wanted)[0], real, bare)
    assert (found - wanted).abs().max() < 0.15


@pytest.mark.parametrize(("spread", "least", "most"), [(0.2, 0.9, 1.1), (1, 0.1, 0.35)])
def test_detail_that_only_some_pictures_have_is_not_drawn_as_grain(spread, least, most):
    strengths = 0.02 * (spread * 3**0.5 * torch.linspace(-1, 1, 33)).exp()
    real, grain = noise(33, 1, 40, 48) * strengths[:, None, None, None], Grain((40, 48))
    grain.fit(real, 0 * real, torch.ones_like(real))
    assert least < grain(0 * real, np.arange(33, dtype=np.uint64)).std((1, 2, 3)).median() / 0.02 < most


def test_grain_has_the_direction_and_strength_of_the_data():
    streaks = 0.05 * noise(16, 1, 1, 48).expand(-1, -1, 40, -1)
    grain, flat = Grain((40, 48)), torch.zeros_like(streaks)
    grain.fit(streaks, flat, torch.ones_like(flat))
    drawn = grain(flat, np.arange(16, dtype=np.uint64))
    assert drawn.diff(dim=2).std() < 1e-3
    assert drawn.std() == pytest.approx(0.05, rel=0.2)


def test_the_flow_learns_two_kinds_and_draws_few_between():
    torch.manual_seed(0)
    flow, rng, none = Flow((1, 2, 2), 0, 0.25), torch.Generator().manual_seed(0), torch.zeros(64, 0)
    optimizer = torch.optim.Adam(flow.parameters(), 0.01)
    for _ in range(150):
        flow.errors(torch.randn(64, 1, 1, 1).sign().expand(-1, 1, 2, 2), none, rng).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    means = flow(none, np.arange(64, dtype=np.uint64)).mean((1, 2, 3))
    assert min((means > 0.6).sum(), (means < -0.6).sum()) >= 20


@given(shade=st.floats(-1.5, 1.5), opacity=st.floats(0, 1))
def test_a_shade_multiplies_the_light_that_shows_through(shade, opacity):
    ground, one = noise(1, 1, 8, 8).tanh(), torch.ones(1, 1, 8, 8)
    sprite = Sprites(0.5 * one, opacity * one, shade * one).premultiplied()
    drawn = composite(ground, sprite, torch.tensor([[0.0, 0, 1, 1]]), torch.zeros(1, dtype=torch.long))
    wanted = opacity * 1.5 + (1 - opacity) * np.exp(shade) * (ground + 1)
    torch.testing.assert_close(drawn + 1, wanted, atol=1e-5, rtol=1e-5)


def test_lines_run_on_under_a_box_and_rougher_ones_are_told():
    streaks, bare = 0.05 * noise(1, 1, 1, 96).expand(-1, -1, 96, -1), torch.ones(1, 1, 96, 96)
    bare[:, :, 32:64] = 0
    torch.testing.assert_close(continued(streaks * bare, bare), streaks)
    for factor in (0.5, 1, 2):
        rough = roughness(streaks.lerp(factor * streaks, 1 - bare), bare)
        assert rough[..., 10:14, :].mean().exp() == pytest.approx(factor, rel=0.25)


def test_objects_that_differ_only_in_stance_are_drawn_whole_and_in_their_boxes(tmp_path):
    """Thin bars that slant either way. Blended without their stances, they would come out as crosses and fans."""
    items = []
    for slant in np.linspace(-4, 4, 12):
        image = Image.new("L", (64, 64), 200)
        ImageDraw.Draw(image).line((32 - slant, 21, 32 + slant, 42), 20, 4)
        items.append((image, Scene(objects=[{"label": "bar", "box": [20 / 64, 20 / 64, 24 / 64, 24 / 64]}])))
    whatwhere.write_coco(items, tmp_path / "data", ["bar"])
    settings = {"width": 0.25, "sharpen_from": 1}
    model = whatwhere.train(tmp_path / "data", tmp_path / "run", steps=100, batch_size=6, settings=settings, quiet=True)
    ink = 200 - np.array(list(model.draw_many({"seed": n, "objects": items[0][1].objects} for n in range(16))), int)
    assert np.median(ink[:, [24, 32, 39]].max(2).min(1)) > 150
    assert np.ptp(ink[:, 24].argmax(1)) >= 3


def test_a_label_of_a_few_objects_in_several_colours_keeps_them_all(tmp_path):
    colours, items = np.array([(255, 0, 0), (0, 0, 255), (0, 160, 0)]), []
    for number in range(18):
        image = Image.new("RGB", (64, 64), "gray")
        image.paste(tuple(colours[number % 3].tolist()), (x := 4 + 8 * (number // 3), 24, x + 16, 40))
        items.append((image, Scene(objects=[{"label": "tile", "box": [x / 64, 0.375, 0.25, 0.25]}])))
    whatwhere.write_coco(items, tmp_path / "data", ["tile"])
    model = whatwhere.train(
        tmp_path / "data", tmp_path / "run", steps=250, batch_size=8, settings={"width": 0.5}, quiet=True
    )
    middles = np.array(list(model.draw_many({"seed": n, "objects": items[0][1].objects} for n in range(32))))[:, 32, 12]
    misses = abs(middles[:, None] - colours).max(2)
    assert max(np.quantile(misses.min(1), 0.8), misses.min(0).max()) < 60


@pytest.mark.parametrize("shape", [(16, 40), (40, 16), (12, 300)])
def test_muon_evens_out_a_gradient(shape):
    matrix = noise(*shape) * torch.logspace(0, -0.7, shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonal(matrix) @ right.T
    assert (values - values.diagonal().diag()).abs().max() < 1e-2
    assert 0.6 < values.diagonal().min() < values.diagonal().max() < 1.3


@pytest.fixture(scope="module")
def cloudy(tmp_path_factory):
    return written(tmp_path_factory.mktemp("cloudy"), [clouds(n) for n in range(6)])


@pytest.fixture(scope="module")
def full_run(cloudy, tmp_path_factory):
    whatwhere.train(cloudy, run := tmp_path_factory.mktemp("run"), steps=30, settings=EVERYTHING, quiet=True)
    return run


def test_with_every_part_a_broken_run_ends_with_the_same_weights(cloudy, full_run, tmp_path, monkeypatch):
    at = Batches.at
    monkeypatch.setattr(Batches, "at", lambda self, step: (step == 20 and signal.raise_signal(2)) or at(self, step))
    with pytest.raises(KeyboardInterrupt):
        whatwhere.train(cloudy, tmp_path, steps=30, settings=EVERYTHING, quiet=True)
    whatwhere.train(cloudy, tmp_path, steps=30, settings=EVERYTHING, quiet=True)
    for name in ("model.safetensors", "checkpoint.safetensors"):
        torch.testing.assert_close(load_file(tmp_path / name), load_file(full_run / name), rtol=0, atol=0)


def test_with_clutter_an_object_changes_only_its_frame_and_a_picture_ignores_its_batch(full_run):
    model, spot = whatwhere.load(full_run), {"label": "spot", "box": [0.25, 0.25, 0.3125, 0.3125]}
    scenes = [{"seed": seed, "objects": objects} for seed in (1, 2) for objects in ([], [spot])]
    alone, together = (np.array(list(images), int) for images in (map(model.draw, scenes), model.draw_many(scenes)))
    assert abs(alone - together).max() <= 1
    assert abs(alone[0] - alone[2]).mean() > 2
    changed = alone[0] != alone[1]
    assert changed.sum() == changed[14:38, 14:38].sum() > 50


def test_a_component_of_like_codes_draws_that_code():
    for seed in range(200):
        prior, code, groups = CodePrior(1, 0, 11, 1), noise(1, 11, seed=seed), torch.zeros(12, dtype=torch.int64)
        prior.fit(groups, torch.zeros(len(groups), 0), code.expand(len(groups), -1))
        torch.testing.assert_close(prior(groups[:1], torch.zeros(1, 0), np.zeros(1, np.uint64)), code)


@pytest.mark.parametrize("factor", [0.25, 3])
def test_an_object_scales_the_grain_beneath_it_and_not_the_light_or_the_colour(full_run, monkeypatch, factor):
    def clear(self, described, seeds):
        none = torch.zeros(len(seeds), 1, *self.fade.shape)
        return Sprites(none, none, none, np.log(factor) * self.fade + none)

    monkeypatch.setattr(SpriteDecoder, "sampled", clear)
    model, scene = whatwhere.load(full_run), {"seed": 0, "objects": [{"label": "spot", "box": [0.3, 0.3, 0.35, 0.35]}]}
    photo = (np.array([170, 120, 70]) + 6 * noise(64, 64, 1).numpy()).round()
    drawn = np.array(model.draw(scene, background=Image.fromarray(photo.astype(np.uint8))), float)[22:40, 22:40]
    assert drawn[..., 0].std() == pytest.approx(6 * factor, rel=0.3)
    np.testing.assert_allclose(drawn.mean((0, 1)), photo[22:40, 22:40].mean((0, 1)), atol=1)
    layers = flattened(*taken_apart(model.generator, model.request([model.complete(scene)]))[0])
    assert abs(np.array(layers, int) - model.draw(scene)).max() <= 1


def test_a_fixed_camera_cannot_be_flipped(cloudy, tmp_path):
    with pytest.raises(whatwhere.WhatwhereError, match="cannot be flipped"):
        whatwhere.train(cloudy, tmp_path, steps=1, settings={"slip": True, "flip": True})
