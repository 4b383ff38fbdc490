"""Objects that are a change of texture, such as a scuff or a smooth patch. Their frame is too coarse to draw it.

So they say by how much the grain beneath them is stronger or weaker.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from whatwhere.models.compact.smoothing import COARSE, coarse, continued

_FAINTEST = 0.004  # Grain below about half a level of 255 counts as none.
_BLACK = 0.1


def _softened(maps: Tensor) -> Tensor:
    """The mean of 3x3 pixels. `avg_pool2d` is far slower."""
    padded = F.pad(maps, (1, 1, 1, 1), "replicate")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def _streaks(light: Tensor) -> Tensor:
    """A coarse map of the steps from column to column. Those that keep up along a column count most."""
    runs = F.pad(light, (1, 1, 0, -light.shape[2] % COARSE), "replicate").unflatten(2, (-1, COARSE)).mean(3)
    return F.avg_pool2d(_softened(runs[..., 2:] - runs[..., :-2]).abs(), (1, COARSE), ceil_mode=True)


def roughness(real: Tensor, bare: Tensor) -> Tensor:
    """A coarse map of the log of how much rougher each place is than the `bare` ones around it."""
    light = (real.mean(1, keepdim=True).clamp(min=-1) + 1 + _BLACK).log()
    logs = (_softened(_streaks(light).maximum(_streaks(light.mT).mT)) + _FAINTEST).log()
    known = coarse(bare)
    return logs - continued(logs, known)


def regrained(sprites: Tensor, gains: Tensor, beneath: Tensor) -> Tensor:
    """Premultiplied sprites that also multiply, by e to the `gains`, all that is finer than their frames.

    `beneath` is what lies under each frame, and then a map that is 0 where the frame has left the picture.
    """
    sums, inside = _softened(beneath).tensor_split([-1], dim=1)
    more = gains.expm1() * (1 - sprites[:, -1:])
    return sprites - more * torch.cat([sums / inside.clamp(min=1e-3), torch.ones_like(more)], dim=1)
