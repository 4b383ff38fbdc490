"""The char-CNN-GRU and the structured joint embedding that trains it (Reed et al., 2016)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.text.encoder import Text, TextEncoder, describe_unread

ALPHABET = "abcdefghijklmnopqrstuvwxyz0123456789-,;.!?:'\"/\\|_@#$%^&*~`+-=<>()[]{} "
LENGTH = 201
SIZE = 1024
_SLOTS = {character: slot for slot, character in enumerate(ALPHABET)}  # Of the two hyphens, the second counts.
_BLANK = len(ALPHABET)
_KERNEL, _POOL = 4, 3
_INIT = 0.08

# After the second pooling, a caption is 21 cells, 9 characters apart. Each looks less than 2 cells past its own.
_CELLS, _STRIDE, _REACH = 21, _POOL**2, 2
_ROUNDING = 32  # Rows of cells come in few lengths, so that the convolutions' plans are reused.


def _pack(captions: Sequence[str]) -> tuple[Tensor, Tensor]:
    """All captions in one row, without most of their padding, and where in it each one's cells are: [B, 21].

    Cells that see only padding are all equal, so they share one at the end of the row.
    """
    row: list[int] = []
    spans = []
    for caption in captions:
        slots = [_SLOTS.get(character, _BLANK) for character in caption.lower()[:LENGTH]]
        cells = min(math.ceil(len(slots) / _STRIDE), _CELLS)
        spans.append((len(row) // _STRIDE, cells))
        row += slots + [_BLANK] * ((cells + _REACH) * _STRIDE - len(slots))
    blank = len(row) // _STRIDE
    row += [_BLANK] * (math.ceil((blank + 1 + _REACH) / _ROUNDING) * _ROUNDING * _STRIDE - len(row))
    places = [[start + cell if cell < cells else blank for cell in range(_CELLS)] for start, cells in spans]
    return torch.tensor(row), torch.tensor(places)


def _convolve(layer: nn.Conv1d, rows: Tensor) -> Tensor:
    """Along rows of [N, length, channels]: as an image of height 1, they are already in the fast memory layout."""
    image = rows[:, None].permute(0, 3, 1, 2)
    return F.conv2d(image, layer.weight[:, :, None], layer.bias).permute(0, 2, 3, 1).squeeze(1)


def _pool(row: Tensor) -> Tensor:
    """Of [length, channels]. ReLU commutes with the maximum, and has less to do after it."""
    return F.max_pool2d(row[None, None].permute(0, 3, 1, 2), (1, _POOL)).permute(0, 2, 3, 1).flatten(0, 2).relu()


class _Recurrence(nn.Module):
    """The authors' GRU. Unlike PyTorch's, it starts with no gates, and resets the state before the matrix."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.inputs = nn.Linear(channels, 3 * channels)
        """To the update gate, the reset gate and the candidate."""
        self.gates = nn.Linear(channels, 2 * channels)
        self.candidate = nn.Linear(channels, channels)

    def forward(self, steps: Tensor) -> Tensor:
        """The mean state over [B, T, channels]."""
        gates, candidates = self.inputs(steps).float().split(self.gates.out_features, dim=2)
        (_, first), *others = zip(gates.unbind(1), candidates.unbind(1), strict=True)
        states = [first.tanh()]
        for gate, candidate in others:
            update, reset = (gate + self.gates(states[-1])).sigmoid().chunk(2, dim=1)
            states.append(states[-1].lerp((candidate + self.candidate(reset * states[-1])).tanh(), update))
        return torch.stack(states).mean(0)


class CharEncoder(TextEncoder):
    """Three convolutions and a GRU over the first 201 characters. Those outside the alphabet count as padding."""

    size = SIZE

    def __init__(self, width: float = 1.0) -> None:
        super().__init__()
        narrow, wide = (max(round(count * width / 8), 1) * 8 for count in (384, 512))
        self.first = nn.Conv1d(len(ALPHABET), narrow, _KERNEL)
        self.second = nn.Conv1d(narrow, wide, _KERNEL)
        self.third = nn.Conv1d(wide, wide, _KERNEL)
        self.gru = _Recurrence(wide)
        self.out = nn.Linear(wide, SIZE)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -_INIT, _INIT)

    def _spell(self, row: Tensor) -> Tensor:
        """The first convolution. On one-hot characters, it is a sum of four rows of a table."""
        table = F.pad(self.first.weight.permute(2, 1, 0), (0, 0, 0, 1)).flatten(0, 1)
        entries = row.unfold(0, _KERNEL, 1) + torch.arange(_KERNEL, device=row.device) * (_BLANK + 1)
        return F.embedding_bag(entries, table, mode="sum") + self.first.get_parameter("bias")

    def forward(self, captions: Sequence[str], rng: torch.Generator | None = None) -> Text:
        row, places = (part.to(self.out.weight.device, non_blocking=True) for part in _pack(captions))
        cells = _pool(_convolve(self.second, _pool(self._spell(row))[None]).squeeze(0))
        steps = _convolve(self.third, F.embedding(places, cells.float())).relu()
        return Text(self.out(self.gru(steps)).float())

    def unread(self, caption: str) -> str:
        lowered = caption.lower()
        unknown = (character for character in lowered[:LENGTH] if character not in _SLOTS and not character.isspace())
        return describe_unread(unknown, f"{LENGTH} characters" if lowered[LENGTH:].strip() else None)


def _scores(first: Tensor, second: Tensor) -> Tensor:
    with torch.autocast(first.device.type, enabled=False):  # Scores can be so large that bf16 would lose the margin.
        return first.float() @ second.float().T


def _hinge(scores: Tensor, groups: Tensor) -> Tensor:
    return ((1 + scores - scores.diagonal()[:, None]).relu() * (groups[:, None] != groups)).mean()


def joint_embedding_loss(images: Tensor, texts: Tensor, groups: Tensor) -> Tensor:
    """Each image should prefer its own text by a margin of 1 to those of other `groups`, and each text its image."""
    scores = _scores(images, texts)
    return _hinge(scores, groups) + _hinge(scores.T, groups)


def pair_loss(first: Tensor, second: Tensor, groups: Tensor) -> Tensor:
    """With no images: each caption of `first` should prefer its partner in `second` to those of other `groups`."""
    return _hinge(_scores(first, second), groups)
