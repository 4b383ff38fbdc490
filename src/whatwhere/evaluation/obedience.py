"""Does the model put each object where it was asked for, and nothing elsewhere? The detector says."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from whatwhere.data.keypoints import VISIBLE
from whatwhere.evaluation.average_precision import Matches, mean_ap
from whatwhere.evaluation.boxes import Found, Truth, areas, iou, shared
from whatwhere.evaluation.detector.finding import MOST_FOUND
from whatwhere.evaluation.detector.model import Detector
from whatwhere.evaluation.section import Finding, Section, Strip, figure, ratio, showable
from whatwhere.evaluation.twins import Twin
from whatwhere.pictures import with_boxes
from whatwhere.scene import Scene, SceneObject

_OUTSIDE = 0.25  # A detection is outside the layout if no box covers this share of it.
_TRUSTED = 0.3  # A detector that is right less often on real photos is no judge.
_ENOUGH = 0.75  # Of the real photos' figure.
_SOME = 5  # The fewest objects of a label from which to conclude anything.
_NEAR = 0.1  # Of the longer side of a box, for PCK.


class _Reading:
    """What the detector made of some images. Arrays have an entry for each object that was asked for."""

    def __init__(self, found: Sequence[Found], truths: Sequence[Truth], labels: int, threshold: float | None) -> None:
        matches = Matches(found, truths, labels)
        self.threshold = matches.best_threshold() if threshold is None else threshold
        self.sure, self.aps = [one.above(self.threshold) for one in found], matches.plain()
        self.recalled = np.bincount(matches.labels[matches.hits[0] & (matches.scores >= self.threshold)], None, labels)
        self.labels = np.concatenate([truth.labels for truth in truths])
        self.strays, guesses, fits, read = 0, 0, [], []
        for whole, sure, truth in zip(found, self.sure, truths, strict=True):
            outside = (shared(sure.corners, truth.corners) < _OUTSIDE * areas(sure.corners)[:, None]).all(1)
            self.strays += len(np.unique(sure.corners[outside], axis=0))
            # A box comes with two labels that share its score. Where the label does not matter, it has both parts.
            _, box = np.unique(whole.corners, axis=0, return_inverse=True)
            seen = np.bincount(box, whole.scores)[box] >= self.threshold
            guesses += len(set(box[seen]))
            overlaps = np.pad(iou(truth.corners, whole.corners[seen]), ((0, 0), (0, 1)))
            fits.append(overlaps.max(1))
            read.append(np.append(whole.labels[seen], -1)[overlaps.argmax(1)])
        self.fits, self.read = np.concatenate(fits), np.concatenate(read)
        self.located = self.fits >= 0.5
        self.trusted = bool(self.located.sum() >= _TRUSTED * max(len(self.labels), guesses))

    def figures(self, label: int | None = None) -> dict[str, float | None]:
        rows = slice(None) if label is None else slice(label, label + 1)
        asked = np.full(len(self.labels), True) if label is None else self.labels == label
        located, (ap50, ap) = asked & self.located, mean_ap(self.aps[rows])
        return {
            "ap50": figure(ap50) if asked.any() else None,
            "ap": figure(ap) if asked.any() else None,
            "recall": ratio(self.recalled[rows].sum(), asked.sum()),
            "iou": ratio(self.fits[located].sum(), located.sum()),
            "located": ratio(located.sum(), asked.sum()),
            "named": ratio((self.read == self.labels)[located].sum(), located.sum()),
        }

    def misread(self) -> dict[int, tuple[int, int, int]]:
        """For each label that is mostly read as one other: that one, how often, and out of how many."""
        found = {}
        for label in np.unique(self.labels[self.located]).tolist():
            readings = Counter(self.read[self.located & (self.labels == label)].tolist())
            ((other, count),) = readings.most_common(1)
            if other != label and count > readings.total() / 2:
                found[label] = other, count, readings.total()
        return found


def _side_by_side(real: _Reading, drawn: _Reading, label: int | None = None) -> dict[str, Any]:
    ours = drawn.figures(label)
    return {name: {"real": value, "drawn": ours[name]} for name, value in real.figures(label).items()}


def _boxes(figures: dict[str, Any], images: int, trusted: bool) -> list[Finding]:
    real, drawn = (figures["located"][kind] or 0 for kind in ("real", "drawn"))
    text = f"The detector finds an object in {drawn:.0%} of the drawn boxes, and in {real:.0%} of the real ones."
    strays = figures["strays"]
    weak = "" if trusted else " It is too weak on this data to judge."
    allowed = 1.5 * strays["real"] + max(0.1 * figures["objects"], 0.2 * images, 2)
    outside = f"Outside any box it finds {strays['drawn']:,} in the drawn pictures, and {strays['real']:,} in the real."
    return [
        Finding("boxes", "Are objects in their boxes?", drawn >= _ENOUGH * real if trusted else None, text + weak),
        Finding("strays", "Is the rest free of objects?", strays["drawn"] <= allowed if trusted else None, outside),
    ]


def _labels(figures: dict[str, Any], real: _Reading, drawn: _Reading, names: Sequence[str]) -> Finding:
    question, (theirs, ours) = "Are they what their labels say?", figures["named"].values()
    if not real.trusted or drawn.located.sum() < _SOME or (theirs or 0) < _TRUSTED:
        return Finding("labels", question, None, "The detector finds and names too few objects to tell.")
    hard = real.misread()
    swaps = [
        f"{names[label]!r} is read as {names[other]!r} ({count} of {total})"
        for label, (other, count, total) in drawn.misread().items()
        if total >= _SOME and label not in hard
    ]
    text = f"Of the objects found, {ours:.0%} of the drawn ones have the right label, and {theirs:.0%} of the real."
    listed = f" Drawn {'; '.join(swaps[:3])}" + (f"; and {len(swaps) - 3} more." if swaps[3:] else ".")
    return Finding("labels", question, ours >= _ENOUGH * theirs and not swaps, text + listed * bool(swaps))


def _pck(detector: Detector, images: Sequence[Image.Image], truths: Sequence[Truth]) -> tuple[int, int]:
    """How many of the visible keypoints are found near their place, and how many there are."""
    right = count = 0
    found = detector.find_parts(images, [truth.corners for truth in truths])
    for image, (corners, _, points), places in zip(images, truths, found, strict=True):
        reach = _NEAR * ((corners[:, 2:] - corners[:, :2]) * image.size).max(1, keepdims=True)
        near = np.linalg.norm((places - points[:, :, :2]) * image.size, axis=2) <= reach
        visible = points[:, :, 2] == VISIBLE
        right, count = right + int(near[visible].sum()), count + int(visible.sum())
    return right, count


def _keypoints(real: tuple[int, int], drawn: tuple[int, int]) -> Section:
    if not (real[1] and drawn[1]):
        return Section()
    theirs, ours = real[0] / real[1], drawn[0] / drawn[1]
    text = f"The detector finds {ours:.0%} of the drawn keypoints in place, and {theirs:.0%} of the real ones."
    passed = ours >= _ENOUGH * theirs if theirs >= _TRUSTED else None
    protocol = (
        f"PCK@{_NEAR}: the share of visible keypoints ({real[1]:,} real, {drawn[1]:,} drawn) that the detector, given "
        f"the box, places within {_NEAR:.0%} of the box's longer side."
    )
    return Section(
        {"pck": {"real": figure(theirs), "drawn": figure(ours), "points": drawn[1]}},
        [Finding("keypoints", "Are the parts at their keypoints?", passed, text)],
        {"pck": protocol},
    )


def _marked(image: Image.Image, found: Found, names: Sequence[str]) -> Image.Image:
    boxes = np.hstack([found.corners[:, :2], found.corners[:, 2:] - found.corners[:, :2]]).tolist()
    pairs = zip(found.labels[::-1], boxes[::-1], strict=True)
    objects = [SceneObject.model_construct(label=names[label], box=tuple(box)) for label, box in pairs]
    return with_boxes(image, Scene.model_construct(objects=objects), max(256 // max(image.size), 1))


def obedience(detector: Detector, twins: Sequence[Twin], takes_objects: bool, keypoints: bool) -> Section:
    """A model that `takes_objects` answers for those that it was given, and any other for the photo's."""
    setup, names = detector.setup, detector.setup.labels
    photos, truths = zip(*setup.examples(twin.sample for twin in twins), strict=True)
    pictures, asked = [twin.drawn for twin in twins], [setup.truth(twin.scene) for twin in twins]
    wanted = asked if takes_objects else truths
    real = _Reading(detector.find(photos), truths, len(names), None)
    drawn = _Reading(detector.find(pictures), wanted, len(names), real.threshold)
    counts = Counter(real.labels.tolist())
    figures = _side_by_side(real, drawn) | {
        "objects": len(real.labels),
        "strays": {"real": real.strays, "drawn": drawn.strays},
        "labels": {names[n]: {"objects": counts[n]} | _side_by_side(real, drawn, n) for n in sorted(counts)},
    }
    findings = _boxes(figures, len(twins), real.trusted) + (
        [_labels(figures, real, drawn, names)] if len(names) > 1 else []
    )
    protocol = (
        f"{len(twins):,} held-out photos with {len(real.labels):,} objects, and one picture drawn for each, with "
        f"{len(drawn.labels):,}. AP is COCO's, over the labels that occur, with up to {MOST_FOUND} detections an "
        f"image. The other figures count detections from a score of {real.threshold:.2f}, which gives the best F1 on "
        "the real photos. Recall needs the right label and an IoU of 0.5. Located needs the IoU alone; IoU and named "
        f"are of the located objects. A stray is a detection of which no box covers {_OUTSIDE:.0%}."
    )
    shown = showable([len(twin.scene.objects) for twin in twins])
    strips = [
        Strip("Found in real", [_marked(twins[n].real, real.sure[n], names) for n in shown]),
        Strip("Found in drawn", [_marked(pictures[n], drawn.sure[n], names) for n in shown]),
    ]
    section = Section(figures, findings, {"obedience": protocol}, {"obedience": strips})
    if not (keypoints and setup.parts):
        return section
    return section | _keypoints(_pck(detector, photos, truths), _pck(detector, pictures, asked))
