"""How `compact` reads captions: a caption is evidence about a code, and narrows the prior that the code is drawn from.

The picture networks never see text. So images with no caption teach them just as much, and a caption is optional.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.models.compact.prior import Hint
from whatwhere.nn.groups import group_sums
from whatwhere.text.words import PADDING, UNKNOWN, Vocabulary

_SIZE, _HIDDEN = 32, 96
_REACH = 5  # How many words on each side are a word's context.
_SHADE = 0.55  # How far a colour may lie from the one that a word names.
_COLOUR_PACE = 8  # A word's colour learns only from that word, and so has to learn faster than the shared weights.
_BATCH, _PASSES, _STEPS = 48, 4, (100, 1500)
_RATE, _DECAY, _DROPPED, _CLAIM_COST = 4e-3, 0.05, 0.1, 0.01


class _Said(NamedTuple):
    """What the known words of some captions say."""

    captions: int
    rows: Tensor
    """For each word, the caption that it is in."""
    colours: Tensor
    """Words x channels: the colour that each names."""
    claims: Tensor
    """Words x parts: the log odds that it is the word that sets a part's colour."""
    firmness: Tensor
    votes: Tensor
    """Words x the other numbers of the code."""

    def total(self, values: Tensor) -> Tensor:
        """From a row for each word to their sum for each caption."""
        return group_sums(values, self.rows, self.captions)


