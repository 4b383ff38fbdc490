"""Making drawn edges as steep as real ones.

Decoders hedge, and most where objects are large. A detector then learns that whatever is sharp is small.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from whatwhere.models.compact.smoothing import dilated

AMOUNTS = (0, 0.5, 1, 2, 4)
"""Those that are tried."""
_FRAME_PER_REACH = 22


def steepened(sprites: Tensor, amounts: Tensor) -> Tensor:
    """An unsharp mask that is held to the values nearby, so that it leaves no halo."""
    side = sprites.shape[2]
    reach, steps = round(side / _FRAME_PER_REACH), torch.arange(side, device=sprites.device)
    near = ((steps[:, None] - steps).abs() <= reach).to(sprites) / (2 * reach + 1)
    sharp = sprites.addcmul(sprites - near @ sprites @ near, amounts[:, None, None, None])
    return sharp.clamp_(dilated(-sprites, 2 * reach + 1).neg_(), dilated(sprites, 2 * reach + 1))


def edge_powers(crops: Tensor) -> Tensor:
    """For each crop, the mean square and the mean fourth power of the steps between its pixels, inside its margin."""
    inner = F.pad(crops, [-(crops.shape[2] // 12)] * 4)
    squares = (inner.diff(dim=2)[:, :, :, 1:].square() + inner.diff(dim=3)[:, :, 1:].square()).mean(1)
    return torch.stack([squares.mean((1, 2)), squares.square().mean((1, 2))], dim=1)


def matching_amount(real: Tensor, drawn: Tensor) -> float:
    """`real` is objects x `edge_powers`, and `drawn` has those for each of `AMOUNTS`.

    The ratio of the two powers tells how steep the edges are, however many there are.
    """
    wanted, *reached = (
        float((powers[:, 1] / (powers[:, 0] + 1e-8)).sqrt().mean()) for powers in (real, *drawn.unbind(1))
    )
    return float(np.interp(wanted, np.maximum.accumulate(reached), AMOUNTS)) if reached[-1] > reached[0] else 0.0
