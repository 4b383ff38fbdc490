"""The building blocks of these networks, in which every layer has a bias."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.nn.blocks import Activation, Block, Stack, initialise, linear, relu
from whatwhere.nn.layers import Conv, Layer, Pointwise, ToVector, Transposed

NOISE = 100
_FEWEST_CHANNELS = 16  # Fewer would starve the picture's last layers, and save nothing on CPUs.
_SMOOTH_GAIN = 0.5  # The first pictures stay clear of where tanh saturates.


def scaled(channels: int, width: float) -> int:
    return max(round(channels * width), _FEWEST_CHANNELS)


def elu(x: Tensor) -> Tensor:
    return F.elu_(x)


class Unit(Block):
    """A layer, its bias, batch norm and an activation."""

    def __init__(self, layer: Layer, activation: Activation, norm: bool = True) -> None:
        super().__init__(layer, activation, norm)
        self.bias = nn.Parameter(torch.zeros(layer.shape[0]))

    def finish(self, x: Tensor, groups: int = 1, copies: Tensor | None = None) -> Tensor:
        # Batch norm takes any bias out of a training batch again. So it has no gradient there, and stays at zero.
        if self.norm is None or not self.training:
            x = x + self.bias.to(x.dtype).view(-1, *[1] * (x.ndim - 2))
        return super().finish(x, groups, copies)


class FullyConnected(Unit):
    def __init__(self, inputs: int, outputs: int, activation: Activation, norm: bool = True) -> None:
        super().__init__(Pointwise(inputs, outputs), activation, norm)


def bare(inputs: int, outputs: int) -> FullyConnected:
    return FullyConnected(inputs, outputs, linear, norm=False)


def perceptron(activation: Activation, *sizes: int) -> Stack:
    return Stack(FullyConnected(a, b, activation) for a, b in itertools.pairwise(sizes))


def narrowing(activation: Activation, *channels: int, last_norm: bool = True) -> Stack:
    """Halvings of a map down to 4x4, and a last step in `channels` from there to a vector."""
    *steps, last = itertools.pairwise(channels)
    halvings = Stack(Unit(Conv(a, b, 4, 2), activation) for a, b in steps)
    return halvings.append(Unit(ToVector(*last), activation, last_norm))


def widening(*channels: int) -> Stack:
    """For each step in `channels`, a vector becomes a 4x4 map, or a map doubles in size."""
    return Stack(Unit(Transposed(a, b), relu) for a, b in itertools.pairwise(channels))


class Bottleneck(nn.Module):
    """A residual block."""

    def __init__(self, channels: int, inner: int) -> None:
        super().__init__()
        layers = Pointwise(channels, inner), Conv(inner, inner), Conv(inner, channels)
        self.branch = Stack(map(Unit, layers, (relu, relu, linear), strict=True))

    def forward(self, x: Tensor, groups: int = 1) -> Tensor:
        return relu(self.branch(x, groups).add_(x))


def refined(layer: Layer, inner: int, residual: bool) -> list[nn.Module]:
    """A unit that feeds a residual block, and so has no activation. Without `residual`, it stands alone and has one."""
    return [Unit(layer, linear), Bottleneck(layer.shape[0], inner)] if residual else [Unit(layer, relu)]


def start_smooth(network: nn.Module) -> None:
    """Make each transposed convolution a random mix of the channels, followed by bilinear upsampling."""
    line = torch.tensor([1, 3, 3, 1]) / 4
    for layer in network.modules():
        if isinstance(layer, Transposed):
            outputs, inputs = layer.shape[:2]
            layer.assign(torch.randn(outputs, inputs, 1, 1) * _SMOOTH_GAIN * inputs**-0.5 * line.outer(line))


def initialise_as_torch7(network: nn.Module, width: float = 1) -> None:
    """As `initialise`, except that fully connected layers start from U(±1/√inputs).

    Narrow convolutions start larger, to keep their gain. Else the biases of D's first two soon drown the picture.
    """
    initialise(network, spread=0.02 / width**0.5)
    for unit in network.modules():
        if isinstance(unit, FullyConnected):
            bound = unit.layer.shape[1] ** -0.5
            unit.layer.assign(torch.empty(unit.layer.shape).uniform_(-bound, bound))
            if unit.norm is None:
                unit.bias.data.copy_(torch.empty(unit.bias.shape).uniform_(-bound, bound))
