"""A batch's objects as the networks see them, and the parts that turn labels into features."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from whatwhere.data.feeding.batches import Layout
from whatwhere.data.spec import DataSpec
from whatwhere.nn.blocks import Activation, Block, relu, ups
from whatwhere.nn.groups import group_sums
from whatwhere.nn.layers import Dense, tile
from whatwhere.nn.warp import at_least, crop, paste, placement

GRID = 16
"""The side of the map on which the first stage places objects."""
_KEPT_LABELS = 100  # With up to this many labels and no text, drawing works out each label's features only once.


def one_hot_table(spec: DataSpec, empty_class: bool) -> Tensor:
    """A row for each label, and a last one for an empty slot. Groups are joined from last to first: shape, colour."""
    sizes = [len(values) for values in spec.groups]
    rows = [*spec.label_parts(), sizes]
    columns = zip(torch.tensor(rows).T, sizes, strict=True)
    return torch.cat([column[:, None] == torch.arange(size + empty_class) for column, size in columns][::-1], 1).float()


@dataclass(frozen=True)
class Objects:
    layout: Layout
    table: Tensor
    """`one_hot_table`."""
    align_corners: bool

    @classmethod
    def of(cls, layout: Layout, table: Tensor, align_corners: bool) -> Self:
        """A box narrower than a cell of the grid is widened to one, or it could fall between the cells and vanish."""
        return cls(replace(layout, boxes=at_least(layout.boxes, 1 / GRID)), table, align_corners)

    def __len__(self) -> int:
        return len(self.layout.labels)

    def __bool__(self) -> bool:
        return bool(self.layout.labels.shape[0] > 0)

    @property
    def one_hots(self) -> Tensor:
        return self.table[self.layout.labels]

    def label_sums(self, slots: int) -> Tensor:
        """For each image, the sum of its objects' one-hots, with those of the slots that it leaves empty."""
        layout = self.layout
        sums = group_sums(self.one_hots, layout.index, layout.count)
        filled = group_sums(sums.new_ones(len(self)), layout.index, layout.count)
        return sums + (slots - filled).relu()[:, None] * self.table[-1]

    def repeated(self, times: int) -> Self:
        """For a batch of the same images `times` over."""
        layout = self.layout
        index = torch.cat([layout.index + n * layout.count for n in range(times)])
        labels, boxes, points = (torch.cat([part] * times) for part in (layout.labels, layout.boxes, layout.points))
        longer = Layout(times * layout.count, index, labels, boxes, points)
        return replace(self, layout=longer)

    def blank(self, channels: int, side: int) -> Tensor:
        """Canvases with nothing pasted on them."""
        return self.table.new_zeros(self.layout.count, side, side, channels).permute(0, 3, 1, 2)

    def crop(self, images: Tensor, side: int) -> Tensor:
        layout = self.layout
        crops = crop(images, layout.boxes, layout.index, (side, side), align_corners=self.align_corners)
        return crops.contiguous(memory_format=torch.channels_last)

    def paste(self, patches: Tensor, side: int) -> Tensor:
        weights = placement(self.layout.boxes, patches.shape[2], side, align_corners=self.align_corners)
        return paste(patches, weights, self.layout.index, self.layout.count)

    @cached_property
    def _on_grid(self) -> Tensor:
        return placement(self.layout.boxes, GRID, GRID, align_corners=self.align_corners)

    def paste_folded(self, patches: Tensor, unfold: Tensor) -> Tensor:
        """Paste, on the grid, patches without their repeated lines. `unfold` has a 1 where a line copies one."""
        return paste(patches, self._on_grid @ unfold, self.layout.index, self.layout.count)

    def spread(self, vectors: Tensor) -> Tensor:
        """Each object's vector over its box, on the grid."""
        return self.paste_folded(vectors[:, :, None, None], self.table.new_ones(GRID, 1))


class Labels(NamedTuple):
    """The objects' label vectors. Objects that differ in nothing share a row."""

    rows: Tensor
    which: Tensor | None = None
    """Each object's row. `None` if each has its own."""
    copies: Tensor | None = None
    """How many objects each row stands for."""

    def each(self, rows: Tensor) -> Tensor:
        """From something for each row to something for each object."""
        return rows if self.which is None else rows.movedim(1, -1).index_select(0, self.which).movedim(-1, 1)


class LabelEmbedding(nn.Module):
    """An object's one-hot, behind its image's text vector if there is one, through a dense layer if `size` is not 0."""

    def __init__(self, one_hot: int, text: int, size: int) -> None:
        super().__init__()
        self.embed = Block(Dense(text + one_hot, size), relu) if size else None
        self.size = size or text + one_hot

    def forward(self, objects: Objects, text: Tensor | None) -> Labels:
        layout, table = objects.layout, objects.table[:-1]
        if text is not None:
            labels = Labels(torch.cat([text[layout.index], objects.one_hots], dim=1))
        elif not self.training and len(table) <= _KEPT_LABELS:
            labels = Labels(table, layout.labels)
        elif not torch.compiler.is_exporting() and len(table) < len(objects):
            copies = group_sums(table.new_ones(len(objects)), layout.labels, len(table))
            labels = Labels(table, layout.labels, copies)
        else:
            labels = Labels(objects.one_hots)
        return labels if self.embed is None else labels._replace(rows=self.embed(labels.rows, copies=labels.copies))


class LabelPathway(nn.Module):
    """The generator's object pathway: a label, tiled 4x4, is upsampled twice and pasted over its box.

    A tiled label gives maps that vary only near their borders. So it is tiled 2x2, which gives the same borders and
    two lines of the uniform middle. Batch norm counts those lines as often as they would occur, and the paste repeats
    them.
    """

    repeats_4: Tensor
    repeats_8: Tensor
    unfold: Tensor

    def __init__(self, label: int, channels: int, activation: Activation) -> None:
        super().__init__()
        self.ups = ups(activation, label, 2 * channels, channels)
        lines = torch.tensor([1.0, 3, 3, 1]), torch.tensor([1.0, 1, 1, 5, 5, 1, 1, 1])
        for line in lines:
            self.register_buffer(f"repeats_{len(line)}", line.outer(line), persistent=False)
        self.register_buffer("unfold", torch.eye(8)[[0, 1, 2, *[3] * 5, *[4] * 5, 5, 6, 7]], persistent=False)
        self._kept: Tensor | None = None

    def train(self, mode: bool = True) -> Self:
        self._kept = None
        return super().train(mode)

    def forward(self, labels: Labels, objects: Objects) -> Tensor:
        if self.training or labels.which is None or not torch.is_inference_mode_enabled():
            features = self._features(labels)
        else:
            features = self._kept = self._features(labels) if self._kept is None else self._kept.to(self.unfold.device)
        return objects.paste_folded(labels.each(features), self.unfold)

    def _features(self, labels: Labels) -> Tensor:
        copies = self.unfold.new_ones(labels.rows.shape[0]) if labels.copies is None else labels.copies
        features = tile(labels.rows, 2)
        for block, repeats in zip(self.ups, (self.repeats_4, self.repeats_8), strict=True):
            features = block(features, copies=copies[:, None, None] * repeats)
        return features
