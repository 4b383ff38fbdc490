"""Does a pretrained COCO detector find what a caption names, and where its box was given?"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from whatwhere.errors import WhatwhereError
from whatwhere.evaluation.boxes import Found, Truth, iou
from whatwhere.evaluation.papers.coco_labels import coco_number
from whatwhere.evaluation.papers.protocol import protocol
from whatwhere.evaluation.papers.sources import Picture, Prompt, Source
from whatwhere.evaluation.section import figure
from whatwhere.evaluation.store import weight_sum
from whatwhere.extras import require
from whatwhere.hardware import Hardware
from whatwhere.pretrained.hub import WEIGHTS, loading, need, quiet
from whatwhere.scene import Scene

DETECTOR = "facebook/detr-resnet-50"
SIDE, THRESHOLD = 416, 0.5
_BATCH = 4


class CocoDetector:
    """Any of transformers' object detectors that knows COCO's classes."""

    def __init__(self, name: str, hardware: Hardware) -> None:
        transformers = require("transformers", "pretrained")
        with loading("detector", name), quiet(transformers.logging):
            need(name, "config.json"), need(name, "preprocessor_config.json")
            folder = need(name, WEIGHTS).parent
            self._processor = transformers.AutoImageProcessor.from_pretrained(folder)
            self._network = transformers.AutoModelForObjectDetection.from_pretrained(folder, use_safetensors=True)
        self._network.to(hardware.device).to(memory_format=torch.channels_last)
        self.name, self._hardware, self._files = f"{name}, in {hardware.precision}", hardware, dict[str, Found]()
        self.key = self.name, weight_sum(self._network)
        self._numbers = {own: coco_number(label) for own, label in self._network.config.id2label.items()}
        if set(self._numbers.values()) == {None}:
            raise WhatwhereError(f"The detector {name!r} knows none of COCO's classes. Use one such as {DETECTOR}.")

    def protocol(self, samples: int, *obstacles: str) -> dict[str, Any]:
        resizing = f"squashed to {SIDE}x{SIDE} by bicubic; detections from a score of {THRESHOLD}"
        return protocol(self.name, resizing, samples, ["the detector is not the papers' YOLOv3", *obstacles])

    @torch.inference_mode()
    def __call__(self, images: Sequence[Image.Image]) -> Iterator[Found]:
        """Labels are places among COCO's 80 classes, or -1."""
        squares = [image.resize((SIDE, SIDE), Image.Resampling.BICUBIC) for image in images]
        pixels = self._processor(squares, do_resize=False, do_pad=False, return_tensors="pt")["pixel_values"]
        with self._hardware.autocast():
            outputs = self._network(pixels.to(self._hardware.device, memory_format=torch.channels_last))
        outputs.logits, outputs.pred_boxes = outputs.logits.float().cpu(), outputs.pred_boxes.float().cpu()
        for found in self._processor.post_process_object_detection(outputs, THRESHOLD):
            labels = [-1 if (number := self._numbers.get(own)) is None else number for own in found["labels"].tolist()]
            yield Found(found["boxes"].numpy().clip(0, 1), np.array(labels, np.int64), found["scores"].numpy())

    def scan(self, pictures: Iterable[Picture]) -> Iterator[tuple[Found, Scene]]:
        """Not in order. A file that has several captions is looked at once."""
        waiting: dict[object, list[Picture]] = {}
        for number, picture in enumerate(itertools.chain(pictures, [None])):
            if picture and picture.file in self._files:
                yield self._files[picture.file], picture.scene
            elif picture:
                waiting.setdefault(picture.file or number, []).append(picture)
            if waiting and (picture is None or len(waiting) == _BATCH):
                for group, found in zip(waiting.values(), self([g[0].image for g in waiting.values()]), strict=True):
                    if group[0].file:
                        self._files[group[0].file] = found
                    yield from ((found, member.scene) for member in group)
                waiting = {}


def recall_and_iou(label: str, results: Iterable[tuple[Found, Scene]]) -> dict[str, Any]:
    """The share of images in which `label` is found anywhere, and the mean of each one's best IoU with a given box.

    Images in which it is not found, or that were given no box of it, have no IoU.
    """
    number, hits, overlaps = coco_number(label), [], []
    for found, scene in results:
        corners = found.corners[found.labels == number]
        names = {str(obj.label): 0 for obj in scene.objects if obj.box and coco_number(obj.label or "") == number}
        given = Truth.of(scene, names).corners
        hits.append(len(corners) > 0)
        if len(corners) and len(given):
            overlaps.append(iou(corners, given).max())
    recall, overlap = (figure(np.mean(values)) if values else None for values in (hits, overlaps))
    return {"images": len(hits), "recall": recall, "iou": overlap}


def by_label(
    detector: CocoDetector,
    source: Source,
    prompts: Mapping[str, Sequence[Prompt]],
    counted: Callable[[Iterable[Picture]], Iterable[Picture]],
) -> dict[str, dict[str, Any]]:
    """`recall_and_iou` for each label that has any prompts."""
    scans = {label: detector.scan(counted(source.pictures(some))) for label, some in prompts.items() if some}
    return {label: recall_and_iou(label, results) for label, results in scans.items()}


def mean_of(rows: Iterable[Mapping[str, Any]], key: str) -> float | None:
    """Over the labels that have such a figure."""
    values = [row[key] for row in rows if row[key] is not None]
    return figure(np.mean(values)) if values else None
