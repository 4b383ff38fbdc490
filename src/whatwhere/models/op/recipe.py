"""How the object-pathway systems are trained: the text encoder and Stage I where they are needed, then the rest."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from whatwhere.data.feeding.batches import Batch, Batches
from whatwhere.data.spec import DataSpec
from whatwhere.models.adversarial import halving, start_statistics
from whatwhere.models.family import Phase, Recipe, Staged, Update, trainable
from whatwhere.models.header import part_of, read_model
from whatwhere.models.op.game import Game
from whatwhere.models.op.generator import OpGenerator
from whatwhere.models.op.objects import Objects
from whatwhere.models.op.stages import AttentionStages, Drawn, SecondStage, Stages
from whatwhere.nn.blocks import initialise
from whatwhere.text.encoder import Text

if TYPE_CHECKING:
    from whatwhere.models.op.config import OpConfig


class OpRecipe(Recipe):
    generator: OpGenerator

    def __init__(self, config: OpConfig, spec: DataSpec) -> None:
        super().__init__()
        self.config, self.spec, self.generator = config, spec, config.generator(spec)
        stages, one_hot = self.generator.stages, self.generator.table.shape[1]
        self.game = Game(config, one_hot, spec.channels)
        self.first_game = None
        if isinstance(stages, SecondStage) and stages.config.stage_one is None:
            self.first_game = Game(stages.first.config, one_hot, spec.channels, prefix="stage one ")

    def draw_weights(self) -> None:
        initialise(self, orthogonal=isinstance(self.generator.stages, AttentionStages))

    def prepare(self, batches: Batches) -> None:
        stages, reader = self.generator.stages, self.generator.reader
        if reader is not None:
            reader.load_given()
        if isinstance(stages, SecondStage) and stages.config.stage_one is not None:
            stages.first.load_state_dict(part_of(read_model(stages.config.stage_one)[1], "stages"))
        rng = torch.Generator(self.generator.table.device).manual_seed(self.config.seed)
        for _, trained in self._games():
            start_statistics(trained, partial(self._first_draw, trained, rng), batches, self.config.batch_size or 1)

    def _first_draw(self, stages: Stages, rng: torch.Generator, batch: Batch) -> None:
        self._draw(stages, *self._read(batch, rng), rng)

    def _games(self) -> list[tuple[Game, Stages]]:
        stages = self.generator.stages
        if isinstance(stages, SecondStage) and self.first_game is not None:
            return [(self.first_game, stages.first), (self.game, stages)]
        return [(self.game, stages)]

    def phases(self) -> list[Phase]:
        reader, last = self.generator.reader, self.generator.stages
        phases = [reader.pretraining(self.config.flip)] if reader is not None and reader.settings.pretrains else []
        for game, stages in self._games():
            name, until = "images", 1.0
            if isinstance(last, SecondStage) and stages is not last:
                name, until = "stage one", sum(phase.until for phase in phases) + last.config.stage_one_share
            step, feed = Staged(self._read, partial(self._learn, game, stages)), game.config.feed(self.spec)
            rate = halving(game.config.epochs, game.config.halve_every)
            phases.append(Phase(name, until, step, rate, feed, game.config.epochs, draws=stages is last))
        return phases

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        reader = self.generator.reader
        optimizers = {"text": reader.optimizer()} if reader is not None and reader.settings.pretrains else {}
        for game, stages in self._games():
            optimizers |= game.optimizers(stages)
        return optimizers

    def parameter_counts(self) -> dict[str, int]:
        return {
            "generator": trainable(self.generator.stages.learned()),
            "discriminator": trainable(self.game.parameters()),
        }

    def _read(self, batch: Batch, rng: torch.Generator) -> tuple[Batch, Text | None]:
        return batch, None if self.generator.reader is None else self.generator.reader.of_batch(batch, rng)

    def _draw(self, stages: Stages, batch: Batch, text: Text | None, rng: torch.Generator) -> tuple[Drawn, Objects]:
        objects = self.generator.objects(batch.layout)
        noise = torch.randn(batch.layout.count, stages.noise_size, generator=rng, device=batch.images.device)
        return stages.train()(objects, text, noise), objects

    def _learn(
        self, game: Game, stages: Stages, given: tuple[Batch, Text | None], rng: torch.Generator
    ) -> Iterator[Update]:
        reader, (batch, text) = self.generator.reader, given
        drawn, objects = self._draw(stages, batch, text, rng)

        def matching() -> dict[str, Tensor]:
            if not isinstance(stages, AttentionStages) or not (weight := stages.config.damsm_weight):
                return {}
            assert reader is not None and text is not None
            losses = reader.matching_losses(drawn.images[-1], text, batch.sources)
            return {name: weight * loss for name, loss in losses.items()}

        yield from game.step(drawn, batch.images, objects, text, rng, matching)
