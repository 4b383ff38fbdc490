"""The bundled `birds`, as its card describes it."""

import numpy as np
import pytest

import whatwhere

POSE = {"beak": [0.15, 0.25], "tail": [0.85, 0.75]}


@pytest.fixture(scope="module")
def birds():
    return whatwhere.load("birds")


def colours(model, caption, parts):
    """The mean over several seeds of the colour at each part, where it is visible."""
    scenes = [model.complete({"seed": n, "caption": caption, "objects": [{"keypoints": POSE}]}) for n in range(8)]
    pairs = [(image, scene.objects[0].keypoints) for image, scene in zip(model.draw_many(scenes), scenes, strict=True)]
    return [
        np.mean([image.getpixel((128 * at[part][0], 128 * at[part][1])) for image, at in pairs if at[part]], axis=0)
        for part in parts
    ]


def test_it_has_one_label_all_parts_and_research_terms(birds):
    assert (birds.labels, len(birds.keypoints), birds.size) == (["bird"], 15, (128, 128))
    assert "research" in whatwhere.info("birds")["terms"]


def test_colour_words_apply_to_the_parts_that_they_stand_with(birds):
    breast, crown = colours(birds, "a small yellow bird with a black head", ["breast", "crown"])
    assert (min(breast[:2]) > breast[2] + 50, crown.max() < 90) == (True, True)
    breast, crown = colours(birds, "a black bird with a red crown", ["breast", "crown"])
    assert (breast.max() < 90, crown[0] > max(crown[1:]) + 25) == (True, True)


@pytest.mark.parametrize("way", [-1, 1])
def test_it_faces_the_way_that_is_asked(birds, way):
    asked = {"keypoints": {"beak": [0.5 + 0.3 * way, 0.3], "tail": [0.5 - 0.35 * way, 0.7]}}
    poses = [birds.complete({"seed": seed, "objects": [asked]}).objects[0].keypoints for seed in range(20)]
    assert all(way * (pose["crown"][0] - 0.5) > 0 for pose in poses if pose["crown"])
    assert len({pose["belly"] for pose in poses}) > 10


def test_points_close_together_ask_for_a_small_bird(birds):
    asked = {"keypoints": {"beak": [0.4, 0.45], "tail": [0.55, 0.5]}}
    widths = [birds.complete({"seed": seed, "objects": [asked]}).objects[0].box[2] for seed in range(20)]
    assert np.median(widths) < 0.25
