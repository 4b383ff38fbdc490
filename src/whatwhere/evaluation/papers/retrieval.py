"""R-precision (Xu et al., 2018): does a picture lie nearer to its own caption than to 99 others, in DAMSM's space?"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from whatwhere.data.dataset import Dataset
from whatwhere.evaluation.papers.protocol import SPLITS
from whatwhere.evaluation.section import figure
from whatwhere.evaluation.store import weight_sum
from whatwhere.hardware import Hardware
from whatwhere.models.captions import Reader
from whatwhere.models.model import Model
from whatwhere.pixels import signed, stacked
from whatwhere.text.words import words_of

RIVALS = 99
_IMAGES, _CAPTIONS = 16, 512


def _reader_of(model: Model) -> Reader | None:
    return next((part for part in model.generator.children() if isinstance(part, Reader)), None)


def damsm_of(model: Model) -> Reader | None:
    """Its DAMSM, if it has both sides of one."""
    reader = _reader_of(model)
    return reader if reader and reader.projection is not None and reader.vision else None


def taught(reader: Reader, model: Model) -> bool:
    """Whether this DAMSM's loss trained the model."""
    own = _reader_of(model)
    if not (model.header.config.get("damsm_weight") and own and own.encoder and reader.encoder):
        return False
    return weight_sum(own.encoder) == weight_sum(reader.encoder)


@torch.inference_mode()
def image_vectors(reader: Reader, images: Iterable[Image.Image], hardware: Hardware) -> Tensor:
    assert reader.projection is not None and reader.vision is not None
    squares = (image.resize((reader.vision.size,) * 2, Image.Resampling.BILINEAR) for image in images)
    vectors = []
    for batch in itertools.batched(squares, _IMAGES, strict=False):
        with hardware.autocast():
            seen = reader.vision(signed(stacked(batch).to(reader.anchor.device)))
        vectors.append(reader.projection(seen)[1].cpu())
    return torch.cat(vectors)


def caption_vectors(reader: Reader, captions: Sequence[str]) -> Tensor:
    starts = range(0, len(captions), _CAPTIONS)
    return torch.cat([reader.of_captions([[c] for c in captions[at : at + _CAPTIONS]]).cpu() for at in starts])


class Rivals:
    """The distinct captions of real photos. None that belongs to a photo with the true caption is a mismatch."""

    def __init__(self, real: Dataset) -> None:
        self.captions = list(
            {tuple(words_of(text)): text for sample in real for text in sample.scene.captions}.values()
        )
        places = {tuple(words_of(text)): place for place, text in enumerate(self.captions)}
        self._true = defaultdict[tuple[str, ...], set[int]](set)
        for sample in real:
            own = [tuple(words_of(text)) for text in sample.scene.captions]
            for words in own:
                self._true[words].update(places[other] for other in own)

    def for_caption(self, caption: str, rng: np.random.Generator) -> list[int] | None:
        """The places of 99 mismatched captions, if there are so many."""
        true = self._true.get(tuple(words_of(caption)), set())
        if len(self.captions) < RIVALS + len(true):
            return None
        chosen = rng.choice(len(self.captions), RIVALS + len(true), replace=False).tolist()
        return [place for place in chosen if place not in true][:RIVALS]


def r_precision(images: Tensor, own: Tensor, pool: Tensor, rivals: Sequence[Sequence[int]]) -> dict[str, Any]:
    """Each image has its `own` caption's vector, and its `rivals` in the `pool`. A tie counts against it."""
    images, own, pool = (F.normalize(vectors.double(), dim=1) for vectors in (images, own, pool))
    rows = zip(images, own, rivals, strict=True)
    hits = np.array([bool(((true - pool[list(others)]) @ image > 0).all()) for image, true, others in rows])
    parts = np.array_split(np.random.default_rng(0).permutation(hits), SPLITS)
    deviation = figure(np.std([part.mean() for part in parts])) if len(hits) >= SPLITS else None
    return {"value": figure(hits.mean()), "sd": deviation}
