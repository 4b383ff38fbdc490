"""How `compact` learns: it rebuilds the training images from small codes, and then discriminators sharpen objects."""

import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from whatwhere.data.dataset import Sample
from whatwhere.data.feeding.batches import Batch, Batches, Layout, send
from whatwhere.data.keypoints import VISIBLE
from whatwhere.data.spec import DataSpec
from whatwhere.models.compact.boxed import BoxTeacher, Shown
from whatwhere.models.compact.camera import Slipped, measure_slips, reference_for
from whatwhere.models.compact.generator import CompactGenerator
from whatwhere.models.compact.losses import Losses
from whatwhere.models.compact.posed import PoseTeacher
from whatwhere.models.compact.scenery import LEAST_BARE, SceneTeacher, photographed
from whatwhere.models.compact.skeleton import in_frames
from whatwhere.models.compact.surveying import Survey
from whatwhere.models.compact.teachers import Tone
from whatwhere.models.family import Generator, Phase, Progress, Recipe, Staged, Update, trainable
from whatwhere.models.layouts.camera import Camera
from whatwhere.nn.muon import Muon, suited

if TYPE_CHECKING:
    from whatwhere.models.compact.config import CompactConfig

_RICH = 10_000  # Poses and captions are fitted to this many images or more, since a rare colour needs every example.


def _rate(progress: Progress) -> float:
    """A short warm-up, and a linear fall over the second half."""
    return min((progress.step + 1) / 20, 1, 0.02 + 2 * max(1 - progress.spent, 0))


def _next(lessons: Sequence[Iterator[Losses]]) -> Losses:
    return {name: loss for lesson in lessons for name, loss in next(lesson).items()}


class _Sorted(NamedTuple):
    """A batch, and what is learned from which of its parts."""

    batch: Batch
    boxed: Tensor
    posed: Tensor
    """Both number its objects, from back to front."""
    grounds: Tensor | slice
    """The images whose backgrounds are drawn."""


