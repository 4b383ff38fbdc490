"""The linear layers of the papers' networks, each in the form that costs least. Feature maps are channels-last.

All are equal to an ordinary convolution, and take their weights in its shape: outputs, inputs, height, width.
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from whatwhere.nn.devices import on_cpu
from whatwhere.nn.winograd import convolve_3x3, convolve_to_4x4


def _in_bf16() -> bool:
    return torch.is_autocast_enabled("cpu")


def mix(rows: Tensor, weight: Tensor) -> Tensor:
    """`F.linear` on the last axis of (count, height, width, channels).

    On CPUs, fp32 convolutions go to a library that is up to twice as fast as the one for matrix products. It
    rearranges the kernel at every call, so the smaller of the two matrices takes that role.
    """
    if not on_cpu(rows) or _in_bf16():
        return F.linear(rows, weight)
    if rows.shape[:3].numel() < len(weight) / 4:
        swapped = F.conv2d(weight[None, :, None].permute(0, 3, 1, 2), rows.flatten(0, 2)[:, :, None, None])
        return swapped[0, :, :, 0].contiguous().unflatten(0, rows.shape[:3])
    return F.conv2d(rows.permute(0, 3, 1, 2), weight[:, :, None, None]).permute(0, 2, 3, 1)


def tile(vectors: Tensor, side: int) -> Tensor:
    return vectors[:, None, None].expand(-1, side, side, -1).contiguous().permute(0, 3, 1, 2)


def join(*maps: Tensor | None) -> Tensor:
    """Maps side by side along the channels, in the precision of the first. `None` is a part that is switched off."""
    first, *rest = (part for part in maps if part is not None)
    return torch.cat([first, *(part.to(first.dtype) for part in rest)], dim=1) if rest else first


class Layer(nn.Module, ABC):
    """A layer whose weights may be stored in any arrangement."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.shape = shape
        """Of the weight of the ordinary layer that this one equals."""

    @abstractmethod
    def assign(self, weight: Tensor) -> None:
        """Take the weight of the ordinary layer."""


