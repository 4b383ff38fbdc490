"""A digit classifier trained on real MNIST only, and the figures that it gives for pictures with boxes."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere import Scene
from whatwhere.data.multi_mnist import read_mnist, trim

_EPOCHS, _BATCH = 4, 128


def centred(digit: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A box's pixels as the judge sees them: scaled to a longer side of 20, in the middle of 28x28."""
    scale = 20 / max(digit.shape)
    width, height = (max(round(side * scale), 1) for side in digit.shape[::-1])
    canvas = Image.new("L", (28, 28))
    canvas.paste(
        Image.fromarray(digit).resize((width, height), Image.Resampling.BILINEAR), (14 - width // 2, 14 - height // 2)
    )
    return np.asarray(canvas)


def frechet(a: Tensor, b: Tensor) -> float:
    """The Fréchet distance between Gaussians fitted to two sets of features."""
    a, b = a.double(), b.double()
    first, second = a.T.cov(), b.T.cov()
    shared = torch.linalg.eigvals(first @ second).real.relu().sqrt().sum()
    return float((a.mean(0) - b.mean(0)).square().sum() + first.trace() + second.trace() - 2 * shared)


class Judge:
    """Trained on MNIST's training digits at first use, and kept in `path`."""

    def __init__(self, mnist: Path | None, path: Path) -> None:
        torch.manual_seed(0)
        self.network = nn.Sequential(
            *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(1600, 128), nn.ReLU(), nn.Dropout(0.3), nn.Linear(128, 10)),
        )
        if not path.exists():
            self._train(*read_mnist(mnist))
            save_file(self.network.state_dict(), path)
        self.network.load_state_dict(load_file(path))
        self.network.eval().requires_grad_(False)

    def _train(self, images: NDArray[np.uint8], labels: NDArray[np.uint8]) -> None:
        digits = torch.from_numpy(np.stack([centred(trim(image)) for image in images]))[:, None] / 255
        answers = torch.tensor(labels).long()
        batches = [batch for _ in range(_EPOCHS) for batch in torch.randperm(len(digits)).split(_BATCH)]
        optimizer = torch.optim.Adam(self.network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=len(batches))
        for batch in batches:
            optimizer.zero_grad()
            F.cross_entropy(self.network(digits[batch]), answers[batch]).backward()
            optimizer.step()
            schedule.step()

    def read(self, pictures: Iterable[tuple[Image.Image, Scene]]) -> tuple[float, Tensor, float]:
        """The share of digits read as their label, their 128 features, and the share of ink outside the boxes."""
        digits, labels, ink, stray = [], [], 0, 0
        for image, scene in pictures:
            pixels = np.asarray(image)
            outside = pixels.copy()
            for obj in scene.objects:
                x, y, width, height = np.rint(np.multiply(obj.box, image.size * 2)).astype(int)
                digits.append(centred(pixels[y : y + height, x : x + width]))
                labels.append(int(obj.label))
                outside[y : y + height, x : x + width] = 0
            ink, stray = ink + int(pixels.sum()), stray + int(outside.sum())
        inputs = torch.from_numpy(np.stack(digits))[:, None] / 255
        features = torch.cat([self.network[:-1](part) for part in inputs.split(500)])
        correct = self.network[-1](features).argmax(1) == torch.tensor(labels)
        return float(correct.float().mean()), features, stray / max(ink, 1)
