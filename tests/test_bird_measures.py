"""The measures of `benchmarks.birds`, on cases that can be worked out by hand."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from benchmarks import poses
from benchmarks.bird_data import CROPS, WHOLE, Bird, Birds
from benchmarks.colour_judge import COLOURS, PLACES, ColourJudge, agreed_colour, named_colours, statistics
from whatwhere import Scene, SceneObject
from whatwhere.data.dataset import Sample

HIDDEN = (np.nan, np.nan)


def bird(path="a.png", source=WHOLE, size=(128, 128), box=(0, 0, 1, 1), points=((0.25, 0.5), (0.75, 0.5))):
    scene = Scene(objects=[SceneObject(label="bird", box=box, keypoints=dict(zip(PLACES, points, strict=True)))])
    return Bird(Sample(Path(path), scene, None, size, False, str(path)), source, PLACES)


def test_error_counts_only_the_parts_that_are_truly_visible():
    truth, guess = np.array([(0, 0), (0, 0), HIDDEN]), np.array([(0.3, 0.4), (0, 0.1), (1, 1)])
    assert poses.error(guess, truth, np.ones((3, 2))) == pytest.approx(0.3)


@pytest.mark.parametrize(("fallback", "expected"), [(0.0, 0.2), (0.6, 0.4)])
def test_a_hidden_part_costs_the_more_of_the_fallback_and_the_shown_parts(fallback, expected):
    guess = np.array([(0.2, 0), HIDDEN])
    assert poses.error(guess, np.zeros((2, 2)), np.array([(0, 0), (fallback, 0)])) == pytest.approx(expected)


def test_hiding_everything_scores_as_the_fallback():
    assert poses.error(np.array([HIDDEN] * 2), np.zeros((2, 2)), np.array([(0.1, 0), (0.3, 0)])) == pytest.approx(0.2)


def test_spread_is_over_pairs_of_samples_and_the_parts_that_both_show():
    samples = np.array([[(0, 0), HIDDEN], [(0.3, 0), (1, 1)], [(0, 0), HIDDEN]])
    assert poses.spread(samples) == pytest.approx(0.2)


def test_alignment_turns_and_scales():
    template, pose = np.array([(0, 0), (1, 0), (0, 1)]), np.array([(0.5, 0.5), (0.5, 0.7), HIDDEN])
    assert poses.aligned(template, pose, [0, 1])[2] == pytest.approx((0.3, 0.5))


def test_alignment_by_facing_mirrors_and_swaps_sides():
    rightward = np.array([(0.8, 0.5), (0.2, 0.5), (0.7, 0.3), (0.6, 0.4)])
    leftward = np.array([(0.2, 0.5), (0.8, 0.5), (0.4, 0.4), (0.3, 0.3)])
    both = np.stack([rightward, leftward])
    assert poses.aligned_by_facing(leftward[None], both, [0, 1], [0, 1, 3, 2]) == pytest.approx(both)


def test_a_part_is_correct_within_a_tenth_of_the_longer_side():
    truth, guess = np.array([[(0, 0), (0, 0), HIDDEN]]), np.array([[(0.049, 0), (0.051, 0), (0, 0)]])
    found = poses.correct_parts(guess, truth, np.array([(0, 0, 0.2, 0.5)]))
    np.testing.assert_array_equal(found, [[1, 0, np.nan]])


def test_the_square_follows_the_box_and_keeps_points_on_their_pixels(tmp_path):
    photo = Image.new("RGB", (256, 128))
    photo.paste("white", (220, 60, 228, 68))
    photo.save(tmp_path / "a.png")
    framed = bird(tmp_path / "a.png", size=photo.size, box=(0.75, 0, 0.25, 1), points=((0.875, 0.5), (0.1, 0.5)))
    assert framed.posed() == SceneObject(box=(0.5, 0, 0.5, 1), keypoints={"breast": (0.75, 0.5), "belly": None})
    assert framed.image.getpixel((96, 64)) == (255, 255, 255)


def test_a_bird_whose_twin_was_trained_on_is_not_unseen():
    whole, twin, other = bird("cub/a.jpg"), bird("crops/a.jpg", CROPS), bird("crops/b.jpg", CROPS)
    model = SimpleNamespace(header=SimpleNamespace(provenance=SimpleNamespace(image_hashes=[whole.sample.digest])))
    assert Birds([], [whole, twin, other]).as_seen_by(model) == ([whole], [other])


@pytest.mark.parametrize(
    ("caption", "colours"),
    [
        ("a black bird with a bright yellow throat, breast and belly", {"yellow"}),
        ("its belly is mostly Gray", {"grey"}),
        ("this bird is black and white with red eyes", {"black", "white"}),
        ("this bird has a red crown and blue wings", set()),
    ],
)
def test_named_colours(caption, colours):
    assert named_colours(caption) == colours


def test_captions_must_agree():
    assert agreed_colour(["a red bird"] * 3 + ["a pink bird", "long wings"]) == "red"
    assert agreed_colour(["a red bird"] * 3 + ["a pink bird"] * 2) is None
    assert agreed_colour(["a red bird"] * 2) is None


def test_the_colour_judge_looks_only_at_breast_and_belly():
    def seen(ground):
        images = [Image.new("RGB", (128, 128), ground) for _ in COLOURS]
        for image, colour in zip(images, COLOURS, strict=True):
            image.paste(colour, (16, 48, 112, 80))
        return statistics(images, [bird()] * len(images))

    assert tuple(ColourJudge(seen("green"), COLOURS).read(seen("red"))) == COLOURS
