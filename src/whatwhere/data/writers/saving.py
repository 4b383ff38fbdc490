"""What the writers share: images are saved as they arrive, and their annotations wait on disk, so memory stays flat."""

import json
import re
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, get_args

from PIL import Image

from whatwhere.data.dataset import Sample, Split
from whatwhere.data.images import image_bytes, on_white, stored_as
from whatwhere.data.reading.folder import fold
from whatwhere.errors import WhatwhereError
from whatwhere.files import REAL, new_folder, write_png
from whatwhere.scene import Box, Point, Scene, suggest

Item = tuple[Image.Image, Scene] | Sample
"""An image and its scene, which are for training, or a sample of a data set, which keeps its split."""
Labels = Sequence[str] | Mapping[int, str]
"""In order, or by their numbers."""
ImageFormat = Literal["png", "jpg"]


_SUFFIXES = {"PNG": "png", "JPEG": "jpg", "MPO": "jpg"}
_LONGEST_STEM = 60  # In characters, each of up to four bytes.
_WAITING = 6  # Images that may queue for the encoder.


class Labelled(NamedTuple):
    """An object that has what every format needs."""

    label: str
    box: Box
    keypoints: dict[str, Point | None]
    caption: str | list[str] | None


class Row(NamedTuple):
    """An image that has been saved."""

    stem: str
    suffix: str
    size: tuple[int, int]
    depth: int
    captions: list[str]
    objects: list[Labelled]

    @property
    def name(self) -> str:
        return f"{self.stem}.{self.suffix}"


class Saved:
    """A folder that has its images, and all that is needed to write their annotations."""

    def __init__(self, folder: Path, labels: Labels, spool: IO[str]) -> None:
        self.folder, self._spool = folder, spool
        self.names = (
            dict(sorted(labels.items())) if isinstance(labels, Mapping) else dict(enumerate(dict.fromkeys(labels), 1))
        )
        """The labels by their numbers, which start at 1 unless they were given."""
        self.parts: dict[str, dict[str, None]] = {label: {} for label in self.names.values()}
        """The names of each label's keypoints, in order."""
        self.mirrored: set[tuple[str, str]] = set()
        self.splits: dict[Split, None] = {"train": None}
        self.captioned: set[Split] = set()
        """The splits in which some image has a caption."""
        self.is_split = False
        """Whether any sample named its split."""

    def add(self, split: Split, row: Row) -> None:
        self.splits[split] = None
        if row.captions:
            self.captioned.add(split)
        for obj in row.objects:
            if obj.label not in self.parts:
                raise WhatwhereError(
                    f"The image {row.name} has the unknown label {obj.label!r}. {suggest(obj.label, self.parts)}"
                )
            self.parts[obj.label] |= dict.fromkeys(obj.keypoints)
        self._spool.write(f"{split} {json.dumps(row)}\n")

    def rows(self, split: Split) -> Iterator[Row]:
        """The images of a split, in the order that they came. One pass must end before the next begins."""
        self._spool.seek(0)
        for line in self._spool:
            if line.startswith(split):
                stem, suffix, size, depth, captions, objects = json.loads(line.removeprefix(split))
                yield Row(stem, suffix, tuple(size), depth, captions, [Labelled(*obj) for obj in objects])

    def write(self, name: str, lines: Iterable[str]) -> None:
        """Write a text file below the folder."""
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(f"{line}\n" for line in lines)

    def write_captions(self, folder: str, row: Row) -> None:
        """Write an image's captions, if it has any, one a line."""
        if row.captions:
            self.write(f"{folder}/{row.stem}.txt", (" ".join(caption.split()) for caption in row.captions))


def _row(stem: str, suffix: str, size: tuple[int, int], grey: bool, scene: Scene) -> Row:
    objects = []
    for obj in scene.objects:
        if obj.box is None or obj.label is None:
            raise WhatwhereError(f"An object of the image {stem}.{suffix} lacks a label or a box. Give it both.")
        objects.append(Labelled(obj.label, obj.box, obj.keypoints or {}, obj.caption))
    return Row(stem, suffix, size, 1 if grey else 3, [text for text in scene.captions if text.strip()], objects)


def _encode(image: Image.Image, path: Path) -> None:
    if path.suffix == ".png":
        write_png(image, path)
    else:
        (image if image.mode == "L" else on_white(image).convert("RGB")).save(path, quality=95, subsampling=0)


def _inspect(sample: Sample) -> tuple[str, bytes | None]:
    """The ending for a sample's file, and the original if every program reads that as the same picture."""
    form, plain = stored_as(original := image_bytes(sample.path))
    return _SUFFIXES.get(form, "png"), original if plain and form in _SUFFIXES and not sample.crop else None


def _free_stem(sample: Sample, taken: dict[str, int]) -> str:
    """Made of characters that no list, shell or file system minds, and unlike any before it."""
    stem = REAL + re.sub(r"[^\w-]", "_", sample.path.stem)[:_LONGEST_STEM]
    taken[fold(stem)] = count = taken.get(fold(stem), 0) + 1
    return stem if count == 1 else f"{stem}+{count}"


@contextmanager
def saved_images(
    items: Iterable[Item], out: str | Path, labels: Labels, homes: Mapping[Split, str], image_format: ImageFormat
) -> Iterator[Saved]:
    """Save each image in its split's home. They appear in `out`, which must be new or empty, when the block ends."""
    if image_format not in get_args(ImageFormat):
        raise WhatwhereError(
            f"There is no image format {image_format!r}. {suggest(image_format, get_args(ImageFormat))}"
        )
    with (
        new_folder(Path(out)) as folder,
        tempfile.TemporaryFile("w+", encoding="utf-8", dir=folder) as spool,
        ThreadPoolExecutor(2) as pool,
    ):
        saved, numbered = Saved(folder, labels, spool), 0
        taken: dict[str, int] = {}
        waiting: deque[Future[Any]] = deque()
        (folder / homes["train"]).mkdir(parents=True)
        for item in items:
            if isinstance(item, Sample):
                split, (suffix, original) = item.split or "train", _inspect(item)
                row = _row(_free_stem(item, taken), suffix, item.size, item.grey, item.scene)
                path = folder / homes[split] / row.name
                if split not in saved.splits:
                    path.parent.mkdir(parents=True, exist_ok=True)
                if original:  # Handing a small file to a thread takes longer than writing it.
                    path.write_bytes(original)
                else:
                    waiting.append(pool.submit(_encode, item.image, path))
                saved.is_split |= item.split is not None
                saved.mirrored.update(item.mirrored)
            else:
                split, (image, scene) = "train", item
                row = _row(f"{numbered:05d}", image_format, image.size, image.mode == "L", scene)
                path = folder / homes[split] / row.name
                waiting.append(pool.submit(_encode, image.copy(), path))  # The caller may reuse it.
                numbered += 1
            saved.add(split, row)
            if len(waiting) > _WAITING:
                waiting.popleft().result()
        for job in waiting:
            job.result()
        yield saved
