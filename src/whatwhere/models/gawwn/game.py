"""The image generator against its discriminator."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from whatwhere.models.adversarial import is_fake, is_real
from whatwhere.models.family import Update
from whatwhere.models.gawwn.discriminator import Discriminator, Seen
from whatwhere.models.gawwn.places import Places
from whatwhere.nn.gather import whole_batch
from whatwhere.nn.groups import group_sums

if TYPE_CHECKING:
    from whatwhere.models.gawwn.config import GawwnConfig

_SCORE_DECAY = 0.99**2  # The authors apply 0.99 twice in each step.


class Game(nn.Module):
    """Its updates name the optimisers `discriminator` and `generator`."""

    fake_score: Tensor
    """A running mean of the probability that D gives to drawn pictures."""

    def __init__(self, config: GawwnConfig, parts: int, channels: int) -> None:
        super().__init__()
        self.config, self.discriminator = config, Discriminator(config, parts, channels)
        self.register_buffer("fake_score", torch.tensor(0.5))

    def step(self, fake: Tensor, real: Tensor, places: Places, text: Tensor, rng: torch.Generator) -> Iterator[Update]:
        """Step the discriminator, unless it is far ahead, and then score the same fakes with it."""
        judge, least = self.discriminator, self.config.rest_below
        # The score is the same in every process, so all of them skip the same updates.
        rests = self.fake_score <= least if least else None
        if rests is None or rests.is_cuda or not rests:
            seen = judge.see(real)
            true = is_real(judge(seen, places, text, rng))
            false = [is_fake(judge(judge.see(fake.detach()), places, text, rng))]
            false += self._mismatches(seen, places, text, rng)
            yield Update("discriminator", {"discriminator": true + torch.stack(false).mean()}, rests)
        logits = judge(judge.see(fake), places, text, rng)
        if least:
            self.fake_score.lerp_(whole_batch(logits.detach()).sigmoid().mean(), 1 - _SCORE_DECAY)
        yield Update("generator", {"generator": is_real(logits)})

    def _mismatches(self, real: Seen, places: Places, text: Tensor, rng: torch.Generator) -> Iterator[Tensor]:
        """The losses for real pictures that are shown with the text or the places of others."""
        judge, index = self.discriminator, places.index
        if self.config.reads_text and len(index):
            wrong = text[torch.searchsorted(index, index, right=True) % len(index)]
            # The next image's text is not false if it is the same, or if that image has none.
            false = ((wrong != text).any(1) & wrong.any(1)).to(text.dtype)
            counted = group_sums(false, index, len(real.whole)) > 0
            yield is_fake(judge(real, places, wrong, rng), counted)
        if self.config.wrong_places:
            yield is_fake(judge(real, places.exchanged(), text, rng))
