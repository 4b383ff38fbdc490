"""Smooth maps from pixels that are known only in places."""

from torch import Tensor
from torch.nn import functional as F

COARSE = 4
"""Smooth maps are worked out at this fraction of the resolution."""
_LEAST_LINE = 0.4  # A row or a column of which less is known leans on its neighbours.
_CLUTTER_FROM = 0.1  # A background that misses by this much has probably met something that nobody labelled.
_NEIGHBOURHOOD = 13  # In coarse pixels. What is narrower than this may be a thing, and what is wider is shading.


def coarse(values: Tensor, factor: int = COARSE) -> Tensor:
    return F.avg_pool2d(values, factor, ceil_mode=True)


def enlarged(values: Tensor, like: Tensor) -> Tensor:
    """From a coarse map to the size of `like`."""
    return F.interpolate(values, scale_factor=COARSE, mode="bilinear")[:, :, : like.shape[2], : like.shape[3]]


def dilated(maps: Tensor, side: int) -> Tensor:
    """The highest value in a square around each place, with 0 beyond the edge. `max_pool2d` is far slower."""
    padded = F.pad(maps, [side // 2] * 4)
    for axis in (2, 3):
        covered = 1
        while covered < side:
            step = min(covered, side - covered)
            length = padded.shape[axis] - step
            padded, covered = padded.narrow(axis, 0, length).maximum(padded.narrow(axis, step, length)), covered + step
    return padded


def _fill(sums: Tensor, known: Tensor) -> Tensor:
    """Carry values from where they are `known` into the rest, coarse to fine. `sums` is values times `known`."""
    if max(known.shape[2:]) == 1:
        return sums / known.clamp(min=1e-6)
    sums_above, known_above = coarse(sums, 2), coarse(known, 2)
    return sums + (1 - known) * F.interpolate(_fill(sums_above, known_above), known.shape[2:], mode="bilinear")


def filled(values: Tensor, known: Tensor) -> Tensor:
    """A coarse map."""
    return _fill(coarse(values * known), coarse(known))


def continued(gaps: Tensor, known: Tensor) -> Tensor:
    """The `gaps` as they would go on under the objects: what runs along whole columns or rows, and a smooth rest."""
    lines = gaps.new_zeros(())
    for axis in (2, 3):
        counts = known.sum(axis, keepdim=True)
        shares = counts.clamp(min=_LEAST_LINE * known.shape[axis])
        lines = lines + _fill(((gaps - lines) * known).sum(axis, keepdim=True) / shares, counts / shares)
    return lines + enlarged(filled(gaps - lines, known), gaps)


def misses(gaps: Tensor, known: Tensor) -> Tensor:
    """A coarse map of the size of the `gaps` around each place. Grain averages out of it."""
    return _fill(coarse(gaps * known).abs().mean(1, keepdim=True), coarse(known))


def trust(gaps: Tensor) -> Tensor:
    """From 1 where an image agrees with the plain background, to 0 where it shows something else."""
    return 1 / (1 + (gaps.abs().mean(1, keepdim=True) / _CLUTTER_FROM).square())


def things(rest: Tensor) -> Tensor:
    """1 on and around what stands out of the shading, and 0 on mere texture."""
    sizes = coarse(rest).abs().mean(1, keepdim=True) / _CLUTTER_FROM
    return enlarged(dilated((2 * sizes - 1.4).clamp(0, 1), 3), rest)


def shading(gaps: Tensor, known: Tensor) -> Tensor:
    """The slow part of the `gaps` between images and their plain backgrounds, with the things in them left out."""
    sums, known = coarse(gaps * known), coarse(known)
    trusted = trust(sums / known.clamp(min=1e-3))
    trusted = (trusted / dilated(trusted * known, _NEIGHBOURHOOD).clamp(min=1e-3)).clamp(max=1).pow(3)
    return enlarged(_fill(sums * trusted, known * trusted), gaps)
