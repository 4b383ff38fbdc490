"""The objects that a caption asks for. Numbers and plurals are understood in English, and names in any language."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from whatwhere.data.spec import DataSpec
from whatwhere.models.layouts.dice import Dice, Floats
from whatwhere.text.words import _words as words

NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_COUNTS = {word: count for count, word in enumerate(NUMBERS, 1)} | {
    **dict.fromkeys(("no", "zero", "without"), 0),
    **dict.fromkeys(("a", "an", "another"), 1),
    **{"pair": 2, "couple": 2, "few": 3, "several": 3, "group": 4, "many": 5, "dozen": 12, "twenty": 20},
}
_LINKS = re.compile(r"and|or|but|with|on|in|at|to|by|is|are|has|have|the|this|that|near|next|behind|beside|from|for")
_IRREGULAR = {"person": "people", "man": "men", "woman": "women", "child": "children", "mouse": "mice"}
_IRREGULAR |= {"knife": "knives", "leaf": "leaves", "foot": "feet", "sheep": "sheep", "fish": "fish"}
_REACH = 4  # The most words between a number and what it counts.

Name = tuple[str, ...]


def plural(word: str) -> str:
    if word in _IRREGULAR:
        return _IRREGULAR[word]
    return re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(s|x|z|ch|sh)$", r"\1e", word)) + "s"


def name_of(label: str) -> Name:
    """The words of a label, without a number that leads them, as in `017.Cardinal`."""
    return tuple(words(re.sub(r"^\d+[._](?=[^\W\d_])", "", label)))


def is_grammar(word: str) -> bool:
    return word in _COUNTS or word == "of" or word.isdecimal() or bool(_LINKS.fullmatch(word))


class _Mention(NamedTuple):
    labels: tuple[int, ...]
    """Those that it may mean."""
    many: bool
    cue: int | None = None
    """Its place among the cues, unless it is a name."""


class Mentions:
    def __init__(self, spec: DataSpec, cues: dict[str, int]) -> None:
        self._parts, self._cues = np.array(spec.label_parts()), {w: (n, cues[w]) for n, w in enumerate(cues)}
        self.names: dict[Name, tuple[int, int, bool]] = {}
        """The group and the value that some words name, and whether they are a plural."""
        for many in (True, False):
            for group, values in enumerate(spec.groups):
                for value, name in enumerate(map(name_of, values)):
                    if name:
                        self.names[(*name[:-1], plural(name[-1])) if many else name] = group, value, many
        self._longest = max(map(len, self.names), default=1)

    def _name_at(self, text: Sequence[str], start: int) -> Name:
        stretches = (tuple(text[start : start + length]) for length in range(self._longest, 0, -1))
        return next((stretch for stretch in stretches if stretch in self.names), ())

    def _phrases(self, caption: str) -> Iterator[tuple[int | None, list[_Mention]]]:
        """Each stretch of the caption that mentions something, with the number that leads it."""
        for clause in re.split(r"[,;:!?]|\.\s", caption):
            text, at, since = words(clause), 0, 0
            count: int | None = None
            found: list[_Mention] = []
            values: dict[int, int] = {}
            while at < len(text):
                word, name = text[at], self._name_at(text, at)
                number = int(word) if word.isdecimal() else _COUNTS.get(word)
                if name and not (word == "a" and len(name) == 1 and self._name_at(text, at + 1)):
                    group, value, many = self.names[name]
                    values[group] = value
                    if group == self._parts.shape[1] - 1:
                        fits = (self._parts[:, list(values)] == list(values.values())).all(1)
                        found.append(_Mention(tuple(np.flatnonzero(fits).tolist()), many))
                        values = {}
                elif number is not None or _LINKS.fullmatch(word) or (since > _REACH and count is not None):
                    yield count, found
                    count = 0 if count == 0 and not found and number == 1 else number  # As in "without a hat".
                    found, since, values = [], 0, values if word in self._cues or word == "and" else {}
                elif word in self._cues:
                    cue, label = self._cues[word]
                    found.append(_Mention((label,), word.endswith("s") or word in _IRREGULAR.values(), cue))
                at, since = at + max(len(name), 1), since + 1
            yield count, found

    def _asked(self, caption: str, most: int) -> tuple[Counter[tuple[int, ...]], list[_Mention]]:
        """What is counted or named, and what is only hinted at."""
        counted, loose = Counter[tuple[int, ...]](), []
        for count, found in self._phrases(caption):
            plurals = [mention for mention in found if mention.many]
            names = [mention for mention in found if mention.cue is None]
            if count is not None and count > 1:
                heads = plurals or (names if most > 1 else [])
            else:
                heads = [mention for mention in (*names, *found) if not (mention.many and count)]
            # Where every image shows one object, "a bird ... a small bird" is still that one.
            if count is not None and heads and (most > 1 or (count != 1 and heads[0].cue is None)):
                counted[heads[0].labels] += count
            loose += found
        for mention in loose:
            if mention.cue is None and not any(set(labels) <= set(mention.labels) for labels in counted):
                counted[mention.labels] = 2 if mention.many else 1
        return counted, [mention for mention in loose if mention.cue is not None]

    def labels(self, dice: Dice, captions: Sequence[str], shares: Floats, most: int, limit: int) -> list[int] | None:
        """The labels that `captions` ask for, up to one more than `limit`, or `None` if they speak of none.

        Several captions describe one scene. Hints fill it up to `most` objects.
        """
        counts, hints = dict[tuple[int, ...], int](), []
        for caption in captions:
            counted, hinted = self._asked(caption, most)
            counts |= {labels: max(count, counts.get(labels, 0)) for labels, count in counted.items()}
            hints += hinted
        for hint in sorted(hints, key=lambda mention: mention.cue or 0):
            if (room := most - sum(counts.values())) > 0 and not any(hint.labels[0] in labels for labels in counts):
                counts[hint.labels] = min(2 if hint.many else 1, room)
        chosen: list[int] = []
        for labels, count in counts.items():
            picks = dice.picks(shares[list(labels)] + 1e-9, min(count, limit + 1 - len(chosen)))
            chosen += [labels[pick] for pick in picks]
        return chosen if counts else None
