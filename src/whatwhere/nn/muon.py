"""Muon (Jordan et al., 2024) for convolutions and linear layers, beside Adam for all other weights.

`torch.optim.Muon` takes only matrices, and works in bf16, which many CPUs merely emulate.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_POLYNOMIAL, _ROUNDS = (3.4445, -4.7750, 2.0315), 4
_MOMENTUM = 0.9
_LEAST_SIDE = 12  # A narrower layer is an input or an output, where directions should not count alike.
_MOST_VALUES = 2**19  # A larger matrix would take longer to make orthogonal than to use.


def suited(network: nn.Module) -> set[Tensor]:
    """The weights that Muon learns faster than Adam does."""
    layers = (layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d))
    weights = (layer.weight for layer in layers)
    return {w for w in weights if min(w.shape[:2]) >= _LEAST_SIDE and w.numel() <= _MOST_VALUES}


def _factor(gram: Tensor) -> Tensor:
    a, b, c = _POLYNOMIAL
    factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
    factor.diagonal().add_(a)
    return factor


def orthogonal(matrix: Tensor) -> Tensor:
    """With its singular values brought near 1, by the iteration of Newton and Schulz."""
    if len(matrix) > matrix.shape[1]:
        return orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    # The rounds change only the small square matrix, and their product is applied once.
    gram = matrix @ matrix.T
    product = factor = _factor(gram)
    for _ in range(_ROUNDS - 1):
        gram = factor @ gram @ factor
        factor = _factor(gram)
        product = factor @ product
    return product @ matrix


class Muon(torch.optim.Adam):
    """Adam, except for the groups that are marked `muon`. Their steps are about as long as Adam's at the same rate."""

    def __init__(self, groups: Iterable[dict[str, Any]], betas: tuple[float, float]) -> None:
        super().__init__([group for group in groups if group["params"]], betas=betas, fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in (group for group in self.param_groups if group.get("muon")):
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state = self.state[weight]
                if not state:
                    state |= {"step": weight.new_zeros(()), "momentum": torch.zeros_like(weight)}
                direction = weight.grad.lerp_(state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
                matrix = orthogonal(direction.flatten(1))
                weight.sub_(matrix.reshape(weight.shape) * (0.3 * math.sqrt(max(matrix.shape)) * group["lr"]))
                weight.grad = None
        super().step()
