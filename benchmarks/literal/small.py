"""The 64x64 networks of all the systems. Stage II's discriminator is the same design, deeper."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.literal.inputs import Fakes, Inputs, Z
from benchmarks.literal.layers import Augmentation, Slots, d_block, dense, k3, k4, leaky, logit, tile, to_image, up


class Pathways(nn.Module):
    """G's object and global paths, up to `g` features at 64x64.

    Labels become `embedding` wide. Without one they stay one-hots, and `label` is built but never used, as in the
    authors' Multi-MNIST generator.
    """

    def __init__(self, g: int, labels: int, embedding: int | None = None, code: int = 0, gated: bool = False) -> None:
        super().__init__()
        self.g, self.raw, self.e = g, embedding is None, embedding or labels
        a, b, c = ((embedding or 128) // n for n in (2, 4, 8))
        encode = nn.Sequential(k3(self.e, a, 2), leaky(), *d_block(k3(a, b, 2)), *d_block(k3(b, c, 2)))
        self.bbox_net = nn.ModuleDict({"encode": encode})
        self.fc = dense(Z + code + 4 * c, 16 * g * 16, gated)
        self.label = dense(code + labels, self.e)
        self.local1, self.local2 = up(self.e, 8 * g, gated), up(8 * g, 4 * g, gated)
        self.upsample1, self.upsample2 = up(16 * g, 8 * g, gated), up(8 * g, 4 * g, gated)
        self.upsample3, self.upsample4 = up(8 * g, 2 * g, gated), up(2 * g, g, gated)

    def features(self, vectors: list[Tensor], slots: Slots, code: Tensor | None = None) -> Tensor:
        """`vectors` come before the layout code in the stem's input."""
        labels = slots.labels(None if self.raw else self.label, code)
        objects = slots.paste((self.local2(self.local1(tile(label, 4))) for label in labels), 4 * self.g, 16)
        layout = self.bbox_net["encode"](slots.paste((tile(label, 16) for label in labels), self.e, 16))
        stem = self.fc(torch.cat([*vectors, layout.flatten(1)], 1)).unflatten(1, (-1, 4, 4))
        scene = self.upsample2(self.upsample1(stem))
        return self.upsample4(self.upsample3(torch.cat([scene, objects], 1)))


class Generator(Pathways):
    """Multi-MNIST and CLEVR, or with `text` StackGAN's Stage I."""

    def __init__(self, g: int, channels: int, labels: int, embedding: int | None, text: int = 0) -> None:
        super().__init__(g, labels, embedding, code=embedding if text else 0)
        self.ca_net = Augmentation(text, embedding) if text else None
        self.img = to_image(g, channels)

    def forward(self, inputs: Inputs, slots: Slots) -> Fakes:
        if self.ca_net is None:
            return Fakes([self.img(self.features([inputs.z], slots))], slots, inputs.one_hots.sum(1))
        code, mu, log_variance = self.ca_net(inputs.sentences, inputs.noise)
        return Fakes([self.img(self.features([inputs.z, code], slots, code))], slots, mu.detach(), mu, log_variance)


class Trunk(nn.Module):
    """D's object and global paths, down to 8 `d` features at 4x4, for images of `size` 64 or 256."""

    def __init__(self, d: int, channels: int, labels: int, size: int = 64) -> None:
        super().__init__()
        self.d, self.patch = d, 16 if size == 64 else 32
        self.local = d_block(k4(channels + labels, 2 * d, 1))
        if size == 64:
            rest = [k4(4 * d, 4 * d), k4(4 * d, 8 * d)]
        else:
            self.local.extend(d_block(k4(2 * d, 2 * d, 1)))
            rest = [k4(2 * d, 4 * d), k4(6 * d, 8 * d), k4(8 * d, 16 * d), k4(16 * d, 32 * d)]
            rest += [k3(32 * d, 16 * d), k3(16 * d, 8 * d)]
        self.conv1, self.numbers = k4(channels, d), range(2, 3 + len(rest))
        for n, convolution in zip(self.numbers, [k4(d, 2 * d), *rest], strict=True):
            self.add_module(f"conv{n}", convolution)
            self.add_module(f"bn{n}", nn.BatchNorm2d(convolution.out_channels))

    def forward(self, images: Tensor, slots: Slots) -> Tensor:
        crops = slots.crops(images, slots.labels(), self.patch)
        objects = slots.paste(map(self.local, crops), 2 * self.d, self.patch)
        x = F.leaky_relu_(self.conv1(images), 0.2)
        for n in self.numbers:
            if x.shape[2] == self.patch:
                x = torch.cat([x, objects], 1)
            x = F.leaky_relu_(getattr(self, f"bn{n}")(getattr(self, f"conv{n}")(x)), 0.2)
        return x


class Discriminator(Trunk):
    """Calling it gives features, which the heads turn into logits. Only Stage II has the unconditional head."""

    def __init__(self, d: int, channels: int, labels: int, condition: int, size: int = 64) -> None:
        super().__init__(d, channels, labels, size)
        joint = nn.Sequential(*d_block(k3(8 * d + condition, 8 * d)), logit(8 * d))
        self.get_cond_logits = nn.ModuleDict({"outlogits": joint})
        self.two_heads = size > 64
        if self.two_heads:
            self.get_uncond_logits = nn.ModuleDict({"outlogits": nn.Sequential(logit(8 * d))})

    def conditional(self, features: Tensor, condition: Tensor) -> Tensor:
        return self.get_cond_logits["outlogits"](torch.cat([features, tile(condition, 4)], 1)).flatten()

    def unconditional(self, features: Tensor) -> Tensor:
        return self.get_uncond_logits["outlogits"](features).flatten()
