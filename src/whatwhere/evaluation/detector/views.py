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
_NEAR_UP_TO, _FAR_FROM = 100, 56  # An object's longer side, in pixels from near.
_OTHER_DISTANCE = 0.2  # The share of views from the distance that does not suit their object.
_ZOOM = 1.3
_STRETCH, _UPSIDE_DOWN, _BLENDED = (1.1, 1.5), (0, 0.5), (0, 0.3)  # With plenty of objects, and with few.
_CONTRAST, _LIGHT, _CAST = 1.5, 25, 0.04
_SPREAD, _MOST_GAIN = 50, 3
_LEAST_VISIBLE = 0.4


class Example(NamedTuple):
    image: Image.Image
    """At the scale from near."""
    truth: Truth


class Angle(NamedTuple):
    """How an image is shown. The network is told, so it can learn from flips and still tell a 6 from a 9."""

    across: bool = False
    down: bool = False
    afar: bool = False

    def flipped(self, pixels: NDArray[np.uint8], points: NDArray[np.floating]) -> tuple[NDArray[np.uint8], np.ndarray]:
        """The pixels, and rows of x and y in them."""
        size, flips = np.array(pixels.shape[1::-1]), (self.across, self.down)
        return pixels[:: -1 if self.down else 1, :: -1 if self.across else 1], np.where(flips, size - points, points)


class View(NamedTuple):
    pixels: NDArray[np.uint8]
    truth: Truth
    """In pixels."""
    angle: Angle


def scaled(image: Image.Image, side: int) -> Image.Image:
    """With a longer side of `side`."""
    width, height = (max(round(length * side / max(image.size)), 1) for length in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def framed(
    image: Image.Image, canvas: tuple[int, int], corner: tuple[int, int], rng: np.random.Generator | None = None
) -> NDArray[np.uint8]:
    """On a canvas of its own mean colour, with more contrast if it is faint. With `rng`, it is lit at random."""
    stats = ImageStat.Stat(image.reduce(max(max(image.size) // 48, 1)))
    picture = Image.new(image.mode, canvas, tuple(map(int, stats.mean)))
    picture.paste(image, corner)
    mean, gain = np.mean(stats.mean), np.clip(_SPREAD / (np.mean(stats.stddev) + 1), 1, _MOST_GAIN)
    # The mean moves towards the middle as the contrast grows, so that little is clipped.
    middle, cast = 128 + (mean - 128) / gain**2, np.ones((3, 1))
    if rng:
        gain, middle = gain * _CONTRAST ** rng.uniform(-1, 0.6), middle + rng.uniform(-_LIGHT, _LIGHT)
        cast += rng.uniform(-_CAST, _CAST, (3, 1)) * (image.mode != "L")
    table = cast * (middle + gain * (np.arange(256) - mean))
    return np.asarray(picture.convert("RGB").point(table.clip(0, 255).astype(int).ravel().tolist()))


def needs_two_looks(longer_sides: NDArray[np.floating]) -> bool:
    return bool(np.quantile(longer_sides, 0.98) > _NEAR_UP_TO)


class Augmenter(NamedTuple):
    """Makes zoomed, shifted, flipped and relit cuts that hold an object."""

    canvas: tuple[int, int]
    far: float
    """Below 1, large objects are learned at this scale, and small ones from near."""
    mirrored: Sequence[int]
    """Which part becomes which in a mirror. Where that is not known, a mirror image has no keypoints."""
    scarcity: float
    """From 0 to 1. The higher, the more views are distorted."""

    def _amount(self, limits: tuple[float, float]) -> float:
        return limits[0] + self.scarcity * (limits[1] - limits[0])

    def view(self, pool: Sequence[Example], example: Example, rng: np.random.Generator) -> View:
        """Now and then, a view of another of `pool` shines through."""
        first = self.cut(example, rng)
        if rng.random() >= self._amount(_BLENDED):
            return first
        second = self.cut(pool[int(rng.integers(len(pool)))], rng, first.angle)
        means = [part.pixels.mean(dtype=np.float32) for part in (first, second)]
        pixels = means[0] + 0.8 * (first.pixels - means[0] + second.pixels - means[1])
        truth = Truth.joined([first.truth, second.truth])
        return View(pixels.clip(0, 255).astype(np.uint8), truth, first.angle)

    def cut(self, example: Example, rng: np.random.Generator, angle: Angle | None = None) -> View:
        (image, (corners, labels, points)), canvas = example, self.canvas
        zoom, stretch = np.array([_ZOOM, self._amount(_STRETCH)]) ** rng.uniform(-1, 1, 2)
        size = np.multiply(image.size, zoom) * (stretch, 1 / stretch)
        chosen = (corners[rng.integers(len(corners))] if len(corners) else np.tile(rng.random(2), 2)).reshape(2, 2)
        large = (np.diff(chosen, axis=0) * size).max() > rng.uniform(_FAR_FROM, _NEAR_UP_TO)
        across, down, other = (rng.random(3) < (0.5, self._amount(_UPSIDE_DOWN), _OTHER_DISTANCE)).tolist()
        angle = angle or Angle(across, down, self.far < 1 and bool(large != other))
        longer = ((corners[:, 2:] - corners[:, :2]) * size).max(1)
        kept = longer >= _FAR_FROM if angle.afar else longer <= (_NEAR_UP_TO if self.far < 1 else math.inf)

        size = np.maximum(size * (self.far if angle.afar else 1), 1).round()
        start, end = chosen * size
        limits = np.sort([np.full(2, -BORDER), size - canvas + BORDER], axis=0)
        origin = rng.uniform(*np.sort([end - canvas + BORDER, start - BORDER], axis=0).clip(*limits)).round()
        resized = image.resize((int(size[0]), int(size[1])), Image.Resampling.BILINEAR)
        pixels, points = framed(resized, canvas, (-int(origin[0]), -int(origin[1])), rng), points.copy()

        pixels, places = angle.flipped(pixels, np.hstack([corners.reshape(-1, 2, 2), points[:, :, :2]]) * size - origin)
        whole, points[:, :, :2] = np.sort(places[:, :2], axis=1).reshape(-1, 4), places[:, 2:]
        corners = whole.clip(0, canvas * 2).astype(np.float32)
        kept &= areas(corners) > _LEAST_VISIBLE * np.minimum(whole[:, 2:] - whole[:, :2], canvas).prod(1)
        points[((places[:, 2:] < 0) | (places[:, 2:] > canvas)).any(2), 2] = HIDDEN
        if angle.across != angle.down:
            points = points[:, list(self.mirrored)] if self.mirrored else np.full_like(points, HIDDEN)
        return View(pixels, Truth(corners[kept], labels[kept], points[kept]), angle)
