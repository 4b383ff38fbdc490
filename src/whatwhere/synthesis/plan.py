"""What each image of a set is to show. It follows from the set's seed and the image's number alone."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from whatwhere.errors import WhatwhereError
from whatwhere.models.layouts.camera import Camera
from whatwhere.models.layouts.contents import check_balance
from whatwhere.models.model import Model
from whatwhere.scene import Scene, SceneObject

DEFAULT_BALANCE = 0.5
ATTEMPTS = 5
"""How many layouts an image may try, until one comes out as it should."""

_LEAST_PIXELS = 2


def mixed(*numbers: int) -> int:
    """A seed for these numbers. It has 53 bits, so that sets do not meet by chance and any JSON reader keeps it."""
    return int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=8).digest()) >> 11


def _snapped(start: float, length: float, side: int) -> tuple[float, float]:
    first = max(min(round(start * side), side - _LEAST_PIXELS), 0)
    return first / side, (min(max(round((start + length) * side), first + _LEAST_PIXELS), side) - first) / side


def on_pixels(obj: SceneObject, size: tuple[int, int]) -> SceneObject:
    """With its box on whole pixels, which every format can hold exactly."""
    assert obj.box is not None
    (x, width), (y, height) = _snapped(*obj.box[0::2], size[0]), _snapped(*obj.box[1::2], size[1])
    return obj.model_copy(update={"box": (x, y, width, height)})


@dataclass(frozen=True)
class SceneSource:
    model: Model
    seed: int
    balance: float
    captions: Sequence[str] = ()
    """Taken in turn."""

    def __post_init__(self) -> None:
        if not isinstance(self.seed, int) or self.seed < 0:
            raise WhatwhereError(f"The seed is a whole number from 0 up. {self.seed!r} is not.")
        check_balance(self.balance)
        if isinstance(self.captions, str):
            raise WhatwhereError("captions is a list of captions, and not one string.")
        if self.captions and "caption" not in self.model.generator.inputs:
            raise WhatwhereError("This model was trained without captions. Leave the captions out.")

    def scene(
        self,
        number: int,
        attempt: int,
        beside: Sequence[SceneObject] | None = None,
        size: tuple[int, int] | None = None,
        camera: Camera | None = None,
    ) -> Scene:
        """A completed scene. With `beside`, the objects on a photo of `size`, it has only those to add."""
        caption = self.captions[number % len(self.captions)] if self.captions else None
        seed = mixed(self.seed, number, attempt)
        scene = self.model.invent(seed, caption=caption, balance=self.balance, beside=beside, size=size, camera=camera)
        return self.model.complete(scene)
