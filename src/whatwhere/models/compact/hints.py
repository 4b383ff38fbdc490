"""How `compact` reads captions: a caption is evidence about a code, and narrows the prior that the code is drawn from.

The picture networks never see text. So images with no caption teach them just as much, and a caption is optional.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.models.compact.prior import Hint, observe
from whatwhere.text.words import PADDING, UNKNOWN, Vocabulary

_SIZE, _HIDDEN, _WINDOW = 48, 96, 5
_BATCH, _PASSES, _STEPS = 64, 5, (100, 1500)
_RATE, _DECAY, _DROPPED = 6e-3, 0.1, 0.1


class Hints(nn.Module):
    """Each word votes for a code of its own. The words around it, and the group, say how firmly for each number.

    So `red` means one thing wherever it stands, and `red belly` applies it to the belly.
    """

    def __init__(self, vocabulary: Vocabulary, groups: int, size: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.words, self.groups = nn.Embedding(len(vocabulary), _SIZE), nn.Embedding(groups, _SIZE)
        self.votes = nn.Linear(_SIZE, size)
        self.context = nn.ModuleList(nn.Conv1d(a, _HIDDEN, _WINDOW, padding="same") for a in (_SIZE, _HIDDEN))
        self.firmness = nn.Linear(_HIDDEN, size)
        with torch.no_grad():
            self.words.weight.mul_(0.3)
            self.groups.weight.mul_(0.1)
        self.requires_grad_(False)

    def _evidence(self, numbers: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
        """For each caption and each number of the code: the votes' total firmness, and their sum weighted by it."""
        words, there = self.words(numbers), (numbers != PADDING)[:, None]
        features = (words + self.groups(groups)[:, None]).mT
        for layer in self.context:
            features = layer(features * there).relu()
        firmness = F.softplus(self.firmness(features.mT) - 4) * (numbers > UNKNOWN)[:, :, None]
        return firmness.sum(1), (firmness * self.votes(words)).sum(1)

    def forward(self, captions: Sequence[Sequence[str]], groups: Tensor, guidance: float = 1) -> list[Hint | None]:
        """For each list of captions, the mean of their evidence, times `guidance`. None if no word is known."""
        counts = [len(texts) for texts in captions]
        if not any(counts):
            return [None] * len(counts)
        numbers = self.vocabulary.numbers(list(itertools.chain.from_iterable(captions))).to(groups.device)
        firmness, pull = self._evidence(numbers, groups.repeat_interleave(groups.new_tensor(counts)))
        return [
            Hint(guidance * firm.mean(0), pulls.sum(0) / firm.sum(0).clamp(min=1e-12)) if firm.any() else None
            for firm, pulls in zip(firmness.split(counts), pull.split(counts), strict=True)
        ]

    def fit(self, captions: Sequence[Sequence[str]], groups: Tensor, codes: Tensor, thorough: bool) -> None:
        """Make each code as likely as can be, given a caption of its own and one Gaussian for each group."""
        owners = torch.arange(len(codes)).repeat_interleave(torch.tensor([len(texts) for texts in captions]).long())
        if not len(owners):
            nn.init.constant_(self.firmness.bias, -1e3)
            return
        numbers = self.vocabulary.numbers(list(itertools.chain.from_iterable(captions)))
        present, places = groups.unique(return_inverse=True)
        means = torch.stack([codes[groups == group].mean(0) for group in present])
        centred = [codes[groups == group] - mean for group, mean in zip(present, means, strict=True)]
        covariances = torch.stack([rows.T @ rows / len(rows) for rows in centred]) + 0.01 * torch.eye(codes.shape[1])

        steps = min(max(_PASSES * len(owners) // _BATCH, _STEPS[0]), _STEPS[thorough])
        optimizer = torch.optim.AdamW(self.requires_grad_().parameters(), _RATE, weight_decay=_DECAY, fused=True)
        rng = torch.Generator().manual_seed(0)
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = _RATE * min(2 * (1 - step / steps), 1)
            chosen = torch.randint(len(owners), (_BATCH,), generator=rng)
            rows, some = owners[chosen], numbers[chosen]
            some = some[:, : max(int((some != PADDING).sum(1).max()), 1)]
            some = some.where(torch.rand(some.shape, generator=rng) > _DROPPED, some.clamp(max=UNKNOWN))
            with torch.enable_grad():
                firmness, pull = self._evidence(some, groups[rows])
                firmness = firmness + 1e-4
                target = pull / firmness
                expected, _ = observe(covariances[places[rows]], firmness, (target - means[places[rows]])[:, None])
                ((firmness * (codes[rows] - target).square()).sum(1) / 2 + expected[:, 0]).mean().backward()
            nn.utils.clip_grad_norm_(self.parameters(), 5)
            optimizer.step()
            optimizer.zero_grad()
        self.requires_grad_(False)
