"""Making drawn edges as steep as real ones.

Decoders hedge, and most where objects are large. A detector then learns that whatever is sharp is small.
"""

import numpy as np
import torch
from torch import Tensor

from whatwhere.models.compact.smoothing import dilated
from whatwhere.nn.warp import crop, grow

AMOUNTS = (0, 0.5, 1, 2)
"""Those that are tried."""
_FRAME_PER_REACH = 22
_NOISE_POWER = 36  # The mean of `_powers` for grey noise with a deviation of 1.
_SPARED = 0.15  # Of each side of a frame, where a real one shows its neighbours.


def steepened(sprites: Tensor, amounts: Tensor) -> Tensor:
    """An unsharp mask that is held to the values nearby, so that it leaves no halo.

    The last axis of `amounts` is that of the sprites. An axis before it gives several versions of each.
    """
    side = sprites.shape[2]
    reach, steps = round(side / _FRAME_PER_REACH), torch.arange(side, device=sprites.device)
    near = ((steps[:, None] - steps).abs() <= reach).to(sprites) / (2 * reach + 1)
    sharp = sprites.addcmul(sprites - near @ sprites @ near, amounts[..., None, None, None])
    return sharp.clamp_(dilated(-sprites, 2 * reach + 1).neg_(), dilated(sprites, 2 * reach + 1))


def _powers(images: Tensor) -> Tensor:
    squares = images.diff(dim=2)[:, :, :, 1:].square() + images.diff(dim=3)[:, :, 1:].square()
    return squares.mean(1, keepdim=True).square()


def noise_in(crops: Tensor) -> Tensor:
    """For each crop, the deviation of the white noise that would be as steep as the calmer sides of its rim."""
    powers = _powers(crops)
    sides = torch.stack([powers.narrow(axis, at, 2).mean((1, 2, 3)) for axis in (2, 3) for at in (0, -2)])
    return (sides.median(0).values / _NOISE_POWER).pow(0.25)


def steepness_in(images: Tensor, frames: Tensor, index: Tensor) -> Tensor:
    """For each frame, the fourth-power mean of the steps between its pixels, which the steepest edges decide."""
    return crop(_powers(images), grow(frames, -_SPARED), index, (4, 4), antialias=True).mean((1, 2, 3)).pow(0.25)


def matching_amount(real: Tensor, drawn: Tensor) -> float:
    """`real` has the steepness of some objects, and `drawn` that of others in their place, for each of `AMOUNTS`."""
    reached = drawn.mean(0).cummax(0).values.tolist()
    return float(np.interp(float(real.mean()), reached, AMOUNTS)) if reached[-1] > reached[0] else 0.0
