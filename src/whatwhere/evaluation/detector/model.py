"""Training the detector, and asking it."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from PIL import Image

from whatwhere.evaluation.boxes import Floats, Found
from whatwhere.evaluation.detector.finding import Candidates, agreed, peaks, voices
from whatwhere.evaluation.detector.losses import loss
from whatwhere.evaluation.detector.network import COARSEST, Cells, Network
from whatwhere.evaluation.detector.setup import BATCH, Setup
from whatwhere.evaluation.detector.views import BORDER, Angle, Augmenter, Example, View, framed, scaled
from whatwhere.hardware import Hardware

_RATE, _BACKBONE_RATE, _DECAY = 4e-3, 3e-3, 0.05
_DROPOUT, _DOUBT = 0.25, 2  # With few objects.
_FLIPS = ((False, False), (True, False))
_CHUNK = 64


def _views(camera: Augmenter, pool: Sequence[Example], seed: Sequence[int]) -> Iterator[View]:
    rng = np.random.default_rng(seed)
    while True:
        yield from (camera.view(pool, pool[number], rng) for number in rng.permutation(len(pool)).tolist())


class Detector:
    def __init__(self, setup: Setup, hardware: Hardware, seed: int = 0) -> None:
        self.setup, self._hardware, self._seed = setup, hardware, seed
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            network = Network(
                len(setup.labels), len(setup.parts), setup.backbone, _DROPOUT * setup.scarcity, setup.far < 1
            )
        self._rng = torch.Generator().manual_seed(seed)
        self.network = network.eval().to(hardware.device).to(memory_format=torch.channels_last)

    def _look(self, pixels: Sequence[np.ndarray], angles: Sequence[Angle]) -> Cells:
        inputs = (torch.from_numpy(np.array(part)).to(self._hardware.device) for part in (pixels, angles))
        with self._hardware.autocast():
            return self.network(*inputs, self._rng)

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
        camera = Augmenter(setup.canvas, setup.far, setup.mirrored, setup.scarcity)
        feeds = [(_views(camera, pool, [self._seed, number]), count) for number, (pool, count) in enumerate(pools)]
        network.train().stem.eval()
        for step in range(steps):
            views = [view for feed, count in feeds for view in itertools.islice(feed, count)]
            pixels, truths, angles = zip(*views, strict=True)
            loss(network, self._look(pixels, angles), truths, label_weight=2 - setup.scarcity).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            done((step + 1) / steps)
        network.eval()

    def _passes(self, images: Sequence[Image.Image], angle: Angle) -> Iterator[tuple[int, Cells, Floats]]:
        """Each image's number, its cells, and where its top left and bottom right went. Like shapes go together."""
        shapes = defaultdict(list)
        for number, image in enumerate(images):
            image = scaled(image, round(self.setup.side * (self.setup.far if angle.afar else 1)))
            width, height = (math.ceil((length + 2 * BORDER) / COARSEST) * COARSEST for length in image.size)
            ends = np.array([(0, 0), image.size], np.float32) + BORDER
            pixels, ends = angle.flipped(framed(image, (width, height), (BORDER, BORDER)), ends)
            shapes[width, height].append((number, pixels, ends.astype(np.float32)))
        for members in shapes.values():
            for start in range(0, len(members), BATCH):
                numbers, batch, places = zip(*members[start : start + BATCH], strict=True)
                cells = self._look(batch, [angle] * len(batch))
                for row, (number, ends) in enumerate(zip(numbers, places, strict=True)):
                    yield number, Cells(*(part[row : row + 1] for part in cells)), ends

    def _hear(self, images: Sequence[Image.Image], angle: Angle) -> list[Candidates]:
        """With boxes in fractions of the upright images."""
        heard = {}
        for number, cells, (start, end) in self._passes(images, angle):
            found = voices(self.network, cells, 1 + _DOUBT * self.setup.scarcity)
            corners = np.sort((found.corners.reshape(-1, 2, 2) - start) / (end - start), axis=1)
            heard[number] = found._replace(corners=corners.reshape(-1, 4).clip(0, 1))
        return [heard[number] for number in range(len(images))]

    @torch.inference_mode()
    def find(self, images: Sequence[Image.Image]) -> list[Found]:
        found, distances = list[Found](), sorted({False, self.setup.far < 1})
        for start in range(0, len(images), _CHUNK):
            chunk = images[start : start + _CHUNK]
            looks = [
                zip(*(self._hear(chunk, Angle(*flip, afar)) for afar in distances), strict=True) for flip in _FLIPS
            ]
            found += map(agreed, zip(*looks, strict=True))
        return found

    @torch.inference_mode()
    def find_parts(self, images: Sequence[Image.Image], corners: Sequence[Floats]) -> list[Floats]:
        """For the given boxes of each image, objects x parts x (x, y)."""
        found = {}
        for number, cells, (start, end) in self._passes(images, Angle()):
            boxes = torch.from_numpy((start + corners[number].reshape(-1, 2, 2) * (end - start)).reshape(-1, 4))
            found[number] = (peaks(cells, boxes.to(self._hardware.device)).cpu().numpy() - start) / (end - start)
        return [found[number] for number in range(len(images))]
