"""Leeds Sports Pose and its extension: one array of 14 joints for each of `im0001.jpg`, `im0002.jpg`, ..."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whatwhere.data.dataset import Problem
from whatwhere.data.formats.poses import corners_of_joints, points_of
from whatwhere.data.reading.folder import IMAGE_FOLDERS, Folder, malformed, stem_of
from whatwhere.data.reading.records import RawBox, Record

# fmt: off
PARTS = (
    "right ankle", "right knee", "right hip", "left hip", "left knee", "left ankle", "right wrist", "right elbow",
    "right shoulder", "left shoulder", "left elbow", "left wrist", "neck", "head top",
)
# fmt: on

_AXES = {(2, 0, 1): 1, (2, 1, 0): 0, (0, 1, 2): 1, (0, 2, 1): 0}
"""The axes of image, joint and value, with the flag that usually means visible. LSPET's come first, then LSP's."""


def records(folder: Folder, path: Path, array: Any) -> Iterator[Record]:
    """A record for each image in the array `joints`."""
    poses = _poses(path, array)
    for name, joints in zip(_image_names(folder, path, len(poses)), poses.tolist(), strict=True):
        corners = corners_of_joints(joints)
        if math.isnan(corners[0]):  # The image shows someone all the same, so it is no background.
            folder.problems.append(Problem("person without joints", path, name))
        else:
            person = RawBox("person", corners, place=name, points=points_of(PARTS, joints))
            yield Record(path, (name,), [person], nearby=True)


def _poses(path: Path, array: Any) -> NDArray[np.float64]:
    """Images x joints x (x, y, visible)."""
    array = np.atleast_3d(array)
    for axes, usual in _AXES.items() if array.ndim == 3 and array.dtype.kind in "iuf" else ():
        poses = array.transpose(axes).astype(np.float64)
        if poses.shape[1:] == (len(PARTS), 3) and np.isin(poses[:, :, 2], (0, 1)).all():
            # The two sets use the flag in opposite senses. In both, most joints that have a place are visible.
            flags = poses[(poses[:, :, :2] > 0).all(2), 2]
            visible = usual if 2 * (flags == usual).sum() >= len(flags) else 1 - usual
            poses[:, :, 2] = poses[:, :, 2] == visible
            return poses
    shape = "x".join(map(str, array.shape))
    raise malformed(
        path, f"needs 'joints' to be 14x3xN or 3x14xN numbers (x, y and a flag of 0 or 1), but it is {shape}"
    )


def _image_names(folder: Folder, path: Path, count: int) -> list[str]:
    """Row n is image n, unless there are just as many images as rows: the full-size edition skips some numbers."""
    near = folder.folders_of(path)
    ours = (image for image in folder.images if image[: len(near)] == near)
    stems = {
        int(match[1]): match[0]
        for image in ours
        if {name.lower() for name in image[len(near) : -1]} <= {*IMAGE_FOLDERS}
        and (match := re.fullmatch(r"\D*(\d+)", stem_of(image[-1])))
    }
    if len(stems) == count:
        return [stems[number] for number in sorted(stems)]
    digits = max(map(len, stems.values()), default=len("im0001")) - len("im")
    return [stems.get(number, f"im{str(number).zfill(digits)}") for number in range(1, count + 1)]
