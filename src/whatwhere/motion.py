"""The geometry of movement: an object between two key scenes, and a filled-in pose from one key scene to the next."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from whatwhere.data.keypoints import LEAST_SIDE, clipped_box, shown
from whatwhere.scene import Point, SceneObject

_NEW_POSE = 0.3  # Given parts that shift this far against each other, in object sizes, ask for a new pose.
_MOST_SCALING = 4  # Given parts that spread or gather by more than this factor are not the same pose at another size.
_ROUNDING = 1e-9

Numbers = NDArray[np.float64]


def _mix(start: Numbers, end: Numbers, share: float | Numbers) -> Numbers:
    return start + (end - start) * share


def between(near: SceneObject, far: SceneObject, share: float) -> SceneObject:
    """`near`, moved `share` of the way to `far`. Both are complete. A part that `far` hides moves with the box."""
    if share == 0:
        return near
    start = np.array(near.box)
    box = _mix(start, np.array(far.box), share)

    def moved(name: str, point: Point) -> Point:
        goal = (far.keypoints or {})[name]
        if goal is None:
            x, y = (box[:2] + (point - start[:2]) * box[2:] / start[2:]).tolist()
        else:
            x, y = _mix(np.array(point), np.array(goal), share).tolist()
        return x, y

    keypoints = near.keypoints and {name: point and moved(name, point) for name, point in near.keypoints.items()}
    return near.model_copy(update={"box": tuple(box.tolist()), "keypoints": keypoints})


def in_view(obj: SceneObject) -> SceneObject:
    """`obj` with its box clipped to the image, and without the parts that have left it."""
    corner, extent = np.reshape(obj.box or (), (2, 2))
    if corner.min() < 0 or (corner + extent).max() > 1 + _ROUNDING or extent.min() <= 0:
        obj = obj.model_copy(update={"box": clipped_box(np.array([corner, corner + extent]))})
    return obj.model_copy(
        update={"keypoints": obj.keypoints and {name: shown(at) for name, at in obj.keypoints.items()}}
    )


def _places(obj: SceneObject, parts: list[str]) -> Numbers:
    return np.array([(obj.keypoints or {}).get(name) or (np.nan, np.nan) for name in parts])


def _placed(points: Numbers) -> NDArray[np.bool_]:
    return np.isfinite(points[:, 0])


class HeldPose(NamedTuple):
    """An object's pose as it is handed from key scene to key scene.

    A model's completion can jump to another pose, or hide other parts, at the least change in what is given. So the
    pose is carried along with the given box and parts, and yields to the model's only as far as those change shape.
    """

    parts: list[str]
    corners: Numbers
    """Of the box. Like `points`, they may lie outside the image, so that an object recovers from touching the edge."""
    points: Numbers
    """NaN for a part that has never been visible."""
    support: Numbers
    """For each part, from 0 to 1: how much the recent completions agree that it is visible."""
    visible: NDArray[np.bool_]

    @classmethod
    def of(cls, completed: SceneObject, parts: list[str]) -> Self:
        box, points = np.array(completed.box), _places(completed, parts)
        return cls(
            parts, np.array([box[:2], box[:2] + box[2:]]), points, _placed(points).astype(float), _placed(points)
        )

    def _carried(self, corners: Numbers | None, pins: Numbers) -> tuple[Numbers, Numbers, float]:
        """Corners and points, moved into the given `corners` and onto `pins`, and how far that bent them, 0 to 1."""
        shared = _placed(pins) & _placed(self.points)
        if corners is not None:
            source, goal = self.corners[0], corners[0]
            scale = np.ptp(corners, axis=0) / np.ptp(self.corners, axis=0).clip(1e-9)
        elif shared.any():
            source, goal = self.points[shared].mean(0), pins[shared].mean(0)
            before, after = np.linalg.norm(self.points[shared] - source), np.linalg.norm(pins[shared] - goal)
            scale = after / before if after / _MOST_SCALING < before < after * _MOST_SCALING else 1
        else:
            return self.corners, self.points, float(_placed(pins).any())
        corners, points = (goal + (places - source) * scale for places in (self.corners, self.points))
        if not shared.any():
            return corners, points, 0
        strain = pins[shared] - points[shared]
        nearness = 1 / (np.square(points[:, None] - points[shared]).sum(2) + 1e-9)
        bent = np.linalg.norm(strain, axis=1).max() / max(np.ptp(corners, axis=0).max(), LEAST_SIDE)
        return corners, points + nearness @ strain / nearness.sum(1, keepdims=True), min(bent / _NEW_POSE, 1)

    def follow(self, given: SceneObject, completed: SceneObject) -> HeldPose:
        """The pose in the next key scene, which gives `given`, and in which the model made `completed` of that."""
        fresh = self.of(completed, self.parts)
        corners, points, share = self._carried(given.box and fresh.corners, _places(given, self.parts))
        shares = np.array([1 if name in (given.keypoints or ()) else share for name in self.parts])
        start = np.where(np.isnan(points), fresh.points, points)
        end = np.where(fresh.visible[:, None], fresh.points, points)
        support = self.support + (fresh.support - self.support) * shares
        visible = support > np.where(self.visible, 0.25, 0.75)  # The gap keeps a doubtful part from blinking.
        corners, points = _mix(corners, fresh.corners, share), _mix(start, end, shares[:, None])
        return HeldPose(self.parts, corners, points, support, visible)

    def whole(self, given: SceneObject) -> SceneObject:
        """`given`, with what it leaves open taken from this pose, even outside the image."""
        rows = zip(self.parts, self.points.round(4).tolist(), self.visible, strict=True)
        made = {name: tuple(point) if visible else None for name, point, visible in rows}
        box = given.box or (*self.corners[0].round(4).tolist(), *(self.corners[1] - self.corners[0]).round(4).tolist())
        return given.model_copy(update={"box": box, "keypoints": made | (given.keypoints or {})})
