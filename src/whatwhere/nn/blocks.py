"""A layer with its batch norm and activation, and the stacks that the papers build from them."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from whatwhere.nn.layers import Conv, Layer, UpConv

Activation = Callable[[Tensor], Tensor]

_EPSILON = 1e-5


def relu(x: Tensor) -> Tensor:
    return F.relu_(x)


def leaky(x: Tensor) -> Tensor:
    return F.leaky_relu_(x, 0.2)


class _Gate(torch.autograd.Function):
    """`F.glu` is many times slower in bf16 on CPUs, and plain operations keep twice as much for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        value, gate = x.chunk(2, dim=1)
        share = gate.clone().sigmoid_()  # Only a dense copy is fully vectorised.
        ctx.save_for_backward(share, out := value * share)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        share, out = ctx.saved_tensors
        both = share.new_empty(len(share), *share.shape[2:], 2 * share.shape[1]).movedim(-1, 1)
        to_value, to_gate = both.chunk(2, dim=1)
        torch.mul(grad, share, out=to_value)
        torch.sub(grad, to_value, out=to_gate).mul_(out)
        return both


def glu(x: Tensor) -> Tensor:
    """The first half of the channels, gated by the second."""
    return _Gate.apply(x)


def linear(x: Tensor) -> Tensor:
    return x


def before(activation: Activation, channels: int) -> int:
    """How many channels must enter `activation` for `channels` to leave it."""
    return 2 * channels if activation is glu else channels


class Norm(nn.Module):
    """Batch norm over vectors or maps. A single value has no spread, so it is given the running statistics."""

    running_mean: Tensor
    running_var: Tensor
    momentum = 0.1

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def forward(self, x: Tensor, groups: int = 1, copies: Tensor | None = None) -> Tensor:
        """`x` is `groups` separate batches, end to end. Each place stands for as many as `copies` says."""
        if groups > 1:
            return torch.cat([self(part) for part in x.chunk(groups)])
        training = self.training and x.numel() > x.shape[1]
        if training and copies is not None:
            return self._weighted(x.movedim(1, -1), copies).movedim(-1, 1)
        return F.batch_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, training, self.momentum, _EPSILON
        )

    def _weighted(self, x: Tensor, copies: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            rows, total = x.flatten(0, -2).to(self.weight.dtype), copies.sum()
            shares = (copies / total).flatten()
            mean = shares @ rows
            centred = rows - mean
            variance = shares @ centred.square()
            with torch.no_grad():
                self.running_mean.lerp_(mean, self.momentum)
                self.running_var.lerp_(variance * total / (total - 1).clamp(min=1), self.momentum)
            return self.bias.addcmul(centred, self.weight * (variance + _EPSILON).rsqrt()).to(x.dtype).view(x.shape)


@contextmanager
def with_momentum(network: nn.Module, momentum: float) -> Iterator[None]:
    """Within this, a batch's statistics get this weight in the running ones."""
    norms = [module for module in network.modules() if isinstance(module, Norm)]
    for norm in norms:
        norm.momentum = momentum
    try:
        yield
    finally:
        for norm in norms:
            del norm.momentum


class Block(nn.Module):
    """A layer, batch norm and an activation."""

    def __init__(self, layer: Layer, activation: Activation, norm: bool = True) -> None:
        super().__init__()
        self.layer, self.activation = layer, activation
        self.norm = Norm(layer.shape[0]) if norm else None

    def finish(self, x: Tensor, groups: int = 1, copies: Tensor | None = None) -> Tensor:
        """All that follows the layer."""
        return self.activation(x if self.norm is None else self.norm(x, groups, copies))

    def forward(self, *inputs: Tensor, groups: int = 1, copies: Tensor | None = None) -> Tensor:
        return self.finish(self.layer(*inputs), groups, copies)


class Stack(nn.ModuleList):
    """Blocks in a row."""

    def forward(self, x: Tensor, groups: int = 1) -> Tensor:
        for block in self:
            x = block(x, groups=groups)
        return x


def ups(activation: Activation, *channels: int) -> Stack:
    """One doubling of the size for each step in `channels`."""
    steps = itertools.pairwise(channels)
    return Stack(Block(UpConv(a, before(activation, b)), activation) for a, b in steps)


def convs(activation: Activation, *channels: int, kernel: int = 3, stride: int = 1, first_norm: bool = True) -> Stack:
    """One convolution for each step in `channels`."""
    steps = enumerate(itertools.pairwise(channels))
    return Stack(Block(Conv(a, b, kernel, stride), activation, first_norm or i > 0) for i, (a, b) in steps)


class Residual(nn.Module):
    def __init__(self, channels: int, inner: Activation, closing: Activation) -> None:
        super().__init__()
        self.first = Block(Conv(channels, before(inner, channels)), inner)
        self.second, self.closing = Block(Conv(channels, channels), linear), closing

    def forward(self, x: Tensor) -> Tensor:
        return self.closing(self.second(self.first(x)).add_(x))


def initialise(network: nn.Module, orthogonal: bool = False, spread: float = 0.02) -> None:
    """Weights from N(0, spread²) or orthogonal, and batch-norm scales from N(1, 0.02²). All are drawn on the CPU."""
    if isinstance(network, Layer):
        weight = torch.empty(network.shape)
        network.assign(nn.init.orthogonal_(weight) if orthogonal else weight.normal_(0, spread))
    elif isinstance(network, Norm):
        network.weight.data.copy_(torch.empty(network.weight.shape).normal_(1, 0.02))
    else:
        for child in network.children():
            initialise(child, orthogonal, spread)
