"""The Multi-MNIST generator of Hinz et al. 2019, written the plain way: the yardstick for speed."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def up(inputs: int, outputs: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(nn.Upsample(scale_factor=2), convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def down(inputs: int, outputs: int, norm: bool = True) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs) if norm else nn.Identity(), nn.LeakyReLU(0.2))


def paste(features: Tensor, boxes: Tensor) -> Tensor:
    corner, extent = boxes.chunk(2, dim=1)
    theta = torch.cat([(1 / extent).diag_embed(), ((1 - 2 * corner - extent) / extent)[:, :, None]], dim=2)
    return F.grid_sample(features, F.affine_grid(theta, features.shape, align_corners=False), align_corners=False)


class LiteralGenerator(nn.Module):
    """Each of the three slots goes through the object pathway by itself."""

    def __init__(self) -> None:
        super().__init__()
        self.object = nn.Sequential(up(10, 512), up(512, 256))
        self.layout = nn.Sequential(down(10, 64, norm=False), down(64, 32), down(32, 16), nn.Flatten())
        self.stem = nn.Sequential(nn.Linear(164, 1024 * 16, bias=False), nn.BatchNorm1d(1024 * 16), nn.ReLU())
        self.scene = nn.Sequential(nn.Unflatten(1, (1024, 4, 4)), up(1024, 512), up(512, 256))
        self.joint = nn.Sequential(up(512, 128), up(128, 64), nn.Conv2d(64, 1, 3, padding=1, bias=False), nn.Tanh())

    def forward(self, noise: Tensor, one_hots: Tensor, boxes: Tensor) -> Tensor:
        slots = list(zip(one_hots[..., None, None].unbind(1), boxes.unbind(1), strict=True))
        objects = sum(paste(self.object(label.repeat(1, 1, 4, 4)), box) for label, box in slots)
        layout = sum(paste(label.repeat(1, 1, 16, 16), box) for label, box in slots)
        scene = self.scene(self.stem(torch.cat([noise, self.layout(layout)], dim=1)))
        return self.joint(torch.cat([scene, objects], dim=1))
