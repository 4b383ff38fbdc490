"""The generators: the 64x64 first stage that all five systems share, and the two ways of refining it."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from whatwhere.models.family import Pathway
from whatwhere.models.op.objects import GRID, LabelPathway, Objects
from whatwhere.nn.blocks import Block, Residual, before, convs, glu, leaky, linear, relu, ups
from whatwhere.nn.layers import Dense, OutputConv, join, tile
from whatwhere.text.encoder import Text

if TYPE_CHECKING:
    from whatwhere.models.op.config import AttnGanConfig, Conditioning, OpConfig, StageTwoConfig

Z = 100
"""The size of the noise vector."""


class Augmented(NamedTuple):
    sample: Tensor
    mean: Tensor
    kl: Tensor
    for_labels: Tensor
    """What the objects' labels are built from."""


class Augmentation(nn.Module):
    """Conditioning augmentation (Zhang et al., 2017): a caption gives a Gaussian, and the networks get a sample."""

    def __init__(self, given: Conditioning) -> None:
        super().__init__()
        self.given, self.activation = given, glu if given.attngan else relu
        self.dense = Dense(given.text, before(self.activation, 2 * given.code), bias=True)

    def forward(self, sentence: Tensor, noise: Tensor) -> Augmented:
        mean, log_variance = self.activation(self.dense(sentence).to(noise.dtype)).chunk(2, dim=1)
        kl = -0.5 * (1 + log_variance - mean.square() - log_variance.exp()).mean()
        sample = mean + (0.5 * log_variance).exp() * noise
        return Augmented(sample, mean, kl, sample if self.given.labels_from == "sample" else sentence)


class Drawn(NamedTuple):
    images: list[Tensor]
    """One for each discriminator, from small to large."""
    text: Augmented | None


class Stages(nn.Module, ABC):
    """A whole image generator."""

    config: OpConfig
    noise_size: int

    def configs(self) -> list[OpConfig]:
        """Those of all its stages."""
        return [self.config]

    def learned(self) -> list[nn.Parameter]:
        """The weights that its own game trains."""
        return list(self.parameters())

    @abstractmethod
    def forward(self, objects: Objects, text: Text | None, noise: Tensor, off: Pathway | None = None) -> Drawn:
        """With `off`, that pathway's features are zeros where the two are joined."""


def _merge(scene: Tensor, things: Tensor | None, off: Pathway | None) -> Tensor:
    if things is None:
        return scene
    return join(scene * 0 if off == "global" else scene, things * 0 if off == "object" else things)


class FirstStage(Stages):
    def __init__(self, config: OpConfig, one_hot: int, channels: int) -> None:
        super().__init__()
        self.config = config
        activation, base = glu if config.gated else relu, config.scaled(config.features)
        given = config.conditioning()
        code = given.code if given else 0
        self.features_size, self.noise_size = base, Z + code
        self.augment = Augmentation(given) if given else None
        self.label = config.label_embedding(one_hot)
        label = 0 if self.label is None else self.label.size
        widths = config.layout_widths
        self.layout = convs(leaky, label, *widths, stride=2, first_norm=config.first_norm) if config.layout else None
        self.objects = LabelPathway(label, 4 * base, activation) if config.generator_objects else None
        inputs = Z + code + 4 * widths[-1] * config.layout
        self.stem = Block(Dense(inputs, before(activation, 16 * base * 16)), activation)
        self.scene = ups(activation, 16 * base, 8 * base, 4 * base)
        self.joint = ups(activation, 4 * base * (1 + config.generator_objects), 2 * base, base)
        self.output = OutputConv(base, channels)

    def features(
        self, objects: Objects, text: Text | None, noise: Tensor, off: Pathway | None
    ) -> tuple[Tensor, Augmented | None]:
        """The 64x64 map from which the picture is read."""
        inputs, augmented = [noise[:, :Z]], None
        if self.augment is not None and text is not None:
            augmented = self.augment(text.sentence, noise[:, Z : self.noise_size])
            inputs.insert(0 if self.augment.given.attngan else 1, augmented.sample)
        things = None
        if self.label is not None:
            labels = self.label(objects, augmented.for_labels if augmented else None)
            if self.layout is not None:
                inputs.append(self.layout(objects.spread(labels.each(labels.rows))).flatten(1))
            if self.objects is not None:
                things = self.objects(labels, objects) if objects else objects.blank(4 * self.features_size, GRID)
        stem = self.stem(torch.cat(inputs, dim=1)).unflatten(1, (-1, 4, 4))
        scene = self.scene(stem.contiguous(memory_format=torch.channels_last))
        return self.joint(_merge(scene, things, off)), augmented

    def forward(self, objects: Objects, text: Text | None, noise: Tensor, off: Pathway | None = None) -> Drawn:
        features, augmented = self.features(objects, text, noise, off)
        return Drawn([self.output(features).tanh()], augmented)


