"""Names a bird's colour from the pixels at its breast and belly. It learns from real birds and their captions only."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.bird_data import Bird

COLOURS = ("red", "yellow", "blue", "black", "white", "brown")
PLACES = ("breast", "belly")

_LEAST_CAPTIONS, _LEAST_SHARE = 3, 0.7
_REACH = 0.06  # Half a patch's side, as a share of the box's longer side.
_PATCH = 8
_PENALTY = 1e-3

_WORD = rf"\b(?:{'|'.join(COLOURS)}|gr[ae]y|orange|green|pink|purple|tan|beige|cream|buff)\b"
_SHADE = r"(?:(?:a|all|mostly|mainly|completely|entirely|solid|bright|dark|light|pale|deep|vibrant) )*"
_PHRASE = rf"({_WORD}(?:(?: and |[ /-]){_SHADE}{_WORD})*)(?: colou?red| feathered)?"
_UNDER = r"(?:breast|belly|chest|abdomen|underside|underbelly|stomach)"
_LIST = rf"(?:(?:{_UNDER}|head|throat|neck|crown|sides?),? (?:and )?)*"
_UNDERPARTS = re.compile(rf"{_PHRASE} (?:on (?:its|the) )?{_LIST}{_UNDER}|{_UNDER} (?:is|are) {_SHADE}{_PHRASE}")
_WHOLE_BIRD = re.compile(rf"{_PHRASE} (?:bird|body)|(?:bird|body) is {_SHADE}{_PHRASE}")


def named_colours(caption: str) -> set[str]:
    """The colours that a caption gives to the underparts or, if it gives them none, to the whole bird."""
    text = caption.lower().replace("gray", "grey")
    phrases = _UNDERPARTS.findall(text) or _WHOLE_BIRD.findall(text)
    return {word for groups in phrases for word in re.findall(_WORD, " ".join(groups))}


def agreed_colour(captions: Iterable[str]) -> str | None:
    """The one of `COLOURS` that enough captions name, and that makes up most of the colours named."""
    votes = Counter(colour for caption in captions for colour in named_colours(caption))
    needed = max(_LEAST_CAPTIONS, _LEAST_SHARE * votes.total())
    return next((colour for colour in COLOURS if votes[colour] >= needed), None)


def labelled(birds: Iterable[Bird]) -> tuple[list[Bird], NDArray[np.str_]]:
    """The birds that show both places and whose captions agree, with their colours."""
    colours = {bird: colour for bird in birds if bird.shows(*PLACES) and (colour := agreed_colour(bird.captions))}
    return list(colours), np.array(list(colours.values()))


def _statistics(image: Image.Image, bird: Bird) -> NDArray[np.float64]:
    """The quartiles of brightness, two opponent colours and their strength, over both patches together."""
    reach = _REACH * bird.box[2:].max()
    middles = bird.pose[[bird.parts.index(place) for place in PLACES]]
    corners = np.hstack([middles - reach, middles + reach]).clip(0, 1) * (image.size * 2)
    patches = [image.resize((_PATCH, _PATCH), Image.Resampling.BILINEAR, tuple(box)) for box in corners]
    red, green, blue = np.stack(patches).reshape(-1, 3).T.astype(float)
    opponents = red - green, (red + green) / 2 - blue
    return np.quantile([(red + green + blue) / 3, *opponents, np.hypot(*opponents)], (0.25, 0.5, 0.75), 1).ravel()


def statistics(images: Iterable[Image.Image], birds: Iterable[Bird]) -> Tensor:
    """What the judge sees of each picture, whose bird has the pose of the one in `birds`."""
    return torch.from_numpy(np.stack([_statistics(image, bird) for image, bird in zip(images, birds, strict=True)]))


class ColourJudge:
    """Logistic regression in which every colour weighs the same, however few birds have it."""

    def __init__(self, seen: Tensor, colours: Sequence[str]) -> None:
        self._mean, self._deviation = seen.mean(0), seen.std(0)
        self._linear = nn.Linear(seen.shape[1], len(COLOURS), dtype=seen.dtype)
        for weights in self._linear.parameters():
            nn.init.zeros_(weights)
        answers = torch.tensor([COLOURS.index(colour) for colour in colours])
        balance = 1 / answers.bincount(minlength=len(COLOURS)).clamp(min=1).to(seen.dtype)
        optimizer = torch.optim.LBFGS(self._linear.parameters(), max_iter=200, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            value = F.cross_entropy(self._scores(seen), answers, balance)
            value = value + _PENALTY * self._linear.weight.square().sum()
            value.backward()
            return value

        optimizer.step(loss)

    def _scores(self, seen: Tensor) -> Tensor:
        return self._linear((seen - self._mean) / self._deviation)

    def read(self, seen: Tensor) -> NDArray[np.str_]:
        return np.array(COLOURS)[self._scores(seen).argmax(1).numpy()]


def cross_validated(seen: Tensor, colours: NDArray[np.str_], names: Sequence[str], folds: int = 5) -> NDArray[np.str_]:
    """What a judge that learned from the other folds reads for each bird. Pictures of one name share a fold."""
    fold = np.unique(names, return_inverse=True)[1] % folds
    read = np.empty(len(colours), np.array(COLOURS).dtype)
    for left_out in (fold == number for number in range(folds)):
        read[left_out] = ColourJudge(seen[~left_out], colours[~left_out]).read(seen[left_out])
    return read
