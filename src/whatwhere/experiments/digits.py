"""Multi-MNIST: Hinz et al.'s section 4.1, with Figures 2 and 6."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

from PIL import Image

from whatwhere.data.dataset import Dataset
from whatwhere.data.synthetic.multi_mnist import BOTTOM, SIZE, TOP, VARIANTS, make_multi_mnist, read_mnist
from whatwhere.evaluation.section import figure
from whatwhere.experiments.digit_layouts import DIGIT, digit_judge, layouts
from whatwhere.experiments.judge import Judge, drawn
from whatwhere.experiments.lab import Lab, Plan
from whatwhere.experiments.plates import Row, chart, plate, tile
from whatwhere.experiments.results import Experiment, Figure, Result
from whatwhere.scene import Scene
from whatwhere.tables import Table

Cases = Mapping[str, Sequence[tuple[Image.Image, Scene]]]

_ABLATIONS = {
    "no layout encoding": {"layout": False},
    "no object pathway in D": {"discriminator_objects": False},
    "no object pathway in G": {"generator_objects": False},
    "no object pathways": {"generator_objects": False, "discriminator_objects": False},
}
_COLUMNS = 8


class Digits:
    def __init__(self, lab: Lab) -> None:
        self.lab, self._test = lab, read_mnist(lab.mnist, "test")
        self.layouts, self._data = partial(layouts, self._test, lab.scale.judged), cache(self._make)

    def _make(self, variant: str) -> Dataset:
        make = partial(make_multi_mnist, count=self.lab.scale.digit_images, variant=variant, mnist=self.lab.mnist)
        return self.lab.made(f"digits-{variant}", make)

    @cached_property
    def _judge(self) -> Judge:
        return digit_judge(read_mnist(self.lab.mnist))

    def plans(self, variant: str = "normal", ablated: bool = False) -> dict[str, Plan]:
        data, name = partial(self._data, variant), f"digits-{variant}"
        plans = {"op-mnist": Plan(f"{name}-op", data, "op-mnist")}
        for title, settings in _ABLATIONS.items() if ablated else ():
            plans[f"op-mnist, {title}"] = Plan(
                f"digits-{'-'.join(title.lower().split())}", data, "op-mnist", "", settings
            )
        return plans | {"compact": Plan(f"{name}-compact", data, "compact", "compact digits")}

    def compare(self, plans: Mapping[str, Plan], cases: Cases, note: str, caption: str) -> Result:
        """Real digits and each model's, on every case."""
        figures, rows, each = dict[str, Any](), list[Row](), max(_COLUMNS // len(cases), 1)
        for name, model in {"real digits": None, **{key: self.lab.model(plan) for key, plan in plans.items()}}.items():
            figures[name], tiles = {}, []
            for case, real in cases.items():
                pictures = real if model is None else drawn(model, (scene for _, scene in real))
                reading = self._judge.read(pictures)
                figures[name][case] = {"accuracy": figure(reading.accuracy), "ink_outside": figure(reading.outside)}
                tiles += [tile(image, scene if model is None else None) for image, scene in pictures[:each]]
            rows.append((name, tiles))

        def table(title: str, key: str, *notes: str) -> Table:
            cells = [[name, *(f"{row[case][key]:.1%}" for case in cases)] for name, row in figures.items()]
            return Table(title, ["Drawn by", *cases], cells, notes)

        method = (
            f"Each figure is of {self.lab.scale.judged:,} digits or a few more, with the labels and boxes of "
            "MNIST's test digits. The judge is a classifier that knows only MNIST's training digits. Chance is 10%."
        )
        tables = [table("Read correctly", "accuracy", note, method), table("Ink outside the boxes", "ink_outside")]
        headings = [case if not column else "" for case in cases for column in range(each)]
        return Result(figures, tables, {"samples": Figure(caption, plate(rows, headings))})


def _count(study: Digits) -> Result:
    cases = {f"{count} digit{'s' * (count > 1)}": study.layouts(count) for count in range(1, 7)}
    return study.compare(study.plans(), cases, "Every training image has three digits.", "Figure 2, rows A and B.")


def _size(study: Digits) -> Result:
    cases = {
        f"{scale}x": study.layouts(count, scale) for scale, count in ((0.5, 3), (0.7, 3), (1, 3), (1.4, 2), (2, 1))
    }
    note = "Boxes are so many times the size of those in training. There are two at 1.4x, and one at 2x."
    return study.compare(study.plans(), cases, note, "Figure 2, row C.")


def _split(study: Digits) -> Result:
    cases = {
        "own half": study.layouts(rows=VARIANTS["split-digits"]),
        "other half": study.layouts(rows=VARIANTS["split-digits"][::-1]),
    }
    note = "In training, 0 to 4 are always in the top half, and 5 to 9 in the bottom half."
    return study.compare(study.plans("split-digits"), cases, note, "Figure 2, row D, left.")


def _empty_half(study: Digits) -> Result:
    plans, note = study.plans("top-half"), "In training, the bottom half is empty."
    halves = {"top half": study.layouts(rows=[TOP] * 10), "bottom half": study.layouts(rows=[BOTTOM] * 10)}
    whole = study.compare(plans, halves, note, "Figure 2, row D, right.")
    bands = {f"rows {top} to {top + DIGIT}": (top, top + DIGIT) for top in (0, 6, 12, 18, 25, 32, 38, SIZE - DIGIT)}
    cases = {case: study.layouts(2, rows=[band] * 10) for case, band in bands.items()}
    sweep = study.compare(plans, cases, "Two digits, within a band of the 64 rows.", "Figure 6.")
    curves = {
        name: [(sum(band) / 2 / SIZE, row[case]["accuracy"]) for case, band in bands.items()]
        for name, row in sweep.figures.items()
    }
    pictures = {"halves": whole.pictures["samples"], "bands": sweep.pictures["samples"]}
    pictures["chart"] = Figure(
        "Accuracy by height.", chart(curves, "The box's centre, from the top", "Read correctly", True)
    )
    figures = {name: row | sweep.figures[name] for name, row in whole.figures.items()}
    return Result(figures, [*whole.tables, sweep.tables[0]._replace(title="Read correctly, by height")], pictures)


def _ablations(study: Digits) -> Result:
    note = "compact has no such parts to remove, and stands here for comparison."
    return study.compare(study.plans(ablated=True), {"3 digits": study.layouts()}, note, "Figure 2, rows E and F.")


EXPERIMENTS: dict[str, Experiment[Digits]] = {
    "digit-count": Experiment("Other numbers of digits", lambda study: [*study.plans().values()], _count),
    "box-size": Experiment("Other sizes of boxes", lambda study: [*study.plans().values()], _size),
    "split-digits": Experiment(
        "Digits in the other half", lambda study: [*study.plans("split-digits").values()], _split
    ),
    "empty-half": Experiment(
        "Digits where there never were any", lambda s: [*s.plans("top-half").values()], _empty_half
    ),
    "ablations": Experiment("The four ablations", lambda study: [*study.plans(ablated=True).values()], _ablations),
}
