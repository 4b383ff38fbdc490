"""How objects with only a box are learned: each is rebuilt in place, and covers the background where that helps."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.data.batches import Layout
from whatwhere.data.spec import DataSpec
from whatwhere.models.compact.generator import CompactGenerator, Sprites
from whatwhere.models.compact.losses import Losses, box_map, hinge, noisy, overflow, pixel_loss
from whatwhere.models.compact.teachers import ObjectDiscriminator, ObjectEncoder, Tone

if TYPE_CHECKING:
    from whatwhere.models.compact.config import CompactConfig

_JUDGED = 32  # The most objects in a step that the discriminator sees.
_STRAYS = 24  # How many of those are drawn again from odd codes.
_STRAY_NOISE = 1.3


class Backdrop(NamedTuple):
    """What the global pathway made of some images. No gradient reaches it, or it would learn ghosts of the objects."""

    codes: Tensor
    images: Tensor
    clutter: Tensor


class Encoded(NamedTuple):
    crops: Tensor
    geometry: Tensor
    codes: Tensor


class BoxTeacher(nn.Module):
    label_weights: Tensor
    core: Tensor
    rim: Tensor

    def __init__(self, config: "CompactConfig", spec: DataSpec, generator: CompactGenerator, counts: list[int]) -> None:
        super().__init__()
        self.config = config
        self.encoder = ObjectEncoder(spec.channels, generator.frame, config.object_code, config.width)
        self.discriminator = ObjectDiscriminator(spec.channels, generator.frame, len(spec.labels), config.width)
        amounts = torch.tensor(counts, dtype=torch.float32)
        weights = (amounts + 0.01 * amounts.max()).rsqrt()  # Rare labels count for more, up to ten times.
        self.register_buffer("label_weights", weights * amounts.sum() / (weights * amounts).sum(), persistent=False)
        self.register_buffer("core", (1 - generator.radius / 0.7).relu(), persistent=False)
        self.register_buffer("rim", ((generator.radius - 0.8) / 0.3).clamp(0, 1), persistent=False)

    def encode(self, generator: CompactGenerator, tone: Tone, images: Tensor, layout: Layout) -> Encoded:
        crops, geometry = generator.crops(images, layout), generator.geometry(layout.boxes)
        known = torch.cat([generator.label(layout.labels), geometry], dim=1)
        return Encoded(crops, geometry, self.encoder(tone(crops), known))

    def lesson(
        self,
        generator: CompactGenerator,
        tone: Tone,
        real: Tensor,
        layout: Layout,
        backdrop: Backdrop,
        rng: torch.Generator,
    ) -> Iterator[Losses]:
        """The losses of rebuilding, then the discriminator's, and then the generator's against the discriminator."""
        config = self.config
        encoded = self.encode(generator, tone, real, layout)
        conditions = torch.cat([noisy(encoded.geometry, config.box_noise, rng), backdrop.codes[layout.index]], dim=1)
        sprites = generator.sprites(layout.labels, conditions, noisy(encoded.codes, config.object_noise, rng))
        with torch.autocast(real.device.type, enabled=False):
            images = generator.lay(backdrop.images, sprites, layout)
            clutter = generator.crops(backdrop.clutter, layout)
            losses = self._rebuilding(generator, tone, images - real, layout, encoded, sprites, clutter)
        yield losses

        count = min(len(layout.labels), _JUDGED)
        chosen = self.label_weights[layout.labels].multinomial(count, generator=rng)
        judged = layout.take(chosen)
        # Real and rebuilt crops are made to differ only on the object, so nothing is gained by painting its neighbours.
        matte = F.max_pool2d((2 * sprites.opacity[chosen].detach()).clamp(max=1), 3, 1, 1)
        rebuilt = generator.crops(images, judged)
        true, fake = (tone(rebuilt.detach().lerp(crops, matte)) for crops in (encoded.crops[chosen], rebuilt))
        on_real, on_fake = self.discriminator(torch.cat([true, fake.detach()]), judged.labels.repeat(2)).split(count)
        naming = F.cross_entropy(on_real.label_logits, judged.labels)
        yield {"discriminator": hinge(on_real.real, on_fake.real), "discriminator_labels": naming}

        # Drawing meets codes that no training object had. Those, too, must give an object of the right label.
        strays, odd = judged.take(slice(_STRAYS)), chosen[:_STRAYS]
        colour, opacity = generator.sprites(
            strays.labels, conditions[odd], noisy(encoded.codes[odd].detach(), _STRAY_NOISE, rng)
        )
        shown = torch.cat([fake, tone(generator.crops(backdrop.images, strays).lerp(colour, opacity))])
        on_fake, on_strays = self.discriminator(shown, torch.cat([judged.labels, strays.labels])).split(count)
        wanted, weight = on_real.features.detach(), tone.contrast * (config.adversarial or 0)
        matching = tone.contrast * (config.matching or 0)
        yield {
            "adversarial": -weight * on_fake.real.mean(),
            "labels": 2 * weight * F.cross_entropy(on_strays.label_logits, strays.labels),
            "features": matching * F.l1_loss(on_fake.features, wanted) / wanted.abs().mean(),
        }

    def _rebuilding(
        self,
        generator: CompactGenerator,
        tone: Tone,
        error: Tensor,
        layout: Layout,
        encoded: Encoded,
        sprites: Sprites,
        clutter: Tensor,
    ) -> Losses:
        # Every object counts alike, whatever its size, except that those on a well-explained background teach best.
        calm = 1 / (0.05 + clutter.mean((1, 2, 3)))
        weights = self.label_weights[layout.labels] * calm / calm.sum()
        frames = generator.frames(layout)
        areas = (frames[:, 2:] * generator.canvas + 1).prod(1)
        pixel_weights = box_map(layout, frames, error.shape[2:], weights / areas)
        cost = self.config.opacity_cost * tone.contrast + self.config.clutter_cost * clutter * self.rim
        return {
            "objects": pixel_loss(error, pixel_weights, pixel_weights),
            "opacity": (sprites.opacity * cost).mean((1, 2, 3)) @ weights,
            # The middle's colour is also taught directly, or an object that once turned clear could never come back.
            "colour": 0.4 * ((sprites.colour - encoded.crops).square() * self.core).mean(),
            "object_codes": overflow(encoded.codes),
        }
