"""A fixed camera that slips a little between photos. With its slip measured, all photos teach one background."""

import functools

import torch
from torch import Tensor
from torch.nn import functional as F

from whatwhere.models.layouts.camera import Camera
from whatwhere.models.layouts.dice import Floats

SLIP = 8
"""How many numbers describe a slip. They are those of a plane that is seen from a slightly different place."""
BORDER = 16
"""Pixels of background that are learned beyond each side of the usual view."""
MOST_SLIP = 4
"""A photo that seems to have slipped further shows some other place."""
_UNIT = 0.04  # Of half the picture. It gives slips about the spread of the rest of a scene's code.
_SIDES, _ROUNDS = (16, 32, 80), 3
_DAMPING, _STIFFNESS = 1e-5, 2e-6
_OUTLIER = 0.15


def _motions_at(x: Tensor, y: Tensor) -> Tensor:
    """How each number of a slip moves these points, which run from -1 to 1, across and down."""
    one, zero = torch.ones_like(x), torch.zeros_like(x)
    across = torch.stack([one, x, y, zero, zero, zero, x * x, x * y], dim=-1)
    down = torch.stack([zero, zero, zero, one, x, y, x * y, y * y], dim=-1)
    return _UNIT * torch.stack([across, down], dim=-2)


class Slipped(Camera):
    def __init__(self, slip: Tensor) -> None:
        self._slip = slip.cpu().double()

    def shifts(self, points: Floats) -> Floats:
        return (_motions_at(*torch.from_numpy(2 * points - 1)) @ self._slip / 2).movedim(-1, 0).numpy()


@functools.lru_cache(maxsize=16)
def _motions(size: tuple[int, int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Each pixel's x and y, and how each number of a slip moves them."""
    with torch.inference_mode(False):
        y, x = torch.meshgrid(
            [(torch.arange(side, device=device) + 0.5) * (2 / side) - 1 for side in size], indexing="ij"
        )
        return torch.stack([x, y], dim=2), _motions_at(x, y)


def slipped(images: Tensor, slips: Tensor, border: int = BORDER, mode: str = "bicubic") -> Tensor:
    """What the camera sees of `images`, which reach `border` pixels past each side of its usual view."""
    height, width = (side - 2 * border for side in images.shape[2:])
    # What is made during an export holds no values, and must stay out of the cache.
    places, motions = (_motions.__wrapped__ if torch.compiler.is_exporting() else _motions)(
        (height, width), images.device
    )
    with torch.autocast(images.device.type, enabled=False):
        # On a CPU, the gradient of `grid_sample` ends the process if a place is NaN, as it is when a run diverges.
        grid = places + (slips.nan_to_num(0, 0, 0) @ motions.view(-1, SLIP).T).view(-1, *places.shape)
        grid = torch.stack([grid[..., 0] * (width / images.shape[3]), grid[..., 1] * (height / images.shape[2])], 3)
        return F.grid_sample(images, grid, mode, "border", align_corners=False)


def reference_for(real: Tensor, bare: Tensor) -> Tensor:
    """In grey, the most usual of these backgrounds. Where objects hide it, the median of the others stands in."""
    grey = real.mean(1, keepdim=True)
    median = grey.where(bare > 0, torch.nan).nanmedian(0).values
    median = median.where(median.isfinite(), grey.median(0).values)
    usual = ((grey - median).abs() * bare + 0.05 * (1 - bare)).mean((1, 2, 3)).argmin()
    return median.lerp(grey[usual], bare[usual])


@torch.no_grad()
def measure_slips(reference: Tensor, real: Tensor, bare: Tensor) -> Tensor:
    """The slips that bring `reference` onto the `bare` parts of `real`: Lucas and Kanade's method, coarse to fine."""
    slips, identity = real.new_zeros(len(real), SLIP), torch.eye(SLIP, device=real.device)
    levels = [torch.cat([reference.expand_as(bare), real.mean(1, keepdim=True) * bare, bare], dim=1)]
    for side in reversed(_SIDES):
        size = [max(round(length * side / max(real.shape[2:])), 2) for length in real.shape[2:]]
        levels.append(F.interpolate(levels[-1], size, mode="bilinear", antialias=True))
    with torch.autocast(real.device.type, enabled=False):
        for level in levels[:0:-1]:
            (ours, theirs, known), (height, width) = level.split(1, dim=1), level.shape[2:]
            theirs, motions = theirs / known.clamp(min=1e-3), _motions((height, width), real.device)[1]
            for _ in range(_ROUNDS):
                moved = slipped(ours, slips, 0, "bilinear")
                down, across = torch.gradient(moved[:, 0], spacing=(2 / height, 2 / width), dim=(1, 2))
                slopes = (across[..., None] * motions[:, :, 0] + down[..., None] * motions[:, :, 1]).flatten(1, 2)
                gaps, weights = (theirs - moved).flatten(1), known.flatten(1).pow(4)
                gaps = gaps - (gaps * weights).sum(1, keepdim=True) / (weights.sum(1, keepdim=True) + 1e-6)
                weighted = (slopes * (weights / (1 + (gaps / _OUTLIER).square()))[..., None]).mT / gaps.shape[1]
                pull = (weighted @ gaps[..., None])[..., 0] - _STIFFNESS * slips
                slips = slips + torch.linalg.solve_ex(weighted @ slopes + _DAMPING * identity, pull).result
    return slips
