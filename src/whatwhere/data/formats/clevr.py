"""CLEVR scenes, in one JSON file or one for each image: native, without boxes, or with a `bbox` on each object."""

import math
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from whatwhere.data.dataset import AttributeGroups, unite_groups
from whatwhere.data.reading.boxes import same_shape
from whatwhere.data.reading.folder import Folder, malformed
from whatwhere.data.reading.records import Corners, RawBox, Record, corners_of_xywh, number
from whatwhere.data.reading.splits import split_named, split_of_folders
from whatwhere.errors import WhatwhereError

GROUPS: AttributeGroups = (
    ("color", ("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow")),
    ("shape", ("cube", "cylinder", "sphere")),
)
"""CLEVR's own values, in the order of the paper's one-hot vectors."""

_RELEASED = 480, 320
_USUAL_SIZES = _RELEASED, (320, 240)  # The second is the default of CLEVR's generator.
_FOCAL_LENGTH = 35 / 32 * _RELEASED[0]  # In pixels: a 35 mm lens on a 32 mm sensor.
_JITTER = 0.05  # The camera's jitter moves an object by up to 0.036 of the width in 1,000 released scenes.


class _Native(NamedTuple):
    """Where an object without a box is."""

    centre: tuple[float, float]
    """In pixels of the render."""
    reach: Corners
    """From the centre to the corners of the box, in pixels of a released image."""
    expected: float
    """How far right of the middle its place on the ground puts it, in the same pixels."""


def recognises(document: Any) -> bool:
    """Whether parsed JSON is a scene or a collection of them."""
    return any(isinstance(scene, dict) and {"image_filename", "objects"} <= scene.keys() for scene in _scenes(document))


def _scenes(document: Any) -> list[Any]:
    scenes = document.get("scenes", document) if isinstance(document, dict) else document
    return scenes if isinstance(scenes, list) else [scenes]


def records(folder: Folder, path: Path, document: Any) -> Iterator[Record]:
    """A record for each scene, with its objects from back to front."""
    scenes = _scenes(document)
    for index, scene in enumerate(scenes):
        if not (
            isinstance(scene, dict)
            and isinstance(scene.get("image_filename"), str)
            and isinstance(scene.get("objects"), list)
            and all(isinstance(obj, dict) for obj in scene["objects"])
        ):
            raise malformed(path, f"is not CLEVR: scene {index} needs an 'image_filename' and a list of 'objects'")
    everything = [obj for scene in scenes for obj in scene["objects"]]
    found = tuple((name, tuple(filter(None, (_value(obj, name) for obj in everything)))) for name, _ in GROUPS)
    groups = unite_groups([GROUPS, found])
    filed_under = split_of_folders(folder.folders_of(path))
    for scene in scenes:
        name = scene["image_filename"]
        right = _triple(directions.get("right") if isinstance(directions := scene.get("directions"), dict) else None)
        boxes: list[RawBox] = []
        natives = {}
        for index, obj in _back_to_front(scene["objects"]):
            values = [_value(obj, group) for group, _ in GROUPS]
            if obj.get("bbox") is None and (native := _native(obj, right)):
                natives[len(boxes)] = native
            label = " ".join(values) if all(values) else ""
            boxes.append(RawBox(label, corners_of_xywh(obj.get("bbox")), None, f"objects[{index}], {name}"))
        # CoGenT's splits end in the letter of their palette, as in `valB`.
        split = filed_under or split_named(_value(scene, "split").removesuffix("A").removesuffix("B"))
        at_size = partial(_with_boxes, natives) if natives else None
        yield Record(path, (name,), boxes, split=split, attributes=groups, nearby=True, at_size=at_size)


def _value(entry: dict[str, Any], key: str) -> str:
    value = entry.get(key)
    return unicodedata.normalize("NFC", str(value).strip()) if isinstance(value, str | int) else ""


def _triple(value: Any) -> tuple[float, ...]:
    return tuple(map(number, value)) if isinstance(value, list) and len(value) == 3 else (math.nan,) * 3


def _back_to_front(objects: list[dict[str, Any]]) -> list[tuple[int, dict[str, Any]]]:
    """The objects with their places in the file. Those that give no depth keep their order, at the front."""

    def distance(pair: tuple[int, dict[str, Any]]) -> float:
        depth = _triple(pair[1].get("pixel_coords"))[2]
        return -math.inf if math.isnan(depth) else depth

    return sorted(enumerate(objects), key=distance, reverse=True)


def _native(obj: dict[str, Any], right: tuple[float, ...]) -> _Native | None:
    """The usual approximation of CLEVR's boxes, after L. Chen. A shape that CLEVR lacks is taken for a sphere."""
    (x, y, z), (column, row, depth), (a, b, _) = _triple(obj.get("3d_coords")), _triple(obj.get("pixel_coords")), right
    u = a * x + b * y
    v = a * y - b * u  # A rotation would have x for u. Most copies keep the slip, and so our boxes are theirs.
    if not (math.isfinite(u + v + z + column + row) and z > 0 and -9.4 < v < 15):
        return None
    side = above = below = radius = 3.45 * z * (15 - v)
    shape = _value(obj, "shape").casefold()
    if shape == "cube":
        side = above = below = 13 * radius / (10 + v)
    elif shape == "cylinder":
        side = 11 * radius / (10 + v)
        below = radius * (15.8 + v) / (9.4 + v + z)
        above = below * (15.8 + v - z) / (15.8 + v + z)
    return _Native((column, row), (-side, -above, side, below), _FOCAL_LENGTH * u / depth if depth else math.nan)


def _scale(size: tuple[int, int]) -> float:
    """How much larger than in a released image things are: Blender fixes the angle that the longer side spans."""
    return max(size) / max(_RELEASED)


def _with_boxes(natives: dict[int, _Native], record: Record, size: tuple[int, int]) -> Record:
    """The record with its native objects' boxes filled in, for an image of this size."""

    def explains(render: tuple[int, int]) -> bool:
        errors = (render[0] / 2 + one.expected * _scale(render) - one.centre[0] for one in natives.values())
        return all(abs(error) < _JITTER * max(render) for error in errors)

    # The files state no size, but the objects' places give away an image that was resized after rendering.
    render = next(filter(explains, (size, *_USUAL_SIZES)), size)
    if not same_shape(render, size):
        raise WhatwhereError(
            f"{record.source} places the objects of {record.names[0]!r} in a render of {render[0]}x{render[1]}, but "
            f"that image is {size[0]}x{size[1]}, so it was cropped or squashed. Use the images as they were rendered, "
            "or give each object a 'bbox' of x, y, width, height in pixels."
        )
    boxes = list(record.boxes or ())
    for index, one in natives.items():
        x0, y0, x1, y1 = (at + reach * _scale(render) for at, reach in zip(one.centre * 2, one.reach, strict=True))
        boxes[index] = boxes[index]._replace(corners=(x0, y0, x1, y1))
    return replace(record, boxes=boxes, size=render)