class Hints(nn.Module):
    """Each word votes for a code of its own. The words around it, and the group, say how firmly for each number.

    A code may begin with a colour of `channels` numbers for each of `parts`. A word names one colour, and only the
    other words say where that applies. So `red belly` is understood even if only crowns were ever called red.
    """

    fitted: Tensor
    """0 until it has met a caption, and so has anything to say."""

    def __init__(self, vocabulary: Vocabulary, groups: int, size: int, parts: int = 0, channels: int = 0) -> None:
        super().__init__()
        self.vocabulary, self._shape, others = vocabulary, (parts, channels), size - parts * channels
        self.words, self.groups = nn.Embedding(len(vocabulary), _SIZE), nn.Embedding(groups, _SIZE)
        self.colours = nn.Parameter(torch.zeros(len(vocabulary), channels))
        self.around, self.itself = nn.Linear(2 * _REACH * _SIZE, _HIDDEN), nn.Linear(_SIZE, _HIDDEN + 1)
        self.scope = nn.Sequential(nn.GELU(), nn.Linear(_HIDDEN, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, parts or 1))
        self.votes, self.firmness = nn.Linear(_SIZE, others), nn.Linear(_HIDDEN, others)
        self.register_buffer("fitted", torch.zeros(()))
        self.requires_grad_(False)
        self.words.weight.mul_(0.3)
        self.groups.weight.mul_(0.1)
        self.votes.weight.zero_()

    def _said(self, numbers: Tensor, groups: Tensor) -> _Said:
        rows, places = (numbers > UNKNOWN).nonzero(as_tuple=True)
        offsets = torch.arange(2 * _REACH, device=numbers.device)
        padded, known = F.pad(numbers, (_REACH, _REACH), value=PADDING), numbers[rows, places]
        near = padded[rows[:, None], places[:, None] + offsets + (offsets >= _REACH)]
        context = self.around((self.words(near) + self.groups(groups[rows])[:, None]).flatten(1))
        words = self.words(known)
        own, strength = self.itself(words).split([_HIDDEN, 1], dim=1)
        firmness = F.softplus(self.firmness(F.gelu(context + own)) - 3)
        claims = (self.scope(context) + 4 * F.logsigmoid(strength))[:, : self._shape[0]]
        colours = _COLOUR_PACE * F.embedding(known, self.colours)
        return _Said(len(numbers), rows, colours, claims, firmness, self.votes(words))

    def forward(self, captions: Sequence[Sequence[str]], groups: Tensor, guidance: float = 1) -> list[Hint | None]:
        """For each list of captions, the mean of their evidence, times `guidance`. None if no word is known."""
        counts = [len(texts) for texts in captions]
        if not (any(counts) and self.fitted):
            return [None] * len(counts)
        numbers = self.vocabulary.numbers(list(itertools.chain.from_iterable(captions))).to(groups.device)
        said = self._said(numbers, groups.repeat_interleave(groups.new_tensor(counts)))
        total = said.total(said.claims.clamp(max=15).exp())[:, :, None]
        # One claim prevails on each part, since a blend of red and black is neither. A narrow one has the advantage and
        # is the firmer, so that `black wings` holds on `a red bird`.
        focus = said.claims - said.claims.mean(1, keepdim=True)
        weights = (4 * said.claims + 6 * focus).clamp(-60, 60).exp()
        shares = (weights / said.total(weights)[said.rows])[:, :, None]
        named, narrow = said.total(shares * said.colours[:, None]), said.total(shares * focus.relu()[:, :, None])
        sureness = (total / (1 + total) * (1 + 3 * narrow)).expand_as(named)
        firmness = torch.cat([sureness.flatten(1), said.total(said.firmness)], dim=1)
        pull = torch.cat([(sureness * named).flatten(1), said.total(said.firmness * said.votes)], dim=1)
        return [
            Hint(guidance * firm.mean(0), pulls.sum(0) / firm.sum(0).clamp(min=1e-12)) if firm.any() else None
            for firm, pulls in zip(firmness.split(counts), pull.split(counts), strict=True)
        ]

    def _split(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        start = self._shape[0] * self._shape[1]
        return codes[:, :start].unflatten(1, self._shape), codes[:, start:]

    def _loss(self, numbers: Tensor, groups: Tensor, codes: Tensor) -> Tensor:
        """Each caption must pick its own code from among those of its group: each colour alone, and the rest as one."""
        said, (colours, others) = self._said(numbers, groups), self._split(codes)
        apart = torch.where(groups[:, None] == groups, 0, -torch.inf)
        fits = said.total(said.firmness * said.votes) @ others.T - said.total(said.firmness) @ others.square().T / 2
        loss = -(fits + apart).log_softmax(1).diagonal().mean()
        if not colours.numel():
            return loss
        flat = colours.flatten(0, 1)
        squares = said.colours.square().sum(1, keepdim=True) - 2 * said.colours @ flat.T + flat.square().sum(1)
        alike = (-squares / (2 * _SHADE**2)).clamp(min=-20).exp()
        # A rare colour is the more telling. With that taken out here, claims on rare and common ones can be compared.
        alike = alike / (alike.mean(1, keepdim=True) + 0.01)
        ratios = said.claims.clamp(max=15).exp()[:, None] * alike.unflatten(1, colours.shape[:2])
        fits = said.total(ratios).log1p()
        picking = -(fits + apart[:, :, None]).log_softmax(1).diagonal().sum() / len(codes)
        return loss + picking + _CLAIM_COST * F.softplus(said.claims).sum() / len(codes)

    def fit(self, captions: Sequence[Sequence[str]], groups: Tensor, codes: Tensor, thorough: bool) -> None:
        owners = torch.arange(len(codes)).repeat_interleave(torch.tensor([len(texts) for texts in captions]).long())
        if not len(owners):
            return
        numbers = self.vocabulary.numbers(list(itertools.chain.from_iterable(captions)))
        self.fitted.fill_(1)
        # A word starts with the mean colour of what it was said of.
        known, means = numbers.flatten(), self._split(codes)[0].mean(1)[owners].repeat_interleave(numbers.shape[1], 0)
        uses = known.bincount(minlength=len(self.colours)).clamp(min=1)
        self.colours.zero_().index_add_(0, known, means).div_(_COLOUR_PACE * uses[:, None])

        steps = min(max(_PASSES * len(owners) // _BATCH, _STEPS[0]), _STEPS[thorough])
        optimizer = torch.optim.AdamW(self.requires_grad_().parameters(), _RATE, weight_decay=_DECAY, fused=True)
        rng = torch.Generator().manual_seed(0)
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = _RATE * min(2 * (1 - step / steps), 1)
            chosen = torch.randint(len(owners), (_BATCH,), generator=rng)
            rows, some = owners[chosen], numbers[chosen]
            some = some.where(torch.rand(some.shape, generator=rng) > _DROPPED, some.clamp(max=UNKNOWN))
            with torch.enable_grad():
                self._loss(some, groups[rows], codes[rows]).backward()
            optimizer.step()
            optimizer.zero_grad()
        self.requires_grad_(False)
