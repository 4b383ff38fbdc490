"""The object pathway for labels without keypoints: codes to colour, opacity and shade."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from whatwhere.models.compact.camera import SLIP, slipped
from whatwhere.models.compact.edges import steepened
from whatwhere.models.compact.flow import Flow
from whatwhere.models.compact.layers import LOCAL_CODE, LOCAL_STRIDE, Decoder, saturate, widen
from whatwhere.nn.noise import Seeds, seeded_noise

if TYPE_CHECKING:
    from whatwhere.models.compact.config import CompactConfig

_CHANNELS = {32: [96, 64, 32], 48: [64, 64, 32], 64: [96, 64, 32, 16], 96: [96, 64, 32, 16], 128: [96, 64, 32, 16, 16]}
_LOCAL_CHANNELS = [64, 64, 64, 48, 24]  # The work lies after the local codes come in, and not before.
_LOGIT_LIMIT = 8  # Opacity is then within 0.1/255 of 0 or 1, and still has a gradient.
_MOST_FACTOR = 1.5
_STANCE_GAIN = 2.5  # Objects stand far less alike in their boxes than a fixed camera does.
_FOCUS_STREAM = 0x1D8E4E27C47D124F


class Sprites(NamedTuple):
    """Objects in their own frames."""

    colour: Tensor
    opacity: Tensor
    shade: Tensor | None = None
    """The log of a factor on the light of what shows through, as under a stain or a shadow."""
    grain: Tensor | None = None
    """The log of a factor on the grain of what shows through."""

    def premultiplied(self) -> Tensor:
        """A shade is black with an opacity, which is below 0 where it brightens."""
        if self.shade is None:
            return torch.cat([self.colour * self.opacity, self.opacity], dim=1)
        black = (self.opacity - 1) * self.shade.expm1()
        return torch.cat([self.colour * self.opacity - black, self.opacity + black], dim=1)


class SpriteDecoder(Decoder):
    blob: Tensor
    fade: Tensor
    steepness: Tensor
    """For each label, the amount for `steepened`."""

    def __init__(
        self, config: CompactConfig, inputs: int, labels: int, channels: int, radius: Tensor, fade: Tensor
    ) -> None:
        """`radius` and `fade` are maps of the frame."""
        frame, local = len(radius), bool(config.local)
        counts = widen(_LOCAL_CHANNELS[-len(_CHANNELS[frame]) :] if local else _CHANNELS[frame], config.width)
        super().__init__(inputs, 192, counts, channels + 1 + 2 * local, (frame, frame), cell=2, local=local)
        self.stance = SLIP * bool(config.stance)
        """So many numbers at the end of a code say how the object stands in its frame."""
        self.local, self._outputs = local, [channels, 1, 2 * local]
        # In the smallest frame, or with plenty of objects on a plain ground, the decoder is sharp enough.
        self.steepens = frame > min(_CHANNELS) and not config.despeckle
        self.register_buffer("blob", 3 * (0.9 - radius) / _LOGIT_LIMIT, persistent=False)
        self.register_buffer("fade", fade, persistent=False)
        self.register_buffer("steepness", torch.zeros(labels), persistent=self.steepens)
        if local:
            side = frame // LOCAL_STRIDE
            self.flow = Flow((LOCAL_CODE, side, side), inputs + self.stance, config.width)

    def sprites(self, described: Tensor, local: Tensor | None = None) -> Sprites:
        """Opacity starts out as a blob in the middle, and always fades to zero at the frame's edge."""
        if self.stance:
            looks, stances = described.tensor_split([-self.stance], dim=1)
            maps = slipped(self(looks, local=local), _STANCE_GAIN * stances.float(), 0, "bilinear")
        else:
            maps = self(described, local=local)
        colour, logit, factors = maps.split(self._outputs, dim=1)
        opacity = (_LOGIT_LIMIT * saturate(self.blob.add(logit, alpha=2 / _LOGIT_LIMIT))).sigmoid() * self.fade
        shade, grain = (_MOST_FACTOR * saturate(factors) * self.fade).chunk(2, dim=1) if self.local else (None, None)
        return Sprites(saturate(colour), opacity, shade, grain)

    def sampled(self, described: Tensor, seeds: Seeds) -> Sprites:
        return self.sprites(described, self.flow(described, seeds) if self.local else None)

    def focused(self, sprites: Tensor, labels: Tensor, seeds: Seeds) -> Tensor:
        """Photos differ in focus, and so the steepness varies about the one that fits."""
        if not self.steepens:
            return sprites
        shares = seeded_noise(seeds, 0, _FOCUS_STREAM)[0].to(sprites)
        return steepened(sprites, self.steepness[labels] * (0.25 + 2 * shares))
