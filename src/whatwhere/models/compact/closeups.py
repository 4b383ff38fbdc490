"""What an object needs to be learned in its closeup, where the canvas is too coarse to say."""

import torch
from torch import Tensor

from whatwhere.data.feeding.batches import Closeups, Layout
from whatwhere.models.compact.generator import CompactGenerator
from whatwhere.models.compact.losses import box_map
from whatwhere.models.compact.smoothing import enlarged, filled, misses
from whatwhere.nn.warp import quick_crop

_MOST_IN_FRONT = 12


def _seen_from(maps: Tensor, regions: Tensor, frames: Tensor, index: Tensor, side: int) -> Tensor:
    """What each frame shows of the map `index`, which covers the region beside it."""
    start, extent = regions.chunk(2, dim=1)
    with torch.autocast(maps.device.type, enabled=False):
        return quick_crop(maps, torch.cat([frames[:, :2] - start, frames[:, 2:]], 1) / extent.repeat(1, 2), index, side)


def crops_of(generator: CompactGenerator, closeups: Closeups, layout: Layout) -> Tensor:
    own = torch.arange(len(layout.index), device=layout.index.device)
    return _seen_from(closeups.pixels, closeups.regions, generator.frames(layout), own, generator.frame)


def _in_image(frames: Tensor, side: int) -> Tensor:
    places = frames[:, :2, None] + frames[:, 2:, None] * (torch.arange(side, device=frames.device) + 0.5) / side
    columns, rows = ((places > 0) & (places < 1)).to(frames).unbind(1)
    return rows[:, None, :, None] * columns[:, None, None]


def sharp_ground(
    generator: CompactGenerator, crops: Tensor, behind: Tensor, layout: Layout, size: torch.Size
) -> tuple[Tensor, Tensor]:
    """The canvas's ground, brought to that at each closeup's edge, and a map of how much that varies.

    Against the blurred ground, an object would learn to paint a square of the sharp one.
    """
    frames = generator.frames(layout)
    others = generator.crops((box_map(layout, frames, size) > 1).to(crops), layout)
    edge = (generator.fade < 0.5) * ((1 - others) * _in_image(frames, generator.frame)).clamp(min=0.01)
    gaps = crops - behind
    level = (gaps * edge).sum((2, 3), keepdim=True) / edge.sum((2, 3), keepdim=True)
    return behind + enlarged(filled(gaps, edge), crops), enlarged(misses(gaps - level, edge), crops)


@torch.no_grad()
def visible(generator: CompactGenerator, opacity: Tensor, layout: Layout) -> Tensor:
    """For each frame, 1 where it lies in the image and no later object covers it."""
    frames = generator.frames(layout)
    shown = _in_image(frames, generator.frame)
    near = (frames[:, None, :2] < frames[:, :2] + frames[:, 2:]).all(2)
    covers = (near & near.T & (layout.index[:, None] == layout.index)).triu(1)
    if covers.is_cuda:  # Counting the pairs would make it stop.
        front = covers.byte().topk(min(len(covers), _MOST_IN_FRONT)).indices
        back, front = torch.arange(len(front), device=front.device)[:, None].expand_as(front).flatten(), front.flatten()
    else:
        back, front = covers.nonzero().unbind(1)
    if len(back):
        hidden = _seen_from(opacity, frames[front], frames[back], front, generator.frame)
        shown.index_add_(0, back, hidden * covers[back, front, None, None, None], alpha=-1)
    return shown.relu()
