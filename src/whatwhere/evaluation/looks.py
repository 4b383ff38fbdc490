"""Do the pictures look real, do they vary, and are they copies? All in DINOv2's features."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from whatwhere.data.bulk import in_threads
from whatwhere.data.dataset import Dataset, Sample, fingerprint
from whatwhere.evaluation.features import IMAGE_SIDE, NEIGHBOURS, OBJECT_SIDE, Features, covered, cut, distances, kid
from whatwhere.evaluation.section import Finding, Section, Strip, figure, some
from whatwhere.evaluation.store import kept
from whatwhere.evaluation.twins import Easel, Twin
from whatwhere.scene import Box, Scene

_MOST_TRAINING_IMAGES, _MOST_TRAINING_OBJECTS = 2000, 4000
_MOST_IMAGES, _MOST_OBJECTS = 500, 1000
_LAYOUTS, _REDRAWS, _OBJECTS_REDRAWN = 12, 6, 60
_LEAST_VARIETY = 0.1  # Of the distance from a held-out object to the nearest in training.
_COPY = 0.5  # Of the held-out median distance.
_SHOWN = 8
_RESEMBLE = "Of the drawn {}, {:.0%} resemble held-out ones, and they cover {:.0%} of those (real: {:.0%} and {:.0%})."


class FeatureSets(NamedTuple):
    """Whole pictures, or objects, as vectors."""

    training: Tensor
    real: Tensor
    drawn: Tensor
    sources: Sequence[tuple[Sample, Box | None]]
    """Of `training`."""
    pictures: Sequence[Image.Image]
    """Of `drawn`."""


def _boxes(scene: Scene) -> list[Box]:
    return [obj.box for obj in scene.objects if obj.box]


def _see(easel: Easel, features: Features, training: Dataset, twins: Sequence[Twin]) -> dict[str, FeatureSets]:
    samples = some(training, _MOST_TRAINING_IMAGES)
    places = some(
        [(n, box) for n, sample in enumerate(samples) for box in _boxes(sample.scene)], _MOST_TRAINING_OBJECTS
    )

    def compute() -> dict[str, Tensor]:
        images = list(in_threads(easel.real, samples))
        objects = (cut(images[number], box) for number, box in places)
        return {"images": features(images, IMAGE_SIDE), "objects": features(objects, OBJECT_SIDE)}

    spec = easel.model.header.spec
    basis = fingerprint(training), spec.size, spec.channels, features.name, features.hardware.precision
    known, whole = kept("features", basis, compute), some(twins, _MOST_IMAGES)
    pictures = [twin.drawn for twin in whole]
    real, drawn = features((twin.real for twin in whole), IMAGE_SIDE), features(pictures, IMAGE_SIDE)
    seen = {"images": FeatureSets(known["images"], real, drawn, [(sample, None) for sample in samples], pictures)}
    if places and (asked := some([(twin, box) for twin in twins for box in _boxes(twin.scene)], _MOST_OBJECTS)):
        pictures = [cut(twin.drawn, box) for twin, box in asked]
        real, drawn = (
            features((cut(twin.real, box) for twin, box in asked), OBJECT_SIDE),
            features(pictures, OBJECT_SIDE),
        )
        seen["objects"] = FeatureSets(known["objects"], real, drawn, [(samples[n], box) for n, box in places], pictures)
    return seen


def _realism(seen: dict[str, FeatureSets], name: str) -> Section:
    def against(real: Tensor, others: Tensor) -> dict[str, Any]:
        values = {"kid": kid(real, others), "precision": covered(others, real), "recall": covered(real, others)}
        return {key: figure(value) for key, value in values.items()} | {"count": len(others)}

    figures = {
        kind: {
            "drawn": against(real, drawn),
            "training": against(real, training[some(range(len(training)), len(real))]),
        }
        for kind, (training, real, drawn, *_) in seen.items()
    }
    # Precision alone would pass blurs, which lie in the middle of a varied set.
    told, passes = [], []
    for kind, rows in figures.items():
        ours, theirs = ([row["precision"], row["recall"]] for row in rows.values())
        if None not in ours and all(theirs):
            passes += [drawn >= real / 2 for drawn, real in zip(ours, theirs, strict=True)]
            told.append(_RESEMBLE.format(kind, *ours, *theirs))
    text, passed = (" ".join(told), all(passes)) if told else ("There are too few held-out photos to tell.", None)
    protocol = (
        f"The class token of {name}, for pictures stretched to {IMAGE_SIDE} px and boxes to {OBJECT_SIDE} px. Photos "
        "are first scaled to the model's size. Each row is set against the same number of held-out real ones. KID is "
        f"unbiased, so it can be below 0. Precision and recall use {NEIGHBOURS} neighbours. None of these can be "
        "compared with figures from Inception features."
    )
    return Section(
        {"kid": figures["images"]["drawn"]["kid"], "realism": figures},
        [Finding("realism", "Do they look real?", passed, text)],
        {"realism": protocol},
    )


def _memorising(seen: dict[str, FeatureSets], easel: Easel, training: int) -> Section:
    figures, strips, faults = dict[str, Any](), [], []
    for kind, (known, real, drawn, sources, pictures) in seen.items():
        theirs, (ours, nearest) = distances(real, known).amin(1), distances(drawn, known).min(1)
        copies = [float((found < _COPY * theirs.median()).float().mean()) for found in (theirs, ours)]
        figures[kind] = {
            "distance": {"real": figure(float(theirs.median())), "drawn": figure(float(ours.median()))},
            "copies": {"real": figure(copies[0]), "drawn": figure(copies[1])},
            "count": len(drawn),
            "searched": len(known),
        }
        if copies[1] > copies[0] + 0.1:
            faults.append(f"{copies[1]:.0%} of the drawn {kind} are near copies, against {copies[0]:.0%} of the real.")
        closest = ours.argsort()[: _SHOWN if kind == "objects" else 5].tolist()
        originals = [sources[int(nearest[number])] for number in closest]
        shown = [easel.real(sample) if box is None else cut(easel.real(sample), box) for sample, box in originals]
        strips += [
            Strip(
                f"Closest drawn {kind}", [pictures[n] for n in closest], [f"distance {ours[n]:.2f}" for n in closest]
            ),
            Strip("Nearest in training", shown, [sample.path.name for sample, _ in originals]),
        ]
    distance = figures[kind]["distance"]
    text = " ".join(faults) or (
        "Drawn {} lie {drawn:.2f} from the nearest in training, and held-out ones {real:.2f}.".format(kind, **distance)
    )
    protocol = (
        "The median distance from each drawn, and each held-out real, picture or object to the nearest in training, "
        f"among {len(seen['images'].training):,} of the {training:,} training photos. Distances are between unit "
        f"vectors. A near copy is closer than {_COPY:.0%} of the held-out median."
    )
    finding = Finding("memorising", "Are they new, and not copies?", not faults, text)
    return Section({"memorising": figures}, [finding], {"memorising": protocol}, {"memorising": strips})


def _spread(vectors: Tensor) -> float:
    """The mean distance between redraws. Each run of `_REDRAWS` vectors shows one thing."""
    sums = [distances(group, group).sum() for group in vectors.split(_REDRAWS)]
    return float(torch.stack(sums).mean()) / (_REDRAWS * (_REDRAWS - 1))


def _variety(seen: dict[str, FeatureSets], easel: Easel, features: Features, twins: Sequence[Twin]) -> Section:
    chosen = some([twin for twin in twins if twin.scene.objects] or twins, _LAYOUTS)
    seeded = "object seeds" in easel.model.generator.inputs

    def redrawn(twin: Twin, objects_only: bool) -> list[Image.Image]:
        first, scenes = (twin.scene.seed or 0) * _REDRAWS, []
        for seed in range(first, first + _REDRAWS):
            objects = [o.model_copy(update={"seed": seed * 9973 + n}) for n, o in enumerate(twin.scene.objects)]
            scenes.append(twin.scene.model_copy(update={"objects": objects} if objects_only else {"seed": seed}))
        return list(easel.draw([twin.sample] * _REDRAWS, scenes))

    rows = [redrawn(twin, False) for twin in chosen]
    vectors = {"images": features((image for row in rows for image in row), IMAGE_SIDE)}
    strips = [Strip("One layout", row) for row in rows[:2]]
    if "objects" in seen:
        rows = [redrawn(twin, True) for twin in chosen] if seeded else rows
        boxes = [(row, box) for twin, row in zip(chosen, rows, strict=True) for box in _boxes(twin.scene)]
        crops = [[cut(image, box) for image in row] for row, box in some(boxes, _OBJECTS_REDRAWN)]
        vectors["objects"] = features((crop for row in crops for crop in row), OBJECT_SIDE)
        strips += [Strip("One box", row) for row in some(crops, 3)]
    figures = {
        kind: {
            "drawn": figure(_spread(found)),
            "real": figure(float(distances(seen[kind].real, seen[kind].training).amin(1).median())),
            "count": len(found) // _REDRAWS,
        }
        for kind, found in vectors.items()
    }
    kind = list(figures)[-1]
    ours, theirs = figures[kind]["drawn"] or 0, figures[kind]["real"] or 0
    text = f"Redrawn {kind} differ by {ours:.2f}. A held-out one differs by {theirs:.2f} from the nearest in training."
    protocol = (
        f"The mean distance between {_REDRAWS} drawings of one held-out layout. For objects, "
        + ("only the objects' own seeds change." if seeded else "the background changes too: they have no own seeds.")
        + " Real photos share no layout, so the figure beside it is the median distance to the nearest in training."
    )
    finding = Finding("variety", "Does one layout give different pictures?", ours > _LEAST_VARIETY * theirs, text)
    return Section({"variety": figures}, [finding], {"variety": protocol}, {"variety": strips})


def looks(easel: Easel, features: Features, training: Dataset, twins: Sequence[Twin]) -> Section:
    seen = _see(easel, features, training, twins)
    variety, memorising = _variety(seen, easel, features, twins), _memorising(seen, easel, len(training))
    return _realism(seen, features.name) | variety | memorising
