"""COCO's classes under their various names, and those of Hinz et al.'s detector test (their Tables 3 and 4)."""

import re
from typing import NamedTuple

from whatwhere.data.coco_classes import COCO_LABELS

_NUMBERS = {name.replace(" ", ""): number for number, name in enumerate(COCO_LABELS)}
_DARKNET = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}


def coco_number(name: str) -> int | None:
    """A class's place among the 80, by COCO's name or Darknet's."""
    bare = re.sub(r"[\s_-]", "", name.casefold())
    return _NUMBERS.get(_DARKNET.get(bare, bare))


class Tested(NamedTuple):
    words: tuple[str, ...]
    """A caption with any of these should show the class."""
    recall: float
    iou: float
    """This and `recall` are the paper's, for YOLOv3 on the real photos of val2014."""


TESTED = {
    "person": Tested(("person", "people", "human", "man", "men", "woman", "women", "child"), 0.943, 0.824),
    "dining table": Tested(("table", "desk"), 0.355, 0.774),
    "car": Tested(("car", "auto", "vehicle", "cab"), 0.433, 0.792),
    "cat": Tested(("cat",), 0.715, 0.821),
    "dog": Tested(("dog",), 0.703, 0.819),
    "bus": Tested(("bus",), 0.747, 0.877),
    "train": Tested(("train",), 0.900, 0.835),
    "bed": Tested(("bed",), 0.775, 0.789),
    "pizza": Tested(("pizza",), 0.912, 0.842),
    "horse": Tested(("horse",), 0.933, 0.842),
    "giraffe": Tested(("giraffe",), 0.972, 0.857),
    "toilet": Tested(("toilet",), 0.898, 0.826),
    "bear": Tested(("bear",), 0.381, 0.859),
    "bench": Tested(("bench",), 0.828, 0.798),
    "umbrella": Tested(("umbrella",), 0.912, 0.762),
    "elephant": Tested(("elephant",), 0.940, 0.867),
    "chair": Tested(("chair", "stool"), 0.757, 0.755),
    "zebra": Tested(("zebra",), 0.972, 0.875),
    "boat": Tested(("boat",), 0.795, 0.709),
    "bird": Tested(("bird",), 0.837, 0.781),
    "airplane": Tested(("plane",), 0.912, 0.812),
    "bicycle": Tested(("bicycle",), 0.825, 0.760),
    "surfboard": Tested(("surfboard",), 0.873, 0.780),
    "kite": Tested(("kite",), 0.772, 0.633),
    "truck": Tested(("truck",), 0.887, 0.832),
    "stop sign": Tested(("stop",), 0.527, 0.874),
    "tv": Tested(("tv", "monitor", "screen"), 0.818, 0.833),
    "couch": Tested(("sofa", "couch"), 0.878, 0.794),
    "sandwich": Tested(("sandwich",), 0.792, 0.796),
    "sheep": Tested(("sheep",), 0.943, 0.727),
}
