"""Drawn pictures as people get them: PNG files that carry their scene, and sheets with the layout marked."""

import colorsys
import contextlib
import functools
import zlib
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from whatwhere.errors import WhatwhereError
from whatwhere.files import atomic_file, write_png
from whatwhere.scene import Scene

_GAP = 4
_WIDE_FONTS = "NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc", "DejaVuSans.ttf", "arial.ttf"
_DOT = 2.5  # The radius of a keypoint's mark, in pixels.
PAPER = (240, 240, 240)


def save_png(image: Image.Image, path: str | Path) -> None:
    """Write a PNG. The scene of a drawn image goes into its text chunk `scene`."""
    if Path(path).suffix.lower() != ".png" or Path(path).is_dir():
        raise WhatwhereError(f"The picture is a PNG file, so {path} will not do. Give a file name that ends in .png.")
    with atomic_file(Path(path)) as file:
        write_png(image, file)


def enlarge(image: Image.Image, zoom: int) -> Image.Image:
    """An RGB copy, `zoom` times as large, that shows the pixels as they are."""
    return image.convert("RGB").resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)


def _colour(name: str) -> tuple[int, ...]:
    hue = zlib.crc32(name.encode()) % 360 / 360
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.7, 1))


@functools.cache
def _font(size: int, ascii_only: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in () if ascii_only else _WIDE_FONTS:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own, which has little more than ASCII, or else the system's with the most scripts."""
    return _font(size, text.isascii())


def with_boxes(image: Image.Image, scene: Scene, zoom: int = 1) -> Image.Image:
    """A copy with each object's box, its label where that has room, and its visible keypoints. Colours follow names."""
    marked = enlarge(image, zoom)
    pen = ImageDraw.Draw(marked)
    for obj in scene.objects:
        if obj.box is None:
            continue
        label = obj.label or ""
        colour = _colour(label)
        x, y, width, height = (value * marked.size[i % 2] for i, value in enumerate(obj.box))
        pen.rectangle((x - 1, y - 1, x + width, y + height), outline=colour)
        font = font_for(text := " ".join(label.split()), 11)
        if text and (len(scene.objects) <= 6 or font.getlength(text) <= width):
            corner = x, max(y - 13, 0)
            pen.rectangle((x - 1, corner[1], x + font.getlength(text) + 1, corner[1] + 12), fill=colour)
            pen.text(corner, text, fill="black", font=font)
    for name, point in (part for obj in scene.objects for part in (obj.keypoints or {}).items()):
        if point is not None:
            pen.circle((point[0] * marked.width, point[1] * marked.height), _DOT, _colour(name), outline="black")
    return marked


def sheet(rows: Sequence[Sequence[Image.Image]]) -> Image.Image:
    """Lay images out in rows."""
    heights = [max(image.height for image in row) + _GAP for row in rows]
    page = Image.new("RGB", (max(sum(i.width + _GAP for i in row) for row in rows) + _GAP, sum(heights) + _GAP), PAPER)
    for number, row in enumerate(rows):
        x = _GAP
        for image in row:
            page.paste(image, (x, _GAP + sum(heights[:number])))
            x += image.width + _GAP
    return page
