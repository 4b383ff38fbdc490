"""What an object-pathway model file holds: the image generator and, with captions, the text encoder."""

from typing import TYPE_CHECKING

from torch import Tensor

from whatwhere.data.feeding.batches import Layout
from whatwhere.data.spec import DataSpec
from whatwhere.models.captions import Reader
from whatwhere.models.family import Generator, Input, Request
from whatwhere.models.op.objects import Objects, one_hot_table
from whatwhere.models.op.stages import AttentionStages
from whatwhere.nn.noise import seeded_noise
from whatwhere.text.encoder import Text

if TYPE_CHECKING:
    from whatwhere.models.op.config import OpConfig

_TEXT = "text_vector", "word_vectors", "word_mask"  # The fields of `Text`.


class OpGenerator(Generator):
    most_objects = 200
    table: Tensor

    def __init__(self, config: OpConfig, spec: DataSpec, reader: Reader | None) -> None:
        super().__init__()
        self.config, self.reader = config, reader
        self.register_buffer("table", one_hot_table(spec, config.empty_class), persistent=False)
        self.stages = config.stages(self.table.shape[1], spec.channels)
        inputs: set[Input] = {"objects"} if config.places_objects else set()
        if reader is not None:
            self.text_size = reader.size
            inputs |= {"caption"} if isinstance(self.stages, AttentionStages) else reader.inputs
        self.inputs = frozenset(inputs)
        self.pathways = ("object", "global") if any(own.generator_objects for own in self.stages.configs()) else ()

    def objects(self, layout: Layout) -> Objects:
        return Objects.of(layout, self.table, self.config.align_corners)

    def encoded(self, request: Request) -> dict[str, Tensor]:
        if self.reader is None:
            return {}
        text = self.reader.of_scenes(request.scenes)
        parts = text if isinstance(self.stages, AttentionStages) else text[:1]
        return {name: part for name, part in zip(_TEXT, parts, strict=False) if part is not None}

    def draw(self, request: Request) -> Tensor:
        noise = seeded_noise(request.scene_seeds, self.stages.noise_size)[1].to(self.table.device)
        given = self.text_of(request)
        text = Text(*(given[name] for name in _TEXT if name in given)) if given else None
        return self.stages(self.objects(request.layout), text, noise, request.off).images[-1]

    def unread(self, caption: str) -> str:
        return "" if self.reader is None else self.reader.unread(caption)
