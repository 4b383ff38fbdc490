"""Objects that `compact` learns from a photo's original pixels."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import whatwhere
from whatwhere import Scene
from whatwhere.data.feeding.batches import Batches, Feed, Layout
from whatwhere.data.spec import DataSpec
from whatwhere.models.compact.boxed import Shown
from whatwhere.models.compact.closeups import visible
from whatwhere.models.compact.config import CompactConfig
from whatwhere.models.compact.edges import noise_in
from whatwhere.models.compact.sizing import magnification


@pytest.fixture(scope="module")
def specks(tmp_path_factory):
    """In photos of 1,024 px, specks of 24 px whose left half is red and whose right half is blue."""
    items = []
    for x, y in np.random.default_rng(0).integers(50, 700, (6, 2)).tolist():
        image = Image.new("RGB", (1024, 768), "gray")
        image.paste("red", (x, y, x + 12, y + 24))
        image.paste("blue", (x + 12, y, x + 24, y + 24))
        items.append((image, Scene(objects=[{"label": "speck", "box": [x / 1024, y / 768, 24 / 1024, 24 / 768]}])))
    whatwhere.write_coco(items, folder := tmp_path_factory.mktemp("specks"), ["speck"])
    return whatwhere.read_dataset(folder)


def test_closeups_follow_their_objects_through_cuts_and_mirrors(specks, tmp_path):
    feed = Feed((64, 48), 12, flip=True, zoom=1.3, closeup=24, margin=0.25, padded=True)
    batch = Batches(specks, DataSpec.of(specks, 64), tmp_path, feed).at(0)
    (pixels, regions), boxes = batch.closeups, batch.layout.boxes
    torch.testing.assert_close(regions[:, :2] + regions[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2, atol=0.01, rtol=0)
    redness = (pixels[:, 0] - pixels[:, 2])[:, 12]
    assert set(redness[:, 7].round().tolist()) == {-2, 2}
    torch.testing.assert_close(redness[:, 7], -redness[:, 16])
    assert redness[:, 1].abs().max() < 0.01


def test_an_object_of_under_two_pixels_on_the_canvas_keeps_its_detail_on_a_photo(specks, tmp_path):
    model = whatwhere.train(
        specks, tmp_path, size=64, steps=100, settings={"width": 0.5, "sharpen_from": 1}, quiet=True
    )
    scene = {"seed": 0, "objects": [{"label": "speck", "box": [500 / 1024, 300 / 768, 24 / 1024, 24 / 768]}]}
    pixels = np.array(model.draw(scene, background=Image.new("RGB", (1024, 768), "gray")), int)
    assert abs(pixels[312, [503, 509, 515, 521]] - ([[255, 0, 0]] * 2 + [[0, 0, 255]] * 2)).max() < 60


def test_a_tiny_object_brings_no_square_of_its_ground(tmp_path):
    """Each dot lies in a clearing that is too small to show on the canvas."""
    items = []
    for x, y in np.random.default_rng(0).integers(50, 700, (6, 2)).tolist():
        image = Image.new("RGB", (1024, 768), (60,) * 3)
        image.paste((200,) * 3, (x - 6, y - 6, x + 30, y + 30))
        ImageDraw.Draw(image).ellipse((x + 4, y + 4, x + 19, y + 19), "red")
        items.append((image, Scene(objects=[{"label": "dot", "box": [x / 1024, y / 768, 24 / 1024, 24 / 768]}])))
    whatwhere.write_coco(items, tmp_path / "dots", ["dot"])
    settings = {"width": 0.5, "sharpen_from": 1, "batch_size": 6}
    model = whatwhere.train(tmp_path / "dots", tmp_path / "run", size=64, steps=100, settings=settings, quiet=True)
    scene = {"seed": 0, "objects": [{"label": "dot", "box": [500 / 1024, 300 / 768, 24 / 1024, 24 / 768]}]}
    pixels = np.array(model.draw(scene, background=Image.new("RGB", (1024, 768), (60,) * 3)), int)
    assert abs(pixels[312, 512] - [255, 0, 0]).max() < 60
    assert abs(pixels[[301, 301, 322, 322], [501, 522, 501, 522]] - 60).max() < 10


def test_the_edges_of_a_pattern_explain_the_rim_of_a_closeup_and_not_its_middle(specks, tmp_path):
    config, spec = CompactConfig(size=64, batch_size=2, slip=True).fitted(specks)
    recipe, batch = config.recipe(spec, [6]), Batches(specks, spec, tmp_path, config.feed(spec)).at(0)
    generator, shown = recipe.generator, Shown(batch.images, batch.layout, batch.closeups)
    backdrop = recipe.scenes.plain(generator, recipe.tone, batch.images, recipe.scenes.bare(batch)).backdrop
    all_edges = backdrop._replace(leeway=(torch.full_like(batch.images, -1), torch.ones_like(batch.images)))
    rebuilt = recipe.boxed.rebuild(generator, recipe.tone, shown, all_edges, torch.Generator())
    rim, middle = generator.radius > 0.7, generator.radius < 0.3
    torch.testing.assert_close(rebuilt.behind[:, :, rim], rebuilt.encoded.crops[:, :, rim], atol=1e-3, rtol=0)
    assert rebuilt.behind[:, :, middle].abs().max() < 1e-3 < rebuilt.encoded.crops[:, :, middle].abs().mean()


def test_what_an_object_in_front_or_the_images_edge_hides_does_not_count(specks):
    config, spec = CompactConfig(size=64, frame=48).fitted(specks)
    boxes = np.float32([[0.2, 0.2, 0.2, 0.2], [0.32, 0.2, 0.2, 0.2], [0.2, 0.2, 0.2, 0.2], [0.5, 0, 0.2, 0.2]])
    layout = Layout.of([2, 2], np.zeros(4, np.int64), boxes)
    back, front, other_image, at_edge = visible(config.generator(spec), torch.ones(4, 1, 48, 48), layout)[:, 0]
    assert (back[:, :23].min(), back[1:-1, 25:].max() < 1e-3, front.min(), other_image.min()) == (1, True, 1, 1)
    assert (at_edge[:4].max(), at_edge[4:].min()) == (0, 1)


@pytest.mark.parametrize(("rare", "wanted"), [(2, 16), (12, 1)])
def test_a_rare_label_that_the_canvas_loses_gets_closeups(specks, rare, wanted):
    assert magnification(specks, (64, 48), {"large": [60] * 99, "rare": [rare]}, 53) == wanted


def test_grain_is_measured_past_an_edge():
    crops = 0.1 * torch.randn(4, 1, 96, 96, generator=torch.Generator().manual_seed(0)) + (torch.arange(96) > 20)
    assert noise_in(crops).tolist() == pytest.approx([0.1] * 4, abs=0.015)
