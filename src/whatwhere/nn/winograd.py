"""Winograd's minimal filtering (Lavin and Gray, 2016): fewer products for a pair of outputs, for more additions.

Along one axis, a kernel of 3 takes 4 products in place of 6. A kernel of 4 at stride 2 is a kernel of 2 on each of two
interleaved lines, and takes 6 in place of 8.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

_ONE_AXIS = {
    1: (
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]],
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    ),
    2: ([[1, -1, 0], [0, 1, 0], [0, -1, 1]], [[1, 0], [1, 1], [0, 1]], [[1, 1, 0], [0, 1, 1]]),
}
"""By stride: the transforms of a tile's inputs, of the kernel, and back to its outputs."""


@cache
@torch.inference_mode(False)
def _transforms(stride: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    inputs, kernel, outputs = (torch.tensor(rows, dtype=torch.float32) for rows in _ONE_AXIS[stride])
    inputs, kernel = inputs.kron(torch.eye(stride)), kernel.kron(torch.eye(stride))
    outputs = outputs.repeat_interleave(stride, dim=1)
    with torch.autocast("cpu", enabled=False):
        windows = torch.eye(4 * stride + 2)[:, 1:-1].unfold(0, inputs.shape[1], 2 * stride).mT
        tiles, same = inputs @ windows, torch.eye(2)
        there = torch.einsum("iap,jbq->abijpq", tiles, tiles).flatten(4).flatten(0, 3)
        back = torch.einsum("ya,xb,ik,jl->kylxabij", outputs, outputs, same, same).reshape(16, -1)
    return there.to(dtype), kernel.kron(kernel).to(dtype), back.to(dtype)


def convolve_to_4x4(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """`F.conv2d` with a padding of 1: a 3x3 kernel on a 4x4 map, or a 4x4 kernel at stride 2 on an 8x8 one.

    Both axes are transformed. The map is so small that each transform is one matrix product over all of its places.
    """
    outputs, inputs = weight.shape[:2]
    there, kernel, back = _transforms(stride, x.dtype)
    tiles = (there @ x.permute(2, 3, 0, 1).reshape(there.shape[1], -1)).view(len(kernel), -1, inputs)
    taps = (kernel @ weight.to(x.dtype).permute(2, 3, 0, 1).reshape(kernel.shape[1], -1)).view(-1, outputs, inputs)
    result = back @ (tiles @ taps.mT).view(back.shape[1], -1)
    return result.view(4, 4, len(x), outputs).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


def _pairs(x: Tensor) -> tuple[Tensor, Tensor]:
    return x[:, :, 0::2], x[:, :, 1::2]


class _RowsIn(torch.autograd.Function):
    """For each pair of rows b, c, with a above them and d below: a - c, b + c, c - b and d - b."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, ...]:
        even, odd = _pairs(x)
        first, last = torch.empty_like(even), torch.empty_like(even)
        torch.sub(odd[:, :, :-1], odd[:, :, 1:], out=first[:, :, 1:])
        torch.sub(even[:, :, 1:], even[:, :, :-1], out=last[:, :, :-1])
        first[:, :, 0], last[:, :, -1] = -odd[:, :, 0], -even[:, :, -1]
        return first, even + odd, odd - even, last

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, first: Tensor, total: Tensor, difference: Tensor, last: Tensor) -> Tensor:
        even, odd = _pairs(grad := _twice_as_high(first))
        torch.sub(total, difference, out=even).sub_(last)[:, :, 1:].add_(last[:, :, :-1])
        torch.add(total, difference, out=odd).sub_(first)[:, :, :-1].add_(first[:, :, 1:])
        return grad


class _RowsOut(torch.autograd.Function):
    """The pair of output rows, from the four products."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, total: Tensor, difference: Tensor, last: Tensor) -> Tensor:
        even, odd = _pairs(out := _twice_as_high(first))
        torch.add(total, difference, out=even).add_(first)
        torch.sub(total, difference, out=odd).add_(last)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        even, odd = _pairs(grad)
        return even, even + odd, even - odd, odd


def _twice_as_high(x: Tensor) -> Tensor:
    count, channels, height, width = x.shape
    return torch.empty((count, channels, 2 * height, width), dtype=x.dtype, memory_format=torch.channels_last)


def convolve_3x3(x: Tensor, weight: Tensor) -> Tensor:
    """`F.conv2d` with a padding of 1, on a map of even height. Only rows are transformed, which moves least memory."""
    top, middle, bottom = weight.split(1, dim=2)
    outer = top + bottom
    kernels = top, (outer + middle) / 2, (outer - middle) / 2, bottom
    return _RowsOut.apply(*(F.conv2d(v, k, padding=(0, 1)) for v, k in zip(_RowsIn.apply(x), kernels, strict=True)))
