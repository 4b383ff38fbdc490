"""Do the model's pictures help a detector? Four ways to train one are set against each other on real photos."""

import hashlib
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch import Tensor

from whatwhere.data.dataset import Dataset, fingerprint
from whatwhere.errors import WhatwhereError
from whatwhere.evaluation.average_precision import Matches
from whatwhere.evaluation.boxes import Found
from whatwhere.evaluation.copy_paste import copy_paste
from whatwhere.evaluation.detector.model import Detector
from whatwhere.evaluation.detector.setup import BATCH, MOST_EXAMPLES, Setup
from whatwhere.evaluation.detector.views import Example
from whatwhere.evaluation.section import Finding, Section, Strip, some
from whatwhere.evaluation.store import kept
from whatwhere.evaluation.verdict import HELPS, HURTS, LEAST_IMAGES, RESAMPLES, compare
from whatwhere.hardware import Hardware
from whatwhere.models.layouts.contents import check_balance
from whatwhere.models.model import Model
from whatwhere.pictures import with_boxes
from whatwhere.progress import Reporter
from whatwhere.scene import Scene
from whatwhere.synthesis.plan import DEFAULT_BALANCE
from whatwhere.synthesis.stream import synthesize

ARMS = {
    "real": "Real only",
    "copy_paste": "Real + copy-paste",
    "synthetic": "Real + synthetic",
    "synthetic_only": "Synthetic only",
}
_PAIRS = [("synthetic", "real"), ("copy_paste", "real"), ("synthetic", "copy_paste"), ("synthetic_only", "real")]
_SEEDS = 3
_SURVEYED = 300  # Layouts, from which the balance of labels is taken.
TOO_FEW = (
    f"It takes at least {LEAST_IMAGES} held-out photos with objects to tell. "
    "Add some in a folder called val, or train with --resplit 0.3."
)
_LEAST_IMAGES, _MOST_IMAGES = 16, 2000  # Of each made kind.
_MAKING_SHARE, _PROBE_SHARE, _SPARE_SHARE = 0.1, 0.005, 0.04  # Of the budget.
_LEAST_STEPS, _SETTLED_STEPS = 2, 300

Labelled = Iterator[tuple[Image.Image, Scene]]


class TrialOptions(NamedTuple):
    """What the user chooses."""

    minutes: float = 30
    share: float = 0.5
    """Of each batch, for the made images."""
    balance: float = DEFAULT_BALANCE
    whole: bool = False
    """Mix in whole drawn scenes, and not photos with objects drawn onto them."""
    seed: int = 0

    @property
    def made(self) -> int:
        """Images in a batch."""
        return min(max(round(self.share * BATCH), 1), BATCH - 1)

    def check(self) -> None:
        if not 0 < self.minutes < np.inf:
            raise WhatwhereError(f"minutes must be a number above 0, not {self.minutes}.")
        check_balance(self.balance)
        if not 0 < self.share < 1:
            raise WhatwhereError(f"share is the synthetic part of a batch, above 0 and below 1. {self.share} is not.")


def _packed(found: Sequence[Found]) -> dict[str, Tensor]:
    columns = (torch.from_numpy(np.concatenate(column)) for column in zip(*found, strict=True))
    return dict(zip(Found._fields, columns, strict=True)) | {"counts": torch.tensor([len(f.scores) for f in found])}


def _unpacked(tensors: dict[str, Tensor]) -> list[Found]:
    columns = (np.split(tensors[name].numpy(), tensors["counts"].cumsum(0)[:-1].tolist()) for name in Found._fields)
    return [Found(*parts) for parts in zip(*columns, strict=True)]


