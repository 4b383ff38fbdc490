"""Shapes: CLEVR-style scenes of coloured solids on a grey floor, with exact boxes and captions."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from whatwhere.data.synthetic.rendering import COLORS, Renderer
from whatwhere.data.synthetic.solids import EYE, Solid, floor_at
from whatwhere.data.writers.coco import write_coco
from whatwhere.errors import WhatwhereError
from whatwhere.scene import Scene, SceneObject, suggest

SHAPES = ("cube", "cylinder", "sphere")
_ALL, _FIRST, _SECOND = tuple(COLORS), ("gray", "blue", "brown", "yellow"), ("red", "green", "purple", "cyan")
VARIANTS = {
    "normal": {"cube": _ALL, "cylinder": _ALL, "sphere": _ALL},
    "cogent-a": {"cube": _FIRST, "cylinder": _SECOND, "sphere": _ALL},
    "cogent-b": {"cube": _SECOND, "cylinder": _FIRST, "sphere": _ALL},
}
"""For each variant, the colours that each shape may have."""

MAX_SOLIDS = 6
BOX_SIDES = (0.18, 0.40)
"""The least and the most that a box's width or height may be, as fractions of the picture."""
MAX_HIDDEN = 0.35
"""The largest share of a solid's silhouette that others may cover."""

_SIZES = (16, 2048)
_RADII = {"cube": (0.42, 0.8), "cylinder": (0.55, 1.0), "sphere": (0.58, 1.15)}
_TURNS = (33.0, 68.0)  # From the line of sight. Within these, a cube shows three faces, and no two are lit alike.
_MARGIN = 0.02  # Around the picture, as a fraction of it.
_GAP = 0.05  # Between solids, on the floor.
_TRIES = 50
_POOL, _OVERLAP_SLACK = 1500, 0.02
_UNIT_GRID = (np.indices((24, 24)).reshape(2, -1).T + 0.5) / 24

_NUMBERS = ("one", "two", "three", "four", "five", "six")
_SHORT_CAPTION = 11


def _propose(shape: str, color: str, rng: np.random.Generator) -> Solid:
    x, y = floor_at(rng.uniform(0.1, 0.9), rng.uniform(0.15, 0.95)).tolist()
    turn = rng.uniform(*_TURNS) - float(np.degrees(np.arctan2(x - EYE[0], y - EYE[1])))
    return Solid(shape, color, x, y, rng.uniform(*_RADII[shape]), turn if shape == "cube" else 0.0)


def _hidden(solid: Solid, others: Sequence[Solid]) -> float:
    """The share of the solid's silhouette that lies behind others."""
    if not (nearer := [other for other in others if other.depth < solid.depth]):
        return 0.0
    start, end = solid.box_xyxy().reshape(2, 2)
    points = start + _UNIT_GRID * (end - start)
    points = points[solid.covers(points)]
    return float(np.any([other.covers(points) for other in nearer], axis=0).mean())


def _touch(first: Solid, second: Solid) -> bool:
    return bool(np.hypot(first.x - second.x, first.y - second.y) < first.footprint + second.footprint + _GAP)


def _fits(new: Solid, placed: Sequence[Solid]) -> bool:
    if any(_touch(new, old) for old in placed):
        return False
    box = new.box_xyxy()
    sides = box[2:] - box[:2]
    if box.min() < _MARGIN or box.max() > 1 - _MARGIN or sides.min() < BOX_SIDES[0] or sides.max() > BOX_SIDES[1]:
        return False
    solids = [*placed, new]
    return all(_hidden(solid, solids) <= MAX_HIDDEN for solid in solids)


def arrange(rng: np.random.Generator, variant: str = "normal", objects: tuple[int, int] = (2, 4)) -> list[Solid]:
    """The solids of one scene, from back to front. No two have the same label."""
    palette = VARIANTS[variant]
    # Chosen once, before any placing, so that shapes which are hard to fit are no rarer for it.
    count, kinds = rng.integers(objects[0], objects[1] + 1), list[tuple[str, str]]()
    while len(kinds) < count:
        shape = SHAPES[rng.integers(len(SHAPES))]
        if unused := [color for color in palette[shape] if (shape, color) not in kinds]:
            kinds.append((shape, unused[rng.integers(len(unused))]))
    placed: list[Solid] = []
    while len(placed) < count:
        options = (_propose(*kinds[len(placed)], rng) for _ in range(_TRIES))
        found = next((option for option in options if _fits(option, placed)), None)
        placed = [*placed, found] if found else []
    return sorted(placed, key=lambda solid: -solid.depth)


