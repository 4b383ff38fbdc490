"""How `compact` learns: it rebuilds the training images from small codes, and then discriminators sharpen objects."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.data.batches import Batch, Batches, Layout
from whatwhere.data.keypoints import VISIBLE
from whatwhere.data.spec import DataSpec
from whatwhere.models.compact.boxed import Backdrop, BoxTeacher
from whatwhere.models.compact.fitting import Coded, fit_boxed, fit_posed, fit_scenes, pose_facts
from whatwhere.models.compact.generator import CompactGenerator
from whatwhere.models.compact.losses import Losses, background_loss, box_map, noisy, overflow
from whatwhere.models.compact.posed import PoseTeacher
from whatwhere.models.compact.skeleton import in_frames
from whatwhere.models.compact.teachers import SceneEncoder, Tone
from whatwhere.models.family import Generator, Phase, Progress, Recipe, Update, trainable
from whatwhere.nn.warp import grow

if TYPE_CHECKING:
    from whatwhere.models.compact.config import CompactConfig

_SCENES = 500  # The backgrounds' prior is fitted to about this many images.
_RICH = 10_000  # Poses and captions are fitted to this many images or more, since a rare colour needs every example.
_LEAST_BARE = 0.02  # An image with less background than this, such as a crop, has none to teach.


def _rate(progress: Progress) -> float:
    """A short warm-up, and a linear fall over the second half."""
    return min((progress.step + 1) / 20, 1, 0.02 + 2 * max(1 - progress.spent, 0))


def _next(lessons: Sequence[Iterator[Losses]]) -> Losses:
    return {name: loss for lesson in lessons for name, loss in next(lesson).items()}


class CompactRecipe(Recipe):
    generator: CompactGenerator

    def __init__(self, config: "CompactConfig", spec: DataSpec, label_counts: list[int]) -> None:
        super().__init__()
        self.config, self.feed = config, config.feed(spec)
        self.generator = generator = CompactGenerator(config, spec)
        self.scene_encoder = SceneEncoder(spec.channels, config.scene_code + spec.channels)
        self.boxed = BoxTeacher(config, spec, generator, label_counts) if generator.has_boxed else None
        self.posed = PoseTeacher(config, spec, generator) if generator.has_posed else None
        self.tone = Tone(spec.channels)

    def phases(self) -> list[Phase]:
        return [
            Phase("rebuild", self.config.sharpen_from or 0, self._rebuild_step, _rate, self.feed),
            Phase("sharpen", 1, self._sharpen_step, _rate, self.feed),
        ]

    def _networks(self) -> tuple[nn.Module, nn.Module]:
        """The encoders and the discriminators."""
        teachers = [teacher for teacher in (self.boxed, self.posed) if teacher is not None]
        encoders = nn.ModuleList([self.scene_encoder, *(teacher.encoder for teacher in teachers)])
        return encoders, nn.ModuleList(teacher.discriminator for teacher in teachers)

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        (encoders, discriminators), rate = self._networks(), self.config.learning_rate
        deep = set(nn.ModuleList([self.generator.figure, self.posed]).parameters()) if self.posed else set()

        def adam(network: nn.Module, momentum: float) -> torch.optim.Optimizer:
            """The networks for posed objects are deeper, and learn at half the rate."""
            weights = [weight for weight in network.parameters() if weight.requires_grad]
            groups = [
                {"params": [weight for weight in weights if (weight in deep) == slow], "lr": rate / (1 + slow)}
                for slow in (False, True)
            ]
            return torch.optim.Adam([group for group in groups if group["params"]], betas=(momentum, 0.99), fused=True)

        return {
            "generator": adam(nn.ModuleList([self.generator, encoders]), 0.8),
            "discriminator": adam(discriminators, 0.5),
        }

    def parameter_counts(self) -> dict[str, int]:
        return {
            "generator": trainable(self.generator.parameters()),
            "discriminator": trainable(self._networks()[1].parameters()),
        }

    def prepare(self, batches: Batches) -> None:
        generator = self.generator
        crops = torch.cat([generator.crops(batch.images, batch.layout) for batch in batches.survey(32, 4)])
        if len(crops):
            self.tone.fit(crops)
        if self.posed is not None and len(crops):
            self.posed.discriminator.fit(crops)
            layouts = (batch.layout.take(self._kinds(batch.layout)[1]) for batch in batches.survey(512, 32))
            poses = [in_frames(layout.points, generator.frames(layout)) for layout in layouts]
            generator.figure.skeleton.fit(*map(torch.cat, zip(*poses, strict=True)))

    def _kinds(self, layout: Layout) -> tuple[Tensor, Tensor]:
        """Which objects are learned by their boxes, and which by their poses. One that lacks its pose is neither."""
        posed = self.generator.posed[layout.labels] >= 0
        return ~posed, posed & (layout.points[:, :, 2] == VISIBLE).any(1)

    def _bare(self, images: Tensor, layout: Layout) -> Tensor:
        """1 where no object is."""
        return (box_map(layout, grow(layout.boxes, self.config.margin / 2), images.shape[2:]) == 0).float()

    def _background(self, real: Tensor, layout: Layout, rng: torch.Generator) -> tuple[Losses, Backdrop | None]:
        bare = self._bare(real, layout)
        if self.boxed is None:
            # No object needs a background to stand on, so only those are drawn that can be learned from.
            kept = bare.mean((1, 2, 3)) >= _LEAST_BARE
            real, bare = real[kept], bare[kept]
            if not len(real):
                return {}, None
        setting, tint = self.generator.split_scene(self.scene_encoder(self.tone(real)))
        codes = torch.cat([noisy(setting, self.config.scene_noise, rng), tint], dim=1)
        background = self.generator.backgrounds(codes)
        with torch.autocast(real.device.type, enabled=False):
            loss, clutter = background_loss(background, real, bare)
        losses = {"scene_codes": overflow(setting), "background": loss}
        return losses, Backdrop(codes.detach(), background.detach(), clutter)

    def _rebuild(self, batch: Batch, rng: torch.Generator) -> tuple[Losses, list[Iterator[Losses]]]:
        """The losses of rebuilding a batch, and the teachers' lessons, which go on from there."""
        generator, real, layout = self.generator, batch.images, batch.layout
        # Labelling tools record no depth order. In most photos, what reaches lower is nearer.
        layout = layout.take((2 * layout.index + layout.boxes[:, 1] + layout.boxes[:, 3]).argsort(stable=True))
        losses, backdrop = self._background(real, layout, rng)
        boxed, posed = map(layout.take, self._kinds(layout)) if self.posed else (layout, layout.take(slice(0)))
        lessons = []
        if self.boxed and backdrop and len(boxed.labels):
            lessons.append(self.boxed.lesson(generator, self.tone, real, boxed, backdrop, rng))
        if self.posed and len(posed.labels):
            lessons.append(self.posed.lesson(generator, self.tone, real, posed, rng))
        return losses | _next(lessons), lessons

    def _rebuild_step(self, batch: Batch, rng: torch.Generator) -> Iterator[Update]:
        yield Update("generator", self._rebuild(batch, rng)[0])

    def _sharpen_step(self, batch: Batch, rng: torch.Generator) -> Iterator[Update]:
        losses, lessons = self._rebuild(batch, rng)
        yield Update("discriminator", _next(lessons))
        yield Update("generator", losses | _next(lessons))

    def _coded_scenes(self, generator: CompactGenerator, batch: Batch, codes: Tensor) -> Coded:
        bare = self._bare(batch.images, batch.layout)
        miss = ((generator.backgrounds(codes) - batch.images).abs() * bare).mean((1, 2, 3))
        seen = F.interpolate(bare, 32).flatten(1)
        facts = torch.cat([(miss / seen.mean(1).clamp(min=1e-3))[:, None], seen], dim=1)
        scenes = Coded(batch.sources.new_zeros(len(codes)), codes, facts, batch.captions)
        return scenes.only(seen.mean(1) >= _LEAST_BARE) if self.boxed is None else scenes

    @torch.no_grad()
    def finish(self, generator: Generator, batches: Batches, thorough: bool) -> None:
        """Fit the priors to the codes of the training images."""
        assert isinstance(generator, CompactGenerator)
        batch_size, live = self.config.batch_size or 1, self.generator
        scenes, boxed, posed = list[Coded](), list[Coded](), list[Coded]()
        most = max(320 * batch_size, _RICH if live.has_posed or live.hints else 0) if thorough else 16 * batch_size
        for batch in batches.survey(most, 2 * batch_size):
            scene_codes = self.scene_encoder(self.tone(batch.images))
            if sum(len(part.codes) for part in scenes) < _SCENES:
                scenes.append(self._coded_scenes(generator, batch, scene_codes))
            owners = zip(batch.object_captions, batch.layout.index.tolist(), strict=True)
            captions = [own or batch.captions[image] for own, image in owners]
            (boxes, box_texts), (poses, pose_texts) = (
                (batch.layout.take(kind), list(itertools.compress(captions, kind.tolist())))
                for kind in self._kinds(batch.layout)
            )
            if self.boxed and len(boxes.labels):
                _, geometry, codes = self.boxed.encode(live, self.tone, batch.images, boxes)
                conditions = torch.cat([geometry, scene_codes[boxes.index]], dim=1)
                boxed.append(Coded(boxes.labels, codes, conditions, box_texts))
            if self.posed and len(poses.labels):
                *_, colours, free = self.posed.encode(live, self.tone, batch.images, poses)
                codes = torch.cat([colours, free], dim=1)
                posed.append(Coded(live.posed[poses.labels], codes, pose_facts(poses), pose_texts))

        generator.cpu()
        if len((backgrounds := Coded.joined(scenes)).codes):
            fit_scenes(generator, backgrounds, thorough)
        if boxed:
            fit_boxed(generator, self.config, Coded.joined(boxed), thorough)
        if posed:
            fit_posed(generator, self.config, Coded.joined(posed), thorough)
