"""What differs from background to background: unlabelled things and shading, and then the grain."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.models.compact.flow import Flow
from whatwhere.models.compact.layers import LOCAL_CODE, LOCAL_STRIDE, SLOPE, doubling, widen
from whatwhere.nn.noise import Seeds, seeded_noise

_GRAIN_STREAM = 0x8EBC6AF09C88C6E3
_BLACK = 0.1  # Even black has this much of mid-grey's grain.
_CLIP = 3  # In median sizes. A larger miss is an edge or a thing, and not grain.
_MOST_SPREAD, _FADE = 0.5, 3


class Clutter(nn.Module):
    """A map of local codes, decoded to a change of the plain background."""

    def __init__(self, size: tuple[int, int], channels: int, scene_code: int, width: float) -> None:
        super().__init__()
        self.size, (coarse, fine) = size, widen([64, 32], width)
        rows, columns = (math.ceil(side / LOCAL_STRIDE) for side in size)
        self.flow = Flow((LOCAL_CODE, rows, columns), scene_code, width)
        self.enter, self.scene = nn.Conv2d(LOCAL_CODE, coarse, 3, 1, 1), nn.Linear(scene_code, coarse)
        self.mix, self.up = nn.Conv2d(coarse, coarse, 3, 1, 1), doubling(coarse, fine)
        self.head = nn.Conv2d(fine, channels * 16, 3, 1, 1)
        for weight in self.head.parameters():
            nn.init.zeros_(weight)
        self.to(memory_format=torch.channels_last)

    def forward(self, local: Tensor, scene_codes: Tensor) -> Tensor:
        features = self.enter(local.contiguous(memory_format=torch.channels_last))
        features = features + self.scene(scene_codes)[:, :, None, None]
        features = self.up(F.leaky_relu(features + self.mix(F.leaky_relu(features, SLOPE)), SLOPE))
        cells = self.head(F.leaky_relu(features, SLOPE)).contiguous()
        return F.pixel_shuffle(cells, 4)[:, :, : self.size[0], : self.size[1]].float()


def _light(images: Tensor) -> Tensor:
    return images.mean(1, keepdim=True) + (1 + _BLACK)


class Grain(nn.Module):
    """Gaussian noise with the data's own spectrum, in proportion to the light. It gives streaks and sensor noise."""

    spectrum: Tensor
    spread: Tensor
    """The deviation, between pictures, of the log of its strength."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("spectrum", torch.zeros(size[0], size[1] // 2 + 1))
        self.register_buffer("spread", torch.zeros(()))

    def forward(self, images: Tensor, seeds: Seeds) -> Tensor:
        noise = seeded_noise(seeds, math.prod(self.size) + 1, _GRAIN_STREAM)[1].to(images)
        strength = (self.spread * noise[:, :1, None, None].clamp(-2, 2)).exp()
        shaped = torch.fft.irfft2(torch.fft.rfft2(noise[:, 1:].view(-1, 1, *self.size)) * self.spectrum, self.size)
        return images.addcmul(_light(images), strength * shaped)

    def fit(self, real: Tensor, smooth: Tensor, bare: Tensor) -> None:
        """To what `real` has and `smooth` lacks, where `bare` is 1."""
        misses = (real - smooth).mean(1, keepdim=True) / _light(smooth)
        sizes = misses.abs().where(bare > 0, torch.nan).flatten(1).nanmedian(1).values
        if not (kept := sizes > 1e-4).any():
            return
        sizes, bare = sizes[kept], bare[kept]
        scaled = (misses[kept] / sizes[:, None, None, None]).clamp(-_CLIP, _CLIP) * bare
        power = torch.fft.rfft2(scaled).abs().square().sum((0, 1)) / bare.sum()
        # Where pictures differ so widely, the rough ones show twigs or print, and as noise that would be a weave.
        spread = sizes.log().std(correction=0)
        self.spectrum.copy_(power.sqrt() * sizes.median() * (-_FADE * (spread - _MOST_SPREAD).relu()).exp())
        self.spread.copy_(spread.clamp(max=_MOST_SPREAD))
