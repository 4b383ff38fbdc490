"""What the training of both papers' GANs has in common: the loss terms, the optimiser and its schedule."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.data.feeding.batches import Batch, Batches
from whatwhere.models.family import Progress
from whatwhere.nn.blocks import with_momentum

_FIRST_IMAGES = 14  # At least this many give batch norm its first statistics.


def is_real(logits: Tensor) -> Tensor:
    """The cross-entropy of calling these real: -log D."""
    return F.softplus(-logits).mean()


def is_fake(logits: Tensor, counted: Tensor | None = None) -> Tensor:
    """The cross-entropy of calling these fake, or only those that are `counted`: -log(1 - D)."""
    terms = F.softplus(logits)
    return terms.mean() if counted is None else (terms * counted).sum() / counted.sum().clamp(min=1)


def adam(weights: Iterable[nn.Parameter], rate: float) -> torch.optim.Optimizer:
    return torch.optim.Adam(weights, rate, (0.5, 0.999), fused=True)


def halving(epochs: int, every: int) -> Callable[[Progress], float]:
    """The factor on a rate that is halved `every` so many of a phase's `epochs`, or with 0 never."""
    return lambda progress: 0.5 ** int(progress.of_phase * epochs / every + 1e-9) if every else 1


@torch.no_grad()
def start_statistics(network: nn.Module, draw: Callable[[Batch], object], batches: Batches, batch_size: int) -> None:
    """Running statistics that start at 0 and 1 would keep the pictures blank for the first hundred steps."""
    for step in range(math.ceil(_FIRST_IMAGES / batch_size)):
        with with_momentum(network, 1 / (step + 1)):
            draw(batches.at(step))
