"""The metrics as tables, for the terminal and the report."""

from collections.abc import Iterator, Mapping
from typing import Any

from whatwhere.evaluation.papers.coco_labels import TESTED
from whatwhere.tables import Table, shown, spread

Metric = Mapping[str, Any]

_TITLES = {
    "is": "IS",
    "fid": "FID",
    "kid": "KID",
    "detector": "Detector test",
    "soa": "SOA",
    "r_precision": "R-precision",
}
_FORMS = {"is": ".2f", "fid": ".2f", "kid": ".4f", "r_precision": ".1%"}
_SOA = {
    "soa_c": ("SOA-C", ".1%"),
    "soa_i": ("SOA-I", ".1%"),
    "soa_c_top": ("SOA-C, the commoner half", ".1%"),
    "soa_c_bottom": ("SOA-C, the rarer half", ".1%"),
    "iou_c": ("SOA-C, IoU", ".3f"),
    "iou_i": ("SOA-I, IoU", ".3f"),
}


def method(metric: Metric) -> str:
    """A few sentences on how a metric was measured, and whether published figures can stand beside it."""
    against = f" against {metric['real_samples']:,} real" if "real_samples" in metric else ""
    verdict = "Comparable with published figures on COCO"
    if not metric["comparable"]:
        verdict = f"Not comparable with published figures: {'; '.join(metric['why_not'])}"
    return f"{metric['samples']:,} pictures{against}, {metric['resizing']}, seen by {metric['network']}. {verdict}."


def _rows(name: str, metric: Metric) -> Iterator[list[str]]:
    real = metric.get("real")
    if name == "detector":
        for key, title in (("recall", "Detector test, mean recall"), ("iou", "Detector test, mean IoU")):
            yield [title, shown(metric[key], ".3f"), shown(metric["real"][key], ".3f")]
    elif name == "soa":
        yield from ([title, shown(metric[key], form), ""] for key, (title, form) in _SOA.items())
    elif name == "is" and real and real["samples"] != metric["samples"]:
        yield ["IS", spread(metric["value"], metric["sd"], _FORMS[name]), ""]
        both = (spread(side["value"], side["sd"], _FORMS[name]) for side in (real["drawn"], real))
        yield [f"IS, of {real['samples']:,} pictures each", *both]
    else:
        yield [_TITLES[name], *(spread(m["value"], m.get("sd"), _FORMS[name]) if m else "" for m in (metric, real))]


def label_cells(row: Metric | None) -> list[str]:
    return [f"{row['images']:,}", shown(row["recall"], ".3f"), shown(row["iou"], ".3f")] if row else ["0", "", ""]


def tables(metrics: Mapping[str, Metric]) -> list[Table]:
    methods: dict[str, list[str]] = {}
    for name, metric in metrics.items():
        methods.setdefault(method(metric), []).append(_TITLES[name])
    notes = [metric["missing"] for metric in metrics.values() if metric.get("missing")]
    notes += [f"{' and '.join(titles)}: {text}" for text, titles in methods.items()]
    rows = [row for name, metric in metrics.items() for row in _rows(name, metric)]
    found = [Table("Metrics", ["Metric", "Drawn", "Real"], rows, notes)]
    if test := metrics.get("detector"):
        drawn, real = test["labels"], test["real"]["labels"]
        rows = [
            [name, *label_cells(drawn.get(name)), *label_cells(real.get(name)), f"{row.recall:.3f}", f"{row.iou:.3f}"]
            for name, row in TESTED.items()
            if name in drawn or name in real
        ]
        columns = ["Label", "Drawn", "Recall", "IoU", "Real", "Recall", "IoU", "Paper's recall", "Paper's IoU"]
        note = "The paper's columns are those of Hinz et al.'s Table 4 for YOLOv3 on the real photos of val2014."
        found.append(Table("The detector test, by label", columns, rows, [note]))
    if accuracy := metrics.get("soa"):
        rows = [[name, *label_cells(row)] for name, row in accuracy["labels"].items()]
        found.append(Table("SOA, by label", ["Label", "Pictures", "Recall", "IoU"], rows))
    return found
