"""The fine detail of a picture, apart from its light."""

from torch import Tensor
from torch.nn import functional as F

GRAIN_REACH = 2
"""In a model's own pixels. Grain is what differs from the mean within this distance."""


def softened(maps: Tensor, reach: int = 1) -> Tensor:
    """The mean of the square around each place. `avg_pool2d` is far slower."""
    side, sums = 2 * reach + 1, F.pad(maps, [reach] * 4, "replicate")
    for axis in (2, 3):
        first, *others = (sums.narrow(axis, start, maps.shape[axis]) for start in range(side))
        sums = sum(others, first)
    return sums / side**2


def grain_of(images: Tensor, reach: int = GRAIN_REACH) -> Tensor:
    return images - softened(images, reach)
