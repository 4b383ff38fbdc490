"""The sizes of each system, and what passes into and out of its generator."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.literal.layers import Slots

Z = 100
WORDS = 12


class Preset(NamedTuple):
    size: int
    channels: int
    slots: int
    attributes: tuple[int, ...]
    """The length of each one-hot in a label."""
    has_empty: bool
    """Whether the last class of each attribute marks an empty slot."""
    g: int
    """G's final feature count."""
    d: int
    """D's width."""
    batch: int
    text: int = 0
    code: int = 0
    """The size of conditioning augmentation's sample."""
    kl_weight: float = 0


PRESETS = {
    "op-mnist": Preset(64, 1, 3, (10,), False, g=64, d=64, batch=128),
    "op-clevr": Preset(64, 3, 4, (4, 9), True, g=48, d=48, batch=128),
    "op-stackgan-1": Preset(64, 3, 3, (81,), True, g=96, d=96, batch=128, text=1024, code=128, kl_weight=2),
    "op-stackgan-2": Preset(256, 3, 3, (81,), True, g=48, d=96, batch=40, text=1024, code=128, kl_weight=2),
    "op-attngan": Preset(256, 3, 3, (81,), True, g=48, d=96, batch=14, text=256, code=100, kl_weight=1),
}


class Inputs(NamedTuple):
    """A batch, with all of a step's randomness."""

    images: Tensor
    """[B, C, S, S] in [-1, 1], at the largest scale."""
    one_hots: Tensor
    """[B, slots, L]."""
    boxes: Tensor
    """[B, slots, 4] as x, y, width, height; -1 in empty slots."""
    z: Tensor
    noise: Tensor | None = None
    """For conditioning augmentation; in Stage II, for that stage's own."""
    stage1_noise: Tensor | None = None
    """For the Stage I inside Stage II."""
    sentences: Tensor | None = None
    words: Tensor | None = None
    """[B, T, 256]."""
    mask: Tensor | None = None
    """[B, T], true for real words, which come first."""

    def to(self, device: torch.device | str) -> Inputs:
        return Inputs(*(None if part is None else part.to(device) for part in self))


class Fakes(NamedTuple):
    images: list[Tensor]
    """One batch for each discriminator, smallest first."""
    slots: Slots
    condition: Tensor
    """What the conditional heads are given."""
    mu: Tensor | None = None
    log_variance: Tensor | None = None


def example_inputs(preset: str, batch: int, seed: int = 0, full: bool = True) -> Inputs:
    """Random images, labels, boxes with sides of 0.2 to 0.5, and captions of 8 to 12 words.

    Unless `full`, each image keeps from one object to all of them, where the system has an empty class.
    """
    sizes, rng = PRESETS[preset], torch.Generator().manual_seed(seed)
    shape = batch, sizes.slots

    def normal(*rest: int, wanted: bool = True) -> Tensor | None:
        return torch.randn(batch, *rest, generator=rng) if wanted else None

    def leading(length: int, least: int) -> Tensor:
        return torch.arange(length) < torch.randint(least, length + 1, (batch, 1), generator=rng)

    used = leading(sizes.slots, sizes.slots if full or not sizes.has_empty else 1)
    one_hots = [
        F.one_hot(torch.randint(count - sizes.has_empty, shape, generator=rng).where(used, count - 1), count)
        for count in sizes.attributes
    ]
    extents = 0.2 + 0.3 * torch.rand(*shape, 2, generator=rng)
    corners = (1 - extents) * torch.rand(*shape, 2, generator=rng)
    return Inputs(
        images=2 * torch.rand(batch, sizes.channels, sizes.size, sizes.size, generator=rng) - 1,
        one_hots=torch.cat(one_hots, 2).to(extents.dtype),
        boxes=torch.cat([corners, extents], 2).where(used[..., None], -1),
        z=normal(Z),
        noise=normal(sizes.code, wanted=sizes.code > 0),
        stage1_noise=normal(sizes.code, wanted=preset == "op-stackgan-2"),
        sentences=normal(sizes.text, wanted=sizes.text > 0),
        words=normal(WORDS, sizes.text, wanted=preset == "op-attngan"),
        mask=leading(WORDS, 8) if preset == "op-attngan" else None,
    )
