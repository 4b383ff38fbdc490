"""Each system's networks put together, with its losses and its training step."""

from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.literal import attngan, damsm, small, stackgan
from benchmarks.literal.inputs import PRESETS, Fakes, Inputs, example_inputs
from benchmarks.literal.layers import Slots

DAMSM_WEIGHT = 50
DECAY = 0.999


class Losses(NamedTuple):
    discriminators: list[Tensor]
    generator: Tensor


def initialise(network: nn.Module, orthogonal: bool) -> None:
    """The biases of the logit convolutions keep PyTorch's default."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            if orthogonal:
                nn.init.orthogonal_(module.weight)
            else:
                nn.init.normal_(module.weight, 0, 0.02)
        elif isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            nn.init.normal_(module.weight, 1, 0.02)
        if isinstance(module, nn.Linear | nn.BatchNorm1d | nn.BatchNorm2d) and module.bias is not None:
            nn.init.zeros_(module.bias)


class System(nn.Module):
    """One of `PRESETS`. `width` scales the base channel counts; `channels` and `labels` default to the paper's.

    By default every slot, empty or not, goes through the object paths by itself, as in the authors' code. With `fixed`:

    - a batch's real objects go through them together, image by image;
    - wrong pairs whose label sum is in fact the true one are left out of their mean;
    - Stage II keeps Stage I in eval mode;
    - AttnGAN's losses take logits, not probabilities.

    Either way Stage II has one set of boxes and AttnGAN masks each sample's own padding. The authors' code does
    neither, but the cost is the same. Their weights need `align_corners`.

    `image_encoder` replaces AttnGAN's: it maps images to regions [B, 256, ...] and vectors [B, 256], and gets frozen.
    """

    def __init__(
        self,
        preset: str,
        width: float = 1.0,
        fixed: bool = False,
        align_corners: bool = False,
        channels: int | None = None,
        labels: int | None = None,
        image_encoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.sizes = sizes = PRESETS[preset]
        self.fixed, self.align_corners, self.attentive = fixed, align_corners, preset == "op-attngan"
        channels, labels = channels or sizes.channels, labels or sum(sizes.attributes)
        g, d, first_g = (max(round(n * width), 1) for n in (sizes.g, sizes.d, PRESETS["op-stackgan-1"].g))
        text, code = sizes.text, sizes.code

        self.image_encoder = None
        if self.attentive:
            self.generator = attngan.Generator(g, channels, labels, text, code)
            discriminators = [attngan.SmallDiscriminator(d, channels, labels, text)]
            discriminators += [attngan.LargeDiscriminator(d, channels, text, size) for size in (128, 256)]
            self.image_encoder = damsm.ImageEncoder(text) if image_encoder is None else image_encoder
            self.image_encoder.requires_grad_(False).eval()
        else:
            if preset == "op-stackgan-2":
                first = small.Generator(first_g, channels, labels, code, text)
                self.generator = stackgan.Generator(first, g, channels, labels, text, code, fixed)
            else:
                embedding = {"op-mnist": None, "op-clevr": 16}.get(preset, code)
                self.generator = small.Generator(g, channels, labels, embedding, text)
            discriminators = [small.Discriminator(d, channels, labels, code or labels, sizes.size)]
        self.discriminators = nn.ModuleList(discriminators)
        for network in (self.generator, self.discriminators):
            initialise(network, orthogonal=self.attentive)
        self.average: dict[str, Tensor] = {}
        """AttnGAN's moving average of G's parameters, which starts from their values at the first step."""

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.image_encoder is not None:
            self.image_encoder.eval()
        return self

    @cached_property
    def optimizers(self) -> list[torch.optim.Adam]:
        """One for each discriminator, then G's."""
        return [
            torch.optim.Adam([p for p in network.parameters() if p.requires_grad], 2e-4, (0.5, 0.999))
            for network in (*self.discriminators, self.generator)
        ]

    def generate(self, inputs: Inputs) -> Fakes:
        return self.generator(inputs, Slots(inputs.one_hots, inputs.boxes, self.fixed, self.align_corners))

    def _bce(self, logits: Tensor, target: float, reduction: str = "mean") -> Tensor:
        targets = torch.full_like(logits, target)
        if self.attentive and not self.fixed:
            return F.binary_cross_entropy(logits.sigmoid(), targets, reduction=reduction)
        return F.binary_cross_entropy_with_logits(logits, targets, reduction=reduction)

    def _wrong_loss(self, network: nn.Module, features: Tensor, condition: Tensor) -> Tensor:
        logits = network.conditional(features[:-1], condition[1:])
        if self.sizes.text or not self.fixed:
            return self._bce(logits, 0)
        wrong = (condition[:-1] != condition[1:]).any(1)
        return (self._bce(logits, 0, "none") * wrong).sum() / wrong.sum().clamp(min=1)

    def discriminator_loss(self, index: int, inputs: Inputs, fakes: Fakes) -> Tensor:
        network, condition = self.discriminators[index], fakes.condition
        reals, generated = inputs.images, fakes.images[index].detach()
        if reals.shape != generated.shape:
            reals = F.interpolate(reals, generated.shape[2:], mode="bilinear", antialias=True)
        real_features, fake_features = network(reals, fakes.slots), network(generated, fakes.slots)
        real = self._bce(network.conditional(real_features, condition), 1)
        if self.attentive:  # The order matters only to the head's running statistics.
            fake = self._bce(network.conditional(fake_features, condition), 0)
            wrong = self._wrong_loss(network, real_features, condition)
        else:
            wrong = self._wrong_loss(network, real_features, condition)
            fake = self._bce(network.conditional(fake_features, condition), 0)
        if not network.two_heads:
            return real + (fake + wrong) / 2
        real = real + self._bce(network.unconditional(real_features), 1)
        fake = fake + self._bce(network.unconditional(fake_features), 0)
        return real / 2 + (fake + wrong) / 3

    def discriminator_losses(self, inputs: Inputs, fakes: Fakes) -> list[Tensor]:
        return [self.discriminator_loss(index, inputs, fakes) for index in range(len(self.discriminators))]

    def generator_loss(self, inputs: Inputs, fakes: Fakes) -> Tensor:
        """The whole of it: adversarial, DAMSM and KL."""
        terms = []
        for network, images in zip(self.discriminators, fakes.images, strict=True):
            features = network(images, fakes.slots)
            terms.append(self._bce(network.conditional(features, fakes.condition), 1))
            if network.two_heads:
                terms.append(self._bce(network.unconditional(features), 1))
        if self.attentive:
            regions, vectors = self.image_encoder(fakes.images[-1])
            terms.append(DAMSM_WEIGHT * damsm.word_loss(regions, inputs.words, inputs.mask))
            terms.append(DAMSM_WEIGHT * damsm.sentence_loss(vectors, inputs.sentences))
        if fakes.mu is not None:
            kl = (fakes.mu.square() + fakes.log_variance.exp() - fakes.log_variance - 1).mean() / 2
            terms.append(self.sizes.kl_weight * kl)
        return sum(terms[1:], terms[0])

    def step(self, inputs: Inputs) -> Losses:
        """Generates once, steps each D, then steps G against the updated Ds."""

        def descend(optimizer: torch.optim.Adam, loss: Tensor) -> Tensor:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return loss.detach()

        if self.attentive and not self.average:
            self.average = {name: p.detach().clone() for name, p in self.generator.named_parameters()}
        fakes = self.generate(inputs)
        *for_ds, for_g = self.optimizers
        d_losses = [descend(each, self.discriminator_loss(n, inputs, fakes)) for n, each in enumerate(for_ds)]
        g_loss = descend(for_g, self.generator_loss(inputs, fakes))
        if self.attentive:
            for name, parameter in self.generator.named_parameters():
                self.average[name].mul_(DECAY).add_(parameter.detach(), alpha=1 - DECAY)
        return Losses(d_losses, g_loss)


def step_flops(preset: str, batch: int) -> int:
    """The operations in the convolutions and matrix products of one full-size step; a multiply-add counts as two."""
    with torch.device("meta"):
        system = System(preset)
    inputs = example_inputs(preset, batch)
    with FlopCounterMode(display=False) as counter:
        system.step(inputs.to("meta")._replace(mask=inputs.mask))  # The word loss reads the captions' lengths.
    return counter.get_total_flops()
