"""What a model file stores about layouts: summary statistics, and no training layout or caption.

A label is its number in the model's `DataSpec`.
"""

from typing import Literal

from pydantic import BaseModel, Field

Chain = dict[str, dict[str, int]]
"""From the last words of a sentence so far, to how often each word follows. `EDGE` pads its start, and ends it."""
EDGE = "."

Order = Literal["lower", "higher", "smaller", "larger"]
"""Which of two objects is in front."""


class Kind(BaseModel):
    """One label."""

    objects: int
    most: int
    """In one image."""
    rest: float
    """Its share of the appearances that no theme lists."""
    repeats: tuple[float, float]
    """The mean and the deviation of the log of its count, where it appears."""
    crowd: float
    """The mean log of the number of objects in its images."""
    clusters: list[list[float]]
    """Gaussians over `boxes.describe`. Each has a weight, 4 chances to touch an edge, a mean and a Cholesky factor."""


class Theme(BaseModel):
    """A group of images with like contents. Within it, labels appear independently of each other."""

    totals: dict[int, int]
    """How many of its images hold each number of objects."""
    labels: dict[int, tuple[float, float, float]]
    """For its commonest labels, the chance to appear and `Kind.repeats`."""
    rest: float
    """How many other labels an image holds on average."""


class Scale(BaseModel):
    """What the objects of one scene share in the log of their size."""

    slope: float = 0
    """On the log of their number."""
    shared: float = 0
    """The deviation from scene to scene."""
    own: float = 1
    """The deviation from object to object."""


class Spots(BaseModel):
    """Places that all labels favour, such as the squares of a board."""

    anchor: float
    """The height within a box, from 0 at its top, of the point that lies on them."""
    odds: list[list[int]]
    """Rows of a grid over the image, in tenths of a log."""
    pull: float
    """The share of the way to its spot's middle that a box is moved."""


class Overlaps(BaseModel):
    """Log odds for each of the `boxes.relations` between two boxes. Those that apply to a pair add up."""

    always: list[float]
    alike: list[float]
    """For two objects of one label."""
    pairs: dict[int, dict[int, list[float]]] = Field(default_factory=dict)
    """By the lower label and then the higher."""
    resting: dict[int, float] = Field(default_factory=dict)
    """Further log odds for a label to lie on another object. They count once, however many it lies on."""
    most: float
    """The largest share of the smaller box that two boxes have in common."""
    usual: float
    """The share of a box that those in front of it rarely exceed."""
    order: Order = "lower"


class Language(BaseModel):
    cues: dict[str, int] = Field(default_factory=dict)
    """Words that tell of a label without naming it, the surest first."""
    chains: dict[int, Chain] = Field(default_factory=dict)
    """How each label is described, in data whose captions describe single objects."""


class LayoutTables(BaseModel):
    aspect: float
    """Width over height of the pictures that the boxes are fractions of."""
    kinds: dict[int, Kind]
    """The labels that were seen."""
    themes: list[Theme]
    scale: Scale
    spots: Spots | None
    overlaps: Overlaps
    language: Language
