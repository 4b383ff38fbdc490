"""What every caption encoder offers."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

_QUOTED, _QUOTE_LENGTH = 5, 30


class Text(NamedTuple):
    """A batch of encoded captions, in fp32 even under autocast."""

    sentence: Tensor
    """[B, size]"""
    words: Tensor | None = None
    """[B, T, size], from an encoder that describes single words."""
    mask: Tensor | None = None
    """[B, T], True for real words. An empty caption has one stand-in word, so that attention has somewhere to go."""


class TextEncoder(nn.Module, ABC):
    """Turns any text into finite vectors."""

    size: int

    @abstractmethod
    def forward(self, captions: Sequence[str], rng: torch.Generator | None = None) -> Text:
        """All randomness comes from `rng`. Without one, each result depends on its own caption alone."""

    @abstractmethod
    def unread(self, caption: str) -> str:
        """One sentence that tells the user what was cut or not understood, or "" if all was read."""

    def averaged(self, captions: Sequence[Sequence[str]]) -> Text:
        """One result for each list of captions: the mean of their sentences, and all their words in a row."""
        items = [list(item) or [""] for item in captions]
        counts = [len(item) for item in items]
        text: Text = self(list(itertools.chain.from_iterable(items)))
        sentence = torch.stack([some.mean(0) for some in text.sentence.split(counts)])
        if text.words is None or text.mask is None:
            return Text(sentence)
        pairs = list(zip(text.words.split(counts), text.mask.split(counts), strict=True))
        return Text(
            sentence,
            pad_sequence([words[mask] for words, mask in pairs], batch_first=True),
            pad_sequence([mask[mask] for _, mask in pairs], batch_first=True),
        )


def describe_unread(unknown: Iterable[str], limit: str | None) -> str:
    """The sentence for `TextEncoder.unread`. `limit`, such as "20 words", is given if the caption was cut there."""
    pieces = list(dict.fromkeys(unknown))
    faults = []
    if pieces:
        quoted = ", ".join(repr(piece[:_QUOTE_LENGTH]) for piece in pieces[:_QUOTED])
        faults.append(f"does not know {quoted}" + (f" and {len(pieces) - _QUOTED} more" if pieces[_QUOTED:] else ""))
    if limit:
        faults.append(f"reads only the first {limit}")
    return f"The model {', and '.join(faults)}." if faults else ""
