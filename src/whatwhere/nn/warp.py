"""Crop and paste.

Boxes are axis-aligned, so a bilinear warp is one small matrix product for each axis. That equals `grid_sample` with
zero padding, and can be differentiated twice. Boxes are x, y, width, height in fractions of the canvas, one row for
each object, and `index` gives the image that each belongs to. Sizes are (height, width).
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from whatwhere.nn.devices import on_cpu
from whatwhere.nn.groups import group_sums

_ALIASED_FROM = 1.25  # Source pixels to one of the crop's.


def _positions(pixels: Tensor, start: Tensor, length: Tensor, source: int, target: int, aligned: bool) -> Tensor:
    """Where each target pixel falls in the source, in pixels, when the target spans `start` to `start + length`."""
    if aligned:
        return (start[:, None] + length[:, None] * pixels / max(target - 1, 1)) * (source - 1)
    return (start[:, None] + length[:, None] * (pixels + 0.5) / target) * source - 0.5


def _tent(positions: Tensor, taps: Tensor, stride: Tensor | None) -> Tensor:
    """Interpolation weights (objects, positions, taps). A `stride` above 1 widens the tent to average what it skips."""
    distance = positions[:, :, None] - taps[..., None, :]
    if stride is None:
        # Half-open, so that a position exactly on a tap gets the slope that grid_sample gives it.
        return torch.where(distance >= 0, 1 - distance, 1 + distance) * ((distance >= -1) & (distance < 1))
    weights = (1 - distance.abs() / stride.clamp(min=1)[:, None, None]).relu()
    return weights / weights.sum(2, keepdim=True).clamp(min=1)


def _range(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device)


def paste_weights(
    pixels: Tensor,
    start: Tensor,
    length: Tensor,
    patch: int,
    canvas: int,
    *,
    align_corners: bool = False,
    antialias: bool = False,
) -> Tensor:
    """Along one axis, how much each of a patch's pixels gives to each of the canvas `pixels`."""
    positions = _positions(pixels, -start / length, 1 / length, patch, canvas, align_corners)
    # The tent spans one canvas pixel. A wider one would make sharp edges impossible for any patch.
    return _tent(positions, _range(patch, start), 0.5 * patch / (length * canvas) if antialias else None)


