"""Pictures of solids, rendered by Mitsuba with direct light only."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from whatwhere.data.synthetic.solids import EYE, FIELD_OF_VIEW, TARGET, Floats, Solid
from whatwhere.extras import require

COLORS = {
    "gray": (87, 87, 87),
    "red": (173, 35, 35),
    "blue": (42, 75, 215),
    "green": (29, 105, 20),
    "brown": (129, 74, 25),
    "purple": (129, 38, 192),
    "cyan": (41, 208, 208),
    "yellow": (255, 238, 51),
}
"""CLEVR's palette (Johnson et al. 2017), in sRGB."""

_FLOOR = (150, 150, 150)
_GAMMA = 2.2

# Three lights, each given as the brightness of a white surface that faces it. The key is a level square high on the
# left. The fill is at the eye, so none of its shadows can be seen. The ambient light is a glow of each surface's own.
_KEY, _FILL, _AMBIENT = 0.72, 0.42, 0.2
_KEY_CENTRE, _KEY_HALF_SIDE = np.array([-31.0, -8.0, 100.0]), 9.0
_KEY_CORNERS = _KEY_CENTRE + _KEY_HALF_SIDE * np.array(list(product((-1, 1), (-1, 1), (0,))))

# The sampler stratifies its choice of light, so exactly 12 of a pixel's samples go to the key and 4 to the fill.
# Weights that did not split the samples evenly would speckle every surface.
_SAMPLES, _KEY_WEIGHT, _FILL_WEIGHT = 16, 3.0, 1.0


def _rgb(value: Any) -> dict[str, Any]:
    return {"type": "rgb", "value": value}


def _matt(color: tuple[int, int, int]) -> dict[str, Any]:
    albedo = (np.array(color) / 255) ** _GAMMA
    return {
        "bsdf": {"type": "diffuse", "reflectance": _rgb(albedo.tolist())},
        "glow": {"type": "area", "radiance": _rgb((_AMBIENT * albedo).tolist()), "sampling_weight": 0.0},
    }


class Renderer:
    """Renders square pictures of `size` pixels on all cores. Selects Mitsuba's variant `scalar_rgb`."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._mitsuba = require("mitsuba", "shapes")
        self._mitsuba.set_variant("scalar_rgb")
        self._floor = {"type": "rectangle", "to_world": self._at([0, 0, 0]).scale(20), **_matt(_FLOOR)}
        self._lights = self._key_and_fill()
        self._empty = self._picture([], (0, 0, size, size))

    def render(self, solids: Sequence[Solid]) -> Image.Image:
        """The solids on the floor. Only the rectangle that they and their shadows can reach is traced."""
        extents = [solid.box_xyxy() for solid in solids]
        extents += [solid.shadow_xyxy(corner) for solid in solids for corner in _KEY_CORNERS]
        pixels = (np.array(extents) * self._size).clip(0, self._size)
        left, top = map(int, np.floor(pixels[:, :2].min(0)))
        right, bottom = map(int, np.ceil(pixels[:, 2:].max(0)))
        picture = self._empty.copy()
        picture.paste(self._picture(solids, (left, top, right, bottom)), (left, top))
        return picture

    def coverage(self, solids: Sequence[Solid]) -> NDArray[np.float32]:
        """The share of each pixel that the solids cover."""
        parts = [part for solid in solids for part in self._parts(solid)]
        return self._trace(parts, (0, 0, self._size, self._size))[..., 3]

    def _picture(self, solids: Sequence[Solid], window_xyxy: tuple[int, int, int, int]) -> Image.Image:
        light = self._trace([self._floor, *(part for solid in solids for part in self._parts(solid))], window_xyxy)
        return Image.fromarray((light[..., :3].clip(0, 1) ** (1 / _GAMMA) * 255).round().astype(np.uint8))

    def _at(self, point: Floats | list[float]) -> Any:
        return self._mitsuba.ScalarTransform4f().translate(list(map(float, point)))

    def _key_and_fill(self) -> list[dict[str, Any]]:
        distance = float(np.linalg.norm(_KEY_CENTRE))
        solid_angle = (2 * _KEY_HALF_SIDE) ** 2 * _KEY_CENTRE[2] / distance**3
        key = {"type": "area", "radiance": _rgb(float(_KEY * np.pi / solid_angle)), "sampling_weight": _KEY_WEIGHT}
        facing_down = self._at(_KEY_CENTRE).rotate([1, 0, 0], 180).scale(_KEY_HALF_SIDE)
        fill = _rgb(float(_FILL * np.pi * ((TARGET - EYE) ** 2).sum()))
        return [
            {"type": "rectangle", "to_world": facing_down, "emitter": key},
            {"type": "point", "position": EYE.tolist(), "intensity": fill, "sampling_weight": _FILL_WEIGHT},
        ]

    def _parts(self, solid: Solid) -> list[dict[str, Any]]:
        pose = self._at([solid.x, solid.y, solid.radius]).rotate([0, 0, 1], solid.turn).scale(solid.radius)
        surface = _matt(COLORS[solid.color])
        if solid.shape != "cylinder":
            return [{"type": solid.shape, "to_world": pose, **surface}]
        # Mitsuba's cylinder is an open tube.
        return [
            {"type": "cylinder", "p0": [0, 0, -1], "p1": [0, 0, 1], "to_world": pose, **surface},
            {"type": "disk", "to_world": pose.translate([0, 0, 1]), **surface},
        ]

    def _trace(self, parts: list[dict[str, Any]], window_xyxy: tuple[int, int, int, int]) -> NDArray[np.float32]:
        """Linear RGBA for a window of the picture of `parts` under the lights."""
        left, top, right, bottom = window_xyxy
        film = {
            "type": "hdrfilm",
            "pixel_format": "rgba",
            "rfilter": {"type": "box"},
            "width": self._size,
            "height": self._size,
            "crop_offset_x": left,
            "crop_offset_y": top,
            "crop_width": right - left,
            "crop_height": bottom - top,
        }
        scene = {
            "type": "scene",
            # Pixels are seeded by block, and the default block size depends on the number of cores.
            "integrator": {"type": "direct", "emitter_samples": 1, "bsdf_samples": 0, "block_size": 16},
            "sensor": {
                "type": "perspective",
                "fov": FIELD_OF_VIEW,
                "to_world": self._mitsuba.ScalarTransform4f().look_at(EYE.tolist(), TARGET.tolist(), [0, 0, 1]),
                "sampler": {"type": "ldsampler", "sample_count": _SAMPLES},
                "film": film,
            },
            **{f"part_{index:02d}": part for index, part in enumerate(self._lights + parts)},
        }
        return np.array(self._mitsuba.render(self._mitsuba.load_dict(scene, parallel=False)))
