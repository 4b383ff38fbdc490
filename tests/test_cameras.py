"""Under a camera that slips, boxes stand on the spots of the very picture that they are for."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import whatwhere
from tests.stand_in import dataset, layout_model
from whatwhere import Scene
from whatwhere.models.compact.camera import SLIP, Slipped
from whatwhere.models.layouts.camera import STILL
from whatwhere.synthesis.stream import synthesize

SIDE, STEP = 96, 16
slips = st.lists(st.floats(-1, 1), min_size=SLIP, max_size=SLIP).map(torch.tensor)
spans = st.tuples(st.floats(0, 1), st.floats(0, 1)).map(sorted).filter(lambda span: span[1] - span[0] > 1e-3)


@given(slip=slips, across=spans, down=spans)
def test_a_moved_box_stays_in_the_picture_and_at_the_edges_that_cut_it(slip, across, down):
    box = np.array([across, down]).T.reshape(4, 1)
    for moved in (Slipped(4 * slip).to_usual(box), Slipped(4 * slip).from_usual(box)):
        assert moved.min() >= 0
        assert moved.max() <= 1 + 1e-12
        assert (moved[2:] > moved[:2]).all()
        at_edge = np.isin(box, (0, 1))
        np.testing.assert_allclose(moved[at_edge], box[at_edge], atol=1e-12)


@given(slip=slips)
def test_the_way_back_undoes_the_way_there(slip):
    camera, box = Slipped(slip), np.array([[0.3], [0.4], [0.45], [0.7]])
    np.testing.assert_allclose(camera.from_usual(camera.to_usual(box)), box, atol=2e-3)


def test_invented_boxes_stray_from_their_spots_about_as_far_as_real_ones():
    rng = np.random.default_rng(0)
    middles = 0.2 + 0.2 * rng.integers(4, size=(400, 2)) + rng.normal(0, 0.003, (400, 2))
    model = layout_model(dataset({"objects": [{"label": "a", "box": (*(at - 0.05), 0.1, 0.1)}]} for at in middles))
    boxes = np.array([obj.box for seed in range(200) for obj in model.invent(seed).objects])
    strays = np.abs((boxes[:, 0] + boxes[:, 2] / 2 + 0.1) % 0.2 - 0.1)
    assert 0.001 < np.median(strays) < 0.004


@pytest.fixture(scope="module")
def tray(tmp_path_factory):
    """Dots in the middles of a board's squares, in photos that slip sideways by up to 4 px."""
    rng, items, (y, x) = np.random.default_rng(0), [], np.mgrid[:SIDE, :SIDE]
    for shift in [-4, 0, 4] * 8:
        image = Image.fromarray((90 + 120 * ((x - shift) // STEP % 2 ^ y // STEP % 2)).astype(np.uint8))
        corners = STEP * (1 + np.array(np.divmod(rng.permutation(16)[:4], 4))).T + (shift + 5, 5)
        for left, top in corners.tolist():
            ImageDraw.Draw(image).rectangle((left, top, left + 5, top + 5), 0)
        items.append((image, Scene(objects=[{"label": "dot", "box": np.r_[at, 6, 6] / SIDE} for at in corners])))
    whatwhere.write_coco(items, folder := tmp_path_factory.mktemp("tray"), ["dot"])
    data, settings = whatwhere.read_dataset(folder), {"width": 0.25, "slip": True, "sharpen_from": 1}
    run = tmp_path_factory.mktemp("run")
    return whatwhere.train(data, run, steps=220, batch_size=2, settings=settings, quiet=True), data


def off_middle(image, objects):
    """In pixels, how far the boxes are from the middles of the squares that the image's top row shows."""
    row = np.asarray(image, float)[4:12, STEP:-STEP].mean(0)
    shift = -np.angle((row * np.exp(-1j * np.pi * (np.arange(len(row)) + 0.5) / STEP)).sum() * 1j) * STEP / np.pi
    middles = np.array([obj.box[0] + obj.box[2] / 2 for obj in objects]) * SIDE
    return np.abs((middles - shift) % STEP - STEP / 2).tolist(), round(shift / 4) % 4


def test_the_measure_of_these_tests_passes_the_real_photos(tray):
    assert max(max(off_middle(sample.image, sample.scene.objects)[0]) for sample in tray[1]) < 0.1


def test_invented_scenes_stand_on_their_own_board(tray):
    strays, shifts = zip(*(off_middle(i, scene.objects) for i, scene in synthesize(tray[0], 24)), strict=True)
    assert (np.quantile(np.concatenate(strays), 0.8) < 1.5, len(set(shifts))) == (True, 3)


def test_added_objects_stand_on_the_photos_board(tray):
    made = synthesize(tray[0], 24, onto=tray[1])
    assert np.quantile(np.concatenate([off_middle(image, scene.objects[4:])[0] for image, scene in made]), 0.8) < 1.5


def test_a_box_that_is_left_open_follows_the_photo_and_not_the_seed(tray):
    strays = []
    for seed, sample in enumerate(tray[1]):
        image = tray[0].draw({"seed": seed, "objects": [{"label": "dot"}]}, background=sample.image)
        strays += off_middle(image, Scene.model_validate_json(image.info["scene"]).objects)[0]
    assert np.quantile(strays, 0.8) < 1.5


def test_a_photo_of_another_place_has_no_slip():
    noise = np.random.default_rng(0).integers(256, size=(171, 256), dtype=np.uint8)
    assert whatwhere.load("chess").camera_in(Image.fromarray(noise)) is STILL


def test_a_seed_is_found_whose_board_suits_given_boxes(tray):
    model, scenes = tray[0], [sample.scene for sample in tray[1]]
    boards = model.draw_many({"seed": model.seed_for(scene, n), "objects": []} for n, scene in enumerate(scenes))
    strays = [max(off_middle(board, scene.objects)[0]) for board, scene in zip(boards, scenes, strict=True)]
    assert np.quantile(strays, 0.8) < 1.5
