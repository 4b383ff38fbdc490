"""Each metric, for drawn pictures and beside them for real ones."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from whatwhere.data.coco_classes import COCO_LABELS
from whatwhere.data.dataset import fingerprint
from whatwhere.evaluation.papers import inception, retrieval, soa
from whatwhere.evaluation.papers.coco_labels import TESTED
from whatwhere.evaluation.papers.detection import CocoDetector, by_label, mean_of
from whatwhere.evaluation.papers.protocol import PUBLISHED_SAMPLES, other_data, protocol, too_few
from whatwhere.evaluation.papers.sources import Drawn, Prompt, Source, Stored, images_of
from whatwhere.evaluation.section import some
from whatwhere.evaluation.store import kept
from whatwhere.hardware import Hardware
from whatwhere.models.model import Model
from whatwhere.models.pairing import learned_from
from whatwhere.progress import Reporter

_LONG = 2000  # From so many pictures, a log gets lines on the progress.

Figures = dict[str, dict[str, Any]]


@dataclass
class Metrics:
    """Each public method gives its figures by name."""

    drawn: Source
    real: Stored
    network: str | Path | None
    detector: str
    hardware: Hardware
    reporter: Reporter
    seed: int
    cautions: list[str] = field(default_factory=list)

    @contextmanager
    def _counter[Item](self, task: str, total: int) -> Iterator[Callable[[Iterable[Item]], Iterator[Item]]]:
        """Gives a function that passes items on, and shows their share of `total`."""
        self.reporter.say(f"{task}: {total:,} pictures...")
        with self.reporter.bar(plain_lines=total > _LONG) as show:
            done = itertools.count(1)

            def counted(items: Iterable[Item]) -> Iterator[Item]:
                for item in items:
                    show(task, next(done) / total, None)
                    yield item

            yield counted

    @cached_property
    def _network(self) -> inception.Network:
        network, caution = inception.load_network(self.network, self.hardware)
        self.cautions += filter(None, [caution])
        if isinstance(self.drawn, Drawn) and learned_from(self.drawn.model.header, network.source):
            self.cautions.append("The network of IS and FID also judged the model in training, which flatters it.")
        return network

    @cached_property
    def _detector(self) -> CocoDetector:
        return CocoDetector(self.detector, self.hardware)

    def load(self, names: Iterable[str]) -> None:
        """So that a network that cannot be had stops the work before it begins."""
        for name in names:
            _ = self._network if name in ("is", "fid") else self._detector if name in ("detector", "soa") else None

    def _see(self, source: Source, task: str) -> inception.Outputs:
        prompts, network = source.everything(), self._network
        with self._counter(task, len(prompts)) as counted:
            return network(counted(images_of(source, prompts)))

    @cached_property
    def _seen(self) -> tuple[inception.Outputs, inception.Outputs]:
        """The drawn and the real."""
        basis = [sample.digest for sample in self.real.data], self._network.key
        real = kept("inception", basis, lambda: self._see(self.real, "Features of real photos")._asdict())
        return self._see(self.drawn, "Features"), inception.Outputs(**real)

    def _inception_protocol(self) -> dict[str, Any]:
        network, count = self._network, len(self._seen[0].features)
        other = "" if network.standard else "the network is not the standard Inception"
        name = f"{network.source}, in {network.precision}"
        return protocol(name, network.resizing, count, [other, too_few(count), other_data(self.real.data)])

    def inception_score(self) -> Figures:
        """It grows with the number of pictures, so the real ones are set beside as many drawn ones."""
        count = min(len(seen.logits) for seen in self._seen)
        chosen = (seen.logits[some(range(len(seen.logits)), count)] for seen in self._seen)
        drawn, real = map(inception.inception_score, chosen)
        beside = {"real": real | {"samples": count, "drawn": drawn}}
        return {"is": inception.inception_score(self._seen[0].logits) | beside | self._inception_protocol()}

    def distances(self) -> Figures:
        drawn, real = (seen.features for seen in self._seen)
        facts = self._inception_protocol() | {"real_samples": len(real)}
        return {"fid": inception.fid(drawn, real) | facts, "kid": inception.kernel_distance(drawn, real) | facts}

    def _detected(self, source: Source, prompts: Mapping[str, Sequence[Prompt]], task: str) -> Figures:
        detector = self._detector
        with self._counter(task, sum(map(len, prompts.values()))) as counted:
            return by_label(detector, source, prompts, counted)

    def detector_test(self) -> Figures:
        def test(source: Source, task: str) -> dict[str, Any]:
            rows = self._detected(source, {name: source.mentioning(row.words) for name, row in TESTED.items()}, task)
            return {"recall": mean_of(rows.values(), "recall"), "iou": mean_of(rows.values(), "iou"), "labels": rows}

        def of_real() -> dict[str, torch.Tensor]:
            text = json.dumps(test(self.real, "Detector test on real photos"))
            return {"json": torch.tensor(list(text.encode()), dtype=torch.uint8)}

        basis = fingerprint(self.real.data), self._detector.key
        real, drawn = kept("detector-test", basis, of_real)["json"], test(self.drawn, "Detector test")
        count = sum(row["images"] for row in drawn["labels"].values())
        facts = self._detector.protocol(count, other_data(self.real.data))
        return {"detector": drawn | {"real": json.loads(real.numpy().tobytes())} | facts}

    def object_accuracy(self, prompts: Mapping[str, Sequence[Prompt]]) -> Figures:
        rows = self._detected(self.drawn, {label: self.drawn.repeated(own) for label, own in prompts.items()}, "SOA")
        partial = f"it covers {len(rows)} of the {len(COCO_LABELS)} classes" if len(rows) < len(COCO_LABELS) else ""
        return {"soa": soa.scores(rows) | self._detector.protocol(sum(row["images"] for row in rows.values()), partial)}

    def r_precision(self, judge: Model, name: str) -> Figures:
        reader, rivals = retrieval.damsm_of(judge), retrieval.Rivals(self.real.data)
        assert reader is not None and reader.vision is not None
        pool = retrieval.caption_vectors(reader, rivals.captions)

        def rank(source: Source, task: str) -> tuple[dict[str, Any], int]:
            rng = np.random.default_rng(self.seed)
            pairs = ((p, rivals.for_caption(p.caption, rng)) for p in source.everything() if p.caption)
            if not (ranked := list(itertools.islice(((p, r) for p, r in pairs if r), PUBLISHED_SAMPLES))):
                return {"value": None, "sd": None}, 0
            prompts, others = zip(*ranked, strict=True)
            with self._counter(task, len(prompts)) as counted:
                images = retrieval.image_vectors(reader, counted(images_of(source, prompts)), self.hardware)
            own = retrieval.caption_vectors(reader, [prompt.caption for prompt in prompts])
            return retrieval.r_precision(images, own, pool, others), len(prompts)

        (drawn, count), (real, real_count) = (
            rank(self.drawn, "R-precision"),
            rank(self.real, "R-precision of real photos"),
        )
        missing = None if count else f"There is no R-precision: it needs {retrieval.RIVALS} captions of other photos."
        if isinstance(self.drawn, Drawn) and retrieval.taught(reader, self.drawn.model):
            self.cautions.append("The DAMSM that judges R-precision also trained the generator, which inflates it.")
        trained = "the DAMSM is not the authors'" if judge.header.provenance.steps else ""
        resizing = f"squashed to {reader.vision.size}x{reader.vision.size} by bilinear"
        facts = protocol(f"the DAMSM of {name}", resizing, count, [trained, too_few(count), other_data(self.real.data)])
        return {"r_precision": drawn | {"missing": missing, "real": real | {"samples": real_count}} | facts}
