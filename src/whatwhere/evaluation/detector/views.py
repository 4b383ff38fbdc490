"""The detector's training images, and the random views that it learns from."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageStat

from whatwhere.data.keypoints import HIDDEN
from whatwhere.evaluation.boxes import Truth, areas

BORDER = 8
"""Pixels of plain colour that are shown around an image, so that its edge does not look like a cut."""
_ZOOM, _STRETCH = 1.35, 1.2
_FLIPS = (0.5, 0.3)  # The chances across and down.
_LIGHT, _CAST = 0.25, 0.04
_LEAST_VISIBLE = 0.25
LARGE = 64
"""From a longer side of about so many pixels, an object is better seen from afar."""
_OTHER_DISTANCE = 0.15  # The share of views from the distance that does not suit their object.


class Example(NamedTuple):
    image: Image.Image
    """At the detector's scale."""
    truth: Truth


class View(NamedTuple):
    pixels: NDArray[np.uint8]
    truth: Truth
    """In pixels."""
    flip: int
    """1 if left and right are exchanged, plus 2 if top and bottom are."""


def scaled(image: Image.Image, side: int) -> Image.Image:
    """With a longer side of `side`."""
    width, height = (max(round(length * side / max(image.size)), 1) for length in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def framed(image: Image.Image, canvas: tuple[int, int], corner: tuple[int, int]) -> Image.Image:
    """On a canvas of its own mean colour."""
    picture = Image.new(image.mode, canvas, tuple(map(int, ImageStat.Stat(image.reduce(8)).mean)))
    picture.paste(image, corner)
    return picture.convert("RGB")


def view(
    example: Example, canvas: tuple[int, int], far: float, mirrored: Sequence[int], rng: np.random.Generator
) -> View:
    """A zoomed, shifted and relit cut that holds an object, with its objects in pixels.

    A large object is seen from afar, at `far` times its size. `mirrored` says which part becomes which in a mirror.
    Where that is not known, a mirror image has no keypoints.
    """
    image, (corners, labels, points) = example
    zoom, stretch = np.exp(rng.uniform(-1, 1, 2) * np.log([_ZOOM, _STRETCH]))
    chosen = (corners[rng.integers(len(corners))] if len(corners) else np.tile(rng.random(2), 2)).reshape(2, 2)
    if ((np.diff(chosen, axis=0) * image.size).max() > LARGE) != (rng.random() < _OTHER_DISTANCE):
        zoom *= far
    size = np.maximum(np.multiply(image.size, zoom) * (stretch, 1 / stretch), 1).round()
    slack = size - canvas
    start, end = chosen * size
    limits = np.sort([np.full(2, -BORDER), slack + BORDER], axis=0)
    origin = rng.uniform(*np.sort([end - canvas + BORDER, start - BORDER], axis=0).clip(*limits)).round()

    gain = math.exp(rng.uniform(-_LIGHT, _LIGHT)) * (1 + rng.uniform(-_CAST, _CAST, 3) * (image.mode != "L"))
    levels = (np.arange(256) / 255) ** math.exp(rng.uniform(-_LIGHT, _LIGHT))
    table = 255 * gain[:, None] * levels
    resized = image.resize((int(size[0]), int(size[1])), Image.Resampling.BILINEAR)
    picture = framed(resized, canvas, (-int(origin[0]), -int(origin[1])))
    pixels = np.asarray(picture.point(table.clip(0, 255).astype(int).ravel().tolist()))

    whole = corners * np.tile(size, 2) - np.tile(origin, 2)
    corners, points = whole.clip(0, canvas * 2), points.copy()
    kept = areas(corners) > _LEAST_VISIBLE * np.minimum(whole[:, 2:] - whole[:, :2], canvas).prod(1)
    places = points[:, :, :2] = points[:, :, :2] * size - origin
    points[((places < 0) | (places > canvas)).any(2), 2] = HIDDEN
    flips = rng.random(2) < _FLIPS
    for axis in np.flatnonzero(flips):
        pixels = np.flip(pixels, 1 - axis)
        corners[:, [axis + 2, axis]] = canvas[axis] - corners[:, [axis, axis + 2]]
        points[:, :, axis] = canvas[axis] - points[:, :, axis]
    if flips.sum() == 1:
        points = points[:, list(mirrored)] if mirrored else np.full_like(points, HIDDEN)
    return View(pixels, Truth(corners[kept].astype(np.float32), labels[kept], points[kept]), int(flips @ (1, 2)))
