"""Blocks and warps. The positions in each `Sequential`, and the attribute names, are those of the checkpoints."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def k3(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)


def k4(inputs: int, outputs: int, stride: int = 2) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 4, stride, 1, bias=False)


def logit(inputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, 1, 4, 4)


def leaky() -> nn.Module:
    return nn.LeakyReLU(0.2, inplace=True)


class Gate(nn.Module):
    """A GLU from separate operations, as the authors have it."""

    def forward(self, x: Tensor) -> Tensor:
        half = x.shape[1] // 2
        return x[:, :half] * x[:, half:].sigmoid()


def rectifier(gated: bool = False) -> nn.Module:
    return Gate() if gated else nn.ReLU(inplace=True)


def g_block(convolution: nn.Conv2d, gated: bool = False) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), rectifier(gated))


def d_block(convolution: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), leaky())


def up(inputs: int, outputs: int, gated: bool = False) -> nn.Sequential:
    return nn.Sequential(nn.Upsample(scale_factor=2), *g_block(k3(inputs, outputs * (1 + gated)), gated))


def to_image(inputs: int, channels: int) -> nn.Sequential:
    return nn.Sequential(k3(inputs, channels), nn.Tanh())


def tile(vectors: Tensor, size: int) -> Tensor:
    return vectors[:, :, None, None].repeat(1, 1, size, size)


class VectorNorm(nn.BatchNorm1d):
    """A lone vector has no variance, so it is normalised with the running statistics and leaves them alone."""

    def forward(self, x: Tensor) -> Tensor:
        if len(x) == 1:
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return super().forward(x)


def dense(inputs: int, outputs: int, gated: bool = False) -> nn.Sequential:
    outputs *= 1 + gated
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), VectorNorm(outputs), rectifier(gated))


class Residual(nn.Module):
    """StackGAN's block, or with `gated` AttnGAN's, which has no closing activation."""

    def __init__(self, width: int, gated: bool = False) -> None:
        super().__init__()
        first = g_block(k3(width, width * (1 + gated)), gated)
        self.block = nn.Sequential(*first, k3(width, width), nn.BatchNorm2d(width))
        self.close = nn.Identity() if gated else rectifier()

    def forward(self, x: Tensor) -> Tensor:
        return self.close(self.block(x).add_(x))


class Augmentation(nn.Module):
    """Conditioning augmentation: gives the sample, its mean and its log variance."""

    def __init__(self, text: int, code: int, gated: bool = False) -> None:
        super().__init__()
        self.fc, self.activation = nn.Linear(text, 2 * code * (1 + gated)), rectifier(gated)

    def forward(self, sentences: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mu, log_variance = self.activation(self.fc(sentences)).chunk(2, 1)
        return mu + (log_variance / 2).exp() * noise, mu, log_variance


class Group(NamedTuple):
    """Objects that go through an object path as one batch."""

    owners: slice | Tensor
    """Indexes the image of each."""
    one_hots: Tensor
    crop: Tensor
    paste: Tensor


class Slots:
    """A batch's objects: one group for each slot, empty or not, or if `fixed` one group of all the real objects."""

    def __init__(self, one_hots: Tensor, boxes: Tensor, fixed: bool, align_corners: bool) -> None:
        self.boxes, self.fixed, self.align_corners = boxes, fixed, align_corners
        corners, extents = boxes.chunk(2, 2)
        centres = 2 * corners + extents - 1
        crop = torch.cat([extents.diag_embed(), centres[..., None]], 3)
        paste = torch.cat([(1 / extents).diag_embed(), (-centres / extents)[..., None]], 3)
        if fixed:
            real = (boxes[..., 2] > 0).nonzero(as_tuple=True)
            places = [real] if len(real[0]) else []
        else:
            places = [(slice(None), slot) for slot in range(boxes.shape[1])]
        self.groups = [Group(place[0], one_hots[place], crop[place], paste[place]) for place in places]

    def _warp(self, maps: Tensor, theta: Tensor, size: int) -> Tensor:
        grid = F.affine_grid(theta, [*maps.shape[:2], size, size], align_corners=self.align_corners)
        return F.grid_sample(maps, grid, align_corners=self.align_corners)

    def crops(self, maps: Tensor, labels: Iterable[Tensor], size: int) -> Iterable[Tensor]:
        """For each group, what lies in its boxes, followed by its tiled labels."""
        for group, label in zip(self.groups, labels, strict=True):
            yield torch.cat([self._warp(maps[group.owners], group.crop, size), tile(label, size)], 1)

    def paste(self, patches: Iterable[Tensor], channels: int, size: int) -> Tensor:
        """The sum of each group's patches, warped into their boxes."""
        canvas = self.boxes.new_zeros(len(self.boxes), channels, size, size)
        for group, patch in zip(self.groups, patches, strict=True):
            pasted = self._warp(patch, group.paste, size)
            canvas = canvas.index_add_(0, group.owners, pasted) if self.fixed else canvas.add_(pasted)
        return canvas

    def labels(self, network: nn.Module | None = None, code: Tensor | None = None) -> list[Tensor]:
        """For each group its one-hots, put behind the image's `code` and through `network` if those are given."""
        labels = [g.one_hots if code is None else torch.cat([code[g.owners], g.one_hots], 1) for g in self.groups]
        return labels if network is None else [network(label) for label in labels]
