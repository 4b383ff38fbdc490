"""One generator against its discriminators: the losses of a step, and the schedule."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.models.adversarial import adam, is_fake, is_real
from whatwhere.models.family import Update
from whatwhere.models.op.discriminator import Discriminator
from whatwhere.models.op.objects import Objects
from whatwhere.models.op.stages import Drawn, Stages
from whatwhere.text.encoder import Text

if TYPE_CHECKING:
    from whatwhere.models.op.config import OpConfig


def _reduced(images: Tensor, side: int) -> Tensor:
    return images if images.shape[2] == side else F.interpolate(images, side, mode="bilinear", antialias=True)


class Game(nn.Module):
    """It owns the discriminators. Its updates name the optimisers `{prefix}generator` and `{prefix}discriminator`."""

    def __init__(self, config: OpConfig, one_hot: int, channels: int, prefix: str = "") -> None:
        super().__init__()
        self.config, self.prefix, given = config, prefix, config.conditioning()
        condition = one_hot if given is None else given.text if given.attngan else given.code
        self.discriminators = nn.ModuleList(
            Discriminator(config, one_hot, channels, condition, size, config.discriminator_objects and number == 0)
            for number, size in enumerate(config.judged_sizes())
        )

    def optimizers(self, stages: Stages) -> dict[str, torch.optim.Optimizer]:
        """Adam treats each weight by itself, so one for all discriminators equals one for each."""
        weights = {"generator": stages.learned(), "discriminator": list(self.parameters())}
        return {self.prefix + name: adam(some, self.config.learning_rate) for name, some in weights.items()}

    def step(
        self,
        drawn: Drawn,
        real: Tensor,
        objects: Objects,
        text: Text | None,
        rng: torch.Generator,
        more: Callable[[], dict[str, Tensor]] = dict,
    ) -> Iterator[Update]:
        """Step the discriminators, and then score the same fakes with them. `more` gives further generator losses."""
        given, sentence = self.config.conditioning(), None if text is None else text.sentence
        if given is None or drawn.text is None or sentence is None:
            condition = objects.label_sums(self.config.slots)
        else:
            condition = sentence if given.attngan else drawn.text.mean.detach()
        wrong = self._wrong(condition, objects, rng)
        several = len(drawn.images) > 1
        judged = [
            (f"_{fake.shape[2]}" * several, judge, fake)
            for judge, fake in zip(self.discriminators, drawn.images, strict=True)
            if isinstance(judge, Discriminator)
        ]

        losses = {}
        for suffix, judge, fake in judged:
            both = torch.cat([_reduced(real, fake.shape[2]), fake.detach().to(real.dtype)])
            features = judge(both, objects, sentence, groups=2)
            losses[f"discriminator{suffix}"] = self._discriminator_loss(judge, features, condition, wrong)
        yield Update(f"{self.prefix}discriminator", losses)

        losses = more()
        for suffix, judge, fake in judged:
            features = judge(fake, objects, sentence)
            logits = [judge.matches(judge.prepared(features), condition)]
            logits += [] if judge.unconditional is None else [judge.unconditional(features)]
            terms = [-is_fake(some) if self.config.minimax else is_real(some) for some in logits]
            losses[f"generator{suffix}"] = torch.stack(terms).sum()
        if given is not None and drawn.text is not None:
            losses["kl"] = given.kl_weight * drawn.text.kl
        yield Update(f"{self.prefix}generator", losses)

    def _wrong(self, condition: Tensor, objects: Objects, rng: torch.Generator) -> Tensor | None:
        """False conditions for the first real images."""
        if self.config.wrong_pairs == "random":
            labels = torch.randint(len(objects.table) - 1, (len(objects),), generator=rng, device=condition.device)
            return replace(objects, layout=replace(objects.layout, labels=labels)).label_sums(self.config.slots)
        return condition[1:] if self.config.wrong_pairs == "neighbour" else None

    def _discriminator_loss(
        self, judge: Discriminator, features: Tensor, condition: Tensor, wrong: Tensor | None
    ) -> Tensor:
        """The mean of the terms on real pairs, plus the mean of those on false ones."""
        real, fake = judge.prepared(features).chunk(2)
        true, false = [is_real(judge.matches(real, condition))], [is_fake(judge.matches(fake, condition))]
        if wrong is not None:
            # A false condition that happens to equal the true one is left out.
            differs = (wrong != condition[: len(wrong)]).any(1)
            false.append(is_fake(judge.matches(real[: len(wrong)], wrong), differs))
        if judge.unconditional is not None:
            real, fake = judge.unconditional(features).chunk(2)
            true.append(is_real(real))
            false.append(is_fake(fake))
        return torch.stack(true).mean() + torch.stack(false).mean()