class Dense(Layer):
    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__(outputs, inputs)
        self.weight = nn.Parameter(torch.zeros(outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def assign(self, weight: Tensor) -> None:
        self.weight.data.copy_(weight)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class Conv(Layer):
    """Kernels of 3 and 4 are padded by 1."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__(outputs, inputs, kernel, kernel)
        self.stride = stride
        self.weight = nn.Parameter(torch.zeros(outputs, kernel * kernel * inputs))
        """A matrix, since the largest layers use it as one, and a gradient that comes through a view is copied."""

    def assign(self, weight: Tensor) -> None:
        self.weight.data.copy_(weight.permute(0, 2, 3, 1).flatten(1))

    @property
    def kernel(self) -> Tensor:
        return self.weight.unflatten(1, (*self.shape[2:], -1)).permute(0, 3, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        """On a CPU, small maps are faster as matrix products: up to 5 times, where the weights outweigh them."""
        outputs, inputs, kernel, _ = self.shape
        size = tuple((side + 2 - kernel) // self.stride + 1 for side in x.shape[2:])
        places = x.shape[0] * size[0] * size[1]
        if on_cpu(x) and (places <= outputs if _in_bf16() else 8 * places < outputs):
            return self._by_windows(x)
        if on_cpu(x) and _in_bf16() and kernel - self.stride == 2 and x.shape[2:] == (4 * self.stride,) * 2:
            return convolve_to_4x4(x, self.kernel, self.stride)
        if (
            on_cpu(x)
            and (kernel, self.stride, size[0] % 2) == (3, 1, 0)
            and min(inputs, outputs) >= 96
            and places >= 1024
        ):
            return convolve_3x3(x, self.kernel)
        return F.conv2d(x, self.kernel, stride=self.stride, padding=1)

    def _by_windows(self, x: Tensor) -> Tensor:
        kernel, padded = self.shape[2], F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        numbers = torch.arange(padded.shape[1:3].numel()).view(padded.shape[1:3])
        windows = numbers.unfold(0, kernel, self.stride).unfold(1, kernel, self.stride)
        rows = padded.flatten(1, 2).index_select(1, windows.flatten()).view(len(x), *windows.shape[:2], -1)
        return mix(rows, self.weight).permute(0, 3, 1, 2)


class OutputConv(Conv):
    """A 3x3 convolution to a picture's few channels, which CPU libraries would pad to 16.

    So from a wide map, the taps are taken as the output channels, and then shifted and summed.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not on_cpu(x) or self.shape[1] < 24 * self.shape[0]:
            return super().forward(x).to(self.weight.dtype)
        taps = mix(x.permute(0, 2, 3, 1), self.kernel.flip(2, 3).permute(0, 2, 3, 1).flatten(0, 2))
        return F.fold(taps.flatten(1, 2).mT.to(self.weight.dtype), x.shape[2:], 3, padding=1)


class Logit(Layer):
    """A convolution that covers its whole 4x4 map, and gives one number for each image."""

    def __init__(self, inputs: int) -> None:
        super().__init__(1, inputs, 4, 4)
        self.weight, self.bias = nn.Parameter(torch.zeros(1, 16 * inputs)), nn.Parameter(torch.zeros(1))

    def assign(self, weight: Tensor) -> None:
        self.weight.data.copy_(weight.permute(0, 2, 3, 1).flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x.permute(0, 2, 3, 1).flatten(1), self.weight, self.bias)[:, 0].to(self.bias.dtype)


class TiledConv(Layer):
    """A convolution over a map and, as further channels, a vector that is the same at every place.

    The vector's part is one number for each tap, summed over the taps that fall inside the map.
    """

    inside: Tensor

    def __init__(self, inputs: int, vector: int, outputs: int, kernel: int, side: int) -> None:
        super().__init__(outputs, inputs + vector, kernel, kernel)
        self.map = Conv(inputs, outputs, kernel)
        self.vector = Dense(vector, kernel * kernel * outputs)
        self.register_buffer("inside", F.unfold(torch.ones(1, 1, side, side), kernel, padding=1).mT, persistent=False)

    def assign(self, weight: Tensor) -> None:
        inputs = self.map.shape[1]
        self.map.assign(weight[:, :inputs])
        self.vector.assign(weight[:, inputs:].permute(2, 3, 0, 1).flatten(0, 2))

    def join(self, mapped: Tensor, vectors: Tensor) -> Tensor:
        """Add the vectors' part to the output of `map`, which can so be shared between several vectors."""
        rows = mapped.permute(0, 2, 3, 1)
        taps = self.vector(vectors).view(len(rows), self.inside.shape[2], -1)
        joined = rows.flatten(1, 2).baddbmm(self.inside.to(taps.dtype).expand(len(rows), -1, -1), taps)
        return joined.view(rows.shape).permute(0, 3, 1, 2)

    def forward(self, x: Tensor, vectors: Tensor) -> Tensor:
        return self.join(self.map(x), vectors)


def _double(taps: Tensor, axis: int) -> Tensor:
    """Along `axis`, from the three taps of each place (the last axis but one) to two outputs for each place.

    out[2i + p] = first[i + p - 1] + middle[i] + last[i + p]
    """
    first, middle, last = taps.unbind(-2)
    length = middle.shape[axis]
    outer = taps.new_empty(*middle.shape[:axis], length + 1, *middle.shape[axis + 1 :])
    first, last, ends = (part.movedim(axis, 0) for part in (first, last, outer))
    torch.add(first[:-1], last[1:], out=ends[1:-1])
    ends[0], ends[-1] = last[0], first[-1]
    out = taps.new_empty(*middle.shape[:axis], length, 2, *middle.shape[axis + 1 :])
    torch.add(outer.unfold(axis, 2, 1).movedim(-1, axis + 1), middle.unsqueeze(axis + 1), out=out)
    return out.flatten(axis, axis + 1)


def _halve(grad: Tensor, axis: int) -> Tensor:
    """The transpose of `_double`."""
    even, odd = grad.unflatten(axis, (-1, 2)).unbind(axis + 1)
    taps = grad.new_empty(*even.shape[:-1], 3, even.shape[-1])
    even, odd, first, middle, last = (part.movedim(axis, 0) for part in (even, odd, *taps.unbind(-2)))
    torch.add(even, odd, out=middle)
    torch.add(even[1:], odd[:-1], out=last[1:])
    first[:-1] = last[1:]
    first[-1], last[0] = odd[-1], even[0]
    return taps


class _Spread(torch.autograd.Function):
    """From the nine taps of each place, (count, height, width, 3, 3, channels), to the map at twice the size."""

    @staticmethod
    def forward(ctx: Any, taps: Tensor) -> Tensor:
        return _double(_double(taps.flatten(4), 2).unflatten(3, (3, -1)), 1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _halve(_halve(grad, 1).flatten(3), 2).unflatten(4, (3, -1))


class UpConv(Layer):
    """Nearest-neighbour upsampling by 2 and then a 3x3 convolution, without making the upsampled map.

    Upsampling commutes with each tap, so all nine are applied to the small map: 4 times fewer operations. For narrow
    layers and on GPUs it is one transposed convolution instead, with 2.25 times fewer.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(outputs, inputs, 3, 3)
        self.weight = nn.Parameter(torch.zeros(3, 3, outputs, inputs))
        """Column, row, output, input."""

    def assign(self, weight: Tensor) -> None:
        self.weight.data.copy_(weight.permute(3, 2, 0, 1))

    def forward(self, x: Tensor) -> Tensor:
        # With fewer inputs than this, moving nine taps through memory costs more than it saves.
        if on_cpu(x) and self.shape[1] >= (192 if _in_bf16() else 96):
            taps = mix(x.permute(0, 2, 3, 1), self.weight.flatten(0, 2))
            return _Spread.apply(taps.unflatten(3, (3, 3, -1))).permute(0, 3, 1, 2)
        # Each of the 4x4 weights is the sum of the taps that read the same input pixel.
        padded = F.pad(self.weight.permute(3, 1, 0, 2).flip(1, 2), (0, 0, 1, 1, 1, 1))
        rows = padded[:, 1:] + padded[:, :-1]
        kernel = (rows[:, :, 1:] + rows[:, :, :-1]).contiguous()
        return F.conv_transpose2d(x, kernel.permute(0, 3, 1, 2), stride=2, padding=1)


class Pointwise(Dense):
    """A dense layer on vectors, or at each place of a map, which is a 1x1 convolution."""

    def assign(self, weight: Tensor) -> None:
        super().assign(weight.flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 2:
            return super().forward(x)
        return mix(x.permute(0, 2, 3, 1), self.weight).permute(0, 3, 1, 2)


class ToVector(Layer):
    """A convolution that covers its whole 4x4 map."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(outputs, inputs, 4, 4)
        self.dense = Pointwise(16 * inputs, outputs)

    def assign(self, weight: Tensor) -> None:
        self.dense.assign(weight.permute(0, 2, 3, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.dense(x.permute(0, 2, 3, 1).flatten(1))


class Transposed(Layer):
    """A transposed 4x4 convolution: from a vector to a 4x4 map, or at stride 2 from a map to one of twice its size.

    The ordinary convolution that it equals runs over the input spaced out with zeros, so its kernel is mirrored.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(outputs, inputs, 4, 4)
        self.taps = Pointwise(inputs, 16 * outputs)
        """To row, column, output."""

    def assign(self, weight: Tensor) -> None:
        self.taps.assign(weight.flip(2, 3).permute(2, 3, 0, 1).flatten(0, 2))

    def forward(self, x: Tensor) -> Tensor:
        outputs, inputs = self.shape[:2]
        if x.ndim == 2:
            return self.taps(x).unflatten(1, (4, 4, outputs)).permute(0, 3, 1, 2)
        # On CPUs, a matrix product wins where the weights outweigh the map, and for a picture's few channels.
        if on_cpu(x) and (x[:, 0].numel() <= 2 * inputs or 32 * outputs <= inputs):
            return _Overlap.apply(self.taps(x).permute(0, 2, 3, 1).unflatten(3, (4, 4, outputs))).permute(0, 3, 1, 2)
        kernel = self.taps.weight.T.contiguous().view(inputs, 4, 4, outputs).permute(0, 3, 1, 2)
        return F.conv_transpose2d(x, kernel, stride=2, padding=1)


def _overlap(taps: Tensor, axis: int) -> Tensor:
    """Along `axis`, from the four taps of each place (the last axis but one) to two outputs for each place."""
    out = taps[..., 1:3, :].movedim(-2, axis + 1).clone(memory_format=torch.contiguous_format)
    even, odd, first, last = (part.movedim(axis, 0) for part in (*out.unbind(axis + 1), *taps[..., ::3, :].unbind(-2)))
    even[1:] += last[:-1]
    odd[:-1] += first[1:]
    return out.flatten(axis, axis + 1)


class _Overlap(torch.autograd.Function):
    """From the 16 taps of each place, (count, height, width, 4, 4, channels), to the map at twice the size."""

    @staticmethod
    def forward(ctx: Any, taps: Tensor) -> Tensor:
        return _overlap(_overlap(taps.flatten(4), 1).unflatten(3, (4, -1)), 2)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return F.pad(grad, (0, 0, 1, 1, 1, 1)).unfold(1, 4, 2).unfold(2, 4, 2).permute(0, 1, 2, 4, 5, 3).contiguous()


class MaskedConv(Layer):
    """A convolution over maps that are each the sum of some vectors, each spread over a mask of its own.

    The weights meet each vector once, and not once for each place. The masks' windows then weigh the taps.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__(outputs, inputs, kernel, kernel)
        self.stride, self.taps = stride, Pointwise(inputs, kernel * kernel * outputs)

    def assign(self, weight: Tensor) -> None:
        self.taps.assign(weight.permute(2, 3, 0, 1).flatten(0, 2))

    def forward(self, vectors: Tensor, masks: Tensor) -> Tensor:
        """A map for each vector and its square mask. Being linear, they can be summed afterwards."""
        outputs, _, kernel, _ = self.shape
        windows = F.pad(masks, (1, 1, 1, 1)).unfold(1, kernel, self.stride).unfold(2, kernel, self.stride)
        maps = windows.flatten(3).flatten(1, 2) @ self.taps(vectors).unflatten(1, (kernel * kernel, outputs))
        return maps.unflatten(1, windows.shape[1:3]).permute(0, 3, 1, 2)
