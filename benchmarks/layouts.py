"""Invented layouts against held-out real ones: `python -m benchmarks.layouts DATA...`.

No network is trained. Real layouts are cut to the canvas of `compact`, as in training. The training split is scored
too, to show how far one real sample lies from another.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import wasserstein_distance

import whatwhere
from whatwhere.corners import intersection_over_union
from whatwhere.data.dataset import Dataset
from whatwhere.data.feeding.batches import Feed
from whatwhere.data.holdout import select, with_splits
from whatwhere.data.spec import DataSpec
from whatwhere.models.layouts.boxes import closeness, describe, sides, touching
from whatwhere.models.layouts.dice import Dice, Floats, Ints
from whatwhere.models.layouts.fitting import fit_layouts
from whatwhere.models.layouts.fitting.examples import examples_of
from whatwhere.models.layouts.planner import Planner

INVENTED, COMPARED = 2000, 100
Layouts = list[tuple[Ints, Floats]]


def real(data: Dataset, spec: DataSpec) -> Layouts:
    known = Dataset(s for s in data if all(obj.label in spec.labels for obj in s.scene.objects))
    _, totals, _, labels, boxes = examples_of(known, spec, Feed(spec.size, 1), np.random.default_rng(1), None)
    ends = totals.cumsum()[:-1]
    return list(zip(np.split(labels, ends), np.split(boxes, ends, axis=1), strict=True))


def invented(planner: Planner, spec: DataSpec) -> tuple[Layouts, float]:
    """With the milliseconds of CPU time for each."""
    began = time.process_time()
    scenes = [planner.invent(Dice(seed)) for seed in range(INVENTED)]
    spent, layouts = time.process_time() - began, []
    for objects in scenes:
        corners = np.array([obj.box for obj in objects]).T.reshape(2, 2, -1).cumsum(0).reshape(4, -1)
        layouts.append((np.array([spec.labels.index(str(obj.label)) for obj in objects], np.int64), corners))
    return layouts, 1000 * spent / INVENTED


def uniform(training: Layouts, spec: DataSpec) -> Layouts:
    """Count, label, width, height and place: independent, and each uniform over the training split's range."""
    rng, counts, layouts = np.random.default_rng(0), [len(labels) for labels, _ in training], []
    least, most = np.quantile(sides(joined(training)[1]), [0.05, 0.95], axis=1)
    for count in rng.integers(min(counts), max(counts) + 1, INVENTED):
        extent = rng.uniform(least, most, (count, 2)).T
        start = rng.random((2, count)) * (1 - extent)
        layouts.append((rng.integers(len(spec.labels), size=count), np.concatenate([start, start + extent])))
    return layouts


def joined(layouts: Layouts) -> tuple[Ints, Floats]:
    return np.concatenate([labels for labels, _ in layouts]), np.concatenate([boxes for _, boxes in layouts], axis=1)


def variation(one: Floats, other: Floats) -> float:
    return float(np.abs(one / one.sum() - other / other.sum()).sum() / 2)


def by_label(one: Layouts, other: Layouts, rows: slice) -> float:
    """The Wasserstein distance in some rows of centre x, centre y, log size and log aspect, averaged over objects."""
    (labels, facts), (other_labels, other_facts) = (
        (names, np.concatenate([(boxes[:2] + boxes[2:]) / 2, describe(boxes)[2:]])[rows])
        for names, boxes in (joined(one), joined(other))
    )
    shared = np.intersect1d(labels, other_labels)
    distances = [
        np.mean(list(map(wasserstein_distance, facts[:, labels == n], other_facts[:, other_labels == n], strict=True)))
        for n in shared
    ]
    return float(np.average(distances, weights=np.bincount(other_labels)[shared]))


def overlapped(layouts: Layouts) -> float:
    """The share of objects that have over 30% of the smaller box in common with another."""
    close = (closeness(boxes[:, None], boxes[:, :, None]) - np.eye(len(labels)) for labels, boxes in layouts)
    return float(np.concatenate([(matrix > 0.3).any(1) for matrix in close]).mean())


def nearest(layouts: Layouts, training: Layouts) -> float:
    """The median, over layouts, of the best match in training: the mean IoU of objects that are paired by label."""

    def match(one: tuple[Ints, Floats], other: tuple[Ints, Floats]) -> float:
        scores = intersection_over_union(one[1][:, :, None], other[1][:, None]) * (one[0][:, None] == other[0])
        return float(scores[linear_sum_assignment(scores, maximize=True)].sum() / max(scores.shape))

    some = [layout for layout in layouts if len(layout[0])][:COMPARED]
    return float(np.median([max(match(layout, other) for other in training) for layout in some]))


def scores(layouts: Layouts, held_out: Layouts, training: Layouts, labels: int) -> list[str]:
    counts = [np.array([np.bincount(names, minlength=labels) for names, _ in some]) for some in (layouts, held_out)]
    pairs = [np.triu(np.sign(some).T @ np.sign(some), 1) + np.diag((some > 1).sum(0)) for some in counts]
    return [
        f"{wasserstein_distance(*(some.sum(1) for some in counts)):.2f}",
        f"{variation(*(some.sum(0) for some in counts)):.2f}",
        f"{variation(*pairs):.2f}",
        f"{by_label(layouts, held_out, slice(2, 4)):.3f}",
        f"{by_label(layouts, held_out, slice(0, 2)):.3f}",
        *plain(layouts, training),
    ]


def plain(layouts: Layouts, training: Layouts) -> list[str]:
    match = "" if layouts is training else f"{nearest(layouts, training):.2f}"
    return [f"{overlapped(layouts):.0%}", f"{touching(joined(layouts)[1]).any(0).mean():.0%}", match]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path)
    columns = ["Data", "Layouts", "Count", "Labels", "Pairs", "Size", "Place", "Overlapping", "Cut off", "Nearest"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    costs = []
    for folder in parser.parse_args().data:
        data = with_splits(whatwhere.read_dataset(folder))
        spec, began = DataSpec.of(split := select(data, "train")), time.process_time()
        tables = fit_layouts(split, spec, Feed(spec.size, 1))
        seconds, kilobytes = time.process_time() - began, len(tables.model_dump_json()) / 1000
        made, milliseconds = invented(Planner(tables, spec, 5000), spec)
        training, held_out = real(split, spec), real(select(data, "val", "test"), spec)
        rows = [[f"`{folder.name}`", f"{len(held_out):,} held out", *[""] * 5, *plain(held_out, training)]]
        others = {f"{len(training):,} training": training, "**Invented**": made, "Uniform": uniform(training, spec)}
        rows += [["", name, *scores(some, held_out, training, len(spec.labels))] for name, some in others.items()]
        print("\n".join(f"| {' | '.join(row)} |" for row in rows), flush=True)
        objects = len(joined(made)[0]) / INVENTED
        costs.append(
            f"| `{folder.name}` | {seconds:.1f} s | {kilobytes:.0f} kB | {milliseconds:.2f} ms | {objects:.1f} |"
        )
    print("\n| Data | Fitting | Tables | A scene | Its objects |\n|---|---|---|---|---|", *costs, sep="\n")


if __name__ == "__main__":
    main()
