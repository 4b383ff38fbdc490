"""AttnGAN's deep attentional multimodal similarity model (Xu et al., 2018), which matches words to image regions."""

import math
import random
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from whatwhere.pretrained.vision import ImageFeatures
from whatwhere.text.encoder import Text, TextEncoder, describe_unread

SIZE = 256
DRAWING_WORDS = 20
PADDING = "<end>"
_EMBEDDING = 300
_DROPOUT = 0.5
_INIT = 0.1
_GAMMA_1, _GAMMA_2, _GAMMA_3 = 4, 5, 10
_WORD = re.compile(r"\w+")


def _tokens(caption: str) -> list[str]:
    stripped = (word.encode("ascii", "ignore").decode() for word in _WORD.findall(caption.lower()))
    return [word for word in stripped if word]


def vocabulary(captions: Iterable[str]) -> list[str]:
    """Every word of `captions`, at the index that is its id. Id 0 is padding."""
    return [PADDING, *sorted({word for caption in captions for word in _tokens(caption)})]


class WordEncoder(TextEncoder):
    """A bidirectional LSTM over the words that are in the vocabulary. Others are skipped.

    Given an `rng`, a long caption keeps a random `words` of its words, in order. Otherwise it keeps its first 20.
    """

    size = SIZE
    words = 12

    def __init__(self, vocabulary: Sequence[str]) -> None:
        super().__init__()
        self._ids = {word: index for index, word in enumerate(vocabulary) if index}
        self.encoder = nn.Embedding(len(vocabulary), _EMBEDDING)
        self.rnn = nn.LSTM(_EMBEDDING, SIZE // 2, batch_first=True, bidirectional=True)
        nn.init.uniform_(self.encoder.weight, -_INIT, _INIT)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self.rnn.flatten_parameters()  # Copying scatters the weights, which cuDNN wants in one block.

    def _known(self, caption: str) -> list[int]:
        return [self._ids[word] for word in _tokens(caption) if word in self._ids]

    def _read(self, caption: str, rng: torch.Generator | None) -> list[int]:
        ids = self._known(caption) or [0]
        if rng is None:
            return ids[:DRAWING_WORDS]
        if len(ids) <= self.words:
            return ids
        kept = random.Random(f"{rng.initial_seed()} {ids}").sample(range(len(ids)), self.words)
        return [ids[place] for place in sorted(kept)]

    def forward(self, captions: Sequence[str], rng: torch.Generator | None = None) -> Text:
        device = self.encoder.weight.device
        rows = [self._read(caption, rng) for caption in captions]
        lengths = torch.tensor([len(row) for row in rows])
        longest = int(lengths.max())
        ids = torch.tensor([row + [0] * (longest - len(row)) for row in rows])
        vectors = self.encoder(ids.to(device, non_blocking=True))
        if self.training and rng is not None:
            kept = torch.rand(vectors.shape, generator=rng, device=rng.device) >= _DROPOUT
            vectors = vectors * kept.to(device) / (1 - _DROPOUT)
        # Left to sort the captions itself, PyTorch would wait for the GPU.
        falling, order = lengths.sort(descending=True)
        there, back = torch.stack([order, order.argsort()]).to(device, non_blocking=True)
        with torch.autocast(device.type, enabled=False):  # On CUDA, autocast would run the LSTM in fp16, not bf16.
            states, (last, _) = self.rnn(pack_padded_sequence(vectors[there], falling, batch_first=True))
        mask = (torch.arange(longest) < lengths[:, None]).to(device, non_blocking=True)
        return Text(last.transpose(0, 1).flatten(1)[back], pad_packed_sequence(states, batch_first=True)[0][back], mask)

    def unread(self, caption: str) -> str:
        unknown = [word for word in _WORD.findall(caption.lower()) if not self._known(word)]
        unknown += [symbol for symbol in caption if unicodedata.category(symbol) == "So"]
        cut = len(self._known(caption)) > DRAWING_WORDS
        return describe_unread(unknown, f"{DRAWING_WORDS} known words" if cut else None)


class RegionProjection(nn.Module):
    """Takes a frozen backbone's features into the space of the words."""

    def __init__(self, region_channels: int = 768, global_channels: int = 2048) -> None:
        super().__init__()
        self.emb_features = nn.Conv2d(region_channels, SIZE, 1, bias=False)
        self.emb_cnn_code = nn.Linear(global_channels, SIZE)
        for layer in (self.emb_features, self.emb_cnn_code):
            nn.init.uniform_(layer.weight, -_INIT, _INIT)

    def forward(self, seen: ImageFeatures) -> tuple[Tensor, Tensor]:
        """The regions [B, R, 256] and the whole image [B, 256]."""
        weight = self.emb_features.weight.flatten(1)
        regions = seen.regions.permute(0, 2, 3, 1).flatten(1, 2)
        if not torch.is_autocast_enabled(weight.device.type):  # Features may have been cached in half precision.
            regions = regions.to(weight.dtype)
        return F.linear(regions, weight), self.emb_cnn_code(seen.whole.to(weight.dtype))


def word_scores(regions: Tensor, text: Text) -> Tensor:
    """How well each image (row) matches each caption (column), word by word."""
    assert text.words is not None and text.mask is not None, "The word score needs an encoder of single words."
    images, words = len(regions), text.words.flatten(0, 1)
    hidden = torch.where(text.mask, 0.0, -math.inf)
    # Regions come last, so that the softmax over a dozen words runs on whole vectors: [image, caption, word, region].
    dots = torch.bmm(words.expand(images, -1, -1), regions.mT).unflatten(1, hidden.shape)
    shares = (dots + hidden[:, :, None]).softmax(2)
    # The softmax over regions needs no denominator, since a cosine ignores the length of the context.
    contexts = torch.bmm((_GAMMA_1 * shares).exp_().flatten(1, 2), regions).float()
    cosines = (contexts * F.normalize(words, dim=1)).sum(2) / contexts.norm(dim=2).clamp(min=1e-8)
    return (_GAMMA_2 * cosines.unflatten(1, hidden.shape) + hidden).logsumexp(2)


def sentence_scores(whole: Tensor, text: Text) -> Tensor:
    """The cosine of each image (row) and each caption (column)."""
    with torch.autocast(whole.device.type, enabled=False):
        return F.normalize(whole.float(), dim=1) @ F.normalize(text.sentence.float(), dim=1).T


def damsm_losses(regions: Tensor, whole: Tensor, text: Text, groups: Tensor) -> dict[str, Tensor]:
    """Each image should pick its own caption, and each caption its image, from among those of other `groups`."""
    alike = (groups[:, None] == groups).fill_diagonal_(False)
    own = torch.arange(len(groups), device=groups.device)

    def loss(scores: Tensor) -> Tensor:
        logits = (_GAMMA_3 * scores).masked_fill(alike, -math.inf)
        return F.cross_entropy(logits, own) + F.cross_entropy(logits.T, own)

    return {"words": loss(word_scores(regions, text)), "sentence": loss(sentence_scores(whole, text))}
