"""A report as text for a terminal. It stays short, however many labels and problems there are."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len, set_cell_size

from whatwhere.checking.measures import plural
from whatwhere.data.dataset import Problem, printable
from whatwhere.data.spec import SMALL

if TYPE_CHECKING:
    from whatwhere.checking.report import Report

_MOST_LABELS, _RAREST = 20, 5
_MOST_PROBLEMS, _LEAST_OF_A_KIND = 20, 2
_LONGEST_LABEL = 28
_BAR = 16


def describe(report: Report, everything: bool) -> str:
    """Counts, labels, warnings and problems, in that order."""
    warnings = ["Warnings", *(f"  {finding.message}" for finding in report.warnings)] if report.warnings else []
    sections = (list(_counts(report)), _labels(report, everything), warnings, list(_problems(report, everything)))
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines)


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column is set to the left, and the others to the right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(["", set_cell_size(name, widths[0]), *map(str.rjust, cells, widths[1:], strict=True)]).rstrip()
        for name, *cells in rows
    ]


def _counts(report: Report) -> Iterator[str]:
    counts = {"image": report.images, "object": report.objects, "label": len(report.labels)}
    extras = {"keypoint name": len(report.data.keypoints), "caption": report.captions}
    counts |= {noun: count for noun, count in extras.items() if count}
    yield f"{report.data.name}: {', '.join(plural(count, noun) for noun, count in counts.items())}"
    yield ""
    rows = [[name, *(f"{count:,}" for count in split.values())] for name, split in report.splits.items()]
    yield from _table([["split", "images", "objects", "backgrounds"], *rows])
    if not report.own_split and len(rows) > 1:
        yield "  The data is not split, so training will hold out these val images."


def _labels(report: Report, everything: bool) -> list[str]:
    if not (facts := list(report.by_label.items())):
        return []
    hidden = 0 if everything or len(facts) <= _MOST_LABELS + 1 else len(facts) - _MOST_LABELS
    first = _MOST_LABELS - _RAREST if hidden else len(facts)
    splits = list(report.splits) if len(report.splits) > 1 else []
    rows, bars = [["label", "objects", *splits, "median px", f"under {SMALL} px"]], [""]
    for label, fact in facts[:first] + facts[first + hidden :]:
        name = printable(label)
        if cell_len(name) > _LONGEST_LABEL and not everything:
            name = f"{set_cell_size(name, _LONGEST_LABEL - 3)}..."
        counts = (fact.objects, *(fact.splits[split] for split in splits))
        rows.append([name, *(f"{count:,}" for count in counts), f"{fact.median_side:.0f}", f"{fact.small:,}"])
        bars.append("#" * round(_BAR * fact.objects / facts[0][1].objects))
    lines = [f"{line}  {bar}".rstrip() for line, bar in zip(_table(rows), bars, strict=True)]
    if hidden:
        lines.insert(first + 1, f"  ... {hidden:,} more labels, which --all lists")
    sides = {name: f"{side:.0f}" if side >= 1 else f"{side:.1f}" for name, side in report.box_sides.items()}
    return [
        *lines,
        f"  Shorter side of a box at the training size of {report.size[0]}x{report.size[1]}: "
        f"{sides['min']} to {sides['max']} px, median {sides['median']}.",
    ]


def _problems(report: Report, everything: bool) -> Iterator[str]:
    if not (problems := report.problems):
        yield "No problems in the files."
        return
    kinds: dict[str, list[Problem]] = defaultdict(list)
    for problem in problems:
        kinds[problem.kind].append(problem)
    few = everything or len(problems) <= _MOST_PROBLEMS
    shown = len(problems) if few else max(_LEAST_OF_A_KIND, min(5, _MOST_PROBLEMS // len(kinds)))
    here = os.path.join(os.getcwd(), "")  # noqa: PTH109, PTH118 (a path would lose the final separator)
    yield plural(len(problems), "problem")
    for kind, alike in kinds.items():
        yield f"  {kind}: {len(alike):,}"
        for problem in alike[:shown]:
            line = "" if problem.line is None else f":{problem.line}"
            detail = problem.detail.replace(here, "") if len(here) > 1 else problem.detail
            yield f"    {str(problem.path).removeprefix(here if len(here) > 1 else '')}{line}  {detail}".rstrip()
        if len(alike) > shown:
            yield f"    ... {len(alike) - shown:,} more, which --all and --json list"
