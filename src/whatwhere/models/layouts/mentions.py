"""The objects that a caption asks for. Numbers and plurals are understood in English, and names in any language."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from whatwhere.data.spec import DataSpec
from whatwhere.models.layouts.dice import Dice, Floats
from whatwhere.text.words import words_of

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
    if word in _IRREGULAR or re.search(r"[^aosu]s$", word):  # The last is a plural already, as `skis` is.
        return _IRREGULAR.get(word, word)
    return re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(s|x|z|ch|sh)$", r"\1e", word)) + "s"


def name_of(label: str) -> Name:
    """The words of a label, without a number that leads them, as in `017.Cardinal`."""
    return tuple(words_of(re.sub(r"^\d+[._](?=[^\W\d_])", "", label)))


def is_grammar(word: str) -> bool:
    return word in _COUNTS or word == "of" or word.isdecimal() or bool(_LINKS.fullmatch(word))


class _Mention(NamedTuple):
    labels: tuple[int, ...]
    """Those that it may mean."""
    many: bool
    cue: int | None = None
    """Its place among the cues, unless it is a name."""


class _Phrase(NamedTuple):
    number: int | None
    listed: bool
    """Whether it follows "and" or a comma."""
    found: list[_Mention]

    def head(self) -> _Mention | None:
        """What `number` counts: a plural if it is above 1, and a name before a cue."""
        if self.number is None:
            return None
        fitting = [mention for mention in self.found if not self.number or mention.many == (self.number > 1)]
        options = fitting or [mention for mention in self.found if mention.cue is None and not mention.many]
        return min(options, key=lambda mention: mention.cue is not None and not mention.many, default=None)


class Mentions:
    def __init__(self, spec: DataSpec, cues: dict[str, int]) -> None:
        self._parts = np.array(spec.label_parts())
        self._cues = {
            form(word): _Mention((label,), form is plural or word.endswith("s") or word in _IRREGULAR.values(), cue)
            for form in (plural, str)
            for cue, (word, label) in enumerate(cues.items())
        }
        self._names: dict[Name, tuple[int, int, bool]] = {}
        """The group and the value that some words name, and whether they are a plural."""
        for many in (True, False):
            for group, values in enumerate(spec.groups):
                for value, name in enumerate(map(name_of, values)):
                    if name:
                        self._names[(*name[:-1], plural(name[-1])) if many else name] = group, value, many
        self._longest = max(map(len, self._names), default=1)

    def _name_at(self, text: Sequence[str], start: int) -> Name:
        stretches = (tuple(text[start : start + length]) for length in range(self._longest, 0, -1))
        return next((stretch for stretch in stretches if stretch in self._names), ())

    def _phrases(self, caption: str) -> Iterator[_Phrase]:
        """The caption in stretches, each of which begins at a number, a linking word or punctuation."""
        for clause in re.split(r"[,;:!?]|\.\s", caption):
            text, at, since = words_of(clause), 0, 0
            phrase, values = _Phrase(None, True, []), dict[int, int]()
            while at < len(text):
                word, name = text[at], self._name_at(text, at)
                number = int(word) if word.isdecimal() else _COUNTS.get(word)
                if name and not (number is not None and self._counts_next(text, at, phrase)):
                    group, value, many = self._names[name]
                    values[group] = value
                    if group == self._parts.shape[1] - 1:
                        fits = (self._parts[:, list(values)] == list(values.values())).all(1)
                        phrase.found.append(_Mention(tuple(np.flatnonzero(fits).tolist()), many))
                        values = {}
                elif number is not None or _LINKS.fullmatch(word) or (since > _REACH and phrase.number is not None):
                    yield phrase
                    opening = since <= 1 and not phrase.found  # As after "and", or in "without a hat".
                    count = 0 if opening and phrase.number == 0 and number == 1 else number
                    phrase, since, values = _Phrase(count, word == "and" or (opening and phrase.listed), []), 0, {}
                elif word in self._cues:
                    phrase.found.append(self._cues[word])
                at, since = at + max(len(name), 1), since + 1
            yield phrase

    def _counts_next(self, text: Sequence[str], at: int, phrase: _Phrase) -> bool:
        """Whether a word that is both a name and a number is meant as the number, like the first of "a b" or "2 7s"."""
        following = self._name_at(text, at + 1)
        return phrase.number is None and bool(following) and (text[at] == "a" or self._names[following][2])

    def in_order(self, caption: str) -> list[tuple[int, ...]]:
        """What each of a caption's phrases speaks of."""
        heads = (phrase.head() or next(iter(phrase.found), None) for phrase in self._phrases(caption))
        return [head.labels for head in heads if head]

    def _asked(self, caption: str, most: int) -> tuple[dict[tuple[int, ...], int], list[_Mention]]:
        """What is counted or named, and what is only hinted at."""
        named, cued = Counter[tuple[int, ...]](), Counter[tuple[int, ...]]()
        loose, listing = list[_Mention](), False
        for phrase in self._phrases(caption):
            loose += phrase.found
            head, count = phrase.head(), phrase.number or 0
            # Where every image shows one object, "a bird ... a small bird" is still that one, and so is "two toned".
            if head is None or (most == 1 and count and (head.cue is not None or not head.many)):
                listing &= phrase.listed
            elif head.cue is None:
                named[head.labels] += count
            else:
                # "A man and a woman" are two, but "a man in a shirt" is one.
                listing = head.labels not in cued or (listing and phrase.listed)
                cued[head.labels] = cued[head.labels] + count if listing else max(cued[head.labels], count)
        counted = {labels: max(named[labels], cued[labels]) for labels in (*named, *cued)}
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
            if sum(counts.values()) < most and not any(hint.labels[0] in labels for labels in counts):
                counts[hint.labels] = 1
        chosen: list[int] = []
        for labels, count in counts.items():
            picks = dice.picks(shares[list(labels)] + 1e-9, min(count, limit + 1 - len(chosen)))
            chosen += [labels[pick] for pick in picks]
        return chosen if counts else None
