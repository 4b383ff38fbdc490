"""Captions for invented scenes."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from whatwhere.models.layouts.dice import Dice, Floats
from whatwhere.models.layouts.mentions import NUMBERS, name_of, plural
from whatwhere.models.layouts.tables import EDGE, Chain
from whatwhere.text.words import words_of

_LONGEST, _TRIES = 24, 8  # Words in a sentence, and walks through a chain to find one that ends by then.
_MOST_LISTED = 4
_UNUSED_WORD = 1e-3


def sentence(dice: Dice, chain: Chain) -> str:
    """A walk through `chain`: the first that ends in time and says nothing twice, or else the shortest."""
    order, walks = len(next(iter(chain)).split()), list[list[str]]()
    for _ in range(_TRIES):
        walk, steps = [EDGE] * order, set[tuple[str, str]]()
        while len(walk) < order + _LONGEST:
            following = chain[" ".join(walk[-order:])]
            if (word := list(following)[dice.pick(np.array(list(following.values())))]) == EDGE:
                if len(steps) == len(walk) - order:
                    return " ".join(walk[order:])
                break
            steps.add((walk[-1], word))
            walk.append(word)
        walks.append(walk[order:])
    shortest = min(walks, key=len)
    return " ".join(shortest)


def listing(labels: Sequence[str], known: Callable[[str], bool]) -> str:
    """Such as "a red cube and two blue spheres", of the first few labels and in `known` words. It may be empty."""
    phrases = []
    for label, count in Counter(labels).items():
        *first, last = name_of(label) or (label,)
        name = " ".join([*first, last])
        forms = [f"{'an' if name[0] in 'aeiou' else 'a'} {name}", name]
        if count > 1:
            many = " ".join([*first, plural(last)])
            forms = [f"{NUMBERS[count - 1] if count <= len(NUMBERS) else 'many'} {many}", many, *forms]
        if form := next(filter(known, forms), None):
            phrases.append(form)
        if len(phrases) == _MOST_LISTED:
            break
    if len(phrases) > 1 and known("and"):
        phrases[-2:] = [" and ".join(phrases[-2:])]
    return ", ".join(phrases)


def likelihoods(chains: Mapping[int, Chain], captions: Sequence[str]) -> Floats:
    """How well each chain's pairs of words, and its single words, explain `captions`. The best has 1."""
    said, scores = [words_of(caption) for caption in captions], []
    terms = [term for text in said for term in (*text, *map(" ".join, itertools.pairwise(text)))]
    for chain in chains.values():
        used = Counter[str]()
        for before, following in chain.items():
            for word, count in following.items():
                used.update({word: count, f"{before.split()[-1]} {word}": count})
        scores.append(np.log(np.array([used[term] for term in terms]) / used.total() + _UNUSED_WORD).sum())
    odds: Floats = np.exp(np.subtract(scores, max(scores)))
    return odds
