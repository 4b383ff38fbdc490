"""A keypoint regressor trained on real birds only: heat maps from a pretrained ResNet-18, on the crop of a box."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.bird_data import Bird, boxes_of, poses_of
from benchmarks.poses import Poses, into_boxes, out_of_boxes
from whatwhere.data.keypoints import mirror_order
from whatwhere.hardware import Hardware
from whatwhere.pretrained.hub import WEIGHTS, need

_TRUNK = "timm/resnet18.a1_in1k"
_SIDE, _CELLS, _WIDTH = 112, 28, 64
_EPOCHS, _BATCH = 5, 32
_SIGMA = 1 / _CELLS


def _crops(images: Iterable[Image.Image], boxes: NDArray[np.float32]) -> Tensor:
    """Each box, squashed to a square: images x height x width x 3."""
    corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]).clip(0, 1)
    cut = [
        image.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC, tuple(box * (image.size * 2)))
        for image, box in zip(images, corners, strict=True)
    ]
    return torch.from_numpy(np.stack(cut))


def _cells() -> Tensor:
    """The x and y of the middle of each cell of a flattened heat map."""
    steps = (torch.arange(_CELLS) + 0.5) / _CELLS
    return torch.cartesian_prod(steps, steps).flip(1)


def _bumps(points: Tensor, sigma: float) -> Tensor:
    """A Gaussian over the cells around each point, which sums to 1."""
    return (-(points[..., None, :] - _cells()).square().sum(-1) / (2 * sigma**2)).softmax(-1)


class _HeatMaps(nn.Module):
    """The trunk's four stages, summed from the coarsest to the finest. Gives images x parts x cells."""

    def __init__(self, parts: int) -> None:
        super().__init__()
        self.trunk = timm.create_model("resnet18", features_only=True, out_indices=(1, 2, 3, 4))
        self.sides = nn.ModuleList(nn.Conv2d(channels, _WIDTH, 1) for channels in self.trunk.feature_info.channels())
        self.mixers = nn.ModuleList(
            nn.Sequential(nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1), nn.BatchNorm2d(_WIDTH), nn.ReLU())
            for _ in self.sides
        )
        self.head = nn.Conv2d(_WIDTH, parts, 1)

    def forward(self, crops: Tensor) -> Tensor:
        mean, std = (255 * torch.tensor(self.trunk.pretrained_cfg[key]) for key in ("mean", "std"))
        stages, merged = self.trunk(((crops - mean) / std).permute(0, 3, 1, 2)), None
        for stage, side, mixer in zip(stages[::-1], self.sides[::-1], self.mixers, strict=True):
            coarser = 0 if merged is None else F.interpolate(merged, stage.shape[2:], mode="bilinear")
            merged = mixer(side(stage) + coarser)
        return self.head(merged).flatten(2).float()


class PartJudge:
    """Trained at first use, and kept in `folder` under a name that follows from the training images."""

    def __init__(self, training: Sequence[Bird], folder: Path) -> None:
        torch.manual_seed(0)
        self.network = _HeatMaps(len(training[0].parts)).to(memory_format=torch.channels_last)
        key = hashlib.sha256(repr(sorted(bird.sample.digest for bird in training)).encode()).hexdigest()
        path = folder / f"whatwhere-part-judge-{key[:16]}.safetensors"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            self._train(training)
            save_file({name: value.contiguous() for name, value in self.network.state_dict().items()}, path)
        self.network.load_state_dict(load_file(path))
        self.network.eval().requires_grad_(False)

    def _train(self, birds: Sequence[Bird]) -> None:
        trunk, hardware, boxes = self.network.trunk, Hardware.choose("cpu"), boxes_of(birds)
        pretrained = load_file(need(_TRUNK, WEIGHTS))
        trunk.load_state_dict({name: pretrained[name] for name in trunk.state_dict()})
        for early in (trunk.conv1, trunk.bn1, trunk.layer1):
            early.requires_grad_(False).eval()
        crops = _crops((bird.image for bird in birds), boxes)
        poses, mirrored = torch.from_numpy(into_boxes(poses_of(birds), boxes)), mirror_order(birds[0].parts)
        batches = [batch for _ in range(_EPOCHS) for batch in torch.randperm(len(birds)).split(_BATCH)]
        optimizer = torch.optim.AdamW(self.network.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=len(batches), pct_start=0.1)
        for batch in batches:
            pixels, points, flip = crops[batch], poses[batch], torch.rand(len(batch)) < 0.5
            pixels[flip], points[flip] = pixels[flip].flip(2), points[flip][:, mirrored]
            points[flip, :, 0] = 1 - points[flip, :, 0]
            visible = ~points[:, :, 0].isnan()
            with hardware.autocast():
                maps = self.network(pixels)
            optimizer.zero_grad()
            F.cross_entropy(maps[visible], _bumps(points[visible], _SIGMA)).backward()
            optimizer.step()
            schedule.step()

    def find(self, images: Iterable[Image.Image], boxes: NDArray[np.float32]) -> Poses:
        """Every part of the bird in each box: the centre of mass of its heat map around the peak."""
        maps, cells = torch.cat([self.network(part) for part in _crops(images, boxes).split(_BATCH)]), _cells()
        weights = maps.softmax(-1) * _bumps(cells[maps.argmax(-1)], 2 * _SIGMA)
        return out_of_boxes((F.normalize(weights, p=1, dim=-1) @ cells).numpy(), boxes)
