"""How backgrounds are learned: first what many images share, and then the clutter that is left."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from whatwhere.data.feeding.batches import Batch
from whatwhere.data.spec import DataSpec
from whatwhere.models.compact.camera import measure_slips
from whatwhere.models.compact.generator import CompactGenerator
from whatwhere.models.compact.layers import LOCAL_STRIDE, saturate
from whatwhere.models.compact.losses import Losses, bare_map, box_sides, noisy, overflow, pixel_loss
from whatwhere.models.compact.smoothing import coarse, continued, dilated, enlarged, filled, misses, shading, trust
from whatwhere.models.compact.teachers import LocalEncoder, SceneEncoder, Tone

if TYPE_CHECKING:
    from whatwhere.models.compact.config import CompactConfig

LOCAL_NOISE = 0.3
"""Added to local codes in training."""
LEAST_BARE = 0.02
"""An image with less background than this, such as a crop, has none to teach."""
_CLUTTER_TRUST = 0.2
_GLIMPSE = 0.1  # The weight of the background that shows inside a box.
_TAUGHT_PIXELS = 100_000  # The most in a step that teach the background, or twice as many with clutter.


class Backdrop(NamedTuple):
    """What the global pathway made of some images. No gradient reaches it, or it would learn ghosts of the objects."""

    codes: Tensor
    images: Tensor
    """Brought to the light that each real image has around each place."""
    clutter: Tensor
    """A coarse map of how far they miss around each place."""
    bare: Tensor
    leeway: tuple[Tensor, Tensor] | None
    """With a slip, the least and the most that each pixel may be. A pattern's edges may be a pixel off, or objects
    would learn to paint over them."""


class Plain(NamedTuple):
    """The shared backgrounds of those real images that teach them, and the backdrop of all."""

    real: Tensor
    bare: Tensor
    setting: Tensor
    images: Tensor
    backdrop: Backdrop


def photographed(batch: Batch) -> Tensor | float:
    """0 where the images are padding."""
    if batch.extents is None:
        return 1
    rows, columns = box_sides(batch.extents, batch.images.shape[2:])
    return (rows[:, None, :, None] & columns[:, None, None]).float()


class SceneTeacher(nn.Module):
    reference: Tensor
    """From which slips are measured. Against the learned background, all would drift together."""

    def __init__(self, config: CompactConfig, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        self.encoder = SceneEncoder(spec.channels, config.scene_code + spec.channels)
        self.register_buffer("reference", torch.zeros(int(bool(config.slip)), *spec.size[::-1]))
        self.local = LocalEncoder(spec.channels, config.width) if config.clutter else None

    def bare(self, batch: Batch) -> Tensor:
        """1 where a photo shows no object."""
        return bare_map(batch.layout, self.config.margin, batch.images.shape[2:]) * photographed(batch)

    def encode(self, tone: Tone, real: Tensor, bare: Tensor) -> Tensor:
        """The objects are painted out, or a scene's code would decide their looks."""
        codes: Tensor = self.encoder(tone(filled(real, bare)))
        return torch.cat([codes, measure_slips(self.reference, real, bare)], dim=1) if self.config.slip else codes

    def plain(
        self, generator: CompactGenerator, tone: Tone, real: Tensor, bare: Tensor, rng: torch.Generator | None = None
    ) -> Plain:
        """With `rng`, as in training: with noise on the codes."""
        clean, rest = self.encode(tone, real, bare).tensor_split([self.config.scene_code], dim=1)
        codes = torch.cat([clean if rng is None else noisy(clean, self.config.scene_noise, rng), rest], dim=1)
        most = max(_TAUGHT_PIXELS * (2 if self.config.clutter else 1) // real[0, 0].numel(), 2)
        some = slice(None if rng is None else most)
        images = generator.background.plain(codes[some])
        with torch.no_grad():
            behind = images.detach()
            if len(images) < len(real):
                behind = torch.cat([behind, generator.background.plain(codes[len(images) :])])
            if self.local is not None:
                behind = behind + (shading if self.config.things else continued)(real - behind, bare)
            leeway = (1 - dilated(1 - behind, 3), dilated(behind + 1, 3) - 1) if self.config.slip else None
            behind = real.clamp(*leeway) if leeway else behind
            clutter = misses(real - behind, bare)
        return Plain(real[some], bare[some], clean, images, Backdrop(codes.detach(), behind, clutter, bare, leeway))

    def losses(
        self, generator: CompactGenerator, tone: Tone, plain: Plain, free: Tensor, rng: torch.Generator
    ) -> Losses:
        """`free` is 1 where, as far as is known, no object covers the background."""
        real, bare, setting, images, backdrop = plain
        free = free[: len(real)]
        with torch.autocast(real.device.type, enabled=False):
            error, seen = images - real, bare.maximum(_GLIMPSE * free)
            # Large misses count for less, or unlabelled things would leave smears.
            weights = seen * (_CLUTTER_TRUST + (1 - _CLUTTER_TRUST) * trust(error.detach()))
            # A faint pull towards the surroundings settles the places that objects hide in every image.
            hidden = ((images - enlarged(filled(real, bare), real)).abs() * (1 - bare)).mean()
            loss = pixel_loss(error, weights, seen) / bare.numel() + 0.005 * hidden
        losses = {"scene_codes": overflow(setting), "background": loss}
        if self.local is None:
            return losses
        wanted = backdrop.images[: len(real)].lerp(real, free) - images.detach()
        local, codes = self.local(wanted / tone.contrast), backdrop.codes[: len(real)]
        # The flow is not taught near objects, or it would draw clutter with bites taken out of it.
        away = (1 - dilated(1 - coarse(free, LOCAL_STRIDE), 3)).repeat(2, 1, 1, 1).square()
        flow = generator.background.clutter.flow.errors(local.detach().repeat(2, 1, 1, 1), codes.repeat(2, 1), rng)
        error = generator.background.clutter(noisy(local, LOCAL_NOISE, rng), codes) - wanted
        weights = torch.ones_like(error[:, :1])
        return losses | {
            "clutter": pixel_loss(error, weights, weights) / weights.numel(),
            "clutter_codes": overflow(local),
            "clutter_flow": (flow * away).sum() / (away.sum() + 0.1 * away.numel()),
        }

    def smooth(self, generator: CompactGenerator, tone: Tone, plain: Plain) -> Tensor:
        """All of the real backgrounds that the networks can draw, which leaves out the grain."""
        assert self.local is not None
        real, bare, _, images, backdrop = plain
        local = self.local((backdrop.images.lerp(real, bare) - images) / tone.contrast)
        return saturate(images + generator.background.clutter(local, backdrop.codes))
