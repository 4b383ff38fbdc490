"""How `compact` learns: it rebuilds the training images from small codes, and then a discriminator sharpens objects."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.data.batches import Batch, Batches, Layout
from whatwhere.data.spec import DataSpec
from whatwhere.models.compact.generator import CUT_OFF, GEOMETRY, SHAPE, CompactGenerator, Sprites
from whatwhere.models.compact.losses import background_loss, box_map, pixel_loss
from whatwhere.models.compact.prior import PER_COMPONENT
from whatwhere.models.compact.teachers import ObjectDiscriminator, ObjectEncoder, SceneEncoder
from whatwhere.models.family import Generator, Phase, Progress, Recipe, Update, trainable
from whatwhere.nn.warp import crop, grow

if TYPE_CHECKING:
    from whatwhere.models.compact.config import CompactConfig

_JUDGED = 32  # The most objects in a step that the discriminator sees.
_STRAYS = 24  # How many of those are drawn again from odd codes.
_STRAY_NOISE = 1.3
_SCENES = 500  # The backgrounds' prior is fitted to about this many images.


def _rate(progress: Progress) -> float:
    """A short warm-up, and a linear fall over the second half."""
    return min((progress.step + 1) / 20, 1, 0.02 + 2 * max(1 - progress.spent, 0))


def _noisy(codes: Tensor, level: float | None, rng: torch.Generator) -> Tensor:
    return codes + (level or 0) * torch.randn(codes.shape, generator=rng, device=codes.device)


def _overflow(codes: Tensor) -> Tensor:
    """How far codes exceed unit power. Unchecked, they would outgrow the noise that keeps their space smooth."""
    return 0.05 * (codes.square().mean() - 1).relu()


def _well_known(settings: Tensor, misses: Tensor, seen: Tensor) -> Tensor:
    """The images whose backgrounds are fit to be drawn again.

    A rare camera angle is not: it is rebuilt as a blur, or parts of it were never `seen` without an object on them.
    """
    alike = (torch.cdist(settings, settings) < 1).float()
    unseen = (1 - alike @ seen / (alike.sum(1, keepdim=True) / 4).clamp(min=3)).relu().mean(1)
    (whole,) = torch.where(unseen <= unseen.median() + 0.005)
    return whole[misses[whole] <= 1.25 * misses[whole].median() + 1 / 255]


class _Encoded(NamedTuple):
    scene_codes: Tensor
    crops: Tensor
    geometry: Tensor
    codes: Tensor


class _Rebuilt(NamedTuple):
    losses: dict[str, Tensor]
    layout: Layout
    encoded: _Encoded
    conditions: Tensor
    background: Tensor
    sprites: Sprites
    images: Tensor


class CompactRecipe(Recipe):
    generator: CompactGenerator
    label_weights: Tensor
    core: Tensor
    rim: Tensor
    tone: Tensor
    contrast: Tensor

    def __init__(self, config: "CompactConfig", spec: DataSpec, label_counts: list[int]) -> None:
        super().__init__()
        self.config, self.feed = config, config.feed(spec)
        self.generator = CompactGenerator(config, spec)
        frame = self.generator.frame
        self.scene_encoder = SceneEncoder(spec.channels, config.scene_code + spec.channels)
        self.object_encoder = ObjectEncoder(spec.channels, frame, config.object_code, config.width)
        self.discriminator = ObjectDiscriminator(spec.channels, frame, len(spec.labels), config.width)
        counts = torch.tensor(label_counts, dtype=torch.float32)
        weights = (counts + 0.01 * counts.max()).rsqrt()  # Rare labels count for more, up to ten times.
        self.register_buffer("label_weights", weights * counts.sum() / (weights * counts).sum(), persistent=False)
        self.register_buffer("core", (1 - self.generator.radius / 0.7).relu(), persistent=False)
        self.register_buffer("rim", ((self.generator.radius - 0.8) / 0.3).clamp(0, 1), persistent=False)
        self.register_buffer("tone", torch.zeros(spec.channels, 1, 1))
        self.register_buffer("contrast", torch.ones(()))

    def phases(self) -> list[Phase]:
        return [
            Phase("rebuild", self.config.sharpen_from, self._rebuild_step, _rate, self.feed),
            Phase("sharpen", 1, self._sharpen_step, _rate, self.feed),
        ]

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        drawing = nn.ModuleList([self.generator, self.scene_encoder, self.object_encoder])
        rate = self.config.learning_rate
        return {
            "generator": torch.optim.Adam(drawing.parameters(), rate, betas=(0.8, 0.99), fused=True),
            "discriminator": torch.optim.Adam(self.discriminator.parameters(), rate, betas=(0.5, 0.99), fused=True),
        }

    def parameter_counts(self) -> dict[str, int]:
        return {
            "generator": trainable(self.generator.parameters()),
            "discriminator": trainable(self.discriminator.parameters()),
        }

    def prepare(self, batches: Batches) -> None:
        """Measure the objects' mean colour and contrast, so that the same settings serve pale cells and white ink."""
        crops = torch.cat([self._crop(batch.images, batch.layout) for batch in batches.survey(32, 4)])
        if len(crops):
            self.tone.copy_(crops.mean((0, 2, 3))[:, None, None])
            self.contrast.copy_(crops.std((0, 2, 3)).mean().clamp(min=0.05))

    def _standard(self, pixels: Tensor) -> Tensor:
        return (pixels - self.tone) / self.contrast

    def _crop(self, images: Tensor, layout: Layout) -> Tensor:
        generator = self.generator
        with torch.autocast(images.device.type, enabled=False):
            return crop(images, generator.frames(layout.boxes), layout.index, (generator.frame,) * 2, antialias=True)

    def _bare(self, images: Tensor, layout: Layout) -> Tensor:
        """1 where no object is."""
        return (box_map(layout, grow(layout.boxes, self.config.margin / 2), images.shape[2:]) == 0).float()

    def _encode(self, images: Tensor, layout: Layout) -> _Encoded:
        crops, geometry = self._crop(images, layout), self.generator.geometry(layout.boxes)
        known = torch.cat([self.generator.label(layout.labels), geometry], dim=1)
        codes = self.object_encoder(self._standard(crops), known)
        return _Encoded(self.scene_encoder(self._standard(images)), crops, geometry, codes)

    def _rebuild(self, batch: Batch, rng: torch.Generator) -> _Rebuilt:
        config, generator, real, layout = self.config, self.generator, batch.images, batch.layout
        # Labelling tools record no depth order. In most photos, what reaches lower is nearer.
        layout = layout.take((2 * layout.index + layout.boxes[:, 1] + layout.boxes[:, 3]).argsort(stable=True))
        encoded = self._encode(real, layout)
        setting, tint = generator.split_scene(encoded.scene_codes)
        scene_codes = torch.cat([_noisy(setting, config.scene_noise, rng), tint], dim=1)
        background = generator.backgrounds(scene_codes)
        geometry = _noisy(encoded.geometry, config.box_noise, rng)
        conditions = torch.cat([geometry, scene_codes.detach()[layout.index]], dim=1)
        sprites = generator.sprites(layout.labels, conditions, _noisy(encoded.codes, config.object_noise, rng))

        with torch.autocast(real.device.type, enabled=False):
            losses = {"scene_codes": _overflow(setting)}
            losses["background"], clutter = background_loss(background, real, self._bare(real, layout))
            # The objects' loss never reaches the background, which would otherwise learn ghosts of them.
            images = generator.lay(background.detach(), sprites, layout)
            if len(layout.labels):
                losses |= self._object_losses(images - real, layout, encoded, sprites, self._crop(clutter, layout))
        return _Rebuilt(losses, layout, encoded, conditions, background.detach(), sprites, images)

    def _object_losses(
        self, error: Tensor, layout: Layout, encoded: _Encoded, sprites: Sprites, clutter: Tensor
    ) -> dict[str, Tensor]:
        # Every object counts alike, whatever its size, except that those on a well-explained background teach best.
        calm = 1 / (0.05 + clutter.mean((1, 2, 3)))
        weights = self.label_weights[layout.labels] * calm / calm.sum()
        frames = self.generator.frames(layout.boxes)
        areas = (frames[:, 2:] * self.generator.canvas + 1).prod(1)
        pixel_weights = box_map(layout, frames, error.shape[2:], weights / areas)
        cost = self.config.opacity_cost * self.contrast + self.config.clutter_cost * clutter * self.rim
        return {
            "objects": pixel_loss(error, pixel_weights, pixel_weights),
            "opacity": (sprites.opacity * cost).mean((1, 2, 3)) @ weights,
            # The middle's colour is also taught directly, or an object that once turned clear could never come back.
            "colour": 0.4 * ((sprites.colour - encoded.crops).square() * self.core).mean(),
            "object_codes": _overflow(encoded.codes),
        }

    def _rebuild_step(self, batch: Batch, rng: torch.Generator) -> Iterator[Update]:
        yield Update("generator", self._rebuild(batch, rng).losses)

    def _sharpen_step(self, batch: Batch, rng: torch.Generator) -> Iterator[Update]:
        losses, layout, encoded, conditions, background, sprites, images = self._rebuild(batch, rng)
        if not len(layout.labels):
            yield Update("discriminator", {})
            yield Update("generator", losses)
            return
        count = min(len(layout.labels), _JUDGED)
        chosen = self.label_weights[layout.labels].multinomial(count, generator=rng)
        judged = layout.take(chosen)
        # Real and rebuilt crops are made to differ only on the object, so nothing is gained by painting its neighbours.
        matte = F.max_pool2d((2 * sprites.opacity[chosen].detach()).clamp(max=1), 3, 1, 1)
        rebuilt = self._crop(images, judged)
        real, fake = (self._standard(rebuilt.detach().lerp(crops, matte)) for crops in (encoded.crops[chosen], rebuilt))

        on_real, on_fake = self.discriminator(torch.cat([real, fake.detach()]), judged.labels.repeat(2)).split(count)
        hinge = (1 - on_real.real).relu().mean() + (1 + on_fake.real).relu().mean()
        naming = F.cross_entropy(on_real.label_logits, judged.labels)
        yield Update("discriminator", {"discriminator": hinge, "discriminator_labels": naming})

        # Drawing meets codes that no training object had. Those, too, must give an object of the right label.
        strays, odd = judged.take(slice(_STRAYS)), chosen[:_STRAYS]
        colour, opacity = self.generator.sprites(
            strays.labels, conditions[odd], _noisy(encoded.codes[odd].detach(), _STRAY_NOISE, rng)
        )
        shown = torch.cat([fake, self._standard(self._crop(background, strays).lerp(colour, opacity))])
        on_fake, on_strays = self.discriminator(shown, torch.cat([judged.labels, strays.labels])).split(count)
        wanted, weight = on_real.features.detach(), self.contrast * (self.config.adversarial or 0)
        losses["adversarial"] = -weight * on_fake.real.mean()
        losses["labels"] = 2 * weight * F.cross_entropy(on_strays.label_logits, strays.labels)
        losses["features"] = (
            self.contrast * (self.config.matching or 0) * F.l1_loss(on_fake.features, wanted) / wanted.abs().mean()
        )
        yield Update("generator", losses)

    @torch.no_grad()
    def finish(self, generator: Generator, batches: Batches, thorough: bool) -> None:
        """Fit the priors to the codes of the training images."""
        assert isinstance(generator, CompactGenerator)
        batch_size = self.config.batch_size or 1
        scenes: list[tuple[Tensor, Tensor, Tensor]] = []
        objects = []
        for batch in batches.survey(batch_size * (320 if thorough else 16), 2 * batch_size):
            scene_codes, _, geometry, codes = self._encode(batch.images, batch.layout)
            conditions = torch.cat([geometry, scene_codes[batch.layout.index]], dim=1)
            objects.append((batch.layout.labels, conditions, codes))
            if len(scenes) * 2 * batch_size < _SCENES:
                bare = self._bare(batch.images, batch.layout)
                miss = ((generator.backgrounds(scene_codes) - batch.images).abs() * bare).mean((1, 2, 3))
                seen = F.interpolate(bare, 32).flatten(1)
                scenes.append((scene_codes, miss / seen.mean(1).clamp(min=1e-3), seen))
        scene_codes, misses, seen = map(torch.cat, zip(*scenes, strict=True))
        labels, conditions, codes = map(torch.cat, zip(*objects, strict=True))
        if not (misses.sum() + codes.square().sum() + conditions.square().sum()).isfinite():
            raise FloatingPointError

        scene_codes = scene_codes[_well_known(generator.split_scene(scene_codes)[0], misses, seen)]
        generator.scene_prior.fit(labels.new_zeros(len(scene_codes)), scene_codes[:, :0], scene_codes)
        # Objects that the image's edge cuts off would pass their straight sides on to whole ones, so where a label has
        # enough whole objects, those alone set its range of looks and shapes.
        whole = conditions[:, CUT_OFF].sum(1) == 0
        whole |= labels[whole].bincount(minlength=len(self.label_weights))[labels] < PER_COMPONENT
        generator.object_prior.fit(labels, conditions, codes, self.config.variety or 1, typical=whole)
        ends = conditions.new_tensor([0.005, 0.995])
        seen_labels = labels.unique()
        for label in seen_labels.tolist():
            generator.geometry_range[label] = conditions[labels == label, :GEOMETRY].quantile(ends, dim=0)
            generator.geometry_range[label, :, SHAPE] = conditions[whole & (labels == label), SHAPE].quantile(
                ends, dim=0
            )
        # A new combination of attributes borrows from the most alike label. Later groups, the nouns, count for more.
        parts = generator.label.parts
        for label in set(range(len(parts))) - set(seen_labels.tolist()) if len(labels) else ():
            alike = (parts[seen_labels] == parts[label]) * 2 ** torch.arange(parts.shape[1], device=parts.device)
            nearest = int(seen_labels[alike.sum(1).argmax()])
            generator.object_prior.copy(nearest, label)
            generator.geometry_range[label] = generator.geometry_range[nearest]
