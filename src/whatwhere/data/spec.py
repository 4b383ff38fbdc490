"""What a model takes from its data: the names that it knows, and the shape of its pictures."""

import statistics
from typing import Annotated, Literal, Self

from pydantic import Field

from whatwhere.data.dataset import Dataset
from whatwhere.scene import Strict

MIN_SIZE, DEFAULT_SIZE, MAX_SIZE = 64, 256, 512
_MIN_SHORT_SIDE = 8

Side = Annotated[int, Field(ge=_MIN_SHORT_SIDE, le=MAX_SIZE)]


class DataSpec(Strict):
    """The facts about a data set that fix the shapes of a model's networks."""

    labels: list[str]
    keypoints: list[str] = Field(default_factory=list)
    size: tuple[Side, Side]
    """Width and height."""
    channels: Literal[1, 3]

    @classmethod
    def of(cls, data: Dataset, longer_side: int | None = None) -> Self:
        """The canvas has the median image's aspect ratio, and by default its size, up to `DEFAULT_SIZE`."""
        if longer_side is None:
            longer_side = min(max(statistics.median_low(max(s.size) for s in data), MIN_SIZE), DEFAULT_SIZE)
        aspect = statistics.median_low(s.size[0] / s.size[1] for s in data)
        shorter_side = max(round(longer_side * min(aspect, 1 / aspect)), _MIN_SHORT_SIDE)
        return cls(
            labels=list(data.labels),
            size=(longer_side, shorter_side) if aspect >= 1 else (shorter_side, longer_side),
            channels=1 if all(s.grey for s in data) else 3,
        )
