"""A data set in memory: annotations and image paths. Pixels stay on disk until they are asked for."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from whatwhere.data.images import Crop, load_image, load_resized
from whatwhere.scene import Scene

Split = Literal["train", "val", "test"]

AttributeGroups = tuple[tuple[str, tuple[str, ...]], ...]
"""The name and the values of each group, such as `(("color", ("red", "blue")), ("shape", ("cube",)))`."""

Classes = tuple[tuple[int, str], ...]
"""A file's labels with their numbers, used or not. YOLO's count from 1 here, as COCO's usually do."""


def unite_groups(declared: Iterable[AttributeGroups]) -> AttributeGroups:
    """All the values of declarations that name the same groups, in first-seen order. Nothing if their names differ."""
    distinct = [dict(groups) for groups in dict.fromkeys(declared) if groups]
    if len({tuple(groups) for groups in distinct}) != 1:
        return ()
    return tuple((name, tuple(dict.fromkeys(v for groups in distinct for v in groups[name]))) for name in distinct[0])


def attribute_values(label: str, groups: Mapping[str, Sequence[str]]) -> tuple[str, ...] | None:
    """The value of each group that a label is made of, or `None` if it is no such combination."""
    readings: dict[str, tuple[str, ...]] = {f"{label} ": ()}  # By the text that is left, as a value may hold spaces.
    for values in groups.values():
        readings = {
            rest[len(value) + 1 :]: (*taken, value)
            for rest, taken in readings.items()
            for value in values
            if rest.startswith(f"{value} ")
        }
    return readings.get("")


@dataclass(frozen=True, slots=True)
class Sample:
    """One annotated image."""

    path: Path
    scene: Scene
    """The annotation, in fractions of the upright image. Every object has a label and a box.

    An object with keypoints names every part of its kind, the hidden ones too, and has at least one that is visible.
    """
    split: Split | None
    """The user's split, or `None` where the data names none."""
    size: tuple[int, int]
    """Width and height of the upright image, after any `crop`."""
    grey: bool
    digest: str
    """The first 16 hex digits of the SHA-256 of the image file, then `@` and the `crop` if there is one."""
    attributes: AttributeGroups = field(default=(), repr=False)
    """The data set's attribute groups, which all its samples share. `Dataset.attributes` is the form to use."""
    text_vectors: NDArray[np.float32] | None = field(default=None, compare=False, repr=False)
    """Captions that came already encoded: captions x size."""
    mirrored: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """Parts that change places in a mirror, where the data declares them. A middle part is paired with itself."""
    kind: str = field(default="", repr=False)
    """What all the data set's labels are kinds of, where its format says so: CUB's species are each a `bird`."""
    classes: Classes = field(default=(), compare=False, repr=False)
    """Those of the file that gave its boxes, if that numbers them."""
    root: Path | None = field(default=None, compare=False, repr=False)
    """The folder of the data set that it was read from."""
    crop: Crop | None = field(default=None, repr=False)
    """The part of the file that is the sample. The scene, `size` and `image` are all of that part."""

    @property
    def file_digest(self) -> str:
        """The same for every crop of a file."""
        return self.digest.partition("@")[0]

    @property
    def image(self) -> Image.Image:
        """The pixels: upright, 8-bit, in mode `L` if `grey` and else `RGB`."""
        return load_image(self.path, self.grey, crop=self.crop)

    def resized(
        self, size: tuple[int, int], grey: bool | None = None, resample: Image.Resampling = Image.Resampling.LANCZOS
    ) -> Image.Image:
        """`image` at this width and height. A large JPEG is decoded no finer than that needs."""
        return load_resized(self.path, size, self.grey if grey is None else grey, self.crop, resample)


@dataclass(frozen=True, slots=True)
class Problem:
    """Something in the data that was skipped, or read in a way that the user should know of."""

    kind: str
    """A short phrase that is the same for all problems of a kind, such as `box of zero size`."""
    path: Path
    detail: str = ""
    line: int | None = None
    image: Path | None = field(default=None, compare=False)
    """The image that it concerns, where that is known."""

    def __str__(self) -> str:
        place = self.path if self.line is None else f"{self.path}:{self.line}"
        return printable(f"{place}: {self.kind}" + (f" ({self.detail})" if self.detail else ""))


def printable(text: str) -> str:
    """Text from a user's file, with the characters that a terminal would obey or fail on spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Dataset(Sequence[Sample]):
    """A sequence of samples, with what was wrong in the files that they came from."""

    def __init__(self, samples: Iterable[Sample], problems: Iterable[Problem] = (), name: str = "") -> None:
        self._samples = list(samples)
        self.problems = list(problems)
        self.name = name

    def __len__(self) -> int:
        return len(self._samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self._samples)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Dataset: ...
    def __getitem__(self, index: int | slice) -> Sample | Dataset:
        if isinstance(index, slice):
            return self.with_samples(self._samples[index])
        return self._samples[index]

    def with_samples(self, samples: Iterable[Sample]) -> Dataset:
        """Other samples, under the same name and with the same problems."""
        return Dataset(samples, self.problems, self.name)

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, {len(self)} images, {len(self.problems)} problems)"

    @property
    def labels(self) -> dict[str, int]:
        """How many objects carry each label, in the order of the names."""
        counts = Counter(obj.label for sample in self for obj in sample.scene.objects if obj.label)
        return dict(sorted(counts.items()))

    @property
    def keypoints(self) -> list[str]:
        """The names of all parts, in the data's order."""
        return list({name: None for sample in self for obj in sample.scene.objects for name in obj.keypoints or ()})

    @property
    def attributes(self) -> dict[str, list[str]]:
        """The values of each group, if every label is one value of each, joined by spaces. Else labels are atomic."""
        groups = {name: list(values) for name, values in unite_groups(sample.attributes for sample in self)}
        return groups if groups and all(attribute_values(label, groups) for label in self.labels) else {}


def fingerprint(data: Dataset) -> str:
    """A hash of the images and their annotations, in order. It does not change when the folder moves."""
    digest = hashlib.sha256(json.dumps(data.attributes).encode())
    for sample in data:
        digest.update(f"{sample.digest} {sample.scene.to_json()}\n".encode())
        if sample.text_vectors is not None:
            digest.update(sample.text_vectors.tobytes())
    return digest.hexdigest()
