"""Solids on a floor, and exactly where a fixed camera sees them. The floor is z = 0; x is right and y is away."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

EYE = np.array([0.0, -14.0, 10.0])
TARGET = np.array([0.0, 0.0, 0.5])
FIELD_OF_VIEW = 22.0
"""In degrees, across the square picture."""

_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1)
_SIDES = np.array([[-1.0, 0.0], [0.0, -1.0], [1.0, 0.0], [0.0, 1.0]])


def _camera() -> Floats:
    forward = (TARGET - EYE) / np.linalg.norm(TARGET - EYE)
    right = np.array([1.0, 0.0, 0.0])
    focal = 0.5 / np.tan(np.radians(FIELD_OF_VIEW / 2))
    rows = np.stack([focal * right + forward / 2, focal * np.cross(forward, right) + forward / 2, forward])
    return np.column_stack([rows, -rows @ EYE])


CAMERA = _camera()
"""The 3x4 projection from the world to fractions of the picture."""


def floor_at(x: float, y: float) -> Floats:
    """The point of the floor that is seen at these fractions of the picture."""
    point = np.linalg.solve(CAMERA[:, [0, 1, 3]], [x, y, 1.0])
    return point[:2] / point[2]


@dataclass(frozen=True)
class Solid:
    """A cube, an upright cylinder or a sphere that rests on the floor at x, y."""

    shape: str
    color: str
    x: float
    y: float
    radius: float
    """Half of its height, and of its diameter or edge."""
    turn: float = 0.0
    """About the vertical, in degrees."""

    @property
    def label(self) -> str:
        return f"{self.color} {self.shape}"

    @property
    def footprint(self) -> float:
        """The radius of the narrowest upright tube around it."""
        return self.radius * (2**0.5 if self.shape == "cube" else 1)

    @property
    def depth(self) -> float:
        """Of two solids whose tubes are apart, only the one of lesser depth can hide the other.

        This is the eye's power with respect to the tube. The plane of equal powers separates two such tubes.
        """
        return float((self.x - EYE[0]) ** 2 + (self.y - EYE[1]) ** 2 - self.footprint**2)

    def box_xyxy(self) -> Floats:
        """The extent of the whole solid, in fractions of the picture."""
        return self._reach(_SIDES, CAMERA) * _SIDES.sum(1)

    def shadow_xyxy(self, lamp: Floats) -> Floats:
        """The extent of the shadow that a point of light at `lamp` casts on the floor."""
        light = np.append(lamp, 1)
        onto_floor = light[2] * np.eye(4) - np.outer(light, [0, 0, 1, 0])
        return self._reach(_SIDES, CAMERA @ onto_floor) * _SIDES.sum(1)

    def covers(self, points: Floats) -> NDArray[np.bool_]:
        """Which points of the picture lie in a polygon drawn tightly around the silhouette."""
        return np.asarray((points @ _DIRECTIONS.T <= self._reach(_DIRECTIONS, CAMERA)).all(1))

    def _ellipsoids(self) -> tuple[Floats, Floats]:
        """The centres and common semi-axes of ellipsoids whose convex hull is the solid: a ball, discs or points."""
        offsets: list[tuple[float, float, float]]
        if self.shape == "sphere":
            offsets, axes = [(0, 0, 1)], (1, 1, 1)
        elif self.shape == "cylinder":
            offsets, axes = [(0, 0, 0), (0, 0, 2)], (1, 1, 0)
        else:
            cos, sin = np.cos(np.radians(self.turn)), np.sin(np.radians(self.turn))
            offsets = [(x * cos - y * sin, x * sin + y * cos, z) for x, y, z in product((-1, 1), (-1, 1), (0, 2))]
            axes = (0, 0, 0)
        return np.array([self.x, self.y, 0]) + self.radius * np.array(offsets), self.radius * np.array(axes)

    def _reach(self, directions: Floats, projection: Floats) -> Floats:
        """How far the solid's image extends along each direction of the picture.

        The points seen at t along a direction form the plane (along - t * away) . (x, y, z, 1) = 0. It touches an
        ellipsoid where its value at the centre is as large as |semi-axes * normal|, which is a quadratic in t.
        """
        centres, axes = self._ellipsoids()
        along, away = directions @ projection[:2], projection[2]
        u, w = centres @ along[:, :3].T + along[:, 3], centres @ away[:3, None] + away[3]
        p, q = along[:, :3] * axes, away[:3] * axes
        a, b, c = w * w - q @ q, u * w - p @ q, u * u - (p * p).sum(1)
        return ((b + np.sqrt(np.maximum(b * b - a * c, 0))) / a).max(0)
