"""The settings that the systems of both papers have."""

from typing import ClassVar, Self

from pydantic import Field, PositiveInt, model_validator

from whatwhere.data.dataset import Dataset
from whatwhere.data.feeding.batches import Feed
from whatwhere.data.spec import DataSpec
from whatwhere.models.family import Config


class PaperConfig(Config):
    SIZE: ClassVar[int]

    ema: float = Field(default=0, ge=0, lt=1)
    paper: bool = False
    """Take the paper's value for every setting in which it differs from the released code."""
    width: float = Field(default=1, ge=1 / 64, le=4)
    """A factor on the channels of the image networks."""
    learning_rate: float = Field(default=2e-4, gt=0, allow_inf_nan=False)
    epochs: PositiveInt
    halve_every: int
    """Epochs between halvings of the learning rate, or 0 for none. A budget stretches this schedule to fit."""

    @model_validator(mode="after")
    def _own_size(self) -> Self:
        if self.size not in (None, self.SIZE):
            raise ValueError(f"size: its networks draw {self.SIZE}x{self.SIZE} only. For other sizes, use compact.")
        return self

    def _spec(self, data: Dataset) -> DataSpec:
        return DataSpec.of(data).model_copy(update={"size": (self.SIZE, self.SIZE)})

    def _sizes(self) -> dict[str, object]:
        """Of the picture and of a batch, for `fitted`."""
        return {"size": self.SIZE, "batch_size": self.batch_size or type(self).model_fields["batch_size"].default}

    def feed(self, spec: DataSpec) -> Feed:
        return Feed((self.SIZE, self.SIZE), self.batch_size or 2, self.flip, self.zoom, squash=True, least=2)
