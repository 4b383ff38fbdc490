"""AttnGAN's generator and its three discriminators."""

import torch
from torch import Tensor, nn

from benchmarks.literal.inputs import Fakes, Inputs
from benchmarks.literal.layers import Augmentation, Residual, Slots, d_block, k3, k4, leaky, logit, tile, to_image, up
from benchmarks.literal.small import Pathways, Trunk


class Refinement(nn.Module):
    """Attends to the words, and doubles the resolution."""

    def __init__(self, g: int, text: int) -> None:
        super().__init__()
        self.att = nn.ModuleDict({"conv_context": nn.Conv2d(text, g, 1, bias=False)})
        self.residual = nn.Sequential(*(Residual(2 * g, gated=True) for _ in range(3)))
        self.upsample = up(2 * g, g, gated=True)

    def forward(self, features: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        keys = self.att["conv_context"](words.mT.contiguous()[..., None])[..., 0]
        scores = features.flatten(2).mT @ keys
        weights = scores.masked_fill_(~mask[:, None].to(scores.device), -torch.inf).softmax(2)
        attended = (keys @ weights.mT).view_as(features)
        return self.upsample(self.residual(torch.cat([features, attended], 1)))


class Generator(nn.Module):
    def __init__(self, g: int, channels: int, labels: int, text: int, code: int) -> None:
        super().__init__()
        self.ca_net = Augmentation(text, code, gated=True)
        self.h_net1 = Pathways(g, labels, code, code, gated=True)
        self.h_net2, self.h_net3 = Refinement(g, text), Refinement(g, text)
        self.img_net1, self.img_net2, self.img_net3 = (nn.ModuleDict({"img": to_image(g, channels)}) for _ in range(3))

    def forward(self, inputs: Inputs, slots: Slots) -> Fakes:
        code, mu, log_variance = self.ca_net(inputs.sentences, inputs.noise)
        small = self.h_net1.features([code, inputs.z], slots, code)
        medium = self.h_net2(small, inputs.words, inputs.mask)
        large = self.h_net3(medium, inputs.words, inputs.mask)
        images = [self.img_net1["img"](small), self.img_net2["img"](medium), self.img_net3["img"](large)]
        return Fakes(images, slots, inputs.sentences, mu, log_variance)


class Heads(nn.Module):
    """Both give logits: the authors' closing sigmoid is applied in the loss."""

    two_heads = True

    def add_heads(self, d: int, text: int) -> None:
        self.UNCOND_DNET = nn.ModuleDict({"outlogits": nn.Sequential(logit(8 * d))})
        joint = d_block(k3(8 * d + text, 8 * d))
        self.COND_DNET = nn.ModuleDict({"jointConv": joint, "outlogits": nn.Sequential(logit(8 * d))})

    def conditional(self, features: Tensor, condition: Tensor) -> Tensor:
        joint = self.COND_DNET["jointConv"](torch.cat([features, tile(condition, 4)], 1))
        return self.COND_DNET["outlogits"](joint).flatten()

    def unconditional(self, features: Tensor) -> Tensor:
        return self.UNCOND_DNET["outlogits"](features).flatten()


class SmallDiscriminator(Trunk, Heads):
    def __init__(self, d: int, channels: int, labels: int, text: int) -> None:
        super().__init__(d, channels, labels)
        self.add_heads(d, text)


class LargeDiscriminator(Heads):
    """For images of `size` 128 or 256. It has no object path."""

    def __init__(self, d: int, channels: int, text: int, size: int) -> None:
        super().__init__()
        halvings = [layer for n in (d, 2 * d, 4 * d) for layer in d_block(k4(n, 2 * n))]
        self.img_code_s16 = nn.Sequential(k4(channels, d), leaky(), *halvings)
        self.img_code_s32 = d_block(k4(8 * d, 16 * d))
        if size == 128:
            self.img_code_s32_1 = d_block(k3(16 * d, 8 * d))
        else:
            self.img_code_s64 = d_block(k4(16 * d, 32 * d))
            self.img_code_s64_1, self.img_code_s64_2 = d_block(k3(32 * d, 16 * d)), d_block(k3(16 * d, 8 * d))
        self.stages = [name for name, _ in self.named_children()]
        self.add_heads(d, text)

    def forward(self, images: Tensor, slots: Slots) -> Tensor:
        for name in self.stages:
            images = getattr(self, name)(images)
        return images
