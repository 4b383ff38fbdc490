"""Captions as the numbers of their words, in any script."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from whatwhere.text.encoder import describe_unread

MOST_WORDS = 64
"""Of one caption."""
PADDING, UNKNOWN = 0, 1
_MOST_KNOWN, _ALWAYS_KNOWN = 4000, 300
_LONGEST = 40  # Characters in a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, in which each character counts as a word.
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0eff"  # Accents, and scripts whose vowels are not letters to `re`.
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[{_MARKS}])+|[^\w\s\x00-\x7f\u2000-\u206f\u3000-\u303f\ufffd]")


def words_of(caption: str) -> list[str]:
    return [word[:_LONGEST] for word in _WORD.findall(unicodedata.normalize("NFKC", caption).casefold())]


def common_words(captions: Iterable[str]) -> list[str]:
    """The words that are worth learning, commonest first. Among many words, one that is used only once is not."""
    counts = Counter(word for caption in captions for word in words_of(caption)[:MOST_WORDS])
    ranked = sorted(counts, key=lambda word: (-counts[word], word))[:_MOST_KNOWN]
    return [word for place, word in enumerate(ranked) if counts[word] > 1 or place < _ALWAYS_KNOWN]


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self._numbers = {word: number for number, word in enumerate(words, UNKNOWN + 1)}

    def __len__(self) -> int:
        return len(self._numbers) + UNKNOWN + 1

    def numbers(self, captions: Sequence[str]) -> Tensor:
        """Captions x words, padded at the end."""
        rows = [[self._numbers.get(word, UNKNOWN) for word in words_of(caption)[:MOST_WORDS]] for caption in captions]
        length = max([1, *map(len, rows)])
        return torch.tensor([row + [PADDING] * (length - len(row)) for row in rows])

    def unread(self, caption: str) -> str:
        if not (words := words_of(caption)):
            return "The caption has no words."
        unknown = (word for word in words[:MOST_WORDS] if word not in self._numbers)
        return describe_unread(unknown, f"{MOST_WORDS} words" if words[MOST_WORDS:] else None)
