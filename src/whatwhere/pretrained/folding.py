"""Folding a frozen network's batch norms into the convolutions before them."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

_CONVOLUTIONS = ("Conv2d", "Conv2dSame")
_NORMS = ("BatchNorm2d", "BatchNormAct2d")  # timm's second kind includes the activation.


def fold(convolution: Any, norm: Any) -> None:
    """Change `convolution` so that it also does the work of `norm`."""
    convolution.weight, convolution.bias = fuse_conv_bn_weights(
        convolution.weight, convolution.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )


def folded(network: nn.Module, probe: Tensor) -> nn.Module:
    """A copy without the batch norms that directly follow a convolution, found by running `probe` through it.

    That is wrong where something else reads such a convolution too. The probe shows it, and `network` is returned.
    """
    result = copy.deepcopy(network)
    names = {module: name for name, module in result.named_modules()}
    latest: list[Any] = [None, None]
    pairs: dict[nn.Module, nn.Module] = {}

    def watch(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(module).__name__ in _CONVOLUTIONS:
            latest[:] = module, output
        elif inputs[0] is latest[1]:
            pairs[module] = latest[0]

    hooks = [module.register_forward_hook(watch) for module in names if type(module).__name__ in _CONVOLUTIONS + _NORMS]
    expected = result(probe)
    for hook in hooks:
        hook.remove()
    for norm, convolution in pairs.items():
        fold(convolution, norm)
        result.set_submodule(names[norm], getattr(norm, "act", nn.Identity()))
    same = all(torch.dist(a, b) <= 1e-4 * b.norm() for a, b in zip(result(probe), expected, strict=True))
    return result if same else network
