"""Training the detector, and asking it."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from whatwhere.evaluation.boxes import Floats, Found, areas, iou
from whatwhere.evaluation.detector.losses import loss, within
from whatwhere.evaluation.detector.network import COARSEST, STRIDE, Cells, Network
from whatwhere.evaluation.detector.setup import BATCH, Setup
from whatwhere.evaluation.detector.views import BORDER, LARGE, Example, framed, scaled, view
from whatwhere.training.hardware import Hardware

MOST_FOUND = 300
"""In one image."""
_RATE, _BACKBONE_RATE, _DECAY = 4e-3, 1e-3, 0.05
_CANDIDATES, _LEAST_SCORE = 600, 0.01
_CHUNK = 128
_SAME = 0.55  # From this IoU, two cells speak of one object.


def _rounds(pool: Sequence[Example], rng: np.random.Generator) -> Iterator[Example]:
    while True:
        yield from (pool[number] for number in rng.permutation(len(pool)))


def _merged(corners: Floats, quality: Floats, chances: Floats) -> Found:
    """One box for each group of cells that agree, averaged over them, with its two likeliest labels."""
    best = np.argsort(-quality, kind="stable")
    corners, quality, chances = corners[best], quality[best], chances[best]
    overlaps, free = iou(corners, corners), np.ones(len(corners), bool)
    leaders, votes = [], []
    for number in range(len(corners)):
        if free[number]:
            group = free & (overlaps[number] >= _SAME)
            group[number] = True
            free &= ~group
            leaders.append(number)
            votes.append(group * quality**2)
    weights = np.array(votes, np.float32).reshape(len(leaders), len(corners))
    weights /= weights.sum(1, keepdims=True)
    chances = weights @ chances
    labels = np.argsort(-chances, axis=1)[:, :2]
    scores = quality[leaders, None] * np.take_along_axis(chances, labels, 1)
    order = np.argsort(-scores.ravel(), kind="stable")[: min(MOST_FOUND, (scores >= _LEAST_SCORE).sum())]
    return Found((weights @ corners)[order // labels.shape[1]], labels.ravel()[order], scores.ravel()[order])


class Detector:
    def __init__(self, setup: Setup, hardware: Hardware, seed: int = 0) -> None:
        self.setup, self._hardware, self._seed = setup, hardware, seed
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            network = Network(len(setup.labels), len(setup.parts), setup.backbone)
        self.network = network.eval().to(hardware.device).to(memory_format=torch.channels_last)

    def _look(self, pixels: Sequence[np.ndarray]) -> Cells:
        with self._hardware.autocast():
            return self.network(torch.from_numpy(np.stack(pixels)).to(self._hardware.device))

    def learn(
        self, pools: Sequence[tuple[Sequence[Example], int]], steps: int, done: Callable[[float], object] = float
    ) -> None:
        """Each pool gives its number of images to every batch. `done` hears of the share of the steps that is taken."""
        network, setup = self.network, self.setup
        old = set(network.stages.parameters())
        new = [weight for weight in network.parameters() if weight.requires_grad and weight not in old]
        groups = [{"params": list(network.stages.parameters()), "lr": _BACKBONE_RATE}, {"params": new, "lr": _RATE}]
        optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / (0.05 * steps + 1), 1, 1.5 * (1 - step / steps))
        )
        rngs = [np.random.default_rng([self._seed, number]) for number in range(len(pools))]
        feeds = [(_rounds(pool, rng), count, rng) for (pool, count), rng in zip(pools, rngs, strict=True)]
        network.train().stem.eval()
        for step in range(steps):
            views = [
                view(example, setup.canvas, setup.far, setup.mirrored, rng)
                for feed, count, rng in feeds
                for example in itertools.islice(feed, count)
            ]
            loss(network, self._look([view.pixels for view in views]), views).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            done((step + 1) / steps)
        network.eval()

    def _passes(self, images: Sequence[Image.Image], side: int) -> Iterator[tuple[int, Cells, Floats]]:
        """Each image's number, its cells, and its width and height twice over. Images of a shape go together."""
        shapes = defaultdict(list)
        for number, image in enumerate(images):
            image = scaled(image, side)
            width, height = (math.ceil((length + 2 * BORDER) / COARSEST) * COARSEST for length in image.size)
            shapes[width, height].append((number, image))
        for canvas, members in shapes.items():
            for start in range(0, len(members), BATCH):
                batch = members[start : start + BATCH]
                cells = self._look([np.asarray(framed(image, canvas, (BORDER, BORDER))) for _, image in batch])
                for place, (number, image) in enumerate(batch):
                    own = Cells(*(part[place : place + 1] for part in cells))
                    yield number, own, np.array(image.size * 2, np.float32)

    def _voices(self, cells: Cells, size: Floats, scale: float) -> list[Floats]:
        """The box, the quality and the labels' chances that the best cells give."""
        quality = cells.quality.sigmoid()
        # Only the top of each bump is heard, or one large object would take all the places.
        quality = (quality * (quality >= 0.7 * F.max_pool2d(quality, 3, 1, 1))).flatten()
        quality, places = quality.topk(min(_CANDIDATES, int((quality >= _LEAST_SCORE).sum())))
        corners, logits = self.network.read(cells, *torch.unravel_index(places, cells.quality.shape))
        boxes, fit, chances = (part.cpu().numpy() for part in (corners, quality, logits.softmax(1)))
        boxes = (boxes - BORDER).clip(0, size)
        extent = (boxes[:, 2:] - boxes[:, :2]).max(1) / scale
        heard = (areas(boxes) > 0) & (
            extent > 0.75 * LARGE if scale < 1 else (extent < 1.5 * LARGE) | (self.setup.far == 1)
        )
        return [part[heard] for part in (boxes / size, fit, chances)]

    @torch.inference_mode()
    def find(self, images: Sequence[Image.Image]) -> list[Found]:
        found = []
        for start in range(0, len(images), _CHUNK):
            voices = defaultdict(list)
            for scale in sorted({1, self.setup.far}):
                for number, cells, size in self._passes(images[start : start + _CHUNK], round(scale * self.setup.side)):
                    voices[number].append(self._voices(cells, size, scale))
            found += [_merged(*map(np.concatenate, zip(*voices[n], strict=True))) for n in sorted(voices)]
        return found

    @staticmethod
    def _points(cells: Cells, corners: Tensor) -> Tensor:
        grid, allowed = within(corners, *cells.quality.shape[1:])
        logits = cells.parts.flatten(1, 2).mT + allowed[:, None]
        near = (grid - grid[logits.argmax(2)][:, :, None]).abs().amax(3) <= 2 * STRIDE
        return logits.where(near, -math.inf).softmax(2) @ grid

    @torch.inference_mode()
    def find_parts(self, images: Sequence[Image.Image], corners: Sequence[Floats]) -> list[Floats]:
        """For the given boxes of each image, objects x parts x (x, y): the middle of each part's highest peak."""
        found = {}
        for number, cells, size in self._passes(images, self.setup.side):
            boxes = torch.from_numpy(corners[number] * size + BORDER).to(self._hardware.device)
            found[number] = (self._points(cells, boxes).cpu().numpy() - BORDER) / size[:2]
        return [found[number] for number in range(len(images))]
