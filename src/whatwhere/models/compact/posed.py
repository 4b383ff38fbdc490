"""How objects with keypoints are learned: each is cut out of its photo, so it needs no background to stand on."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.data.feeding.batches import Layout
from whatwhere.data.spec import DataSpec
from whatwhere.models.compact.cutout import cut_out
from whatwhere.models.compact.generator import CompactGenerator
from whatwhere.models.compact.losses import Losses, hinge, noisy, overflow, pixel_loss
from whatwhere.models.compact.patches import FeatureJudge, PatchJudge, PixelJudge
from whatwhere.models.compact.skeleton import Figure
from whatwhere.models.compact.teachers import FigureEncoder, Tone

if TYPE_CHECKING:
    from whatwhere.models.compact.config import CompactConfig

_COLOUR_NOISE = 0.1


def _mean(losses: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(losses)).mean()


class Cutouts(NamedTuple):
    figure: Figure
    crops: Tensor
    matte: Tensor
    """The share of each pixel that is the object."""
    colours: Tensor
    free: Tensor
    """The learned rest of the codes."""


class PoseTeacher(nn.Module):
    in_box: Tensor

    def __init__(self, config: CompactConfig, spec: DataSpec, generator: CompactGenerator) -> None:
        super().__init__()
        self.config, side = config, generator.figure.side
        self.encoder = FigureEncoder(spec.channels, generator.figure.owners.shape[1], config.object_code, config.width)
        marks = generator.figure.mark_count
        self.discriminator: PatchJudge = (
            FeatureJudge(config.critic, marks, config.width)
            if config.critic
            else PixelJudge(spec.channels, marks, config.width)
        )
        inside = ((torch.arange(side) + 0.5) / side * 2 - 1).abs() * (1 + 2 * config.margin) < 1
        self.register_buffer("in_box", inside[:, None] & inside, persistent=False)

    def encode(self, generator: CompactGenerator, tone: Tone, images: Tensor, layout: Layout) -> Cutouts:
        decoder = generator.figure
        with torch.autocast(images.device.type, enabled=False):
            # A further channel of ones shows where the frame leaves the image.
            crops = generator.crops(F.pad(images, (0, 0, 0, 0, 0, 1), value=1), layout)
            crops, covered = crops[:, :-1] / crops[:, -1:].clamp(min=0.01), crops[:, -1:].contiguous()
            small, in_image = F.avg_pool2d(crops.contiguous(), 2), F.avg_pool2d(covered, 2) > 0.9
            figure = generator.figures(layout)
            matte = cut_out(small, figure, self.in_box & in_image, in_image)
            shares = decoder.shares(matte, figure)
            colours = decoder.colours(small, shares)
            matte = F.interpolate(matte, scale_factor=2, mode="bilinear") * covered
        free = self.encoder(tone(crops) * matte, shares)
        return Cutouts(figure, crops, matte, colours, free)

    def lesson(
        self, generator: CompactGenerator, tone: Tone, images: Tensor, layout: Layout, rng: torch.Generator
    ) -> Iterator[Losses]:
        """The losses of rebuilding, then the discriminator's, and then the generator's against the discriminator."""
        config, decoder, count = self.config, generator.figure, len(layout.labels)
        figure, crops, matte, colours, free = self.encode(generator, tone, images, layout)
        codes = torch.cat([noisy(colours, _COLOUR_NOISE, rng), noisy(free, config.object_noise, rng)], dim=1)
        grain = torch.randn(count, decoder.side, decoder.side, 1, generator=rng, device=images.device)
        marks = decoder.marks(figure)
        colour, opacity, odds = decoder(figure, marks, generator.label(layout.labels), codes, grain)
        # An object far smaller than the frame would teach blur, so it counts for less.
        sizes = (2 * (layout.boxes[:, 2:] * generator.canvas).amax(1) / generator.frame).clamp(max=1).square()
        worth = (sizes / sizes.mean())[:, None, None, None]
        # Colour is taught only on the object, so none of the background is painted along its edge.
        solid = matte.square()
        weights = solid * worth / count / (solid.sum((2, 3), keepdim=True) + 1)
        yield {
            "figures": pixel_loss(colour - crops, weights, weights / 4),
            "outlines": 0.7 * F.binary_cross_entropy_with_logits(odds, matte, worth),
            "figure_codes": overflow(free),
        }

        # Both are shown on one plain ground, of a new colour each time, so that outlines are judged too.
        grey = 1.2 * torch.rand(count, 1, 1, 1, generator=rng, device=images.device) - 0.5
        ground, judge = noisy(grey.expand(-1, crops.shape[1], 1, 1), 0.15, rng), self.discriminator
        true = judge.look(ground.lerp(crops, (1.6 * matte - 0.3).clamp(0, 1)), tone)
        fake = judge.look(ground.lerp(colour, opacity), tone)
        marks = F.avg_pool2d(marks.permute(0, 3, 1, 2), 2)
        real, drawn = judge(true, marks), judge([maps.detach() for maps in fake], marks)
        yield {
            "figure_discriminator": _mean(hinge(*pair, worth) for pair in zip(real.scores, drawn.scores, strict=True))
        }

        drawn = judge(fake, marks)
        pairs = zip(drawn.features, (features.detach() for features in real.features), strict=True)
        gaps = (
            ((ours - theirs).abs().mean((1, 2, 3)) * worth.flatten()).mean() / theirs.abs().mean()
            for ours, theirs in pairs
        )
        verdicts = ((scores * worth).mean() for scores in drawn.scores)
        yield {
            "figure_adversarial": -6 * tone.contrast * (config.adversarial or 0) * _mean(verdicts),
            "figure_features": 1.8 * tone.contrast * (config.matching or 0) * _mean(gaps),
        }
