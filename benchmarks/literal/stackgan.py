"""The generator of StackGAN's Stage II."""

from typing import Self

import torch
from torch import nn

from benchmarks.literal.inputs import Fakes, Inputs
from benchmarks.literal.layers import (
    Augmentation,
    Residual,
    Slots,
    dense,
    g_block,
    k3,
    k4,
    rectifier,
    tile,
    to_image,
    up,
)


class Generator(nn.Module):
    """Stage I's weights are frozen. Unless `fixed`, it still follows the training mode, so its statistics drift."""

    def __init__(self, first: nn.Module, g: int, channels: int, labels: int, text: int, code: int, fixed: bool) -> None:
        super().__init__()
        self.g, self.code, self.fixed = g, code, fixed
        self.STAGE1_G = first.requires_grad_(False)
        self.ca_net, self.label = Augmentation(text, code), dense(code + labels, code)
        self.local1, self.local2 = up(16 * g + code, 8 * g), up(8 * g, 4 * g)
        self.encoder = nn.Sequential(
            k3(channels, 4 * g), rectifier(), *g_block(k4(4 * g, 8 * g)), *g_block(k4(8 * g, 16 * g))
        )
        self.hr_joint = g_block(k3(16 * g + 2 * code, 16 * g))
        self.residual = nn.Sequential(Residual(16 * g), Residual(16 * g))
        self.upsample1, self.upsample2 = up(16 * g, 8 * g), up(8 * g, 4 * g)
        self.upsample3, self.upsample4 = up(8 * g, 2 * g), up(2 * g, g)
        self.img = to_image(g, channels)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.STAGE1_G.train(mode and not self.fixed)
        return self

    def forward(self, inputs: Inputs, slots: Slots) -> Fakes:
        (sketch,) = self.STAGE1_G(inputs._replace(noise=inputs.stage1_noise), slots).images
        code, mu, log_variance = self.ca_net(inputs.sentences, inputs.noise)
        labels = slots.labels(self.label, code)
        layout = slots.paste((tile(label, 16) for label in labels), self.code, 16)
        joint = self.residual(self.hr_joint(torch.cat([self.encoder(sketch), tile(code, 16), layout], 1)))
        patches = (self.local2(self.local1(crop)) for crop in slots.crops(joint, labels, 16))
        objects = slots.paste(patches, 4 * self.g, 64)
        scene = self.upsample2(self.upsample1(joint))
        images = self.img(self.upsample4(self.upsample3(torch.cat([scene, objects], 1))))
        return Fakes([images], slots, mu.detach(), mu, log_variance)
