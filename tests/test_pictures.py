"""Marked pictures, and the preview sheets that are made of them."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import whatwhere
from tests.stand_in import posed_model
from whatwhere import Scene
from whatwhere.pictures import with_boxes
from whatwhere.training.preview import Preview


def marks(keypoints):
    scene = Scene(objects=[{"keypoints": keypoints}])
    return np.asarray(with_boxes(Image.new("L", (40, 20), 128), scene, zoom=2))


def test_a_visible_part_gets_a_dot_in_its_own_colour():
    first = marks({"beak": (0.25, 0.5), "tail": (0.75, 0.5)})
    second = marks({"tail": (0.25, 0.5), "beak": None})
    assert tuple(first[20, 20]) != tuple(first[20, 60]) == tuple(second[20, 20])
    assert np.abs(np.argwhere((second != 128).any(2)) - 20).max() <= 3


def previewed(toys, model, caption=None, **fields):
    """The scene that a preview draws for a sample with one bird."""
    scene = Scene(caption=caption, objects=[{"label": "bird", "box": [0.1, 0.1, 0.5, 0.5]} | fields, {"label": "cat"}])
    sample = replace(whatwhere.read_dataset(toys)[0], scene=scene)
    Preview(whatwhere.Dataset([sample]), model.header.spec, model.generator).draw(model)
    return model.generator.drawn[-1]


def test_a_preview_passes_on_the_parts_and_captions_that_the_model_knows(toys):
    keypoints = {"beak": (0.2, 0.2), "tail": None, "horn": (0.3, 0.3)}
    (bird,) = previewed(toys, posed_model(), keypoints=keypoints).objects
    assert (bird.keypoints["beak"], bird.keypoints["tail"], len(bird.keypoints)) == ((0.2, 0.2), None, 3)
    assert previewed(toys, posed_model(), ["one", "two"]).caption == "one"


@pytest.mark.parametrize("needs_text", [False, True])
def test_a_preview_copes_with_a_sample_that_has_no_caption_and_no_keypoints(toys, needs_text):
    model = posed_model()
    model.generator.needs_text = needs_text
    scene = previewed(toys, model)
    assert scene.caption == ("" if needs_text else None)
    assert list(scene.objects[0].keypoints) == model.keypoints