def resample(patches: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """rows · patch · columnsᵀ for every channel of every patch."""
    count, channels, height, width = patches.shape
    wide = patches.reshape(count, channels * height, width) @ columns.mT
    return rows[:, None] @ wide.view(count, channels, height, columns.shape[1])


def placement(boxes: Tensor, patch: int, canvas: int, *, align_corners: bool = False) -> Tensor:
    """Weights that stretch square patches over their boxes on a square canvas: (x and y, objects, canvas, patch)."""
    start, length = boxes.T.reshape(2, -1)
    weights = paste_weights(_range(canvas, start), start, length, patch, canvas, align_corners=align_corners)
    return weights.view(2, boxes.shape[0], canvas, patch)


def paste(patches: Tensor, weights: Tensor, index: Tensor, count: int) -> Tensor:
    """Stretch each patch by its `placement`, and sum the results into `count` canvases, which are channels-last."""
    (columns, rows), side = weights, weights.shape[2]
    wide = (columns[:, None] @ patches.permute(0, 2, 3, 1)).flatten(2)
    if on_cpu(index) and len(index) and index.equal(torch.arange(count).repeat_interleave(len(index) // count)):
        # Where every image has as many objects, one product also sums them.
        canvases = rows.mT.reshape(count, -1, side).mT @ wide.view(count, -1, wide.shape[2])
    else:
        canvases = group_sums((rows @ wide).flatten(1), index, count)
    return canvases.view(count, side, side, patches.shape[1]).permute(0, 3, 1, 2)


def crop(
    images: Tensor,
    boxes: Tensor,
    index: Tensor,
    size: tuple[int, int],
    *,
    align_corners: bool = False,
    antialias: bool = False,
) -> Tensor:
    """Resample each box of `images` to `size`. With `antialias`, a large box is averaged down and not just sampled."""
    _, channels, image_height, image_width = images.shape
    count = boxes.shape[0]
    x, y, width, height = boxes.unbind(1)
    ys = _positions(_range(size[0], y), y, height, image_height, size[0], align_corners)
    xs = _positions(_range(size[1], x), x, width, image_width, size[1], align_corners)
    y_stride, x_stride = height * image_height / size[0], width * image_width / size[1]

    # Each box reads only a band of rows, so the cost follows the boxes' height and not the image's.
    reach = y_stride.clamp(min=1) if antialias else 1
    top, bottom = (ys[:, 0] - reach).floor().long(), (ys[:, -1] + reach).ceil().long()
    # A GPU would have to stop for the band's height to be read, which costs more than the band saves.
    band = min(int((bottom - top).max()) + 1, image_height) if on_cpu(images) and count else image_height
    taps = top.clamp(0, image_height - band)[:, None] + torch.arange(band, device=top.device)
    lines = images.transpose(1, 2).reshape(-1, channels * image_width)
    bands = lines.index_select(0, (index[:, None] * image_height + taps).flatten())

    rows = _tent(ys, taps, y_stride if antialias else None)
    columns = _tent(xs, _range(image_width, x), x_stride if antialias else None)
    short = rows @ bands.view(count, band, channels * image_width)
    crops = short.view(count, size[0] * channels, image_width) @ columns.mT
    return crops.view(count, size[0], channels, size[1]).transpose(1, 2)


def quick_crop(images: Tensor, boxes: Tensor, index: Tensor, side: int) -> Tensor:
    """As `crop` with `antialias`, but a box that is hardly larger than `side` costs only its own pixels."""
    _, channels, height, width = images.shape
    x, y, across, down = boxes.unbind(1)
    # The images are stacked into one, with an empty row beneath each.
    tall = F.pad(images.transpose(0, 1), (0, 0, 0, 1)).reshape(1, channels, -1, width)
    ys = _positions(_range(side, y), y, down, height, side, False).clamp(-1, height) + index[:, None] * (height + 1)
    xs = _positions(_range(side, x), x, across, width, side, False)
    xs, ys = torch.broadcast_tensors((2 * xs[:, None] + 1) / width - 1, (2 * ys[:, :, None] + 1) / tall.shape[2] - 1)
    crops = F.grid_sample(tall, torch.stack([xs, ys], dim=3).view(1, -1, side, 2), align_corners=False)
    crops = crops.view(channels, -1, side, side).transpose(0, 1).contiguous()
    large = (across * width).maximum(down * height) > _ALIASED_FROM * side
    if not on_cpu(images):  # Asking which are large would make a GPU stop.
        return crop(images, boxes, index, (side, side), antialias=True).where(large[:, None, None, None], crops)
    if large.any():
        crops[large] = crop(images, boxes[large], index[large], (side, side), antialias=True)
    return crops


def through(patches: Tensor, boxes: Tensor) -> Tensor:
    """Square patches as they come back when they are pasted over `boxes`, which are in pixels, and cropped again."""
    side = patches.shape[2]
    start, length = boxes.T.reshape(2, -1)
    taps = start.floor()[:, None] - 1 + _range(side + 3, start)
    back = _tent(_positions(_range(side, start), start, length, 1, side, False), taps, None)
    both = back @ paste_weights(taps, start, length, side, 1, antialias=True)
    columns, rows = both.where(length[:, None, None] < side, torch.eye(side, device=both.device)).chunk(2)
    return resample(patches, rows, columns)


def at_least(boxes: Tensor, side: float) -> Tensor:
    """Widen boxes about their centres, where they are narrower or lower than `side`."""
    corner, extent = boxes.chunk(2, dim=1)
    wide = extent.clamp(min=side)
    return torch.cat([corner - (wide - extent) / 2, wide], dim=1)


def grow(boxes: Tensor, margin: float) -> Tensor:
    """Widen boxes on every side by `margin` times their own width and height."""
    corner, extent = boxes.chunk(2, dim=1)
    return torch.cat([corner - margin * extent, (1 + 2 * margin) * extent], dim=1)