class SecondStage(Stages):
    """StackGAN's Stage II: it encodes the picture of a frozen first stage, and draws it again at 256x256."""

    config: StageTwoConfig

    def __init__(self, config: StageTwoConfig, one_hot: int, channels: int) -> None:
        super().__init__()
        self.config, base = config, config.scaled(config.features / 2)
        self.first = FirstStage(config.first(), one_hot, channels)
        self.noise_size = self.first.noise_size + config.code_size
        self.augment = Augmentation(config.conditioning())
        self.label = config.label_embedding(one_hot)
        label = 0 if self.label is None else self.label.size
        self.encoder = convs(relu, channels, 4 * base, first_norm=config.first_norm)
        self.encoder += convs(relu, 4 * base, 8 * base, 16 * base, kernel=4, stride=2)
        self.fuse = convs(relu, 16 * base + config.code_size + label * config.layout, 16 * base)
        self.residuals = nn.Sequential(*(Residual(16 * base, relu, relu) for _ in range(config.residual_blocks)))
        cropped = 16 * base + label * config.label_crops
        self.objects = ups(relu, cropped, 8 * base, 4 * base) if config.generator_objects else None
        self.scene = ups(relu, 16 * base, 8 * base, 4 * base)
        self.joint = ups(relu, 4 * base * (1 + config.generator_objects), 2 * base, base)
        self.output = OutputConv(base, channels)

    def configs(self) -> list[OpConfig]:
        return [self.first.config, self.config]

    def learned(self) -> list[nn.Parameter]:
        return [weight for name, weight in self.named_parameters() if not name.startswith("first.")]

    def train(self, mode: bool = True) -> SecondStage:
        """The first stage stays in evaluation mode, or its batch-norm statistics would drift."""
        super().train(mode)
        self.first.eval()
        return self

    def forward(self, objects: Objects, text: Text | None, noise: Tensor, off: Pathway | None = None) -> Drawn:
        assert text is not None
        with torch.no_grad():
            (small,), _ = self.first(replace(objects, align_corners=self.first.config.align_corners), text, noise, off)
        augmented = self.augment(text.sentence, noise[:, self.first.noise_size :])
        labels = None if self.label is None else self.label(objects, augmented.for_labels).rows
        layout = objects.spread(labels) if labels is not None and self.config.layout else None
        features = self.residuals(self.fuse(join(self.encoder(small), tile(augmented.sample, GRID), layout)))
        scene, things = self.scene(features), None
        if self.objects is not None and labels is not None:
            if objects:
                crops = join(objects.crop(features, GRID), tile(labels, GRID) if self.config.label_crops else None)
                things = objects.paste(self.objects(crops), 4 * GRID)
            else:
                things = torch.zeros_like(scene)
        return Drawn([self.output(self.joint(_merge(scene, things, off))).tanh()], augmented)


class Refinement(nn.Module):
    """One of AttnGAN's later stages (Xu et al., 2018): each place attends to the words, and the size is doubled."""

    def __init__(self, features: int, words: int, blocks: int, channels: int) -> None:
        super().__init__()
        self.words = Dense(words, features)
        self.residuals = nn.Sequential(*(Residual(2 * features, glu, linear) for _ in range(blocks)))
        self.up = ups(glu, 2 * features, features)
        self.output = OutputConv(features, channels)

    def forward(self, features: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        places, keys = features.permute(0, 2, 3, 1), self.words(words)
        # With the few words along the middle axis, the softmax is vectorised over the many places.
        scores = (keys @ places.flatten(1, 2).mT).masked_fill_(~mask[:, :, None], -torch.inf)
        attended = scores.softmax(1).mT @ keys
        return self.up(self.residuals(join(features, attended.reshape(places.shape).permute(0, 3, 1, 2))))


class AttentionStages(Stages):
    config: AttnGanConfig

    def __init__(self, config: AttnGanConfig, one_hot: int, channels: int) -> None:
        super().__init__()
        self.config, self.first = config, FirstStage(config, one_hot, channels)
        self.noise_size = self.first.noise_size
        features, words = self.first.features_size, config.vector_size
        self.later = nn.ModuleList(Refinement(features, words, config.residual_blocks, channels) for _ in range(2))

    def forward(self, objects: Objects, text: Text | None, noise: Tensor, off: Pathway | None = None) -> Drawn:
        assert text is not None
        features, augmented = self.first.features(objects, text, noise, off)
        images = [self.first.output(features).tanh()]
        for stage in self.later:
            assert isinstance(stage, Refinement)
            features = stage(features, text.words, text.mask)
            images.append(stage.output(features).tanh())
        return Drawn(images, augmented)
