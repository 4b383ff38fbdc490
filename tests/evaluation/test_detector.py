import numpy as np
from PIL import Image, ImageDraw

from whatwhere import Scene
from whatwhere.evaluation.detector.model import Detector
from whatwhere.evaluation.detector.setup import BATCH, Setup
from whatwhere.hardware import Hardware


def arrow(rng, label):
    image, (x, y) = Image.new("RGB", (48, 48), "grey"), rng.integers(2, 26, 2).tolist()
    tip, back = (x, x + 20) if label == "left" else (x + 20, x)
    ImageDraw.Draw(image).polygon([(tip, y + 10), (back, y), (back, y + 20)], "red")
    return image, Scene(objects=[{"label": label, "box": np.divide((x, y, 21, 21), 48).tolist()}])


def test_it_learns_from_mirror_images_and_still_tells_left_from_right(backbone):
    labels, rng = ["left", "right"], np.random.default_rng(0)
    setup = Setup(labels=labels, parts=[], mirrored=[], side=48, far=1, canvas=(64, 64), scarcity=0, backbone=backbone)
    examples = [setup.example(*arrow(rng, label)) for label in 30 * labels]
    detector = Detector(setup, Hardware.choose("cpu", "fp32"))
    detector.learn([(examples[:40], BATCH)], 300)
    found = detector.find([example.image for example in examples[40:]])
    assert [labels[one.labels[0]] for one in found] == 10 * labels
