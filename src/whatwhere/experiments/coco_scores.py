"""COCO's numbers: Hinz et al.'s Tables 1 and 4 and Figure 11, and the list of all its experiments."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from whatwhere.data.dataset import fingerprint
from whatwhere.evaluation.api import evaluate
from whatwhere.evaluation.papers.coco_labels import TESTED
from whatwhere.evaluation.papers.detection import DETECTOR, CocoDetector
from whatwhere.evaluation.papers.inception import load_network
from whatwhere.evaluation.papers.summary import method
from whatwhere.evaluation.section import figure
from whatwhere.experiments import coco
from whatwhere.experiments.coco import SYSTEMS, WITH_BOXES, Coco
from whatwhere.experiments.lab import Plan
from whatwhere.experiments.plates import chart
from whatwhere.experiments.results import Experiment, Figure, Result
from whatwhere.tables import Table, shown, spread

_PUBLISHED = {
    "StackGAN": ("10.62 ± 0.19", "74.05"),
    "StackGAN + OP": ("12.12 ± 0.31", "55.30 ± 1.78"),
    "AttnGAN": ("23.61 ± 0.21", "33.10 ± 0.11"),
    "AttnGAN + OP": ("24.76 ± 0.43", "33.35 ± 1.15"),
}
"""IS and FID."""


def _all_plans(study: Coco) -> list[Plan]:
    return [study.plan(system, repeat) for repeat in range(study.lab.scale.repeats) for system in SYSTEMS]


def _measured(study: Coco, system: str, draws: int, metrics: str, **options: Any) -> list[dict[str, Any]]:
    """`evaluate`'s figures, for each repeat of a system and each draw from it."""
    lab, found, data = study.lab, [], fingerprint(study.data)
    options |= {"metrics": metrics, "split": study.split, "precision": lab.hardware.precision}
    for plan in (study.plan(system, repeat) for repeat in range(lab.scale.repeats)):
        model = lab.model(plan)
        for seed in range(draws):
            lab.reporter.say(f"\nMeasuring {plan.name}, draw {seed + 1} of {draws}")
            basis = data, model.header.provenance.steps, model.header.provenance.seconds, options
            device = lab.hardware.device.type
            compute = partial(evaluate, model, study.tested, seed=seed, device=device, quiet=lab.quiet, **options)
            found.append(lab.kept(f"{metrics.partition(',')[0]}-{plan.name}-{seed + 1}", basis, compute))
    return found


def _over(values: Iterable[float | None], lone_sd: float | None = None) -> dict[str, float | None]:
    known = [value for value in values if value is not None]
    return {"value": figure(np.mean(known)) if known else None, "sd": figure(np.std(known)) if known[1:] else lone_sd}


def _score(draws: Sequence[dict[str, Any]], name: str) -> dict[str, float | None]:
    return _over((draw["metrics"][name]["value"] for draw in draws), draws[0]["metrics"][name].get("sd"))


def _cell(figures: dict[str, float | None], form: str) -> str:
    return spread(figures["value"], figures["sd"], form)


def _notes(found: Sequence[dict[str, Any]], metric: str) -> list[str]:
    methods = [method(figures["metrics"][metric]) for figures in found]
    missing = [row.get("missing") for figures in found for row in figures["metrics"].values()]
    return list(
        filter(None, dict.fromkeys([*missing, *methods, *(c for figures in found for c in figures["cautions"])]))
    )


def _scores(study: Coco) -> Result:
    scale = study.lab.scale
    options = {"samples": scale.samples, "network": study.lab.network}
    found = {system: _measured(study, system, scale.repeats, "is,fid", **options) for system in SYSTEMS}
    figures = {
        system: {name: _score(draws, name) for name in ("is", "fid", "kid")}
        | {"is_of_as_many": _over(draw["metrics"]["is"]["real"]["drawn"]["value"] for draw in draws)}
        for system, draws in found.items()
    }
    rows = [
        [
            system,
            _cell(row["is"], ".2f"),
            _cell(row["is_of_as_many"], ".2f"),
            _cell(row["fid"], ".2f"),
            _cell(row["kid"], ".4f"),
            *_PUBLISHED.get(system, ("", "")),
        ]
        for system, row in figures.items()
    ]
    real = found["compact"][0]["metrics"]["is"]["real"]
    rows.append(["real photos", "", shown(real["value"]), "", "", "", ""])
    means = f"Each figure is the mean of {scale.repeats} x {scale.repeats} (models x draws), with their deviation."
    notes = [means] * (scale.repeats > 1) + _notes([draw for draws in found.values() for draw in draws], "fid")
    columns = ["Model", "IS", f"IS of {real['samples']:,}", "FID", "KID", "The paper's IS", "The paper's FID"]
    table = Table("Table 1", columns, rows, notes)
    return Result(figures | {"real": {"is": real}}, [table], {})


