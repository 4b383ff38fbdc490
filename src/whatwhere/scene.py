"""What goes where. A `Scene` is the user's request, the training annotation and the exported label."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

MAX_OBJECTS = 5000
"""The most objects that one scene may hold."""

_PIXELS_FROM = 1.5  # No fraction of an image is this large, so such a number was meant as pixels.
_CORNERS_FROM = 1.1  # A box that ends past this, and would fit if it were two corners, is ambiguous.
_ROUNDING = 1e-9  # x + width may pass 1 by this much without counting as outside.
_BROKEN = re.compile(r"[\ud800-\udfff]")  # A byte from a terminal that is not UTF-8, or half of an emoji in JSON.


def suggest(word: str, known: Iterable[str], most: int = 20) -> str:
    """A sentence that offers the names in `known`: all of them up to `most`, else those nearest to `word`."""
    names = list(known)
    folded = {name.casefold(): name for name in names}
    few = len(names) <= most
    nearest = difflib.get_close_matches(word.casefold(), folded, n=3 if few else 5, cutoff=0.6 if few else 0)
    hint = f"Did you mean {' or '.join(repr(folded[name]) for name in nearest)}? " if nearest else ""
    return hint + (f"Known: {', '.join(map(repr, names))}." if few else f"There are {len(names)} in all.")


def explain(error: ValidationError) -> str:
    """One line for each of the first few faults, led by its place, such as `objects[2].box`."""
    lines = []
    for fault in error.errors()[:5]:
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]).lstrip(".")
        message = fault["msg"].removeprefix("Value error, ")
        lines.append(f"{place}: {message}" if place else message)
    return "\n".join(lines)


def _refuse_pixels(values: tuple[float, ...], info: ValidationInfo) -> None:
    if max(map(abs, values)) <= _PIXELS_FROM:
        return
    remedy = "Divide by the image's width and height"
    if size := (info.context or {}).get("size"):
        fractions = ",".join(f"{value / size[i % 2]:.4g}" for i, value in enumerate(values))
        remedy = f"On this {size[0]}x{size[1]} image, use {fractions}"
    given = ",".join(f"{value:g}" for value in values)
    raise ValueError(f"{given} looks like pixels, but coordinates are fractions of the image, from 0 to 1. {remedy}.")


def _clip(start: float, length: float) -> tuple[float, float]:
    if start >= 0 and start + length <= 1 + _ROUNDING:
        return start, length
    return max(start, 0.0), min(start + length, 1.0) - max(start, 0.0)


def _check_box(box: tuple[float, ...], info: ValidationInfo) -> tuple[float, ...]:
    _refuse_pixels(box, info)
    if box[2] <= 0 or box[3] <= 0:
        raise ValueError("a box is x, y, width, height, and its width and height must be above 0.")
    if (
        0 <= box[0] < box[2] <= 1
        and 0 <= box[1] < box[3] <= 1
        and max(box[0] + box[2], box[1] + box[3]) > _CORNERS_FROM
    ):
        meant = f"{box[0]:g},{box[1]:g},{box[2] - box[0]:.4g},{box[3] - box[1]:.4g}"
        raise ValueError(f"x, y, width, height runs far off the image here. If you gave two corners, use {meant}.")
    (x, width), (y, height) = _clip(box[0], box[2]), _clip(box[1], box[3])
    if width <= 0 or height <= 0:
        raise ValueError("the box lies outside the image, which runs from 0 to 1 each way.")
    return x, y, width, height


def _check_point(point: tuple[float, ...], info: ValidationInfo) -> tuple[float, ...]:
    _refuse_pixels(point, info)
    if min(point) < 0 or max(point) > 1:
        raise ValueError("the point lies outside the image, which runs from 0 to 1 each way. Use null to hide it.")
    return point


def _count(names: str) -> BeforeValidator:
    count = names.count(",") + 1

    def check(value: Any) -> Any:
        if isinstance(value, str | dict) or (isinstance(value, list | tuple) and len(value) != count):
            raise ValueError(f"give a list of {count} numbers: {names}.")
        return value

    return BeforeValidator(check)


def _check_name(name: str) -> str:
    if not name.strip():
        raise ValueError("a name cannot be empty.")
    return unicodedata.normalize("NFC", name.strip())


Name = Annotated[str, AfterValidator(_check_name)]
Seed = Annotated[int, Field(ge=0, lt=2**64)]
Box = Annotated[
    tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat], _count("x, y, width, height"), AfterValidator(_check_box)
]
Point = Annotated[tuple[FiniteFloat, FiniteFloat], _count("x, y"), AfterValidator(_check_point)]


class Strict(BaseModel):
    """A record that is checked when it is made or changed, and that refuses keys it does not know."""

    model_config = ConfigDict(extra="forbid", validate_assignment=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if isinstance(data, dict) and (unknown := data.keys() - cls.__pydantic_fields__.keys()):
            key = min(map(str, unknown))
            raise ValueError(f"unknown key {key!r}. {suggest(key, cls.__pydantic_fields__)}")
        return data


class _Captioned(Strict):
    caption: str | list[str] | None = None
    """Text that describes it. A list is averaged when drawing."""

    @field_validator("caption", mode="before")
    @classmethod
    def _text(cls, value: Any) -> Any:
        """What is no character becomes U+FFFD, which can be recorded."""
        if value is None:
            return None
        texts = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("give a string or a list of strings.")
        mended = [_BROKEN.sub("\ufffd", text) for text in texts]
        return mended[0] if isinstance(value, str) else mended

    @property
    def captions(self) -> list[str]:
        """The caption as a list, which may be empty."""
        return [self.caption] if isinstance(self.caption, str) else self.caption or []


class SceneObject(_Captioned):
    """One thing in a scene. Only what the model needs is required."""

    label: Name | None = None
    """One of the data set's own names."""
    box: Box | None = None
    """x, y, width, height: fractions of the image, from the top left. A part outside the image is clipped."""
    keypoints: dict[Name, Point | None] | None = None
    """x, y by part name. `None` hides a part; one that is left out is for the model to fill in."""
    seed: Seed | None = None
    """Fixes this object's look. By default it follows from the scene's seed and the object's place in the list."""

    @property
    def area(self) -> float:
        """Of its box, as a share of the image, or 0 without one."""
        return self.box[2] * self.box[3] if self.box else 0

    @property
    def bottom(self) -> float:
        """Of its box, or 0 without one. In most photos, what reaches lower is nearer."""
        return self.box[1] + self.box[3] if self.box else 0


class Scene(_Captioned):
    """Objects in drawing order: later ones are in front."""

    seed: Seed | None = None
    """Fixes everything that the objects' own seeds do not. By default a new one is picked for each picture."""
    objects: list[SceneObject] = Field(default_factory=list)
    text_vector: list[FiniteFloat] | None = Field(default=None, repr=False)
    """A caption that is already encoded, in place of `caption`. An array or a tensor will do."""

    @field_validator("text_vector", mode="before")
    @classmethod
    def _numbers(cls, vector: Any) -> Any:
        return vector.tolist() if hasattr(vector, "tolist") else vector

    @field_validator("objects", mode="before")
    @classmethod
    def _limit(cls, objects: Any) -> Any:
        if isinstance(objects, list | tuple) and len(objects) > MAX_OBJECTS:
            raise ValueError(f"a scene holds at most {MAX_OBJECTS:,} objects, and this one has {len(objects):,}.")
        return objects

    def to_json(self) -> str:
        """The scene as one line of JSON, without the fields that are not set."""
        return self.model_dump_json(exclude_none=True)
