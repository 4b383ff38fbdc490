"""How `compact` learns: it rebuilds the training images from small codes, and later a discriminator sharpens the objects."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.data.batches import Batch, Batches, Layout
from whatwhere.data.spec import DataSpec
from whatwhere.models.compact.generator import GEOMETRY, LABEL_SIZE, CompactGenerator
from whatwhere.models.compact.layers import SLOPE, downsampler, widen
from whatwhere.models.family import Generator, Phase, Recipe, Update
from whatwhere.nn.composite import composite
from whatwhere.nn.warp import crop, grow

if TYPE_CHECKING:
    from whatwhere.models.compact.config import CompactConfig

_THUMBNAIL = 32


class ObjectEncoder(nn.Module):
    def __init__(self, channels: int, frame: int, code: int, width: float) -> None:
        super().__init__()
        self.look = downsampler(channels, widen([16, 32, 64], width), frame, 192)
        self.known = nn.Linear(LABEL_SIZE + GEOMETRY, 192)
        self.code = nn.Linear(192, code)

    def forward(self, crops: Tensor, known: Tensor) -> Tensor:
        return self.code(F.leaky_relu(self.look(crops) + self.known(known), SLOPE)).float()


class ObjectDiscriminator(nn.Module):
    """Is this crop a real object of this label? The label enters by projection (Miyato and Koyama, 2018)."""

    def __init__(self, channels: int, frame: int, labels: int, width: float) -> None:
        super().__init__()
        self.look = downsampler(channels, widen([32, 48, 64], width), frame, 128)
        for layer in self.look:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.utils.parametrizations.spectral_norm(layer)
        self.any_label = nn.Parameter(torch.randn(128) / math.sqrt(128))
        self.by_label = nn.Parameter(torch.zeros(labels, 128))

    def forward(self, crops: Tensor, labels: Tensor) -> Tensor:
        return (F.leaky_relu(self.look(crops), SLOPE) * (self.any_label + self.by_label[labels])).sum(1)


def box_mask(layout: Layout, boxes: Tensor, size: torch.Size, values: Tensor | None = None) -> Tensor:
    """For each pixel, the sum of `values` (by default 1) over the boxes that touch it."""
    start, end = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
    ys, xs = (torch.arange(side, device=boxes.device) for side in size)
    rows = (ys + 1 > start[:, 1:] * size[0]) & (ys < end[:, 1:] * size[0])
    columns = (xs + 1 > start[:, :1] * size[1]) & (xs < end[:, :1] * size[1])
    owners = F.one_hot(layout.index, layout.count).T.float()
    if values is not None:
        owners = owners * values
    return ((owners[:, None] * rows.T) @ columns.float())[:, None]


def fill(values: Tensor, known: Tensor) -> Tensor:
    """Carry `values` smoothly from where `known` is 1 into the rest, by averaging over ever larger neighbourhoods."""
    levels = [torch.cat([values * known, known], dim=1)]
    while max(levels[-1].shape[2:]) > 1:
        levels.append(F.avg_pool2d(levels[-1], 2, ceil_mode=True))
    filled = levels[-1][:, :-1] / levels[-1][:, -1:].clamp(min=1e-6)
    for level in reversed(levels[:-1]):
        filled = level[:, :-1] + (1 - level[:, -1:]) * F.interpolate(filled, level.shape[2:], mode="bilinear")
    return filled


def pixel_loss(error: Tensor, weights: Tensor) -> Tensor:
    """Weighted L1 of the error and of its differences between neighbours, which is what keeps edges crisp."""
    down, across = error.diff(dim=2).abs(), error.diff(dim=3).abs()
    edges = (down * weights[:, :, 1:].minimum(weights[:, :, :-1])).sum() + (across * weights[..., 1:].minimum(weights[..., :-1])).sum()
    return ((error.abs() * weights).sum() + edges) / error.shape[1]


def overflow(codes: Tensor) -> Tensor:
    """How far codes exceed unit power. Without this limit they would outgrow the noise that keeps their space smooth."""
    return (codes.square().mean() - 1).relu()


class Rebuilt(NamedTuple):
    losses: dict[str, Tensor]
    layout: Layout
    background: Tensor
    sprites: Tensor
    images: Tensor


class CompactRecipe(Recipe):
    generator: CompactGenerator
    label_weights: Tensor
    rim: Tensor

    def __init__(self, config: "CompactConfig", spec: DataSpec, label_counts: list[int]) -> None:
        super().__init__()
        self.config = config
        self.generator = CompactGenerator(config, spec)
        frame = self.generator.frame
        self.scene_encoder = downsampler(spec.channels, [16, 32, 32], _THUMBNAIL, config.scene_code)
        self.object_encoder = ObjectEncoder(spec.channels, frame, config.object_code, config.width)
        self.discriminator = ObjectDiscriminator(spec.channels, frame, len(spec.labels), config.width)
        counts = torch.tensor(label_counts, dtype=torch.float32)
        weights = (counts + 0.01 * counts.max()).rsqrt()
        self.register_buffer("label_weights", weights * counts.sum() / (weights * counts).sum(), persistent=False)
        self.register_buffer("rim", ((0.9 - self.generator.blob / 3 - 0.8) / 0.3).clamp(0, 1), persistent=False)

    def phases(self) -> list[Phase]:
        return [Phase("rebuild", self.config.sharpen_from, self._rebuild_step), Phase("sharpen", 1, self._sharpen_step)]

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        drawing = nn.ModuleList([self.generator, self.scene_encoder, self.object_encoder])
        rate = self.config.learning_rate
        return {
            "generator": torch.optim.Adam(drawing.parameters(), rate, betas=(0.8, 0.99), fused=True),
            "discriminator": torch.optim.Adam(self.discriminator.parameters(), rate, betas=(0.5, 0.99), fused=True),
        }

    def rate(self, step: int, spent: float) -> float:
        return min((step + 1) / 20, 1, 0.02 + (1 - spent) / 0.5)

    def _encode(self, images: Tensor, layout: Layout) -> tuple[Tensor, Tensor, Tensor]:
        """Scene codes, the boxes' geometry, and object codes."""
        generator = self.generator
        with torch.autocast(images.device.type, enabled=False):
            crops = crop(images, generator.frames(layout.boxes), layout.index, (generator.frame,) * 2, antialias=True)
        thumbnails = F.interpolate(images, _THUMBNAIL, mode="bilinear", antialias=True)
        geometry = generator.geometry(layout.boxes)
        known = torch.cat([generator.label(layout.labels), geometry], dim=1)
        return self.scene_encoder(thumbnails).float(), geometry, self.object_encoder(crops, known)

    def _rebuild(self, batch: Batch, rng: torch.Generator) -> Rebuilt:
        config, generator, real = self.config, self.generator, batch.images
        # Labelling tools record no depth order. In most photos, what reaches lower is nearer.
        layout = batch.layout
        layout = layout.take((2 * layout.index + layout.boxes[:, 1] + layout.boxes[:, 3]).argsort(stable=True))
        scene_codes, geometry, codes = self._encode(real, layout)

        def noisy(codes: Tensor, level: float) -> Tensor:
            return codes + level * torch.randn(codes.shape, generator=rng, device=codes.device)

        noisy_scenes = noisy(scene_codes, config.scene_noise)
        background = generator.backgrounds(noisy_scenes)
        conditions = torch.cat([geometry, noisy_scenes.detach()[layout.index]], dim=1)
        sprites = generator.sprites(layout.labels, conditions, noisy(codes, config.object_noise))

        with torch.autocast(real.device.type, enabled=False):
            frames, size = generator.frames(layout.boxes), real.shape[2:]
            bare = (box_mask(layout, grow(layout.boxes, config.margin / 2), size) == 0).float()
            error = background - real
            coarse = F.avg_pool2d(torch.cat([real * bare, error.detach().abs().mean(1, keepdim=True) * bare, bare], 1), 4, ceil_mode=True)
            filled = fill(coarse[:, :-1] / coarse[:, -1:].clamp(min=1e-6), coarse[:, -1:])
            hidden = (F.avg_pool2d(background, 4, ceil_mode=True) - filled[:, :-1]).abs() * (1 - coarse[:, -1:])
            losses = {
                "background": pixel_loss(error, bare) / bare.numel() + 0.02 * hidden.mean(),
                "codes": 0.05 * overflow(scene_codes),
            }
            # The objects' loss never reaches the background, which would otherwise learn ghosts of them.
            images = composite(background.detach(), sprites, frames, layout.index)
            if len(frames):
                weights = self.label_weights[layout.labels] / len(frames)
                areas = (frames[:, 2:] * generator.canvas + 1).prod(1)
                losses["objects"] = pixel_loss(images - real, box_mask(layout, frames, size, weights / areas))
                clutter = crop(filled[:, -1:], frames, layout.index, (generator.frame,) * 2)[:, 0]
                cost = config.opacity_cost + config.clutter_cost * clutter * self.rim
                losses["opacity"] = (sprites[:, -1] * cost).mean((1, 2)) @ weights
                losses["codes"] = losses["codes"] + 0.05 * overflow(codes)
        return Rebuilt(losses, layout, background.detach(), sprites, images)

    def _rebuild_step(self, batch: Batch, rng: torch.Generator) -> Iterator[Update]:
        yield Update("generator", self._rebuild(batch, rng).losses)

    def _sharpen_step(self, batch: Batch, rng: torch.Generator) -> Iterator[Update]:
        losses, layout, background, sprites, images = self._rebuild(batch, rng)
        if len(layout.labels):
            generator = self.generator
            with torch.autocast(images.device.type, enabled=False):
                chosen = self.label_weights[layout.labels].multinomial(min(len(sprites), 32), generator=rng)
                some = layout.take(chosen)
                size = (generator.frame,) * 2
                both = torch.cat([batch.images, background], dim=1)
                real, behind = crop(both, generator.frames(some.boxes), some.index, size, antialias=True).chunk(2, dim=1)
                fake = crop(images, generator.frames(some.boxes), some.index, size, antialias=True)
                matte = F.max_pool2d((2 * sprites[chosen, -1:].detach()).clamp(max=1), 3, 1, 1)
                real, fake = behind.lerp(real, matte), behind.lerp(fake, matte)
            on_real, on_fake = self.discriminator(torch.cat([real, fake.detach()]), some.labels.repeat(2)).chunk(2)
            yield Update("discriminator", {"discriminator": (1 - on_real).relu().mean() + (1 + on_fake).relu().mean()})
            losses["adversarial"] = -self.config.adversarial * self.discriminator(fake, some.labels).mean()
        yield Update("generator", losses)

    @torch.no_grad()
    def finish(self, generator: Generator, batches: Batches, thorough: bool) -> None:
        assert isinstance(generator, CompactGenerator)
        batch_size = self.config.batch_size or 1
        encoded = []
        for batch in batches.survey(batch_size * (480 if thorough else 24), 4 * batch_size):
            scene_codes, geometry, codes = self._encode(batch.images, batch.layout)
            conditions = torch.cat([geometry, scene_codes[batch.layout.index]], dim=1)
            encoded.append((scene_codes, batch.layout.labels, conditions, codes))
        scene_codes, labels, conditions, codes = map(torch.cat, zip(*encoded, strict=True))
        if not (codes.square().sum() + scene_codes.square().sum()).isfinite():
            raise FloatingPointError
        group = labels.new_zeros(len(scene_codes))
        generator.scene_prior.fit(group, scene_codes[:, :0], scene_codes, self.config.scene_noise, per_component=5)
        generator.object_prior.fit(labels, conditions, codes, self.config.object_noise, per_component=40)
        for label in labels.unique().tolist():
            seen = conditions[labels == label, :GEOMETRY]
            generator.geometry_range[label] = seen.quantile(seen.new_tensor([0.005, 0.995]), dim=0)
