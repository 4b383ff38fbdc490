"""Winograd's minimal filtering (Lavin and Gray, 2016) for the convolutions that end at a 4x4 map.

The output is cut into 2x2 tiles. A 3x3 kernel then takes 16 products for a tile in place of 36. A 4x4 kernel at stride
2 is a 2x2 kernel on each of four interleaved maps, and takes 36 in place of 64. The map is so small that each transform
is one matrix product over all of its places.
"""

from functools import cache

import torch
from torch import Tensor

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
    """`F.conv2d` with a padding of 1: a 3x3 kernel on a 4x4 map, or a 4x4 kernel at stride 2 on an 8x8 one."""
    outputs, inputs = weight.shape[:2]
    there, kernel, back = _transforms(stride, x.dtype)
    tiles = (there @ x.permute(2, 3, 0, 1).reshape(there.shape[1], -1)).view(len(kernel), -1, inputs)
    taps = (kernel @ weight.to(x.dtype).permute(2, 3, 0, 1).reshape(kernel.shape[1], -1)).view(-1, outputs, inputs)
    result = back @ (tiles @ taps.mT).view(back.shape[1], -1)
    return result.view(4, 4, len(x), outputs).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
