"""How objects with only a box are learned: each is rebuilt in place, and covers the background where that helps."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.data.feeding.batches import Closeups, Layout
from whatwhere.data.spec import DataSpec
from whatwhere.models.compact.closeups import crops_of, sharp_ground, visible
from whatwhere.models.compact.generator import CompactGenerator
from whatwhere.models.compact.losses import Losses, box_map, hinge, information, noisy, overflow, pixel_loss, ripples
from whatwhere.models.compact.scenery import LOCAL_NOISE, Backdrop
from whatwhere.models.compact.smoothing import dilated
from whatwhere.models.compact.sprites import Sprites
from whatwhere.models.compact.teachers import LocalEncoder, ObjectDiscriminator, ObjectEncoder, Tone
from whatwhere.models.compact.texture import roughness
from whatwhere.nn.composite import over
from whatwhere.nn.warp import through

if TYPE_CHECKING:
    from whatwhere.models.compact.config import CompactConfig

_REBUILT = 24 * 64**2  # The most pixels of objects with local codes in a step. Rare labels are favoured.
_FLOWING = 64  # So many of their maps, some more than once, teach the flow.
_JUDGED = 32  # The most objects in a step that the discriminator sees.
_STRAYS = 24  # How many of those are drawn again from odd codes.
_STRAY_NOISE = 1.3
_FREE_NATS = 3  # These cost nothing until the discriminator joins, or codes would fall silent before they are heard.
_CROWDED = 0.4  # Where boxes overlap, this counts as clutter, in units of the contrast.
_SHADE_COST, _STANCE_COST, _GRAIN_WEIGHT = 0.05, 0.01, 0.1


class Shown(NamedTuple):
    """Real images, and some of their objects."""

    images: Tensor
    layout: Layout
    closeups: Closeups | None

    def take(self, objects: Tensor) -> Shown:
        return Shown(self.images, self.layout.take(objects), self.closeups and self.closeups.take(objects))


class Encoded(NamedTuple):
    crops: Tensor
    geometry: Tensor
    codes: Tensor


class Rebuilt(NamedTuple):
    shown: Shown
    weights: Tensor
    """How much each object is to count."""
    unshared: Tensor
    """A map that is 0 on the objects that were not rebuilt."""
    behind: Tensor
    """The backdrop in each object's frame."""
    clutter: Tensor
    """How far it misses around each place of the frame."""
    encoded: Encoded
    conditions: Tensor
    described: Tensor
    local: Tensor | None
    sprites: Sprites
    matte: Tensor
    visible: Tensor | None
    """With closeups, how much of each frame counts. On the canvas, laying objects over each other sees to that."""


def _matte(sprites: Sprites) -> Tensor:
    """All that an object touches, however faintly."""
    touch = sprites.opacity if sprites.shade is None else sprites.opacity + 2 * sprites.shade.abs()
    return dilated((3 * touch.detach()).clamp(max=1), 3)


@torch.no_grad()
def _neighbours(
    generator: CompactGenerator, images: Tensor, backdrop: Backdrop, layout: Layout, sprites: Tensor
) -> Tensor:
    """What the other objects of the rebuilt `images` add to each frame. Less this, a real object stands alone too."""
    alone = over(through(sprites, generator.in_pixels(layout)), generator.crops(backdrop.images, layout))
    return generator.crops(images, layout) - alone


