"""An experiment's pictures: sheets whose rows have names, and charts."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from whatwhere.pictures import PAPER, font_for, sheet, with_boxes
from whatwhere.scene import Scene

TILE = 128
_INK, _GRID = (30, 34, 40), (222, 225, 230)
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#666666")  # Okabe and Ito's.

Row = tuple[str, Sequence[Image.Image]]


def tile(image: Image.Image, marked: Scene | None = None) -> Image.Image:
    """A square of one size for every model, with the boxes and keypoints of `marked`."""
    square = image.convert("RGB").resize((TILE, TILE), Image.Resampling.BICUBIC)
    return square if marked is None else with_boxes(square, marked)


def words(text: str, height: int = TILE) -> Image.Image:
    """A tile of text, cut to fit."""
    card = Image.new("RGB", (TILE, height), PAPER)
    lines = textwrap.fill(text, 20, max_lines=max(height // 15, 1), placeholder="...")
    ImageDraw.Draw(card).multiline_text((3, height / 2), lines, _INK, font_for(lines, 12), "lm", spacing=2)
    return card


def plate(rows: Iterable[Row], headings: Sequence[str] = ()) -> Image.Image:
    """Each row after its name, and each column below its heading."""
    height = min(15 * max((len(textwrap.wrap(text, 20)) for text in headings), default=0) + 4, TILE)
    top = [[words(text, height) for text in ("", *headings)]] if any(headings) else []
    return sheet([*top, *([words(name), *images] for name, images in rows)])


def chart(series: Mapping[str, Sequence[tuple[float, float]]], across: str, up: str, joined: bool) -> Image.Image:
    """Points whose numbers are shares. The horizontal axis of `joined` ones ends at the last."""
    fine, (left, top, right, bottom) = 3, (56, 16, 456, 316)
    page = Image.new("RGB", (680 * fine, 368 * fine), "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(13 * fine)
    end = max((x for points in series.values() for x, _ in points), default=1) if joined else 1

    def at(x: float, y: float) -> tuple[float, float]:
        return (left + x / end * (right - left)) * fine, (bottom - y * (bottom - top)) * fine

    for share in np.arange(0, 1.01, 0.2).tolist():
        pen.line([at(0, share), at(end, share)], _GRID, fine)
        pen.text(at(-0.02 * end, share), f"{share:.0%}", _INK, font, "rm")
    for share in np.arange(0, end + 0.001, 0.1 if end < 0.9 else 0.2).tolist():
        pen.line([at(share, 0), at(share, 1)], _GRID, fine)
        pen.text(at(share, -0.03), f"{share:.0%}", _INK, font, "mt")
    pen.text(at(end / 2, -0.11), across, _INK, font, "mt")
    pen.text(at(1.05 * end, 1), up, _INK, font, "lm")
    for number, (name, points) in enumerate(series.items()):
        colour, places, key = _COLOURS[number % len(_COLOURS)], [at(*point) for point in points], 0.9 - 0.07 * number
        if joined:
            pen.line(places, colour, 2 * fine, "curve")
        for place in [*places, at(1.06 * end, key)]:
            pen.circle(place, 3.5 * fine, colour)
        pen.text(at(1.09 * end, key), name, _INK, font, "lm")
    return page.reduce(fine)
