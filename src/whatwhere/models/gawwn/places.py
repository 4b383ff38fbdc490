"""Where things are, on the 16x16 grid on which the networks meet them: as boxes, or as keypoints."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from whatwhere.data.feeding.batches import Layout
from whatwhere.data.keypoints import VISIBLE
from whatwhere.nn.groups import group_sums
from whatwhere.nn.warp import at_least, paste, placement

GRID = 16


@dataclass(frozen=True)
class Boxes:
    """Each object has its own text. Whatever is made for the objects of one image is averaged."""

    count: int
    """Of the images."""
    index: Tensor
    """For each row of text, the image that it belongs to."""
    boxes: Tensor

    @classmethod
    def of(cls, layout: Layout) -> Self:
        """A box narrower than a cell is widened to one, or it could fall between the cells and vanish."""
        return cls(layout.count, layout.index, at_least(layout.boxes, 1 / GRID))

    def exchanged(self) -> Self:
        """Each object in the box of another."""
        return replace(self, boxes=self.boxes.roll(1, 0))

    @cached_property
    def _shares(self) -> Tensor:
        ones = self.boxes.new_ones(self.index.shape)
        return 1 / group_sums(ones, self.index, self.count)[self.index]

    @cached_property
    def _placement(self) -> Tensor:
        return placement(self.boxes, GRID, GRID)

    @cached_property
    def masks(self) -> Tensor:
        """For each object, a map of ones after it is pasted."""
        columns, rows = self._placement.sum(3)
        return rows[:, :, None] * columns[:, None]

    @property
    def cover(self) -> Tensor:
        """For each image, the union of its boxes."""
        return group_sums(self.masks, self.index, self.count).clamp(max=1)

    def mean(self, each: Tensor) -> Tensor:
        """From a vector or a map for each object to one for each image. An image without objects gets zeros."""
        rows = each.movedim(1, -1)
        rows = rows * self._shares.to(rows.dtype).view(-1, *[1] * (rows.ndim - 1))
        return group_sums(rows, self.index, self.count).movedim(-1, 1)

    def paste(self, patches: Tensor) -> Tensor:
        """The mean of each image's patches, each squeezed into its box."""
        columns, rows = self._placement
        return paste(patches, torch.stack([columns, rows * self._shares[:, None, None]]), self.index, self.count)

    def crop(self, maps: Tensor) -> Tensor:
        """Each object's box, stretched from its own map over the grid. That is a paste into the inverse box."""
        corner, extent = self.boxes.chunk(2, dim=1)
        weights = placement(torch.cat([-corner / extent, 1 / extent], dim=1), GRID, GRID)
        return paste(maps, weights, torch.arange(len(maps), device=maps.device), len(maps))


@dataclass(frozen=True)
class Keypoints:
    """Each image has one text, and its objects share the maps."""

    maps: Tensor
    """For each part, 1 in the cell where it is visible."""

    @classmethod
    def of(cls, layout: Layout) -> Self:
        points, parts = layout.points, layout.points.shape[1]
        x, y = (points[:, :, :2] * GRID).long().clamp(0, GRID - 1).unbind(2)
        places = ((layout.index[:, None] * GRID + y) * GRID + x) * parts + torch.arange(parts, device=points.device)
        visible = (points[:, :, 2] == VISIBLE).to(points.dtype)
        maps = group_sums(visible.flatten(), places.flatten(), layout.count * GRID**2 * parts)
        return cls(maps.clamp(max=1).view(layout.count, GRID, GRID, parts).permute(0, 3, 1, 2))

    def exchanged(self) -> Self:
        """Each image with the keypoints of another."""
        return replace(self, maps=self.maps.roll(1, 0))

    @property
    def index(self) -> Tensor:
        return torch.arange(len(self.maps), device=self.maps.device)

    @cached_property
    def cover(self) -> Tensor:
        """For each image, 1 in the cells that hold any part."""
        return self.maps.amax(1)


Places = Boxes | Keypoints


def gate(maps: Tensor, places: Places) -> Tensor:
    """Zero all that lies outside the boxes, or away from the keypoints."""
    return maps * places.cover[:, None].to(maps.dtype)
