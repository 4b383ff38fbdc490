"""The global pathway draws the background. The object pathway draws each object in its own frame, with an opacity.

Neither sees the other's layout, so an object changes no pixel outside its frame: its box grown by the margin.
"""

import itertools
import math
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.data.batches import Layout
from whatwhere.data.spec import DataSpec
from whatwhere.models.compact.layers import Decoder, saturate, widen
from whatwhere.models.compact.prior import CodePrior
from whatwhere.models.family import Generator, Request
from whatwhere.nn.composite import composite
from whatwhere.nn.warp import grow

if TYPE_CHECKING:
    from whatwhere.models.compact.config import CompactConfig

GEOMETRY = 8
"""How many numbers describe a box."""
SHAPE, CUT_OFF = slice(0, 2), slice(4, 8)
"""Which of them give its size and shape, and which the edges that cut it off."""
LABEL_SIZE = 32
_SPRITE_VALUES = 2**24  # When drawing, objects go in chunks of about this many values, to bound memory.
_LOGIT_LIMIT = 8  # Opacity is then within 0.1/255 of 0 or 1, and still has a gradient.


class Sprites(NamedTuple):
    """Objects in their own frames."""

    colour: Tensor
    opacity: Tensor


class LabelVectors(nn.Module):
    """A label's vector is the sum of its attributes', so that a combination that was never seen has one too."""

    parts: Tensor

    def __init__(self, spec: DataSpec) -> None:
        super().__init__()
        *starts, values = 0, *itertools.accumulate(map(len, spec.groups))
        self.weight = nn.Parameter(torch.randn(values, LABEL_SIZE) / math.sqrt(len(spec.groups)))
        self.register_buffer("parts", torch.tensor(spec.label_parts()) + torch.tensor(starts), persistent=False)

    def forward(self, labels: Tensor) -> Tensor:
        return F.embedding(self.parts.index_select(0, labels), self.weight).sum(1)


class CompactGenerator(Generator):
    inputs = frozenset({"objects", "object seeds"})
    radius: Tensor
    blob: Tensor
    fade: Tensor
    canvas: Tensor
    geometry_range: Tensor

    def __init__(self, config: "CompactConfig", spec: DataSpec) -> None:
        super().__init__()
        width, height = spec.size
        self.frame, self.margin, self.channels = config.frame or 32, config.margin, spec.channels
        labels, scene_code = len(spec.labels), config.scene_code + spec.channels

        channels = widen([64, 64, 48, 32][-3 if max(spec.size) <= 64 else 0 :], config.width)
        self.background = Decoder(config.scene_code, 32, channels, spec.channels, (height, width), cell=4)
        cells = [side * 2 ** (len(channels) - 1) for side in self.background.grid]
        self.scenery = nn.Parameter(torch.zeros(1, *cells, channels[-1]))
        """What all backgrounds share at each place, such as the board under a fixed camera."""

        channels = widen([96, 64, 32, 16, 16][: int(math.log2(self.frame)) - 2], config.width)
        inputs = LABEL_SIZE + config.object_code + GEOMETRY + scene_code
        self.label = LabelVectors(spec)
        self.object = Decoder(inputs, 192, channels, spec.channels + 1, (self.frame, self.frame), cell=2)

        self.scene_prior = CodePrior(1, 0, scene_code, components=16)
        self.object_prior = CodePrior(
            labels, GEOMETRY + scene_code, config.object_code, components=config.components or 1
        )
        self.register_buffer("geometry_range", torch.tensor([-10.0, 10.0])[None, :, None].repeat(labels, 1, GEOMETRY))

        # Distance from the frame's centre, where 1 is the side of the box.
        reach = ((torch.arange(self.frame) + 0.5) / self.frame * 2 - 1).abs() * (1 + 2 * self.margin)
        fade = ((reach.max() - reach) / (reach.max() - 1)).clamp(0, 1)
        self.register_buffer("fade", fade[:, None] * fade, persistent=False)
        self.register_buffer("radius", reach[:, None].hypot(reach), persistent=False)
        self.register_buffer("blob", 3 * (0.9 - self.radius) / _LOGIT_LIMIT, persistent=False)
        self.register_buffer("canvas", torch.tensor([width, height], dtype=torch.float32), persistent=False)

    def geometry(self, boxes: Tensor) -> Tensor:
        """A box's size, shape and centre, and which edges of the image cut it off."""
        corner, extent = boxes.chunk(2, dim=1)
        logs = (extent * self.canvas).log()
        gaps = torch.cat([corner * self.canvas, (1 - corner - extent) * self.canvas], dim=1)
        size, shape = logs.amax(1, keepdim=True) - math.log(self.frame), logs.diff()
        return torch.cat([2 * size, 2 * shape, 2 * corner + extent - 1, (1.5 - gaps).clamp(0, 1)], dim=1)

    def split_scene(self, scene_codes: Tensor) -> tuple[Tensor, Tensor]:
        """The setting, from which the background is decoded, and a tint that is simply added to it."""
        return scene_codes[:, : -self.channels], scene_codes[:, -self.channels :]

    def backgrounds(self, scene_codes: Tensor) -> Tensor:
        setting, tint = self.split_scene(scene_codes)
        decoded = self.background(setting, self.scenery.permute(0, 3, 1, 2))
        return saturate(decoded.add(tint[:, :, None, None], alpha=0.1))

    def sprites(self, labels: Tensor, conditions: Tensor, codes: Tensor) -> Sprites:
        """Opacity starts out as a blob in the middle, and always fades to zero at the frame's edge."""
        decoded = self.object(torch.cat([self.label(labels), conditions, codes], dim=1))
        colour, logit = decoded.split([self.channels, 1], dim=1)
        opacity = (_LOGIT_LIMIT * saturate(self.blob.add(logit, alpha=2 / _LOGIT_LIMIT))).sigmoid() * self.fade
        return Sprites(saturate(colour), opacity)

    def frames(self, boxes: Tensor) -> Tensor:
        return grow(boxes, self.margin)

    def lay(self, images: Tensor, sprites: Sprites, layout: Layout) -> Tensor:
        layers = torch.cat([sprites.colour * sprites.opacity, sprites.opacity], dim=1)
        return composite(images, layers, self.frames(layout.boxes), layout.index)

    def draw(self, request: Request) -> Tensor:
        _, layout, scene_seeds, object_seeds, off = request
        group = layout.labels.new_zeros(layout.count)
        scene_codes = self.scene_prior(group, layout.boxes.new_zeros(layout.count, 0), scene_seeds)
        images = self.backgrounds(scene_codes)
        if off == "object":
            return images
        if off == "global":
            images = torch.zeros_like(images)
        chunk = _SPRITE_VALUES // max(images[0].numel(), 16 * self.frame**2)
        for start in range(0, len(object_seeds), chunk):
            some = layout.take(slice(start, start + chunk)) if len(object_seeds) > chunk else layout
            # A box unlike any seen with its label is drawn as the nearest that was, and stretched to fit.
            geometry = self.geometry(some.boxes).clamp(*self.geometry_range.index_select(0, some.labels).unbind(1))
            conditions = torch.cat([geometry, scene_codes.index_select(0, some.index)], dim=1)
            codes = self.object_prior(some.labels, conditions, object_seeds[start : start + chunk])
            images = self.lay(images, self.sprites(some.labels, conditions, codes), some)
        return images
