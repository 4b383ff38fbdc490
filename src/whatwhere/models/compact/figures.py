"""The object pathway for labels with keypoints: a small U-Net paints a body over the maps of its pose."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.data.spec import DataSpec
from whatwhere.models.compact.layers import SLOPE, saturate, widen
from whatwhere.models.compact.skeleton import Figure, Skeleton

_PART = 0.03  # How far from a part its colour is measured, in fractions of the frame.
_FINE, _BROAD = 0.02, 0.1  # The radii of the marks: about that of an eye or a leg, and of a head.
_BLEND = 0.02  # Within about this distance of a part, the first coat of paint has that part's colour alone.
_COLOUR_GAIN = 2  # Brings colours to about the spread of the rest of the code.
_STYLE = 128
_OPPONENTS = [[1 / 3, 2.0, 0.8], [1 / 3, -2.0, 0.8], [1 / 3, 0.0, -1.6]]  # To brightness, redness and yellowness.
_FROM_OPPONENTS = torch.tensor(_OPPONENTS).inverse().tolist()
_CRISP, _GENEROUS = 3, 0.4  # A figure is solid where the log odds of its being there pass minus the second.


def _bump(squares: Tensor, radius: float) -> Tensor:
    return (squares / radius**2).add_(1).reciprocal_().square_()


class FigureDecoder(nn.Module):
    """A code is the colour at each part, which is measured and not learned, and then `free` learned numbers.

    So the words that set a colour can be learned from few captions. Left and right parts share theirs.
    """

    owners: Tensor
    """Parts x colours: which colour each part has."""

    def __init__(self, spec: DataSpec, frame: int, known: int, free: int, width: float) -> None:
        super().__init__()
        parts = len(spec.keypoints)
        self.side, self.channels, self.skeleton = frame // 2, spec.channels, Skeleton(parts)
        pairs = [min(pair) for pair in enumerate(spec.mirrored or range(parts))]
        firsts = sorted(set(pairs))
        self.register_buffer("owners", (torch.tensor(pairs)[:, None] == torch.tensor(firsts)).float(), persistent=False)
        self.measured = len(firsts) * spec.channels
        self.code_size = self.measured + free

        channels = widen([32, 64, 128, 128], width)
        self.mark_count = 4 * parts
        self.enter = nn.Linear(self.mark_count + spec.channels + 1, channels[0])
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 4, 2, 1) for a, b in itertools.pairwise(channels))
        self.mixes = nn.ModuleList(nn.Conv2d(count, count, 3, 1, 1) for count in channels[::-1])
        self.ups = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in itertools.pairwise(channels[::-1]))
        self.style = nn.Sequential(nn.Linear(known + self.code_size, _STYLE), nn.LeakyReLU(SLOPE))
        self.tunes = nn.ModuleList(nn.Linear(_STYLE, 2 * count) for count in channels[::-1])
        self.head = nn.Conv2d(channels[0], (spec.channels + 1) * 4, 3, 1, 1)
        with torch.no_grad():
            for layer in (self.enter, *self.downs, *self.ups):
                nn.init.kaiming_normal_(layer.get_parameter("weight"), SLOPE)
            self.enter.weight[:, -1] *= 0.3
            for weight in self.head.parameters():
                weight.zero_()
        self.to(memory_format=torch.channels_last)

    def to_opponents(self, codes: Tensor, back: bool = False) -> Tensor:
        """Codes with their colours as people name them, in which hue counts for as much as brightness. Or `back`."""
        if self.channels == 1:
            return codes
        basis = codes.new_tensor(_FROM_OPPONENTS if back else _OPPONENTS)
        colours = codes[:, : self.measured].unflatten(1, (-1, 3)) @ basis
        return torch.cat([colours.flatten(1), codes[:, self.measured :]], dim=1)

    def shares(self, matte: Tensor, figure: Figure) -> Tensor:
        """Objects x side x side x colours: what each pixel adds to each colour. A hidden part has that of the whole."""
        near = (-figure.to_parts / (2 * _PART**2)).clamp(min=-30).exp() @ self.owners
        weights = (near + 1e-4) * (matte.permute(0, 2, 3, 1) + 1e-4)
        return weights / weights.sum((1, 2), keepdim=True)

    @staticmethod
    def colours(crops: Tensor, shares: Tensor) -> Tensor:
        """The measured start of each code."""
        return _COLOUR_GAIN * (crops.flatten(2) @ shares.flatten(1, 2)).mT.flatten(1)

    def marks(self, figure: Figure) -> Tensor:
        """Objects x side x side x marks: a fine and a broad one for each part and for each bone."""
        squares = torch.cat([figure.to_parts, figure.to_bones], dim=3)
        if torch.is_autocast_enabled(squares.device.type):
            squares = squares.to(torch.get_autocast_dtype(squares.device.type))
        return torch.cat([_bump(squares, _FINE).mul_(6), _bump(squares, _BROAD).mul_(2)], dim=3)

    def forward(
        self, figure: Figure, marks: Tensor, known: Tensor, codes: Tensor, grain: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Colour, opacity, and the log odds that the object is there. `grain` is a map of noise, for texture."""
        with torch.autocast(codes.device.type, enabled=False):
            colours = self.owners @ codes[:, : self.measured].detach().unflatten(1, (-1, self.channels)) / _COLOUR_GAIN
            shares = _bump(figure.to_parts, _BLEND).flatten(1, 2)
            coat = (shares @ colours / shares.sum(2, keepdim=True)).unflatten(1, (self.side, -1))
        skips = [self.enter(torch.cat([marks, coat.to(marks), grain.to(marks)], dim=3)).permute(0, 3, 1, 2)]
        for down in self.downs:
            skips.append(down(F.leaky_relu(skips[-1], SLOPE)))
        style, features = self.style(torch.cat([known, codes], dim=1)), skips.pop()
        for level, (tune, mix) in enumerate(zip(self.tunes, self.mixes, strict=True)):
            if level:
                coarse = self.ups[level - 1](F.leaky_relu(features, SLOPE))
                features = F.interpolate(coarse, scale_factor=2, mode="bilinear") + skips.pop()
            scale, shift = tune(style)[:, :, None, None].chunk(2, dim=1)
            features = features + mix(F.leaky_relu_(torch.addcmul(shift, features, 1 + scale), SLOPE))
        cells = F.pixel_shuffle(self.head(F.leaky_relu(features, SLOPE)).contiguous(), 2).float()
        body = 2 - 25 * figure.to_bones.amin(3)[:, None].clamp(max=0.1).sqrt()
        start = torch.cat([coat.permute(0, 3, 1, 2), body], dim=1)
        start = F.interpolate(start.contiguous(), scale_factor=2, mode="bilinear")
        paint, outline = cells.split([self.channels, 1], dim=1)
        odds = start[:, -1:].add(outline, alpha=4)
        return saturate(paint + start[:, :-1]), (_CRISP * (odds + _GENEROUS)).sigmoid(), odds
