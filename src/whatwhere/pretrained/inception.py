"""timm's Inception-v3, rearranged to give the same numbers faster once it is frozen."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.pretrained.folding import fold


def _linear(layer: Any) -> nn.Conv2d:
    """One of timm's layers without its ReLU."""
    fold(layer.conv, layer.bn)
    return layer.conv


def _chain(layers: list[Any]) -> nn.Sequential:
    return nn.Sequential(*(part for layer in layers for part in (_linear(layer), nn.ReLU(inplace=True))))


class _Branch(nn.Module):
    """A chain of layers, whose last may be two side by side."""

    def __init__(self, layers: dict[str, Any]) -> None:
        super().__init__()
        forks = [name for name in layers if name[-2].isdigit() and name[-1] in "ab"]
        self.chain = _chain([layer for name, layer in layers.items() if name not in forks])
        self.forks = nn.ModuleList(_chain([layers[name]]) for name in forks)

    def forward(self, features: Tensor) -> list[Tensor]:
        features = self.chain(features)
        return [fork(features) for fork in self.forks] or [features]


class _AveragedBranch(nn.Module):
    """A 3x3 mean commutes with a 1x1 convolution that has no bias, and after it has 4 to 10 times fewer channels.

    There the mean is a depthwise convolution, which is faster than pooling and can add the bias.
    """

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.mix = _linear(layer)
        channels = self.mix.out_channels
        self.mean = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.mean.bias, self.mix.bias = self.mix.bias, None
        nn.init.constant_(self.mean.weight, 1 / 8)  # Exact in bf16, as a ninth is not.
        self.mix.weight.mul_(8 / 9)

    def forward(self, features: Tensor) -> list[Tensor]:
        return [self.mean(self.mix(features)).relu_()]


class _Mixed(nn.Module):
    """A block's layers are named for their branch and come in order: branch3x3_1, branch3x3_2a, branch3x3_2b."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        branches: dict[str, dict[str, nn.Module]] = {}
        for name, layer in block.named_children():
            branches.setdefault(name.partition("_")[0], {})[name] = layer
        pool = branches.pop("branch", None)
        self.branches = nn.ModuleList(_Branch(layers) for layers in branches.values())
        self.halves = pool is None
        if pool is not None:
            self.branches.append(_AveragedBranch(pool["branch_pool"]))

    def forward(self, features: Tensor) -> Tensor:
        outputs = [output for branch in self.branches for output in branch(features)]
        return torch.cat([*outputs, F.max_pool2d(features, 3, 2)] if self.halves else outputs, dim=1)


class Inception(nn.Module):
    """Takes over the layers of timm's `network`, and gives Mixed_6e and the pooled Mixed_7c."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        blocks = {name: _Mixed(block) for name, block in network.named_children() if name.startswith("Mixed")}
        self.early = nn.Sequential(
            _chain([network.Conv2d_1a_3x3, network.Conv2d_2a_3x3]),
            # ReLU commutes with the maximum, and has a quarter of the work after it.
            *(_linear(network.Conv2d_2b_3x3), nn.MaxPool2d(3, 2), nn.ReLU(inplace=True)),
            _chain([network.Conv2d_3b_1x1]),
            *(_linear(network.Conv2d_4a_3x3), nn.MaxPool2d(3, 2), nn.ReLU(inplace=True)),
            *(block for name, block in blocks.items() if name < "Mixed_7"),
        )
        self.late = nn.Sequential(*(block for name, block in blocks.items() if name > "Mixed_7"))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The last result is the input of the classifier, which here is the pooled map itself."""
        regions = self.early(images)
        whole = self.late(regions).mean((2, 3))
        return regions, whole, whole