class BoxTeacher(nn.Module):
    label_weights: Tensor
    core: Tensor
    rim: Tensor
    thrift: Tensor

    def __init__(self, config: CompactConfig, spec: DataSpec, generator: CompactGenerator, counts: list[int]) -> None:
        super().__init__()
        self.config = config
        code = config.object_code + generator.object.stance
        self.encoder = nn.ModuleDict({"whole": ObjectEncoder(spec.channels, generator.frame, code, config.width)})
        if generator.object.local:
            self.encoder["local"] = LocalEncoder(2 * spec.channels, config.width)
        self.discriminator = ObjectDiscriminator(spec.channels, generator.frame, len(spec.labels), config.width)
        amounts = torch.tensor(counts, dtype=torch.float32)
        weights = (amounts + 0.01 * amounts.max()).rsqrt()  # Rare labels count for more, up to ten times.
        self.register_buffer("label_weights", weights * amounts.sum() / (weights * amounts).sum(), persistent=False)
        self.register_buffer("core", (1 - generator.radius / 0.7).relu(), persistent=False)
        # On a patterned ground, a pale object must not turn clear just because it stood on pale places.
        thrift = ((generator.radius - 0.45) / 0.3).clamp(-0.3, 1) if generator.background.slips else torch.ones(())
        self.register_buffer("thrift", thrift, persistent=False)
        self.register_buffer("rim", ((generator.radius - 0.8) / 0.3).clamp(0, 1), persistent=False)

    def encode(self, generator: CompactGenerator, tone: Tone, shown: Shown) -> Encoded:
        images, layout, closeups = shown
        crops = generator.crops(images, layout) if closeups is None else crops_of(generator, closeups, layout)
        geometry = generator.geometry(layout.boxes)
        known = torch.cat([generator.label(layout.labels), geometry], dim=1)
        return Encoded(crops, geometry, self.encoder["whole"](tone(crops), known))

    def _blurred(self, codes: Tensor, level: float | None, rng: torch.Generator) -> Tensor:
        """A stance gets no noise, which makes it the cheaper way to fit an object."""
        looks, stances = codes.tensor_split([self.config.object_code], dim=1)
        return torch.cat([noisy(looks, level, rng), stances], dim=1)

    def _surroundings(
        self, generator: CompactGenerator, tone: Tone, shown: Shown, backdrop: Backdrop, crops: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What lies behind each object, and the clutter there."""
        layout, size = shown.layout, shown.images.shape[2:]
        if shown.closeups is None or not backdrop.leeway:
            behind = generator.crops(backdrop.images, layout)
        else:
            # In the middle there is none, or a pale object would be taken for the edge of a pale square.
            least, most = (generator.crops(limit, layout) for limit in backdrop.leeway)
            behind = crops.clamp(least, most).lerp((least + most) / 2, (2 * self.core).clamp(max=1))
        crowded = (box_map(layout, layout.boxes, size) > 1) * (_CROWDED * tone.contrast)
        if shown.closeups is None or backdrop.leeway:
            return behind, generator.crops(F.interpolate(backdrop.clutter, size) + crowded, layout)
        behind, clutter = sharp_ground(generator, crops, behind, layout, size)
        return behind, clutter + generator.crops(crowded, layout)

    def rebuild(
        self, generator: CompactGenerator, tone: Tone, shown: Shown, backdrop: Backdrop, rng: torch.Generator
    ) -> Rebuilt:
        config, weights = self.config, self.label_weights[shown.layout.labels]
        unshared = torch.ones_like(shown.images[:, :1])
        if generator.object.local and len(weights) > (most := _REBUILT // generator.frame**2):
            order = weights.square().multinomial(len(weights), generator=rng)
            rest, taken = shown.layout.take(order[most:]), order[:most].sort().values
            unshared = generator.without(unshared, rest)
            shown, weights = shown.take(taken), weights[taken].sqrt()
        layout, weights = shown.layout, weights / weights.mean() if generator.object.local else weights
        encoded = self.encode(generator, tone, shown)
        behind, clutter = self._surroundings(generator, tone, shown, backdrop, encoded.crops)
        conditions = noisy(torch.cat([encoded.geometry, backdrop.codes[layout.index]], dim=1), generator.doubts, rng)
        codes = self._blurred(encoded.codes, config.object_noise, rng)
        described = generator.described(layout.labels, conditions, codes)
        local = None
        if generator.object.local:
            local = self.encoder["local"](torch.cat([tone(encoded.crops), (encoded.crops - behind) / tone.contrast], 1))
        sprites = generator.object.sprites(described, local if local is None else noisy(local, LOCAL_NOISE, rng))
        seen = None if shown.closeups is None else visible(generator, sprites.opacity, layout)
        matte = _matte(sprites)
        return Rebuilt(
            shown, weights, unshared, behind, clutter, encoded, conditions, described, local, sprites, matte, seen
        )

    @torch.no_grad()
    def free(self, generator: CompactGenerator, rebuilt: Rebuilt) -> Tensor:
        """1 where the images show none of the objects. The oval in a box is always taken for its object."""
        return generator.without(rebuilt.unshared, rebuilt.shown.layout, rebuilt.matte)

    def lesson(
        self, generator: CompactGenerator, tone: Tone, backdrop: Backdrop, rebuilt: Rebuilt, rng: torch.Generator
    ) -> Iterator[Losses]:
        """The losses of rebuilding, then the discriminator's, and then the generator's against the discriminator."""
        real, layout, closeups = rebuilt.shown
        with torch.autocast(real.device.type, enabled=False):
            images = generator.lay(backdrop.images, whole := rebuilt.sprites.premultiplied(), layout)
            others = None if closeups is None else _neighbours(generator, images, backdrop, layout, whole)
            losses, calm, unruly = self._rebuilding(generator, tone, images, backdrop, rebuilt, whole, others)
        if (local := rebuilt.local) is not None:
            # A run that has diverged must get as far as the check of its losses.
            picks = calm.nan_to_num(1, 1, 1).clamp(min=1e-12).multinomial(_FLOWING, replacement=True, generator=rng)
            errors = generator.object.flow.errors(local.detach()[picks], rebuilt.described.detach()[picks], rng)
            losses |= {"local_codes": overflow(local), "local_flow": errors.mean()}

        chosen = rebuilt.weights.multinomial(min(len(whole), _JUDGED), generator=rng)
        judged, sharp, ground = layout.take(chosen), whole[chosen], rebuilt.behind[chosen]
        with torch.autocast(real.device.type, enabled=False):
            seen = through(sharp, generator.in_pixels(judged)) if closeups is None else sharp
            alone, matte = over(seen, ground), rebuilt.matte[chosen]
            others = _neighbours(generator, images, backdrop, judged, sharp) if others is None else others[chosen]
            true = rebuilt.encoded.crops[chosen] - others
            # The real one must not show the things at its rim, or the discriminator would ask for scraps of them.
            matte = matte * generator.crops(rebuilt.unshared, judged) * (1 - 4 * unruly[chosen]).relu()
            matte = matte if rebuilt.visible is None else matte * rebuilt.visible[chosen]
            true = alone.detach().lerp(true, matte)
        yield losses
        # Half of the objects are shown on another's ground, where whatever they took from their own stands out.
        moved = torch.rand(len(chosen), generator=rng, device=real.device) < 0.5
        fake = alone.where(~moved[:, None, None, None], over(seen, ground.roll(1, 0)))
        if self.config.despeckle:
            # Off the matte both sides show the same, so nothing would check the specks that sway the discriminator.
            fake = fake.detach().lerp(fake, matte.square())
        yield from self._contest(generator, tone, rebuilt, chosen, true, fake, ~moved, rng)

    def _contest(
        self,
        generator: CompactGenerator,
        tone: Tone,
        rebuilt: Rebuilt,
        chosen: Tensor,
        true: Tensor,
        fake: Tensor,
        paired: Tensor,
        rng: torch.Generator,
    ) -> Iterator[Losses]:
        """The `paired` fakes differ from the true ones only on the object, so that their features can be matched."""
        config, labels, count = self.config, rebuilt.shown.layout.labels[chosen], len(chosen)
        on_real, on_fake = self.discriminator(tone(torch.cat([true, fake.detach()])), labels.repeat(2)).split(count)
        naming = F.cross_entropy(on_real.label_logits, labels)
        yield {"discriminator": hinge(on_real.real, on_fake.real), "discriminator_labels": naming}

        # Drawing meets codes that no training object had. Those, too, must give an object of the right label.
        odd = chosen[: 0 if generator.object.local else _STRAYS]
        if len(odd):
            codes = self._blurred(rebuilt.encoded.codes[odd].detach(), _STRAY_NOISE, rng)
            strays = generator.object.sprites(generator.described(labels[:_STRAYS], rebuilt.conditions[odd], codes))
            fake = torch.cat([fake, rebuilt.behind[odd].lerp(strays.colour, strays.opacity)])
        on_fake, on_strays = self.discriminator(tone(fake), torch.cat([labels, labels[: len(odd)]])).split(count)
        wanted, weight = on_real.features.detach(), tone.contrast * (config.adversarial or 0)
        gap = ((on_fake.features - wanted).abs().mean(1) * paired).sum() / paired.sum().clamp(min=1)
        told = information(rebuilt.encoded.codes[:, : config.object_code], config.object_noise or 0)
        losses = {
            "adversarial": -weight * on_fake.real.mean(),
            "features": tone.contrast * (config.matching or 0) * gap / wanted.abs().mean(),
            "information": tone.contrast * (config.code_cost or 0) * told.clamp(max=_FREE_NATS),
        }
        if config.despeckle:
            # There half an opacity looks like a whole one in another colour, until something else lies behind it.
            opacity = rebuilt.sprites.opacity
            losses["haze"] = config.opacity_cost * tone.contrast * ((opacity + 1e-4).sqrt() - opacity).mean()
        if len(odd):
            losses["labels"] = 2 * weight * F.cross_entropy(on_strays.label_logits, labels[:_STRAYS])
        yield losses

    def _rebuilding(
        self,
        generator: CompactGenerator,
        tone: Tone,
        images: Tensor,
        backdrop: Backdrop,
        rebuilt: Rebuilt,
        whole: Tensor,
        neighbours: Tensor | None,
    ) -> tuple[Losses, Tensor, Tensor]:
        """Also gives how much each object counted, and where its rim lies among other things.

        Closeups come with their `neighbours`, and are compared in their frames. Others are compared on the canvas.
        """
        (real, layout, _), sprites, clutter = rebuilt.shown, rebuilt.sprites, rebuilt.clutter
        # Every object counts alike, whatever its size, except that those on a well-explained background teach best.
        calm = 1 / (0.05 + clutter.mean((1, 2, 3)))
        weights = rebuilt.weights * calm / calm.sum()
        frames = generator.frames(layout)
        pixels = frames[:, 2:] * generator.canvas
        error, alone, core = images - real, over(whole, rebuilt.behind), self.core
        if neighbours is None or rebuilt.visible is None:
            gaps, counts = error, box_map(layout, frames, real.shape[2:], weights / (pixels + 1).prod(1))
            counts = counts * (0.5 + 0.5 * rebuilt.unshared)
        else:
            gaps = alone + neighbours - rebuilt.encoded.crops
            counts = (weights / generator.frame**2)[:, None, None, None] * rebuilt.visible
            counts, core = counts * (0.5 + 0.5 * generator.crops(rebuilt.unshared, layout)), core * rebuilt.visible
        cost = self.config.opacity_cost * tone.contrast * self.thrift + self.config.clutter_cost * clutter * self.rim
        # A faint, lurid layer would paint a neighbour almost for free, so the change that it makes has a cost too.
        change = (alone - rebuilt.behind).abs().mean(1, keepdim=True)
        unruly = (clutter / tone.contrast).clamp(max=0.6) * self.rim.square()
        rim_cost = 3 * self.config.clutter_cost * unruly
        cost = cost * sprites.opacity + rim_cost * change
        across, down = (sprites.opacity.diff(dim=axis).abs().mean((1, 2, 3)) for axis in (3, 2))
        if sprites.shade is not None and sprites.grain is not None:
            # What a small object leaves unexplained is its own outline, and not a texture.
            large = (2 * pixels.amax(1) / generator.frame - 1.5).clamp(0, 1)[:, None, None, None]
            rough = large * generator.crops(roughness(backdrop.images - error.detach(), backdrop.bare), layout)
            grain = (sprites.grain - rough).abs() + (0.2 + rim_cost) * sprites.grain.abs()
            cost = cost + _SHADE_COST * sprites.shade.abs() + _GRAIN_WEIGHT * grain
        losses = {
            "objects": pixel_loss(gaps, counts, counts),
            "opacity": cost.mean((1, 2, 3)) @ weights,
            "perimeters": (self.config.outline_cost or 0) * tone.contrast * (across + down) @ weights,
            # The middle's colour is also taught directly, or an object that once turned clear could never come back.
            "colour": 0.4 * ((sprites.colour - rebuilt.encoded.crops).square() * core).mean(),
            "ripples": (self.config.ripple_cost or 0) * ripples(whole, generator.magnification * pixels) @ weights,
        }
        return losses | self._code_losses(tone, rebuilt.encoded.codes), weights, unruly

    def _code_losses(self, tone: Tone, codes: Tensor) -> Losses:
        looks, stances = codes.tensor_split([self.config.object_code], dim=1)
        excess = (information(looks, self.config.object_noise or 0) - _FREE_NATS).relu()
        losses = {"object_codes": overflow(looks) + tone.contrast * (self.config.code_cost or 0) * excess}
        return losses | ({"stances": _STANCE_COST * tone.contrast * stances.square().mean()} if stances.numel() else {})
