"""Where local codes come from: a small network that turns a map of noise into a map of codes (flow matching).

It sees only a neighbourhood of each place, so it recombines what it has met and cannot easily replay it.
"""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.models.compact.layers import widen
from whatwhere.nn.noise import Seeds, seeded_noise

_STEPS = 4
_WARP = 1.6  # Above 1, more of the training and of the steps go to the noisy end, where shapes are decided.
_STYLE = 64
_STREAM = 0xE7037ED1A0B428DB


def _angles(shares: Tensor) -> Tensor:
    """From 0, which is pure noise, to a right angle, which is the code."""
    return shares**_WARP * (math.pi / 2)


_STOPS: list[float] = _angles(torch.linspace(0, 1, _STEPS + 1)).tolist()


class _Block(nn.Module):
    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.tune = nn.Linear(_STYLE, 2 * channels)
        self.mix = nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation)

    def forward(self, features: Tensor, style: Tensor) -> Tensor:
        scale, shift = self.tune(style)[:, :, None, None].chunk(2, dim=1)
        return features + self.mix(F.silu(torch.addcmul(shift, features, 1 + scale)))


class Flow(nn.Module):
    """Maps of `shape` (channels, height, width), given a vector of `conditions`. Untrained, it leaves the noise be."""

    places: Tensor

    def __init__(self, shape: tuple[int, int, int], conditions: int, width: float) -> None:
        super().__init__()
        self.shape, (fine, coarse) = shape, widen([48, 64], width)
        axes = torch.meshgrid([torch.linspace(-1, 1, side) for side in shape[1:]], indexing="ij")
        self.register_buffer("places", torch.stack(axes)[None], persistent=False)
        self.style = nn.Sequential(nn.Linear(conditions + 4, _STYLE), nn.SiLU(), nn.Linear(_STYLE, _STYLE), nn.SiLU())
        self.enter, self.down = nn.Conv2d(shape[0] + 2, fine, 3, 1, 1), nn.Conv2d(fine, coarse, 3, 2, 1)
        dilations = (1, 2, 4) if max(shape[1:]) > 16 else (1, 1)
        self.middle = nn.ModuleList(_Block(coarse, dilation) for dilation in dilations)
        self.up, self.first, self.last = nn.Conv2d(coarse, fine, 1), _Block(fine), _Block(fine)
        self.leave = nn.Conv2d(fine, shape[0], 3, 1, 1)
        for weight in self.leave.parameters():
            nn.init.zeros_(weight)
        self.to(memory_format=torch.channels_last)

    def _velocity(self, maps: Tensor, angles: Tensor, conditions: Tensor) -> Tensor:
        waves = torch.stack([angles.cos(), angles.sin(), (4 * angles).cos(), (4 * angles).sin()], dim=1)
        style = self.style(torch.cat([conditions, 2 * waves], dim=1))
        seen = torch.cat([maps, self.places.expand(maps.shape[0], -1, -1, -1)], dim=1)
        fine = self.first(self.enter(seen.contiguous(memory_format=torch.channels_last)), style)
        coarse = self.down(F.silu(fine))
        for block in self.middle:
            coarse = block(coarse, style)
        fine = self.last(fine + F.interpolate(self.up(coarse), fine.shape[2:]), style)
        return self.leave(F.silu(fine)).float()

    def errors(self, codes: Tensor, conditions: Tensor, rng: torch.Generator) -> Tensor:
        """For each place of each map, the squared error in the way from some noise to `codes`."""
        count, device = len(codes), codes.device
        spread = torch.randperm(count, generator=rng, device=device) + torch.rand(count, generator=rng, device=device)
        angles, noise = _angles(spread / count), torch.randn(codes.shape, generator=rng, device=device)
        cos, sin = angles.cos()[:, None, None, None], angles.sin()[:, None, None, None]
        velocity = self._velocity(cos * noise + sin * codes, angles, conditions)
        return (velocity - (cos * codes - sin * noise)).square().mean(1, keepdim=True)

    def forward(self, conditions: Tensor, seeds: Seeds) -> Tensor:
        """One map for each seed, by the two-step method of Adams and Bashforth."""
        maps = seeded_noise(seeds, math.prod(self.shape), _STREAM)[1].to(conditions).view(-1, *self.shape)
        before: tuple[float, Tensor] | None = None
        for angle, following in itertools.pairwise(_STOPS):
            slope = velocity = self._velocity(maps, conditions.new_full(maps.shape[:1], angle), conditions)
            if before:
                slope = velocity + (velocity - before[1]) * ((following - angle) / (angle - before[0]) / 2)
            maps, before = maps.add(slope, alpha=following - angle), (angle, velocity)
        return maps
