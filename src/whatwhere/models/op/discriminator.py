"""The one discriminator, at 64, 128 or 256 pixels, with or without an object pathway."""

from typing import TYPE_CHECKING

from torch import Tensor, nn

from whatwhere.models.op.objects import LabelEmbedding, Objects
from whatwhere.nn.blocks import Block, convs, leaky
from whatwhere.nn.layers import Logit, TiledConv, join

if TYPE_CHECKING:
    from whatwhere.models.op.config import OpConfig


class CropPathway(nn.Module):
    """Each box is cropped and judged with its label, and the features are pasted back where the box is."""

    def __init__(self, config: OpConfig, one_hot: int, channels: int, width: int, side: int) -> None:
        super().__init__()
        self.side, self.width = side, width
        given, self.label = config.conditioning(), None
        if given is not None and given.labels_from == "embedding":
            self.label = LabelEmbedding(one_hot, given.text, config.label_size)
        label = one_hot if self.label is None else self.label.size
        self.first = Block(TiledConv(channels, label, width, 4, side), leaky)
        self.rest = convs(leaky, *[width] * (side // 16), kernel=4)

    def forward(self, images: Tensor, objects: Objects, sentence: Tensor | None, groups: int) -> Tensor:
        labels = objects.one_hots if self.label is None else self.label(objects, sentence).rows
        objects = objects.repeated(groups)
        if not len(objects):
            return objects.blank(self.width, self.side)
        features = self.first(objects.crop(images, self.side), labels.repeat(groups, 1), groups=groups)
        return objects.paste(self.rest(features, groups), self.side)


class Discriminator(nn.Module):
    def __init__(self, config: OpConfig, one_hot: int, channels: int, condition: int, size: int, objects: bool) -> None:
        super().__init__()
        base = config.scaled(config.discriminator_features)
        halvings = size.bit_length() - 3
        widths = [base * 2**n for n in range(halvings)]
        early = halvings // 2  # The pathways meet at 16x16 in a 64-pixel picture, and at 32x32 in a 256-pixel one.
        self.early = convs(leaky, channels, *widths[:early], kernel=4, stride=2, first_norm=config.first_norm)
        self.objects = CropPathway(config, one_hot, channels, 2 * base, size >> early) if objects else None
        self.late = convs(leaky, widths[early - 1] + 2 * base * objects, *widths[early:], kernel=4, stride=2)
        self.late += convs(leaky, *widths[:2:-1])
        self.head = Block(TiledConv(8 * base, condition, 8 * base, 3, 4), leaky)
        self.conditional = Logit(8 * base)
        self.unconditional = Logit(8 * base) if config.unconditional else None

    def forward(self, images: Tensor, objects: Objects, sentence: Tensor | None, groups: int = 1) -> Tensor:
        """4x4 features of `groups` batches with the same objects. Each batch is normalised by itself."""
        things = None if self.objects is None else self.objects(images, objects, sentence, groups)
        return self.late(join(self.early(images, groups), things), groups)

    def prepared(self, features: Tensor) -> Tensor:
        """The part of the conditional head that does not depend on the condition."""
        assert isinstance(self.head.layer, TiledConv)
        return self.head.layer.map(features)

    def matches(self, prepared: Tensor, condition: Tensor) -> Tensor:
        """The logit that each image is real and shows its condition."""
        assert isinstance(self.head.layer, TiledConv)
        return self.conditional(self.head.finish(self.head.layer.join(prepared, condition)))
