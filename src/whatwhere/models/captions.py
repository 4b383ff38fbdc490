"""How a model reads captions: the settings, the encoder that goes in its file, and that encoder's pre-training."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.feeding.batches import Batch, Feed
from whatwhere.data.spec import DataSpec
from whatwhere.errors import WhatwhereError
from whatwhere.models.adversarial import adam
from whatwhere.models.family import Commas, Input, Phase, Progress, Update
from whatwhere.models.header import part_of, read_model
from whatwhere.nn.gather import whole_batch
from whatwhere.pretrained.vision import DAMSM_BACKBONE, EMBEDDING_BACKBONE, Vision, vision_channels
from whatwhere.scene import Scene, Strict
from whatwhere.text.characters import CharEncoder, joint_embedding_loss, pair_loss
from whatwhere.text.damsm import RegionProjection, WordEncoder, damsm_losses, vocabulary
from whatwhere.text.encoder import Text, TextEncoder
from whatwhere.text.sentence import SentenceEncoder, sentence_size

NO_TEXT = "none"
"""The `text_encoder` of a model that reads no text, in a family that can do without."""

_SIZES = {"characters": CharEncoder.size, "damsm": WordEncoder.size}
_PRETRAINING_WORDS, _TRAINING_WORDS = 15, 12
_ENCODER = ("text_encoder", "text_size", "text_width", "vision", "vision_size", "vision_channels")
"""The settings that belong to a trained encoder."""


class TextSettings(Strict):
    text_encoder: str | None = None
    """`characters` (the char-CNN-GRU), `damsm`, `vectors` (the data's own), or a sentence encoder's name or folder."""
    text_from: str | None = None
    """A model whose trained text encoder is taken, in place of pre-training one."""
    text_size: int | None = Field(default=None, ge=1, le=16384)
    """The length of a caption's vector. It follows from the encoder."""
    text_width: float = Field(default=1, ge=1 / 32, le=4)
    """A factor on the char-CNN-GRU's channels."""
    text_loss: Literal["captions", "images"] | None = None
    """What the char-CNN-GRU learns to match a caption with: another caption of its image, or the image."""
    text_share: float = Field(default=0.15, gt=0, lt=1)
    """The share of a budget in minutes or steps that goes to pre-training."""
    text_epochs: int | None = Field(default=None, ge=1)
    text_batch_size: int | None = Field(default=None, ge=2, le=4096)
    text_learning_rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """The pre-training's, in place of the authors'."""
    vision: str | None = None
    """The frozen image network that captions are matched with: a timm name, a hub repository or a folder."""
    vision_size: int | None = Field(default=None, ge=64, le=512)
    vision_channels: Annotated[tuple[int, int] | None, Commas] = None
    """Of its regions and its pooled features. They follow from `vision`."""

    @property
    def text_source(self) -> str | None:
        """The model that the encoder comes from, if any."""
        return self.text_from

    @property
    def vector_size(self) -> int:
        return self.text_size or _SIZES.get(self.text_encoder or "", _SIZES["characters"])

    @property
    def pretrains(self) -> bool:
        return self.text_source is None and (self.text_encoder or "characters") in _SIZES

    def with_text(self, data: Dataset) -> Dataset:
        """The images that have the kind of text that the encoder reads."""
        kind = self.encoder_for(data)

        def has_text(sample: Sample) -> bool:
            return sample.text_vectors is not None if kind == "vectors" else bool(sample.scene.captions)

        if not (kept := data.with_samples(filter(has_text, data))):
            wanted = "text vectors" if kind == "vectors" else "captions"
            raise WhatwhereError(
                f"This preset learns from {wanted}, and {data.name} has none. "
                "Add them, or use a preset that needs only boxes: compact, op-mnist or op-clevr."
            )
        return kept

    def encoder_for(self, data: Dataset) -> str:
        if self.text_source is not None:
            return self.text_encoder or str(self._inherited()[0]["text_encoder"])
        only_vectors = not any(s.scene.captions for s in data) and any(s.text_vectors is not None for s in data)
        return self.text_encoder or ("vectors" if only_vectors else "characters")

    def _inherited(self) -> tuple[dict[str, Any], list[str]]:
        assert self.text_source is not None
        header, _ = read_model(self.text_source)
        if header.config.get("text_encoder", NO_TEXT) == NO_TEXT:
            raise WhatwhereError(f"{self.text_source} has no text encoder. Give a model that was trained on captions.")
        inherited = {name: header.config[name] for name in _ENCODER}
        # The backbone may have moved, so another name for it is taken if it has the same shape.
        if self.vision and list(vision_channels(_anchored(self.vision))) == inherited["vision_channels"]:
            inherited["vision"] = _anchored(self.vision)
        ours = self.model_dump(mode="json") | {"vision": self.vision and _anchored(self.vision)}
        for name, theirs in inherited.items():
            if ours[name] not in (TextSettings.model_fields[name].default, theirs):
                raise WhatwhereError(
                    f"The text encoder of {self.text_source} has {name}={theirs}, and this run needs {ours[name]}. "
                    "Take it from another model, or leave that setting out."
                )
        return inherited, header.spec.vocabulary

    def fitted_text(self, data: Dataset) -> tuple[dict[str, Any], list[str]]:
        """The values of the settings that were left open, and the vocabulary."""
        if self.text_source is not None:
            chosen, words = self._inherited()
        else:
            kind = self.encoder_for(data)
            chosen = self._for_pretraining(kind, data) if kind in _SIZES else {}
            if kind == "vectors":
                size = data[0].text_vectors.shape[1]  # type: ignore[union-attr]
            else:
                size = _SIZES.get(kind) or sentence_size(kind := _anchored(kind))
            chosen |= {"text_encoder": kind, "text_size": size}
            words = vocabulary(text for sample in data for text in sample.scene.captions) if kind == "damsm" else []
        if chosen["text_encoder"] == "vectors":
            sizes = {sample.text_vectors.shape[1] for sample in data if sample.text_vectors is not None}
            if others := sizes - {chosen["text_size"]}:
                raise WhatwhereError(f"Text vectors must all have {chosen['text_size']} numbers, not {min(others)}.")
        return chosen, words

    def _for_pretraining(self, kind: str, data: Dataset) -> dict[str, Any]:
        paired = sum(len(sample.scene.captions) > 1 for sample in data) > len(data) / 2
        sees = self.vision or self.vision_size
        if kind == "damsm":
            loss, backbone, size, epochs, batch_size = "images", DAMSM_BACKBONE, 299, 100, 48
        else:
            loss = self.text_loss or ("captions" if paired and not sees else "images")
            backbone, size, epochs, batch_size = EMBEDDING_BACKBONE, 224, 200, 64 if loss == "captions" else 40
        if loss != (self.text_loss or loss) or (loss == "captions" and (sees or not paired)):
            raise WhatwhereError(
                "text_loss=captions is for the char-CNN-GRU with no vision, on data with several captions an image. "
                "Leave it out."
            )
        chosen: dict[str, Any] = {
            "text_loss": loss,
            "text_epochs": self.text_epochs or epochs,
            "text_batch_size": self.text_batch_size or max(min(batch_size, len(data)), 2),
        }
        if loss == "images":
            backbone = _anchored(self.vision or backbone)
            size = self.vision_size or size
            chosen |= {"vision": backbone, "vision_size": size, "vision_channels": vision_channels(backbone)}
        return chosen


def _anchored(name: str) -> str:
    """A folder's full path, so that the model finds it from anywhere. A hub name stays as it is."""
    path = Path(name).expanduser()
    return str(path.resolve()) if path.is_dir() else name


class Reader(nn.Module):
    """A model's text encoder. For DAMSM it has the image side too, which AttnGAN's loss and later runs need."""

    anchor: Tensor

    def __init__(self, settings: TextSettings, spec: DataSpec) -> None:
        super().__init__()
        self.settings, kind = settings, settings.text_encoder or "characters"
        self.size = settings.vector_size
        self.encoder: TextEncoder | None = None
        self.projection: RegionProjection | None = None
        if kind == "characters":
            self.encoder = CharEncoder(settings.text_width)
        elif kind == "damsm":
            self.encoder = WordEncoder(spec.vocabulary or [""])
            self.projection = RegionProjection(*settings.vision_channels) if settings.vision_channels else None
        elif kind != "vectors":
            self.encoder = SentenceEncoder(kind, self.size)
        self.vision = Vision(settings.vision, settings.vision_size or 299) if settings.vision else None
        self.register_buffer("anchor", torch.empty(0), persistent=False)

    @property
    def inputs(self) -> set[Input]:
        return {"text_vector"} if self.encoder is None else {"caption", "text_vector"}

    def unread(self, caption: str) -> str:
        return "" if self.encoder is None else self.encoder.unread(caption)

    def load_given(self) -> None:
        if self.settings.text_source is not None:
            self.load_state_dict(part_of(read_model(self.settings.text_source)[1], "reader"))

    def of_scenes(self, scenes: Sequence[Scene]) -> Text:
        """For drawing. Each scene has captions or a vector."""
        captions = [scene.captions for scene in scenes if scene.text_vector is None]
        text = self.encoder.averaged(captions) if captions and self.encoder is not None else None
        if text is not None and len(captions) == len(scenes):
            return text
        encoded = iter(() if text is None else text.sentence)
        vectors = [next(encoded) if s.text_vector is None else self.anchor.new_tensor(s.text_vector) for s in scenes]
        return Text(torch.stack(vectors))

    @torch.no_grad()
    def of_batch(self, batch: Batch, rng: torch.Generator) -> Text:
        """For training the image networks: one caption of each image, through the frozen encoder."""
        if self.encoder is None:
            assert batch.text_vectors is not None
            return Text(batch.text_vectors)
        return self._encode([captions[0] for captions in batch.captions], rng, training=False)

    @torch.no_grad()
    def of_captions(self, captions: Sequence[Sequence[str]]) -> Tensor:
        """The mean vector of each list of captions, through the frozen encoder. An empty list gives zeros."""
        assert self.encoder is not None
        vectors = self.anchor.new_zeros(len(captions), self.size)
        if rows := [row for row, some in enumerate(captions) if some]:
            places = torch.tensor(rows).to(vectors.device, non_blocking=True)
            vectors[places] = self.encoder.eval().averaged([captions[row] for row in rows]).sentence
        return vectors

    def _encode(self, captions: list[str], rng: torch.Generator, training: bool) -> Text:
        assert self.encoder is not None
        if isinstance(self.encoder, WordEncoder):
            self.encoder.words = _PRETRAINING_WORDS if training else _TRAINING_WORDS
        return self.encoder.train(training)(captions, rng)

    def matching_losses(self, images: Tensor, text: Text, sources: Tensor) -> dict[str, Tensor]:
        """DAMSM's word and sentence losses."""
        assert self.projection is not None and self.vision is not None
        regions, whole = self.projection(self.vision(images))
        assert text.words is not None and text.mask is not None
        spare = _PRETRAINING_WORDS - text.words.shape[1]
        padded = text.sentence, F.pad(text.words, (0, 0, 0, spare)), F.pad(text.mask, (0, spare))
        text = Text(*map(whole_batch, padded))
        return damsm_losses(whole_batch(regions), whole_batch(whole), text, whole_batch(sources))

    def optimizer(self) -> torch.optim.Optimizer:
        rate = self.settings.text_learning_rate
        if self.projection is None:
            if self.settings.text_loss == "images":
                return torch.optim.RMSprop(self.parameters(), rate or 7e-4)
            return adam(self.parameters(), rate or 2e-4)
        assert self.encoder is not None
        clipped = list(self.encoder.parameters())

        def clip(*_: object) -> None:
            nn.utils.clip_grad_norm_(clipped, 0.25)

        optimizer = adam(self.parameters(), rate or 2e-3)
        optimizer.register_step_pre_hook(clip)
        return optimizer

    def pretraining(self, flip: bool) -> Phase:
        """Its updates name the optimiser `text`."""
        settings, side = self.settings, self.settings.vision_size or 0
        feed = Feed((side, side), settings.text_batch_size or 2, flip, zoom=76 / 64, least=2, captioned=True)
        return Phase("text", settings.text_share, self._step, self._rate, feed, settings.text_epochs or 0, draws=False)

    def _rate(self, progress: Progress) -> float:
        """The authors' schedules, stretched over the phase."""
        if self.projection is not None:
            return max(0.98 ** int(100 * progress.of_phase), 0.1)
        if self.settings.text_loss == "images":
            return 0.98 ** int(200 * progress.of_phase)
        return 0.5 ** int(4 * progress.of_phase)

    def _step(self, batch: Batch, rng: torch.Generator) -> Iterator[Update]:
        captions = [some[0] for some in batch.captions]
        if self.vision is None:
            others = [some[-1] for some in batch.captions]
            first, second = self._encode(captions + others, rng, training=True).sentence.chunk(2)
            yield Update("text", {"text": pair_loss(*map(whole_batch, (first, second, batch.sources)))})
            return
        text = self._encode(captions, rng, training=True)
        if self.projection is not None:
            yield Update("text", self.matching_losses(batch.images, text, batch.sources))
        else:
            parts = self.vision.embedding(batch.images), text.sentence, batch.sources
            yield Update("text", {"text": joint_embedding_loss(*map(whole_batch, parts))})