def overlapping(overlap: float, count: int, rng: np.random.Generator) -> Iterator[list[Solid]]:
    """`count` pairs, from back to front, whose boxes share `overlap` of the smaller one, give or take 0.02."""
    pool: list[Solid] = []
    while len(pool) < _POOL:
        shape, color = SHAPES[len(pool) % len(SHAPES)], _ALL[rng.integers(len(_ALL))]
        pool += [solid] if _fits(solid := _propose(shape, color, rng), []) else []
    starts, ends = np.array([solid.box_xyxy() for solid in pool]).reshape(-1, 2, 2).swapaxes(0, 1)
    areas = (ends - starts).prod(1)
    common = (np.minimum(ends[:, None], ends) - np.maximum(starts[:, None], starts)).clip(0).prod(2)
    near = np.abs(common / np.minimum(areas[:, None], areas) - overlap) <= (_OVERLAP_SLACK if overlap else 0)
    pairs = ([pool[first], pool[second]] for first, second in rng.permutation(np.argwhere(np.triu(near, 1))))
    sound = (
        sorted(pair, key=lambda s: -s.depth) for pair in pairs if not _touch(*pair) and pair[0].label != pair[1].label
    )
    return itertools.islice(sound, count)


def _phrase(frame: str, solids: Sequence[Solid]) -> str:
    """`frame` around a list of the solids. The articles and then the "and" go if they make it too long."""
    for article, last in (("a ", " and "), ("", " and "), ("", ", ")):
        *others, final = [article + solid.label for solid in solids]
        text = frame.format(", ".join(others) + last + final if others else final)
        if len(text.split()) <= _SHORT_CAPTION:
            break
    return text


def captions(solids: Sequence[Solid], rng: np.random.Generator) -> list[str]:
    """Five true captions, each of which names every solid's colour and shape."""
    if len(solids) == 1:
        frames = ("{}", "one object: {}", "{} on the floor", "a picture of {}", "{} on its own")
        return [_phrase(frame, solids) for frame in frames]
    frames_in_any_order = ("{}", f"{_NUMBERS[len(solids) - 1]} objects: {{}}", "{} on the floor")
    return [
        *(_phrase(frame, [solids[i] for i in rng.permutation(len(solids)).tolist()]) for frame in frames_in_any_order),
        _phrase("left to right: {}", sorted(solids, key=lambda solid: solid.box_xyxy()[::2].sum())),
        _phrase("front to back: {}", sorted(solids, key=lambda solid: solid.y)),
    ]


def describe(solids: Sequence[Solid], rng: np.random.Generator) -> Scene:
    """The annotation of a picture of `solids`."""
    objects = []
    for solid in solids:
        left, top, right, bottom = solid.box_xyxy().tolist()
        objects.append(SceneObject(label=solid.label, box=(left, top, right - left, bottom - top)))
    return Scene(objects=objects, caption=captions(solids, rng))


def shapes(
    count: int, variant: str = "normal", size: int = 128, seed: int = 0, objects: tuple[int, int] = (2, 4)
) -> Iterator[tuple[Image.Image, Scene]]:
    """`count` pictures with their scenes. Picture i follows from the seed and i, whatever the count."""
    renderer = Renderer(size)
    # One picture is rendered while the next is laid out and the caller saves the last.
    with ThreadPoolExecutor(1) as pool:
        pending = []
        for index in range(count):
            rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(index,)))
            solids = arrange(rng, variant, objects)
            pending.append((pool.submit(renderer.render, solids), describe(solids, rng)))
            if len(pending) > 1:
                picture, scene = pending.pop(0)
                yield picture.result(), scene
        for picture, scene in pending:
            yield picture.result(), scene


def make_shapes(
    out: str | Path,
    count: int,
    *,
    variant: str = "normal",
    size: int = 128,
    seed: int = 0,
    objects: tuple[int, int] = (2, 4),
    progress: Callable[[float], None] = lambda share: None,
) -> None:
    """Write `count` square images of `size` pixels as a COCO folder.

    `objects` is the least and the most in a scene. `progress` is given the share done after each image.
    """
    if variant not in VARIANTS:
        raise WhatwhereError(f"The shapes set has no variant {variant!r}. {suggest(variant, VARIANTS)}")
    if not _whole(count) or count < 1:
        raise WhatwhereError(f"Cannot make {count!r} images. Ask for a whole number, 1 or more.")
    if not _whole(size) or not _SIZES[0] <= size <= _SIZES[1]:
        raise WhatwhereError(f"Cannot render at size {size!r}. Give whole pixels, from {_SIZES[0]} to {_SIZES[1]}.")
    if not _whole(seed) or seed < 0:
        raise WhatwhereError(f"{seed!r} cannot be a seed. Give a whole number, 0 or more.")
    is_pair = isinstance(objects, tuple | list) and len(objects) == 2 and all(map(_whole, objects))
    if not is_pair or not 1 <= objects[0] <= objects[1] <= MAX_SOLIDS:
        raise WhatwhereError(
            f"A scene cannot hold {objects!r} objects. "
            f"Give the least and then the most, each from 1 to {MAX_SOLIDS}, such as (2, 4)."
        )

    def items() -> Iterator[tuple[Image.Image, Scene]]:
        for done, item in enumerate(shapes(count, variant, int(size), seed, objects), 1):
            yield item
            progress(done / count)

    labels = [f"{color} {shape}" for shape, colors in VARIANTS[variant].items() for color in colors]
    description = f"Shapes ({variant}, seed {seed}): CLEVR-style scenes rendered with Mitsuba"
    write_coco(items(), Path(out), labels, description, attributes={"color": list(COLORS), "shape": list(SHAPES)})


def _whole(value: object) -> bool:
    return isinstance(value, int | np.integer)
