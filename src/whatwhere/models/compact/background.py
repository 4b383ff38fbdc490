"""The global pathway: what all backgrounds share, seen by a camera that may slip, and then clutter and grain."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from whatwhere.data.spec import DataSpec
from whatwhere.models.compact.camera import BORDER, SLIP, slipped
from whatwhere.models.compact.clutter import Clutter, Grain
from whatwhere.models.compact.layers import Decoder, saturate, widen
from whatwhere.models.compact.smoothing import shading, things
from whatwhere.nn.noise import Seeds, seeded_noise

if TYPE_CHECKING:
    from whatwhere.models.compact.config import CompactConfig

_THINGS_STREAM = 0x589965CC75374CC3


class Background(Decoder):
    def __init__(self, config: CompactConfig, spec: DataSpec) -> None:
        (width, height), beyond = spec.size, 2 * BORDER * bool(config.slip)
        channels = widen([64, 64, 48, 32][-3 if max(spec.size) <= 64 else 0 :], config.width)
        super().__init__(config.scene_code, 32, channels, spec.channels, (height + beyond, width + beyond), cell=4)
        self.slips, self.cluttered, self._unlabelled = bool(config.slip), bool(config.clutter), config.unlabelled
        self.strewn = bool(config.things)
        self._parts = [config.scene_code, spec.channels, SLIP * self.slips]
        self.code_size = sum(self._parts)
        cells = [side * 2 ** (len(channels) - 1) for side in self.grid]
        self.scenery = nn.Parameter(torch.zeros(1, *cells, channels[-1]))
        """What all backgrounds share at each place, such as the board under a fixed camera."""
        if self.cluttered:
            self.clutter = Clutter((height, width), spec.channels, self.code_size, config.width)
            self.grain = Grain((height, width))

    def split(self, codes: Tensor) -> tuple[Tensor, ...]:
        """The setting, from which the background is decoded, a tint that is simply added, and the camera's slip."""
        return codes.split(self._parts, dim=1)

    def plain(self, codes: Tensor) -> Tensor:
        setting, tint, slips = self.split(codes)
        images = self(setting, self.scenery.permute(0, 3, 1, 2)).add(tint[:, :, None, None], alpha=0.1)
        return saturate(slipped(images, slips) if self.slips else images)

    def with_clutter(self, images: Tensor, codes: Tensor, seeds: Seeds, room: Tensor) -> Tensor:
        """Unlabelled things keep to where `room` is 1. Shading and grain run on everywhere."""
        clutter = self.clutter(self.clutter.flow(codes, seeds), codes)
        if self.strewn:
            shown = (seeded_noise(seeds, 0, _THINGS_STREAM)[0] < self._unlabelled).to(room)
            rest = clutter - shading(clutter, torch.ones_like(room))
            clutter = clutter - rest * things(rest) * (1 - room * shown[:, None, None, None])
        return saturate(self.grain(saturate(images + clutter), seeds))
