"""Label Studio's JSON and JSON-MIN exports: a list of tasks, with shapes in percent of the image."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from whatwhere.data.dataset import Problem
from whatwhere.data.formats.line_numbers import key_lines
from whatwhere.data.formats.outlines import Drawing, Mark, corners_of_turned, turned
from whatwhere.data.reading.folder import Folder, fold, malformed, parts_of, stem_of
from whatwhere.data.reading.records import (
    PIXELS_FROM,
    Corners,
    RawBox,
    Record,
    corners_around,
    flat_points,
    number,
    text,
)
from whatwhere.data.reading.splits import split_named
from whatwhere.errors import WhatwhereError

_UPLOAD = re.compile(r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}-|^[0-9a-f]{8}-")
_MASKS = {"rle", "brushlabels", "bitmasklabels"}
_OUTLINES = {"x", "points", "vertices", *_MASKS}

_Fields = dict[str, Any]


class _Annotation(NamedTuple):
    """What one person submitted for a task."""

    regions: list[_Fields]
    """Each has its value's fields and its result's together, as in JSON-MIN."""
    rank: tuple[bool, str]
    """The greatest is used: the ground truth, else the latest."""


def recognises(document: Any) -> bool:
    """Whether parsed JSON is a task or a list of them."""
    return any(isinstance(task, dict) and (_is_full(task) or _is_minimal(task)) for task in _listed(document))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _objects(value: Any) -> list[_Fields]:
    return [entry for entry in _listed(value) if isinstance(entry, dict)]


def _is_full(task: _Fields) -> bool:
    return isinstance(task.get("data"), dict) and bool(task.keys() & {"annotations", "completions", "predictions"})


def _is_minimal(task: _Fields) -> bool:
    return {"annotation_id", "annotator"} <= task.keys() or any(
        "original_width" in region or "rectanglelabels" in region or "polygonlabels" in region
        for value in task.values()
        for region in _objects(value)
    )


def records(folder: Folder, path: Path, document: Any) -> Iterator[Record]:
    """A record for each task."""
    tasks = _listed(document)
    lines = key_lines(path, "data" if any(map(_is_full, _objects(tasks))) else "annotation_id", len(tasks))
    # JSON-MIN has a row for each annotation, so a task may come several times.
    by_image: dict[str, list[tuple[_Fields, int | None]]] = defaultdict(list)
    for index, (task, line) in enumerate(zip(tasks, lines, strict=True)):
        if not isinstance(task, dict):
            raise malformed(path, f"is not a Label Studio export: task {index} must be an object")
        if address := _address(task["data"] if _is_full(task) else task):
            by_image[address].append((task, line))
        else:
            folder.problems.append(Problem("task without an image", path, f"task {task.get('id', index)}", line))
    uploads = defaultdict(set)
    for image in folder.images if by_image else ():
        uploads[_as_uploaded(image[-1])].add(image[-1])
    for address, rows in by_image.items():
        task, line = rows[0]
        split = split_named(text((task["data"] if _is_full(task) else task).get("split")))
        record = Record(path, _names(address, uploads), fractions=True, split=split, line=line, drawn=True)
        _fill(record, [task for task, _ in rows], folder.problems)
        yield record


def _address(data: _Fields) -> str:
    """The project chooses the key of the image."""
    texts = [value for value in data.values() if isinstance(value, str) and parts_of(_path(value))]
    named = [value for value in texts if stem_of(_path(value)) != fold(_path(value))]
    usual = [data[key] for key in ("image", "img", "image_url", "url") if data.get(key) in texts]
    return next(iter([value for value in usual if value in named] + named + usual), "")


def _path(address: str) -> str:
    """The path in an address of an upload, a local file or a bucket. Nothing is ever fetched."""
    if local := re.search(r"/local-files/?\?d=([^&]*)", address):
        return unquote(local[1])
    return unquote(re.sub(r"^\w+://[^/]*/|\?.*", "", address))


def _as_uploaded(name: str) -> str:
    """An upload has underscores for spaces, and loses other punctuation."""
    return re.sub(r"[^-\w.]", "", stem_of(name).replace(" ", "_"))


def _names(address: str, uploads: dict[str, set[str]]) -> tuple[str, ...]:
    path = _path(address)
    original = _UPLOAD.sub("", parts_of(path)[-1])
    names = [path, address]
    if "/upload/" in f"/{path}" or original != parts_of(path)[-1]:
        namesakes = uploads.get(_as_uploaded(original), set())
        names += [original, *(namesakes if len(namesakes) == 1 else ())]
    return tuple(dict.fromkeys(names))


def _annotations(task: _Fields) -> Iterator[_Annotation]:
    """Those that were submitted. Predictions and drafts are not labels."""
    full = _is_full(task)
    for entry in _objects(task.get("annotations") or task.get("completions")) if full else [task]:
        if entry.get("was_cancelled") or entry.get("skipped") or entry.get("annotation_id", 0) in (None, ""):
            continue
        if full:
            results = [result for result in _objects(entry.get("result")) if isinstance(result.get("value"), dict)]
            regions = [result | result["value"] for result in results]
        else:
            regions = [region for value in task.values() for region in _objects(value)]
        yield _Annotation(regions, (bool(entry.get("ground_truth")), text(entry.get("updated_at"))))


def _fill(record: Record, tasks: list[_Fields], problems: list[Problem]) -> None:
    """Give a record the objects of its task."""
    task = tasks[0]
    place = f"task {task['id']}, {record.names[0]}" if "id" in task else record.names[0]

    def report(kind: str, detail: str = "") -> None:
        problems.append(Problem(kind, record.source, place + detail, record.line))

    if not (annotations := [annotation for task in tasks for annotation in _annotations(task)]):
        if any(task.get(key) for key in ("annotations", "completions", "predictions", "drafts", "was_cancelled")):
            record.unknown = True
            return report("task that is cancelled or only predicted, left out")
        record.boxes = []
        return report("task without an annotation, kept as a background")
    best = max(reversed(annotations), key=lambda annotation: annotation.rank)
    if len(annotations) > 1:
        report("task with several annotations", f": used the {'ground truth' if best.rank[0] else 'latest'}")
    regions: dict[str, _Fields] = {}  # With `Rectangle` and `Labels` as separate tags, two results share an id.
    for index, region in enumerate(region for region in best.regions if region.keys() & _OUTLINES):
        key = text(region.get("id")) or str(index)
        regions[key] = regions.get(key, {}) | region
    drawing = Drawing(record.source, record.names[0], problems)
    for key, region in regions.items():
        record.size = number(region.get("original_width")), number(region.get("original_height"))
        label, where = _label(region), f"region {key}, {place}"
        if region.keys() & _MASKS:
            report("brush mask, not read", f", {label}")
        elif region.keys() & {"height", "radiusX", "points", "vertices"}:
            corners = _corners(region, record.size[0] / record.size[1] if record.size[1] else math.nan)
            if PIXELS_FROM < max(corners[2] - corners[0], corners[3] - corners[1]) < math.inf and not _turn(region):
                raise WhatwhereError(
                    f"{record.source}: {where} looks like pixels, but Label Studio's coordinates are percent of the "
                    "image, from 0 to 100. Divide them by the image's width and height, and multiply by 100."
                )
            drawing.add_box(RawBox(label, corners, record.line, where), key)
        else:
            x, y = (number(region.get(axis)) / 100 for axis in "xy")
            drawing.add_mark(Mark(label, x, y, True, record.line, where), text(region.get("parentID")) or None)
    boxes = drawing.objects()
    record.unknown = bool(regions) and not boxes
    record.boxes = None if record.unknown else boxes


def _label(region: _Fields) -> str:
    labels = (label for key, value in region.items() if key.endswith("labels") for label in _listed(value))
    return text(next(labels, ""))


def _turn(region: _Fields) -> float:
    return number(region.get("rotation") or 0)


def _corners(region: _Fields, aspect: float) -> Corners:
    """In fractions. A rectangle turns about its first corner, and an ellipse about its centre."""
    if "points" in region:
        return corners_around([value / 100 for value in flat_points(region["points"])])
    if "vertices" in region:
        return corners_around([number(at.get(axis)) / 100 for at in _objects(region["vertices"]) for axis in "xy"])
    ellipse, degrees = "radiusX" in region, _turn(region)
    keys = "x", "y", *(("radiusX", "radiusY") if ellipse else ("width", "height"))
    x, y, width, height = (number(region.get(key)) / 100 for key in keys)
    if not degrees and not ellipse:
        return x, y, x + width, y + height
    aspect = (aspect or math.nan) if degrees else 1  # Angles hold only where both axes have one unit.
    reach = (width * aspect, height) if ellipse else (width * aspect / 2, height / 2)
    across, down = (0, 0) if ellipse else turned(*reach, degrees)
    x0, y0, x1, y1 = corners_of_turned(x * aspect + across, y + down, reach, degrees, ellipse)
    return x0 / aspect, y0, x1 / aspect, y1
