"""How the what-where networks are trained: the text encoder, keypoint completion, and then the pictures."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from whatwhere.data.feeding.batches import Batch, Batches
from whatwhere.data.spec import DataSpec
from whatwhere.models.adversarial import adam, halving, start_statistics
from whatwhere.models.family import Phase, Recipe, Staged, Update, trainable
from whatwhere.models.gawwn.completion import CompletionGame
from whatwhere.models.gawwn.framing import usual_margins
from whatwhere.models.gawwn.game import Game
from whatwhere.models.gawwn.generator import GawwnGenerator, KeypointGenerator
from whatwhere.models.gawwn.places import Places
from whatwhere.models.gawwn.units import NOISE, initialise_as_torch7, start_smooth

if TYPE_CHECKING:
    from whatwhere.models.gawwn.config import GawwnConfig, KeypointConfig

_SURVEYED = 256  # The images in which the margins of boxes are measured.


class GawwnRecipe(Recipe):
    generator: GawwnGenerator

    def __init__(self, config: GawwnConfig, spec: DataSpec) -> None:
        super().__init__()
        self.config, self.spec, self.generator = config, spec, config.generator(spec)
        self.game = Game(config, len(spec.keypoints), spec.channels)

    def draw_weights(self) -> None:
        initialise_as_torch7(self, self.config.width)
        if self.config.smooth_start:
            start_smooth(self.generator.painter.picture)

    def prepare(self, batches: Batches) -> None:
        generator = self.generator
        if generator.reader is not None:
            generator.reader.load_given()
        rng = torch.Generator(generator.anchor.device).manual_seed(self.config.seed)
        draw = partial(self._first_draw, rng)
        start_statistics(generator.painter, draw, batches, self.config.batch_size or 1)

    def _first_draw(self, rng: torch.Generator, batch: Batch) -> None:
        self._draw(*self._read(batch, rng), rng)

    def _preparations(self) -> list[Phase]:
        reader = self.generator.reader
        return [reader.pretraining(self.config.flip)] if reader is not None and self.config.pretrains else []

    def phases(self) -> list[Phase]:
        config = self.config
        step, rate = Staged(self._read, self._learn), halving(config.epochs, config.halve_every)
        return [*self._preparations(), Phase("images", 1, step, rate, config.feed(self.spec), config.epochs)]

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        reader, rate = self.generator.reader, self.config.learning_rate
        return ({"text": reader.optimizer()} if reader is not None and self.config.pretrains else {}) | {
            "generator": adam(self.generator.painter.parameters(), rate),
            "discriminator": adam(self.game.parameters(), rate * self.config.discriminator_pace),
        }

    def parameter_counts(self) -> dict[str, int]:
        return {
            "generator": trainable(self.generator.painter.parameters()),
            "discriminator": trainable(self.game.parameters()),
        }

    def _read(self, batch: Batch, rng: torch.Generator) -> tuple[Batch, Tensor]:
        generator, averaged = self.generator, self.config.captions_averaged
        captions = [some[:averaged] for some in batch.object_captions]
        return batch, generator.paired(generator.batch_text(batch, averaged), batch.layout, captions)

    def _draw(self, batch: Batch, text: Tensor, rng: torch.Generator) -> tuple[Tensor, Places]:
        places = self.generator.places(batch.layout)
        noise = torch.randn(batch.layout.count, NOISE, generator=rng, device=batch.images.device)
        return self.generator.painter.train()(places, text, noise), places

    def _learn(self, given: tuple[Batch, Tensor], rng: torch.Generator) -> Iterator[Update]:
        batch, text = given
        fake, places = self._draw(batch, text, rng)
        yield from self.game.step(fake, batch.images, places, text, rng)


class KeypointRecipe(GawwnRecipe):
    config: KeypointConfig
    generator: KeypointGenerator

    def __init__(self, config: KeypointConfig, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.completion_game = CompletionGame(config, len(spec.keypoints))

    def prepare(self, batches: Batches) -> None:
        super().prepare(batches)
        layouts = [batch.layout.to(torch.device("cpu")) for batch in batches.survey(_SURVEYED, 32)]
        boxes, poses = torch.cat([some.boxes for some in layouts]), torch.cat([some.points for some in layouts])
        self.generator.margins.copy_(torch.from_numpy(usual_margins(boxes.numpy(), poses.numpy())))

    def _preparations(self) -> list[Phase]:
        config, earlier = self.config, super()._preparations()
        until = sum(phase.until for phase in earlier) + config.completion_share
        feed = config.feed(self.spec)._replace(batch_size=config.completion_batch_size, pixels=False)
        rate = halving(epochs=2, every=1)  # Once, half way.
        step = Staged(self._poses, self._complete)
        return [*earlier, Phase("completion", until, step, rate, feed, config.completion_epochs, draws=False)]

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        rate = self.config.completion_learning_rate
        return super().optimizers() | {
            "completion": adam(self.generator.completer.parameters(), rate),
            "completion discriminator": adam(self.completion_game.parameters(), rate),
        }

    def _poses(self, batch: Batch, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        return batch.layout.points, self.generator.batch_text(batch, 1)[batch.layout.index]

    def _complete(self, given: tuple[Tensor, Tensor], rng: torch.Generator) -> Iterator[Update]:
        yield from self.completion_game.step(self.generator.completer.train(), *given, rng)
