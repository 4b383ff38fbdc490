"""What captions say about labels. Only what several images' captions have in common is kept."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from whatwhere.data.dataset import Sample
from whatwhere.data.spec import DataSpec
from whatwhere.models.layouts.mentions import is_grammar, name_of
from whatwhere.models.layouts.tables import EDGE, Chain, Language
from whatwhere.text.words import words_of

_LEAST_IMAGES = 3  # Whose captions must share a word, or a run of words, for it to be stored.
_MOST_IMAGES, _MOST_DESCRIBED = 6000, 20_000  # Read for cues, and captions read for chains.
_MOST_CUES, _SURE, _SIGNIFICANT = 2000, 0.7, 14
_ALL_RUNS, _MOST_RUNS = 16_000, 1500
_SINGLE = 0.9  # The share of captions that must be of one object, for captions to count as describing objects.

Text = list[str]


def _evidence(hits: int, count: int, chance: float) -> float:
    """The G statistic of `hits` in `count` tries."""
    outcomes = (hits, chance), (count - hits, 1 - chance)
    return 2 * sum(times * math.log(times / (count * expected)) for times, expected in outcomes if times)


def _cues(images: Sequence[tuple[set[str], set[int]]]) -> dict[str, int]:
    """For each word, the label that is most surely in the picture when it is used."""
    shown, used = Counter(label for _, labels in images for label in labels), Counter[str]()
    together = defaultdict[str, Counter[int]](Counter)
    for said, labels in images:
        used.update(said)
        for word in said:
            together[word].update(labels)
    found = []
    for word, count in used.items():
        chances = ((label, hits, shown[label] / len(images)) for label, hits in together[word].items())
        sure = [
            (_evidence(hits, count, chance), label)
            for label, hits, chance in chances
            if hits >= max(_SURE * count, _LEAST_IMAGES) and hits > chance * count
        ]
        if sure and max(sure)[0] > _SIGNIFICANT and not is_grammar(word):
            found.append((-max(sure)[0], word, max(sure)[1]))
    return {word: label for _, word, label in sorted(found)[:_MOST_CUES]}


def _reached(start: str, links: Iterable[tuple[str, str]]) -> set[str]:
    onward, reached, waiting = defaultdict(list), {start}, [start]
    for source, target in links:
        onward[source].append(target)
    while waiting:
        new = set(onward[waiting.pop()]) - reached
        reached |= new
        waiting += new
    return reached


def _chain(objects: Sequence[Sequence[Text]], order: int, most: int) -> Chain:
    """The commonest runs of `order` + 1 words, less those that are on no way from a sentence's start to its end."""
    runs = Counter[tuple[str, ...]]()
    for texts in objects:
        padded = ([*[EDGE] * order, *text, EDGE] for text in texts if text)
        runs.update({tuple(text[at : at + order + 1]) for text in padded for at in range(len(text) - order)})
    kept = sorted((run for run in runs if runs[run] >= _LEAST_IMAGES), key=lambda run: (-runs[run], run))[:most]
    links = [(" ".join(run[:-1]), "" if run[-1] == EDGE else " ".join(run[1:])) for run in kept]
    useful = _reached(" ".join([EDGE] * order), links) & _reached("", (link[::-1] for link in links))
    chain = defaultdict[str, dict[str, int]](dict)
    for run, (source, target) in zip(kept, links, strict=True):
        if source in useful and target in useful:
            chain[source][run[-1]] = runs[run]
    return dict(chain)


def _chains(samples: Sequence[Sample], spec: DataSpec, numbers: dict[str | None, int]) -> dict[int, Chain]:
    described, others = defaultdict[int, list[list[str]]](list), 0
    for scene in (sample.scene for sample in samples):
        alone = len(scene.objects) == 1
        others += bool(scene.captions) and len(scene.objects) > 1
        for obj in scene.objects:
            if captions := obj.captions or (scene.captions if alone else []):
                described[numbers[obj.label]].append(captions)
    if sum(map(len, described.values())) * (1 - _SINGLE) <= others * _SINGLE:
        return {}
    names, chains = {f" {' '.join(name_of(label))} " for label in spec.labels}, {}
    for label, objects in sorted(described.items()):
        own = f" {' '.join(name_of(spec.labels[label]))} "
        each = max(_MOST_DESCRIBED // len(described) // len(objects[0]), 10)
        texts = [[" ".join(["", *words_of(caption), ""]) for caption in captions] for captions in objects[:each]]
        everything = "".join(text for some in texts for text in some)
        absent = [name for name in names if name not in own and name in everything]
        true = [[text.split() for text in some if not any(name in text for name in absent)] for some in texts]
        most = min(_ALL_RUNS // len(described), _MOST_RUNS)
        if chain := _chain(true, 2, most) or _chain(true, 1, most):
            chains[label] = chain
    return chains


def fit_language(samples: Sequence[Sample], spec: DataSpec) -> Language:
    numbers: dict[str | None, int] = {label: number for number, label in enumerate(spec.labels)}
    scenes = [sample.scene for sample in samples if sample.scene.captions]
    images = [
        (set(words_of(" ".join(scene.captions))), {numbers[obj.label] for obj in scene.objects})
        for scene in scenes[:: len(scenes) // _MOST_IMAGES + 1]
    ]
    return Language(cues=_cues(images), chains=_chains(samples, spec, numbers))