class CompactRecipe(Recipe):
    generator: CompactGenerator
    watched = True

    def __init__(self, config: CompactConfig, spec: DataSpec, label_counts: list[int]) -> None:
        super().__init__()
        self.config, self.feed = config, config.feed(spec)
        self.generator = generator = CompactGenerator(config, spec)
        self.scenes = SceneTeacher(config, spec)
        self.boxed = BoxTeacher(config, spec, generator, label_counts) if generator.has_boxed else None
        self.posed = PoseTeacher(config, spec, generator) if generator.has_posed else None
        self.tone = Tone(spec.channels)
        self._has_pose = torch.tensor([label in spec.parts for label in spec.labels])

    def phases(self) -> list[Phase]:
        return [
            Phase("rebuild", self.config.sharpen_from or 0, Staged(self._sort, self._rebuild_step), _rate, self.feed),
            Phase("sharpen", 1, Staged(self._sort, self._sharpen_step), _rate, self.feed),
        ]

    def _networks(self) -> tuple[nn.Module, nn.Module]:
        """The encoders and the discriminators."""
        teachers = [teacher for teacher in (self.boxed, self.posed) if teacher is not None]
        encoders = nn.ModuleList([self.scenes, *(teacher.encoder for teacher in teachers)])
        return encoders, nn.ModuleList(teacher.discriminator for teacher in teachers)

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        (encoders, discriminators), rate = self._networks(), self.config.learning_rate
        deep = set(nn.ModuleList([self.generator.figure, self.posed]).parameters()) if self.posed else set()

        def optimizer(network: nn.Module, momentum: float, matrices: set[Tensor]) -> torch.optim.Optimizer:
            """The networks for posed objects are deeper, and learn at half the rate."""
            weights = [weight for weight in network.parameters() if weight.requires_grad]
            groups = [
                {"params": [w for w in weights if w in deep], "lr": rate / 2},
                {"params": [w for w in weights if w not in deep and w not in matrices], "lr": rate},
                {"params": [w for w in weights if w not in deep and w in matrices], "lr": 1.5 * rate, "muon": True},
            ]
            return Muon(groups, (momentum, 0.99))

        rebuilding = nn.ModuleList([self.generator, encoders])
        return {
            "generator": optimizer(rebuilding, 0.8, suited(rebuilding)),
            "discriminator": optimizer(discriminators, 0.5, set()),
        }

    def parameter_counts(self) -> dict[str, int]:
        return {
            "generator": trainable(self.generator.parameters()),
            "discriminator": trainable(self._networks()[1].parameters()),
        }

    def renamed(self, weights: dict[str, Tensor], spec: DataSpec) -> dict[str, Tensor]:
        """A label that both know keeps its vector. The discriminator's knowledge of labels starts afresh."""
        name, theirs = "generator.label.weight", list(itertools.chain.from_iterable(spec.groups))
        # With the run's own seed, a new label could get the very vector that a kept one started from.
        rng = torch.Generator().manual_seed(zlib.crc32(weights[name].numpy().tobytes()))
        vectors = torch.randn(self.generator.label.weight.shape, generator=rng) * weights[name].std()
        for row, value in enumerate(itertools.chain.from_iterable(self.generator.spec.groups)):
            if value in theirs:
                vectors[row] = weights[name][theirs.index(value)]
        fresh = ("boxed.discriminator.by_label", "boxed.discriminator.classify", "generator.background.scenery")
        return {key: value for key, value in weights.items() if not key.startswith(fresh)} | {name: vectors}

    def prepare(self, batches: Batches) -> None:
        generator = self.generator
        crops = torch.cat([generator.crops(batch.images, batch.layout) for batch in batches.survey(32, 4)])
        if len(crops):
            self.tone.fit(crops)
        if generator.background.slips:
            batch = next(batches.survey(32, 32))
            self.scenes.reference.copy_(reference_for(batch.images, self.scenes.bare(batch)))
        if self.posed is not None and len(crops):
            self.posed.discriminator.fit(crops)
            layouts = (batch.layout.take(self.kinds(batch.layout)[1]) for batch in batches.survey(512, 32))
            poses = [in_frames(layout.points, generator.frames(layout)) for layout in layouts]
            generator.figure.skeleton.fit(*map(torch.cat, zip(*poses, strict=True)))

    def cameras(self, batches: Batches, samples: Sequence[Sample]) -> list[Camera]:
        if not self.generator.slips:
            return super().cameras(batches, samples)
        slips = (
            measure_slips(self.scenes.reference, b.images, self.scenes.bare(b)) for b in batches.views(samples, 16)
        )
        return list(map(Slipped, itertools.chain.from_iterable(slips)))

    def kinds(self, layout: Layout) -> tuple[Tensor, Tensor]:
        """Which objects are learned by their boxes, and which by their poses. One that lacks its pose is neither."""
        posed = self._has_pose.to(layout.labels.device)[layout.labels]
        return ~posed, posed & (layout.points[:, :, 2] == VISIBLE).any(1)

    def _sort(self, batch: Batch, rng: torch.Generator) -> _Sorted:
        outline, device = batch.outline or batch, batch.images.device
        layout = outline.layout
        # Labelling tools record no depth order. In most photos, what reaches lower is nearer.
        order = (2 * layout.index + layout.boxes[:, 1] + layout.boxes[:, 3]).argsort(stable=True)
        boxed, posed = (send(order[kind[order]], device) for kind in self.kinds(layout))
        if self.boxed:
            return _Sorted(batch, boxed, posed, slice(None))
        # Where no object needs a background to stand on, only those are drawn that can be learned from.
        grounds = (self.scenes.bare(outline).mean((1, 2, 3)) >= LEAST_BARE).nonzero()[:, 0]
        return _Sorted(batch, boxed, posed, send(grounds, device))

    def _rebuild(self, given: _Sorted, rng: torch.Generator) -> tuple[Losses, list[Iterator[Losses]]]:
        """The losses of rebuilding a batch, and the teachers' lessons, which go on from there."""
        generator, (batch, by_box, by_pose, kept) = self.generator, given
        real, layout = batch.images, batch.layout
        boxed, posed = Shown(real, layout, batch.closeups).take(by_box), layout.take(by_pose)
        losses, lessons, bare = Losses(), [], self.scenes.bare(batch)
        if len(bare := bare[kept]):
            plain, free = self.scenes.plain(generator, self.tone, real[kept], bare, rng), bare
            if self.boxed and len(boxed.layout.labels):
                rebuilt = self.boxed.rebuild(generator, self.tone, boxed, plain.backdrop, rng)
                lessons.append(self.boxed.lesson(generator, self.tone, plain.backdrop, rebuilt, rng))
                free = bare if self.posed else bare.maximum(self.boxed.free(generator, rebuilt) * photographed(batch))
            losses = self.scenes.losses(generator, self.tone, plain, free, rng)
        if self.posed and len(posed.labels):
            lessons.append(self.posed.lesson(generator, self.tone, real, posed, rng))
        return losses | _next(lessons), lessons

    def _rebuild_step(self, given: _Sorted, rng: torch.Generator) -> Iterator[Update]:
        yield Update("generator", self._rebuild(given, rng)[0])

    def _sharpen_step(self, given: _Sorted, rng: torch.Generator) -> Iterator[Update]:
        losses, lessons = self._rebuild(given, rng)
        yield Update("discriminator", _next(lessons))
        yield Update("generator", losses | _next(lessons))

    @torch.no_grad()
    def finish(self, generator: Generator, batches: Batches, thorough: bool) -> None:
        """Fit the priors to the codes of the training images."""
        assert isinstance(generator, CompactGenerator)
        batch_size, live = self.config.batch_size or 1, self.generator
        most = max(320 * batch_size, _RICH if live.has_posed or live.hints else 0) if thorough else 16 * batch_size
        survey = Survey(self, thorough)
        for batch in batches.survey(most, 2 * batch_size):
            survey.add(batch)
        survey.fit(generator)
