"""Keypoint completion, the paper's equation 3: a small GAN that samples the parts which were not given."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.data.keypoints import HIDDEN, OPEN, VISIBLE
from whatwhere.models.adversarial import is_fake, is_real
from whatwhere.models.family import Update
from whatwhere.models.gawwn.units import NOISE, FullyConnected, bare, perceptron, scaled
from whatwhere.nn.blocks import leaky, relu
from whatwhere.nn.devices import exact_fp32
from whatwhere.nn.layers import join

if TYPE_CHECKING:
    from whatwhere.models.gawwn.config import KeypointConfig

_TRIES = 4
_SHARE_OF_ALL = 0.05  # Without it, some tries would hedge by facing the wrong way.
_VISIBILITY_WEIGHT = 0.1


def _rows(points: Tensor) -> Tensor:
    """The paper's k: x, y and 1 for a visible part, and zeros for any other."""
    return points * (points[..., 2:] == VISIBLE)


class Completer(nn.Module):
    """The paper's f."""

    def __init__(self, config: KeypointConfig, parts: int) -> None:
        super().__init__()
        c256, c512, c1024 = (scaled(channels, config.completion_width) for channels in (256, 512, 1024))
        sizes = NOISE, config.vector_size, 3 * parts
        if config.plain_completion:
            self.inputs = nn.ModuleList(nn.Identity() for _ in sizes)
            self.body = perceptron(relu, sum(sizes), c1024, c512).append(bare(c512, 3 * parts))
        else:
            self.inputs = nn.ModuleList(FullyConnected(size, c512, relu, norm=False) for size in sizes[:2])
            self.inputs.append(perceptron(relu, 3 * parts, c512, c256))
            self.body = perceptron(relu, 2 * c512 + c256, c1024, c512, c256).append(bare(c256, 3 * parts))

    def forward(self, given: Tensor, text: Tensor, noise: Tensor) -> Tensor:
        """The logits of x, y and being visible: tries x poses x parts x 3. `noise` is tries x poses x its size.

        The network is shown an open part as zeros, and one that is asked to be hidden with a visible bit of -1.
        """
        shown = _rows(given) - F.pad((given[..., 2:] == HIDDEN).to(given.dtype), (2, 0))
        inputs = noise.flatten(0, 1), text, shown.flatten(1)
        chance, *asked = (encode(x) for encode, x in zip(self.inputs, inputs, strict=True))
        return self.body(join(chance, join(*asked).repeat(len(noise), 1))).view(len(noise), *given.shape)


class CompletionGame(nn.Module):
    """It owns the discriminator. Its updates name the optimisers `completion` and `completion discriminator`."""

    def __init__(self, config: KeypointConfig, parts: int) -> None:
        super().__init__()
        c256, c512 = (scaled(channels, config.completion_width) for channels in (256, 512))
        self.config = config
        self.points, self.text = (perceptron(leaky, size, c512, c256) for size in (3 * parts, config.vector_size))
        self.head = perceptron(leaky, 2 * c256, c256).append(bare(c256, 1))

    def judge(self, rows: Tensor, text_code: Tensor) -> Tensor:
        return self.head(join(self.points(rows.flatten(1)), text_code))[:, 0]

    def step(self, completer: Completer, points: Tensor, text: Tensor, rng: torch.Generator) -> Iterator[Update]:
        """Always in fp32: bf16 is too coarse for coordinates."""
        if not len(points):
            yield from (Update(name, {}) for name in ("completion discriminator", "completion"))
            return
        config, device = self.config, points.device
        given, real = self._masked(points, rng), _rows(points)
        tries, free = _TRIES if config.completion_fit else 1, given[..., 2:] == OPEN
        with exact_fp32(device):
            logits = completer(given, text, torch.randn(tries, len(points), NOISE, generator=rng, device=device))
            made = logits[0].sigmoid()
            fake, code = (_rounded(made) if config.completion_rounded else made).where(free, real), self.text(text)
            loss = is_real(self.judge(real, code)) + is_fake(self.judge(fake.detach(), code))
        yield Update("completion discriminator", {"completion_discriminator": loss})

        with exact_fp32(device):
            losses = {"completion": is_real(self.judge(fake, self.text(text)))}
        if config.completion_fit:
            losses["completion_fit"] = config.completion_fit * _nearest_error(logits, real, free[..., 0])
        yield Update("completion", losses)

    def _masked(self, points: Tensor, rng: torch.Generator) -> Tensor:
        """The paper's switches: every part that is not kept becomes open."""
        draws = torch.rand(len(points), 1 + points.shape[1], 1, generator=rng, device=points.device)
        chance = self.config.completion_keep or draws[:, :1] ** 3
        return points.where(draws[:, 1:] < chance, F.pad(points.new_zeros(2), (0, 1), value=OPEN))


def _rounded(rows: Tensor) -> Tensor:
    """As real rows are: visible, or all zeros. The gradient passes through the rounding of the visible bit."""
    places, soft = rows.split(2, dim=-1)
    visible = soft.detach().round()
    return torch.cat([places * visible, visible + (soft - soft.detach())], dim=-1)


def _nearest_error(logits: Tensor, real: Tensor, free: Tensor) -> Tensor:
    """How far the best of several tries is from each real pose. The others count little, and so stay free to differ."""
    visible = real[..., 2]
    apart = (logits[..., :2].sigmoid() - real[..., :2]).norm(dim=-1) * visible
    misjudged = F.binary_cross_entropy_with_logits(logits[..., 2], visible.expand_as(apart), reduction="none")
    errors = ((apart + _VISIBILITY_WEIGHT * misjudged) * free).mean(2)
    return errors.amin(0).mean().lerp(errors.mean(), _SHARE_OF_ALL)
