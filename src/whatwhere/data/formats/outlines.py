"""From the shapes that people draw in a labelling tool to objects: upright boxes, some with keypoints."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from whatwhere.data.dataset import Problem
from whatwhere.data.formats.poses import corners_of_joints
from whatwhere.data.reading.boxes import refuse_crowded
from whatwhere.data.reading.records import UNNAMED, Corners, RawBox, Record, corners_around


class Mark(NamedTuple):
    """A named point."""

    name: str
    x: float
    y: float
    visible: bool = True
    line: int | None = None
    place: str = ""


class Drawing:
    """Gathers the shapes on one image. A group is the tool's id for shapes that belong together, or `None`."""

    def __init__(self, source: Path, image: str, problems: list[Problem]) -> None:
        self._source, self._image, self._problems = source, image, problems
        self._boxes: list[RawBox] = []
        self._groups: dict[str, dict[str, int]] = defaultdict(dict)
        """The place in `_boxes` of each label of each group."""
        self._marks: dict[str | None, list[Mark]] = defaultdict(list)

    def add_box(self, box: RawBox, group: str | None = None) -> None:
        """Shapes of one group and label are the pieces of one object."""
        index = len(self._boxes)
        if group is not None and math.isfinite(sum(box.corners)):
            index = self._groups[group].setdefault(box.label, index)
        if index == len(self._boxes):
            self._boxes.append(box)
        else:
            first = self._boxes[index]
            corners = corners_around([*first.corners, *box.corners])
            self._boxes[index] = first._replace(corners=corners, points=first.points or box.points)

    def add_mark(self, mark: Mark, group: str | None = None) -> None:
        self._marks[group].append(mark)

    def objects(self) -> list[RawBox]:
        """A point is a keypoint of its group's largest box, else of the only box around it. Others are reported."""
        refuse_crowded(self._source, self._image, len(self._boxes))
        boxes = list(self._boxes)
        owned: dict[int | None, list[Mark]] = defaultdict(list)
        for group, marks in self._marks.items():
            if group is not None and group in self._groups:
                owned[max(self._groups[group].values(), key=lambda index: _area(boxes[index].corners))] += marks
            elif (group is not None or not self._boxes) and 1 < len(marks) == len({mark.name for mark in marks}):
                owned[len(boxes)] += marks
                corners = corners_of_joints((mark.x, mark.y) for mark in marks)
                boxes.append(RawBox(UNNAMED, corners, marks[0].line, marks[0].place))
            else:
                for mark in marks:
                    owned[self._around(mark)].append(mark)
        self._report("point that belongs to no one box", owned.pop(None, []))
        for index, marks in owned.items():
            assert index is not None
            counts = Counter([*(mark.name for mark in marks), *(name for name, _ in boxes[index].points)])
            sound = {name for name, count in counts.items() if count == 1 and name.strip()}
            self._report("point without a name of its own in its box", (m for m in marks if m.name not in sound))
            points = tuple((m.name, (m.x, m.y) if m.visible else None) for m in marks if m.name in sound)
            boxes[index] = boxes[index]._replace(points=boxes[index].points + points)
        return boxes

    def _around(self, mark: Mark) -> int | None:
        found = None
        for index, box in enumerate(self._boxes):
            x0, y0, x1, y1 = box.corners
            if (mark.x - x0) * (mark.x - x1) <= 0 and (mark.y - y0) * (mark.y - y1) <= 0:
                if found is not None:
                    return None
                found = index
        return found

    def _report(self, kind: str, marks: Iterable[Mark]) -> None:
        self._problems += [Problem(kind, self._source, f"{mark.name}, {mark.place}", mark.line) for mark in marks]


def _area(corners: Corners) -> float:
    return abs((corners[2] - corners[0]) * (corners[3] - corners[1]))


def turned(x: float, y: float, degrees: float) -> tuple[float, float]:
    """An offset, turned clockwise as seen in an image."""
    angle = math.radians(degrees % 360)  # Infinity becomes NaN, which has a cosine.
    return x * math.cos(angle) - y * math.sin(angle), x * math.sin(angle) + y * math.cos(angle)


def corners_of_turned(x: float, y: float, reach: Sequence[float], degrees: float, ellipse: bool = False) -> Corners:
    """The upright box of a rectangle or an ellipse with this centre, half width and half height."""
    axes = turned(reach[0], 0, degrees), turned(0, reach[1], degrees)
    across, down = (math.hypot(a, b) if ellipse else abs(a) + abs(b) for a, b in zip(*axes, strict=True))
    return x - across, y - down, x + across, y + down


def complete_parts(records: Iterable[Record]) -> None:
    """Give each posed object all the parts that any object of its label has, with those that it lacks hidden."""
    posed = [record for record in records if record.drawn and any(box.points for box in record.boxes or ())]
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for box in (box for record in posed for box in record.boxes or ()):
        names[box.label] |= dict.fromkeys(name for name, _ in box.points)
    for record in posed:
        record.boxes = [
            box._replace(points=tuple((names[box.label] | dict(box.points)).items())) if box.points else box
            for box in record.boxes or ()
        ]
