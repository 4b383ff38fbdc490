"""One image's objects, where several files speak of it."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from whatwhere.corners import intersection_over_union
from whatwhere.data.dataset import Problem
from whatwhere.data.images import ImageInfo
from whatwhere.data.reading.boxes import Labelled, clean_boxes
from whatwhere.data.reading.records import Record

_AGREE = 0.01  # Copies of a box agree within this fraction of the image, as formats round in different ways.
_SAME_OBJECT = 0.5  # The least intersection over union at which two files mean one object.


def merged_objects(path: Path, records: list[Record], image: ImageInfo, problems: list[Problem]) -> list[Labelled]:
    """The objects of the best of the records that give boxes, with the keypoints that the others add."""
    copies = [record for record in records if record.boxes is not None]
    if not copies:
        return []
    best, *others = sorted(copies, key=lambda record: record.partial)
    objects = clean_boxes(best, image, problems)
    for other in others:
        theirs = clean_boxes(other, image, [])
        if other.partial and not best.partial:
            labels = {found.label for found in objects}
            objects, strays = _with_poses(objects, [found for found in theirs if found.label in labels])
            objects += [found for found in theirs if found.label not in labels]
            problems += [Problem("keypoints that fit no box", other.source, f"{s.label}, {path.name}") for s in strays]
        elif _agree(objects, theirs):
            objects, _ = _with_poses(objects, theirs)
        else:
            if not objects:
                best, other, objects = other, best, theirs
            problems.append(Problem("annotations disagree", path, f"used {best.source}, not {other.source}"))
    return objects


def _agree(ours: list[Labelled], theirs: list[Labelled]) -> bool:
    def same(a: Labelled, b: Labelled) -> bool:
        return a.label == b.label and all(abs(p - q) <= _AGREE for p, q in zip(a.box, b.box, strict=True))

    return len(ours) == len(theirs) and all(any(same(a, b) for b in theirs) for a in ours)


def _with_poses(ours: list[Labelled], theirs: list[Labelled]) -> tuple[list[Labelled], list[Labelled]]:
    """Ours, each with the keypoints of its closest counterpart, and those of their posed objects that have none."""
    posed = {j: found for j, found in enumerate(theirs) if found.points}
    if not posed:
        return ours, []
    overlaps = intersection_over_union(_corners(ours)[:, :, None], _corners(theirs)[:, None]).tolist()
    pairs = sorted((-overlaps[i][j], i, j) for j, b in posed.items() for i, a in enumerate(ours) if a.label == b.label)
    partners: dict[int, Labelled] = {}
    for overlap, i, j in pairs:
        if -overlap >= _SAME_OBJECT and i not in partners and j in posed:
            partners[i] = posed.pop(j)
    merged = [a._replace(points=a.points or partners.get(i, a).points) for i, a in enumerate(ours)]
    return merged, list(posed.values())


def _corners(objects: list[Labelled]) -> NDArray[np.float64]:
    return np.array([found.box for found in objects], np.float64).reshape(-1, 2, 2).cumsum(1).reshape(-1, 4).T
