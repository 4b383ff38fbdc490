"""Shapes, in place of CLEVR: Hinz et al.'s section 4.2 with Figure 3, and their remark on overlapping boxes."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from whatwhere.data.dataset import Dataset
from whatwhere.data.synthetic.rendering import Renderer
from whatwhere.data.synthetic.shapes import MAX_SOLIDS, VARIANTS, describe, make_shapes, overlapping, shapes
from whatwhere.evaluation.section import figure
from whatwhere.experiments.judge import SIDE, Judge, Pixels, Reading, boxes_in, drawn
from whatwhere.experiments.lab import Lab, Plan
from whatwhere.experiments.plates import Row, chart, plate, tile
from whatwhere.experiments.results import Experiment, Figure, Result
from whatwhere.scene import Scene
from whatwhere.tables import Table

Pictures = list[tuple[Image.Image, Scene]]
Readings = dict[str, dict[str, Reading]]
"""By model, and then by case."""

SIZE = 64
OVERLAPS = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
_JUDGE_SEED, _TEST_SEED = 1, 2  # Training has 0.
_SHADOWS = {"margin": 0.35}
_COLUMNS = 8
_METHOD = (
    "The judge is a classifier that knows only renders, of all 24 labels. It sees each box stretched to a square. "
    "These scenes are in the style of CLEVR, and are not CLEVR."
)


def _stretched(pixels: Pixels) -> Pixels:
    return np.asarray(Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def _pairs(overlap: float, count: int, seed: int) -> Pictures:
    renderer, rng = Renderer(SIZE), np.random.default_rng([seed, round(100 * overlap)])
    return [(renderer.render(pair), describe(pair, rng)) for pair in overlapping(overlap, count, rng)]


def _right(reading: Reading, among: NDArray[np.bool_] | slice = slice(None)) -> dict[str, Any]:
    asked, read = (np.char.partition(labels[among], " ")[:, ::2] for labels in (reading.asked, reading.read))
    colour, shape = (asked == read).mean(0)
    return {
        "both": figure((asked == read).all(1).mean()),
        "colour": figure(colour),
        "shape": figure(shape),
        "count": len(read),
    }


class Solids:
    def __init__(self, lab: Lab) -> None:
        Renderer(SIZE)  # So that a missing extra is reported before anything is trained.
        self.lab, self._data, self.judged = lab, cache(self._make), lab.scale.judged // 5

    def _make(self, variant: str) -> Dataset:
        make = partial(make_shapes, count=self.lab.scale.shape_images, variant=variant, size=SIZE)
        return self.lab.made(f"shapes-{variant}", make)

    @cached_property
    def _judge(self) -> Judge:
        pairs = (picture for overlap in OVERLAPS for picture in _pairs(overlap, self.judged // 5, _JUDGE_SEED))
        crops, labels, _ = boxes_in([*shapes(self.judged, size=SIZE, seed=_JUDGE_SEED), *pairs], _stretched)
        return Judge(crops, labels, _stretched)

    def plans(self, variant: str = "normal") -> dict[str, Plan]:
        data = partial(self._data, variant)
        return {
            "op-clevr": Plan(f"shapes-{variant}-op", data, "op-clevr"),
            "compact": Plan(f"shapes-{variant}-compact", data, "compact", "compact shapes", _SHADOWS),
        }

    def read(self, plans: Mapping[str, Plan], cases: Mapping[str, Pictures]) -> tuple[Readings, Image.Image]:
        """Also gives a sheet: the first renders of each case, above each model's pictures for their boxes."""
        readings, rows, each = Readings(), list[Row](), max(_COLUMNS // len(cases), 1)
        for name, model in {"renders": None, **{key: self.lab.model(plan) for key, plan in plans.items()}}.items():
            pictures = {case: drawn(model, (s for _, s in real)) if model else real for case, real in cases.items()}
            readings[name] = {case: self._judge.read(some) for case, some in pictures.items()}
            rows.append((name, [tile(image) for some in pictures.values() for image, _ in some[:each]]))
        return readings, plate(rows, [case if not column else "" for case in cases for column in range(each)])


def _table(title: str, figures: Mapping[str, Mapping[str, Any]], key: str, notes: Sequence[str] = ()) -> Table:
    rows = [[name, *(f"{case[key]:.1%}" for case in cases.values())] for name, cases in figures.items()]
    counts: Iterable[Any] = figures["renders"].values()
    return Table(
        title, ["Drawn by", *figures["renders"]], [*rows, ["objects", *(f"{c['count']:,}" for c in counts)]], notes
    )


def _more_objects(study: Solids) -> Result:
    cases = {
        f"{count} object{'s' * (count > 1)}": list(
            shapes(max(study.judged // count, 1), size=SIZE, seed=_TEST_SEED, objects=(count, count))
        )
        for count in range(1, MAX_SOLIDS + 1)
    }
    readings, sheet = study.read(study.plans(), cases)
    figures = {name: {case: _right(reading) for case, reading in row.items()} for name, row in readings.items()}
    table = _table("Right in colour and shape", figures, "both", ["Training images have 2 to 4 objects.", _METHOD])
    return Result(figures, [table], {"samples": Figure("Figure 3, first row.", sheet)})


def _cogent(study: Solids) -> Result:
    variants = {"seen pairs": "cogent-a", "unseen pairs": "cogent-b"}
    cases = {case: list(shapes(study.judged // 2, kind, SIZE, _TEST_SEED)) for case, kind in variants.items()}
    readings, sheet = study.read(study.plans("cogent-a"), cases)
    figures = {
        name: {case: _right(found, ~np.char.endswith(found.asked, "sphere")) for case, found in row.items()}
        for name, row in readings.items()
    }
    seen = "; ".join(f"{shape}s are {', '.join(VARIANTS['cogent-a'][shape])}" for shape in ("cube", "cylinder"))
    note = (
        f"In training, {seen}. The unseen pairs exchange those colours. Spheres have every colour, and are not counted."
    )
    tables = [_table("Right in colour and shape", figures, "both", [note, _METHOD])]
    tables += [_table(f"Right in {key}", figures, key) for key in ("colour", "shape")]
    return Result(figures, tables, {"samples": Figure("Figure 3, second row.", sheet)})


def _overlap(study: Solids) -> Result:
    cases = {f"{overlap:.0%}": _pairs(overlap, study.judged // 2, _TEST_SEED) for overlap in OVERLAPS}
    readings, sheet = study.read(study.plans(), cases)
    figures = {
        place: {
            name: {case: _right(r, slice(first, None, 2)) for case, r in row.items()} for name, row in readings.items()
        }
        for place, first in (("front", 1), ("back", 0))
    }
    note = (
        "Each scene has two objects. Their overlap is the share of the smaller box that lies in the other. "
        "In training, at most 35% of an object is hidden. op-clevr is not told which object is in front."
    )
    tables = [
        _table("The front object, right in colour and shape", figures["front"], "both", [note, _METHOD]),
        _table("The back object", figures["back"], "both"),
    ]
    curves = {
        f"{name}, {place}": list(zip(OVERLAPS, (case["both"] for case in row.values()), strict=True))
        for place, rows in figures.items()
        for name, row in rows.items()
    }
    plotted = chart(curves, "Overlap of the boxes", "Right in colour and shape", True)
    return Result(figures, tables, {"samples": Figure("Two objects.", sheet), "chart": Figure("By overlap.", plotted)})


EXPERIMENTS: dict[str, Experiment[Solids]] = {
    "more-objects": Experiment("More objects than in training", lambda study: [*study.plans().values()], _more_objects),
    "cogent": Experiment("Colours on other shapes", lambda study: [*study.plans("cogent-a").values()], _cogent),
    "overlap": Experiment("Overlapping boxes", lambda study: [*study.plans().values()], _overlap),
}
