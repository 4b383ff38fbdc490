"""What the formats with keypoints have in common."""

import math
from collections.abc import Iterable, Sequence

from whatwhere.data.reading.records import Corners, Points, corners_around

COCO_PARTS = (
    "nose",
    *(
        f"{side}_{part}"
        for part in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        for side in ("left", "right")
    ),
)

_MARGIN = 0.1  # Joints lie inside the body, so a box needs this share of its longer side added all round.

Joint = Sequence[float]
"""x, y and a visibility flag."""


def numbered(count: int) -> tuple[str, ...]:
    """The names of parts that the data does not name."""
    return tuple(map(str, range(count)))


def least_visible(flags: Iterable[float]) -> float:
    """The least flag that means visible. Where any is 2, 1 means occluded; else flags are yes or no, or confidences."""
    return 2 if 2 in flags else 0.5


def located(joint: Joint) -> bool:
    """Whether a joint has a place. Formats write a missing one as 0, 0 or with a negative number."""
    x, y = joint[:2]
    return 0 <= x < math.inf and 0 <= y < math.inf and x + y > 0


def points_of(names: Iterable[str], joints: Iterable[Joint], least: float = 1) -> Points:
    """Each named joint's place, if its flag is at least `least`."""
    return tuple(
        (name, (joint[0], joint[1]) if joint[2] >= least and located(joint) else None)
        for name, joint in zip(names, joints, strict=False)
    )


def corners_of_joints(joints: Iterable[Joint]) -> Corners:
    """The box of a body, from all its joints that have a place, occluded ones too. NaN if fewer than two have."""
    x0, y0, x1, y1 = corners_around([value for joint in joints if located(joint) for value in joint[:2]])
    margin = _MARGIN * max(x1 - x0, y1 - y0)
    return x0 - margin, y0 - margin, x1 + margin, y1 + margin