@dataclass
class Trial:
    """The plan and each detector's detections are stored as they are made, so an interrupted trial resumes."""

    model: Model
    training: Dataset
    held_out: Dataset
    setup: Setup
    hardware: Hardware
    recipe: TrialOptions
    reporter: Reporter

    def __post_init__(self) -> None:
        self._samples = some(self.training, MOST_EXAMPLES)
        self._made: dict[str, list[Example]] = {"synthetic": [], "copy_paste": [], "synthetic_only": []}
        self._onto = self.model.generator.layered and not self.recipe.whole
        if not self._onto:
            del self._made["synthetic_only"]
        self._streams: dict[str, Labelled] = {}
        weights = {name: value.cpu().contiguous() for name, value in self.model.generator.state_dict().items()}
        model = hashlib.sha256(self.model.header.model_dump_json().encode() + safetensors.torch.save(weights))
        data = fingerprint(self.training), fingerprint(self.held_out)
        self._basis = model.hexdigest(), data, self.setup, tuple(map(float, self.recipe)), self._onto

    @cached_property
    def _real(self) -> list[Example]:
        return self.setup.examples(self._samples)

    @cached_property
    def _tests(self) -> list[Example]:
        return self.setup.examples(self.held_out)

    @cached_property
    def _shares(self) -> dict[str, float]:
        """Of each label in the synthetic arm's images."""
        balance, labels = self.recipe.balance, list[str | None]()
        for seed, sample in zip(range(_SURVEYED), itertools.cycle(some(self._samples, _SURVEYED))):
            own, size = (sample.scene.objects, sample.size) if self._onto else (None, None)
            added = self.model.invent(seed, balance=balance, beside=own, size=size).objects
            labels += [obj.label for obj in (*(own or ()), *added) if obj.label in self.setup.labels]
        return {str(label): count / len(labels) for label, count in Counter(labels).items()}

    def _stream(self, kind: str) -> Labelled:
        model, (_, _, balance, _, seed) = self.model, self.recipe
        if kind == "copy_paste":
            return copy_paste(model, self._samples, self._real, self.setup.labels, seed, balance, self._shares)
        photos = self._samples if self._onto and kind == "synthetic" else None
        return synthesize(model, _MOST_IMAGES, seed=seed, balance=balance, onto=photos)

    def _pool(self, kind: str, count: int) -> list[Example]:
        made = self._made[kind]
        if not made:
            self._streams[kind] = self._stream(kind)
        made += itertools.starmap(self.setup.example, itertools.islice(self._streams[kind], max(count - len(made), 0)))
        return made

    def _plan(self, began: float) -> dict[str, Tensor]:
        """As many made images, and then as many steps, as the budget has room for."""
        budget, count = 60 * self.recipe.minutes, 0
        while not count or (count < _MOST_IMAGES and time.monotonic() - began < _MAKING_SHARE * budget):
            count += _LEAST_IMAGES
            for kind in self._made:
                self._pool(kind, count)
        pools, ticks = [(self._real, BATCH // 2), (self._made["copy_paste"], BATCH // 2)], list[float]()
        start, detector = time.monotonic(), Detector(self.setup, self.hardware)
        building = time.monotonic() - start
        detector.learn(pools, 2)
        start = time.monotonic()
        while not ticks or ticks[-1] - start < _PROBE_SHARE * budget:
            detector.learn(pools, 8, lambda _: ticks.append(time.monotonic()))
        tests = [example.image for example in some(self._tests, 16)]
        detector.find(tests)
        finding = (time.monotonic() - ticks[-1]) * len(self._tests) / len(tests)
        each = ((1 - _SPARE_SHARE) * budget - (time.monotonic() - began)) / (len(ARMS) * _SEEDS) - building - finding
        steps = max(int(each / np.diff(ticks).mean()), _LEAST_STEPS)
        labels = (np.concatenate([example.truth.labels for example in pool]) for pool in list(self._made.values())[:2])
        ours, theirs = (np.bincount(found, minlength=len(self.setup.labels)) / max(len(found), 1) for found in labels)
        plan = {"images": count, "steps": steps, "imbalance": np.abs(ours - theirs).sum() / 2}
        return {name: torch.tensor(value) for name, value in plan.items()}

    def _train(self, arm: str, seed: int, count: int, steps: int, done: Callable[[float], object]) -> dict[str, Tensor]:
        made = {"real": 0, "synthetic_only": BATCH}.get(arm, self.recipe.made)
        extra = self._pool(arm if arm in self._made else "synthetic", count) if made else []
        detector = Detector(self.setup, self.hardware, self.recipe.seed * _SEEDS + seed)
        detector.learn([(self._real, BATCH - made), (extra, made)], steps, done)
        return _packed(detector.find([example.image for example in self._tests]))

    def matches(self, arm: str, seed: int, count: int, steps: int, done: Callable[[float], object] = float) -> Matches:
        """What one detector finds in the held-out photos, with `count` made images to learn from."""
        train = partial(self._train, arm, seed, count, steps, done)
        found = _unpacked(kept("detections", (self._basis, count, steps, arm, seed), train))
        return Matches(found, [example.truth for example in self._tests], len(self.setup.labels))

    def run(self) -> Section:
        plan = kept("plan", self._basis, partial(self._plan, time.monotonic()))
        count, steps = int(plan["images"]), int(plan["steps"])
        jobs = list(itertools.product(range(_SEEDS), ARMS))
        self.reporter.say(f"Training {len(jobs)} detectors for {steps:,} steps each. The same command resumes.")
        arms: dict[str, list[Matches]] = {arm: [] for arm in ARMS}
        with self.reporter.bar() as show:

            def done(number: int, start: float, share: float) -> None:
                left = (time.monotonic() - start) / share * (len(jobs) - number - share)
                show(f"{ARMS[jobs[number][1]]}, seed {jobs[number][0] + 1}", (number + share) / len(jobs), left)

            for number, (seed, arm) in enumerate(jobs):
                arms[arm].append(self.matches(arm, seed, count, steps, partial(done, number, time.monotonic())))
        figures = compare(arms, _PAIRS)
        figures |= {"verdict": figures["comparisons"][0]["ap"]["verdict"], "steps": steps, "made_images": count}
        strips = [
            Strip(title, [with_boxes(*pair, 1) for pair in self._shown(kind)])
            for kind, title in (("synthetic", "Synthetic"), ("copy_paste", "Copy-paste"))
        ]
        protocol = self._protocol(count, steps, float(plan["imbalance"]))
        return Section({"usefulness": figures}, [_finding(figures)], {"usefulness": protocol}, {"usefulness": strips})

    def _shown(self, kind: str) -> Labelled:
        for image, scene in itertools.islice(self._stream(kind), 4):
            image.thumbnail((256, 256))
            yield image, scene

    def _protocol(self, count: int, steps: int, imbalance: float) -> str:
        recipe, objects = self.recipe, sum(len(example.truth.labels) for example in self._tests)
        mixed = "objects drawn onto training photos. Where they stand alone, they are " * self._onto
        return (
            f"The same detector for {steps:,} steps of {BATCH} images in each arm, with {_SEEDS} seeds. There are "
            f"{len(self._samples):,} real training photos, and {count:,} made images of each kind, which fill "
            f"{recipe.made} places of every mixed batch. Synthetic images are "
            f"{mixed}whole drawn scenes. Copy-paste puts "
            f"feathered training crops on training photos. Both use the model's layouts, and their shares of the "
            f"labels differ by {imbalance:.0%} in all (balance {recipe.balance:g}). AP is on {len(self.held_out):,} "
            f"real held-out photos with {objects:,} objects. Intervals are 95%: from {RESAMPLES:,} paired resamples of "
            "those photos, widened by the spread between seeds. They take the photos to be independent, and leave "
            "out how the generator varies from run to run."
        )


def _points(difference: dict[str, Any]) -> str:
    interval = " (95% interval {:+.1f} to {:+.1f})".format(*np.multiply(difference["interval"], 100))
    return f"{100 * difference['gain']:+.1f} points{interval}"


def _finding(figures: dict[str, Any]) -> Finding:
    question = "Does synthetic data help a detector?"
    synthetic, _, rivalry, _ = (comparison["ap"] for comparison in figures["comparisons"])
    if synthetic["interval"] is None:
        return Finding("usefulness", question, None, f"No verdict. {TOO_FEW}")
    opening, passed = {HELPS: ("Synthetic data helps", True), HURTS: ("Synthetic data hurts", False)}.get(
        synthetic["verdict"], ("No clear effect", None)
    )
    rival = {HELPS: "It beats", HURTS: "It is worse than"}.get(rivalry["verdict"], "It is not clearly different from")
    text = f"{opening}: adding it changes AP50-95 by {_points(synthetic)}. {rival} copy-paste: {_points(rivalry)}."
    if figures["steps"] < _SETTLED_STEPS:
        text += f" These detectors had only {figures['steps']:,} steps. Give more minutes before you rely on it."
    return Finding("usefulness", question, passed, text)