def _share(rows: Iterable[dict[str, Any]], key: str, above: float) -> str:
    values = [row[key]["value"] for row in rows]
    return f"{sum((value or 0) > above for value in values)} of {len(values)}"


def _mean_iou(repeats: Sequence[dict[str, Any]], labels: Iterable[dict[str, Any]]) -> str:
    found = sum(row["iou"]["value"] is not None for row in labels)
    return f"{_cell(_over(test['iou'] for test in repeats), '.3f')}, of {found} labels" if found else ""


def _detected(study: Coco) -> Result:
    options = {"samples": study.lab.scale.detected, "detector": study.lab.detector}
    found = {system: _measured(study, system, 1, "detector", **options) for system in SYSTEMS}
    tests = {system: [draw["metrics"]["detector"] for draw in draws] for system, draws in found.items()}
    tests = {"real photos": [tests["compact"][0]["real"]], **tests}
    labels = [label for label in TESTED if label in tests["compact"][0]["labels"]]
    figures = {
        system: {
            label: {key: _over(test["labels"][label][key] for test in repeats) for key in ("recall", "iou")}
            for label in labels
        }
        for system, repeats in tests.items()
    }
    boxed = ("real photos", *WITH_BOXES)
    rows = [
        [
            system,
            _cell(_over(test["recall"] for test in tests[system]), ".3f"),
            _share(row.values(), "recall", 0.1),
            _mean_iou(tests[system], row.values()),
            *(_share(row.values(), "iou", least) if system in boxed else "" for least in (0.3, 0.5)),
        ]
        for system, row in figures.items()
    ]
    columns = ["Model", "Mean recall", "Labels with recall > 0.1", "Mean IoU", "With IoU > 0.3", "With IoU > 0.5"]
    notes = _notes([draw for draws in found.values() for draw in draws], "detector")
    tables = [Table("The detector test", columns, rows, [*notes, "Every row has a photo's three largest boxes."])]
    counts = {label: f"{tests['real photos'][0]['labels'][label]['images']:,}" for label in labels}
    for key, title, systems in (("recall", "Table 4: recall", figures), ("iou", "Table 4: IoU", boxed)):
        cells = [
            [label, counts[label], f"{getattr(TESTED[label], key):.3f}"]
            + [_cell(figures[system][label][key], ".3f") for system in systems]
            for label in labels
        ]
        tables.append(Table(title, ["Label", "Captions", "The paper's real photos", *systems], cells))
    points = {
        system: [(row["recall"]["value"] or 0, row["iou"]["value"] or 0) for row in figures[system].values()]
        for system in figures
    }
    caption = "Figure 11: a point for each label. One that has no IoU, as without boxes, lies on the axis."
    return Result(figures, tables, {"chart": Figure(caption, chart(points, "Recall", "IoU", False))})


def _has_network(study: Coco) -> None:
    load_network(study.lab.network, study.lab.hardware)


def _has_detector(study: Coco) -> None:
    CocoDetector(study.lab.detector or DETECTOR, study.lab.hardware)


def _first(systems: Sequence[str]) -> Callable[[Coco], list[Plan]]:
    return lambda study: list(map(study.plan, systems))


EXPERIMENTS: dict[str, Experiment[Coco]] = {
    "coco-samples": Experiment("Samples on COCO", _first(SYSTEMS), coco.samples),
    "coco-pathways": Experiment("Pathways switched off", _first(WITH_BOXES), coco.pathways),
    "coco-boxes": Experiment("Moved boxes", _first(WITH_BOXES), coco.moved_boxes),
    "coco-scores": Experiment("Inception Score and FID", _all_plans, _scores, _has_network),
    "coco-detector": Experiment("The detector test", _all_plans, _detected, _has_detector),
}
