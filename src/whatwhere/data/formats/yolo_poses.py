"""The keypoints of YOLO's pose rows, and what `data.yaml` says about them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from whatwhere.data.dataset import Problem
from whatwhere.data.formats.poses import COCO_PARTS, least_visible, numbered, points_of
from whatwhere.data.formats.yolo_rows import BOX, Row, has_flags
from whatwhere.data.keypoints import mirror_order
from whatwhere.data.reading.folder import malformed
from whatwhere.data.reading.records import PIXELS_FROM, Points, in_pixels, number

_ANY_CLASS = ""
_COCO_FLIPS = mirror_order(COCO_PARTS)


@dataclass(frozen=True, eq=False)
class Skeleton:
    """`kpt_shape`, `kpt_names` and `flip_idx`."""

    count: int = 0
    step: int = 3
    """The numbers for each keypoint: x and y, and perhaps a flag."""
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By the class's number or name."""
    flips: Sequence[int] = ()


UNSTATED = Skeleton()
"""That of all label files that no YAML speaks for."""


def read_skeleton(path: Path, document: Mapping[str, Any]) -> Skeleton:
    """What a parsed `data.yaml` states."""
    shape, names, flips = (document.get(key) or [] for key in ("kpt_shape", "kpt_names", "flip_idx"))
    names = names if isinstance(names, dict) else {_ANY_CLASS: names}
    count, step = 0, 3
    if shape:
        sizes = [number(size) for size in shape] if isinstance(shape, list) else []
        if len(sizes) != 2 or not (sizes[0].is_integer() and sizes[0] > 0 and sizes[1] in (2, 3)):
            raise malformed(path, "needs 'kpt_shape' to be the number of keypoints and then 2 or 3, such as [17, 3]")
        count, step = map(int, sizes)
    for parts in names.values():
        named = isinstance(parts, list) and all(isinstance(part, str) and part.strip() for part in parts)
        if not named or len(set(parts)) < len(parts) or 0 < count < len(parts):
            raise malformed(path, "needs 'kpt_names' to list a different name for each keypoint of a class")
    order = [number(index) for index in flips]
    whole = isinstance(flips, list) and count in (0, len(order)) and sorted(order) == list(range(len(order)))
    if flips and not whole:
        raise malformed(path, "needs 'flip_idx' to list each keypoint's number once, counting from 0")
    return Skeleton(count, step, names, [int(index) for index in order])


class Poses:
    """Reads the keypoints of rows. What the skeleton leaves unsaid is judged from all of them together."""

    def __init__(self, skeleton: Skeleton, rows: Sequence[Row]) -> None:
        long = [row.values for row in rows if len(row.values) > BOX]
        if long and not skeleton.count:
            extra = Counter(map(len, long)).most_common(1)[0][0] - 4
            flagged = all(map(has_flags, long)) and any(any(row[6::3]) for row in long)
            step = 3 if flagged or extra % 6 == 3 else 2  # An odd multiple of 3 has confidences for flags.
            skeleton = replace(skeleton, count=extra // step, step=step)
        self._skeleton = skeleton
        self._least = least_visible(flag for row in long for flag in row[6::3]) if skeleton.step == 3 else 1

    def _parts(self, class_id: int, label: str) -> Sequence[str]:
        skeleton = self._skeleton
        stated = next(filter(None, map(skeleton.names.get, (str(class_id), label, _ANY_CLASS))), None)
        human = skeleton.flips == _COCO_FLIPS if skeleton.flips else label.casefold() == "person"
        return stated or (COCO_PARTS if human and skeleton.count == len(COCO_PARTS) else numbered(skeleton.count))

    def points(self, row: Row, label: str | None, problems: list[Problem]) -> Points:
        """The keypoints of a row, in fractions. Pixels are refused."""
        count, step, values = self._skeleton.count, self._skeleton.step, row.values[4:]
        if len(row.values) <= BOX:
            return ()
        if len(values) - count * step not in (0, 1):  # A confidence may follow.
            detail = f"{len(values)} numbers after the box, not {count} x {step}"
            problems.append(Problem("wrong number of keypoints", row.path, detail, row.line))
            return ()
        joints = ((*values[start : start + step], 1) for start in range(0, count * step, step))
        points = points_of(self._parts(row.class_id, label or "person"), joints, self._least)
        visible = [point for _, point in points if point]
        if visible and all(max(point) > PIXELS_FROM for point in visible):
            raise in_pixels(f"{row.path}:{row.line}", visible[0], "YOLO")
        return points

    def mirrored(self, points: Sequence[Points]) -> tuple[tuple[str, str], ...]:
        """The pairs that `flip_idx` makes of these objects' parts."""
        skeletons = dict.fromkeys(tuple(name for name, _ in named) for named in points)
        flips = self._skeleton.flips
        return tuple((names[a], names[b]) for names in skeletons for a, b in enumerate(flips) if a <= b < len(names))
