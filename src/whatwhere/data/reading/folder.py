"""The files under a data set's root, and which of them an annotation means."""

import os
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from whatwhere.data.dataset import Problem
from whatwhere.data.images import SUFFIXES
from whatwhere.data.limits import read_bytes
from whatwhere.data.reading.records import Record
from whatwhere.data.reading.splits import split_mentioned, split_named, split_of_folders
from whatwhere.errors import WhatwhereError
from whatwhere.files import RUN_RECORD, SYNTH_RECORD

Parts = tuple[str, ...]
"""A path below the root, as its names."""

IMAGE_FOLDERS = ("images", "jpegimages")
"""What folders of images are usually called."""

SHEET_PREFIX = "whatwhere-check"
"""How the names of the sheets that `check` draws start. They are never read as data."""

_MANY_NAMESAKES = 20
_NOT_DATA = ("__macosx", "@eadir", "segmentationclass", "segmentationobject")


class Match(NamedTuple):
    """An image that a name may mean. The greater `fit` is the likelier."""

    fit: tuple[int, ...]
    image: Parts


def fold(name: str) -> str:
    """A name without the differences that file systems and spreadsheets make: of case, accent encoding and width."""
    return unicodedata.normalize("NFKC", name).casefold()


def parts_of(name: str) -> Parts:
    """The names in a path from any system. Without `..`, they cannot lead out of the root."""
    return tuple([part for part in name.strip().replace("\\", "/").split("/") if part not in ("", ".", "..")])


def stem_of(name: str) -> str:
    """The folded name without an image's ending. Other dots, as in `a.rf.12`, are part of the name."""
    stem, _, suffix = (folded := fold(name)).rpartition(".")
    return stem if suffix in SUFFIXES and stem else folded


def shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    """How many leading names two paths have in common."""
    return next(
        (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )


def read_text(path: Path) -> str:
    """The contents of a text file."""
    try:
        return read_bytes(path).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise WhatwhereError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error


def lines_of(text: str) -> list[str]:
    """Those that are not empty, with one plain space between words."""
    return [" ".join(words) for line in text.split("\n") if (words := line.split())]


def own_names(path: Path, *given: str) -> tuple[str, ...]:
    """The names of a label file's one image. Its own outranks those inside, which go stale when files are renamed."""
    stem, inside = path.stem, {name.strip(): parts[-1] for name in given if (parts := parts_of(name))}
    alike = [name for name, last in inside.items() if stem_of(last) == stem_of(stem)]
    return tuple(dict.fromkeys([*alike[:1], stem, *inside]))


class Malformed(WhatwhereError):
    """An annotation file cannot be understood. Others may be usable without it."""

    path: Path
    cause: str
    line: int | None


def malformed(path: Path, cause: str, line: int | None = None) -> Malformed:
    """The error for such a file."""
    error = Malformed(f"{path} {cause}. Repair it, export it again, or move it out of the data set.")
    error.path, error.cause, error.line = path, cause, line
    return error


class Folder:
    """A data set's root. With `chosen`, that is the only annotation file to read."""

    def __init__(self, root: Path, chosen: Path | None = None) -> None:
        self.root = root
        self.chosen = chosen
        self.problems: list[Problem] = []
        self.broken: list[Malformed] = []
        """Why files were skipped whole."""
        self.images: dict[Parts, None] = {}
        """All image files, as an ordered set."""
        self._others: list[tuple[str, Path]] = []
        """The other files, each after its ending."""
        self._by_stem: dict[str, dict[Parts, list[Parts]]] = {}
        """The images by name without ending, then by folder."""
        self._paths: dict[Parts, Path] = {}
        self._depth = len(root.parts)
        for parts in self._walk((), (root,)):
            if (ending := parts[-1].rpartition(".")[2].lower()) in SUFFIXES:
                self.images[parts] = None
                self._by_stem.setdefault(stem_of(parts[-1]), {}).setdefault(parts[:-1], []).append(parts)
            else:
                self._others.append((f".{ending}" if "." in parts[-1] else "", self.path(parts)))
        self._image_folders = {image[:-1] for image in self.images}
        self._by_last_name: dict[Parts, list[Parts]] = {}
        for folders in sorted(self._image_folders):
            self._by_last_name.setdefault(folders[-1:], []).append(folders)
        self._above_images = {folders[:end] for folders in self._image_folders for end in range(len(folders) + 1)}

    def _walk(self, parts: Parts, above: tuple[Path, ...]) -> Iterator[Parts]:
        try:
            with os.scandir(above[-1]) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError as error:
            self.problems.append(Problem("unreadable folder", self.path(parts), error.strerror or ""))
            return
        if parts and any(entry.name == SYNTH_RECORD for entry in entries):
            self.problems.append(Problem("drawn set, left out", self.path(parts), "to use it, give it as DATA too"))
            return
        is_run = any(entry.name == RUN_RECORD for entry in entries)
        for entry in entries:
            if is_run and entry.name == "previews":
                continue
            if entry.name.startswith((".", SHEET_PREFIX)) or entry.name.lower() in _NOT_DATA:
                continue
            if entry.is_file():
                yield (*parts, entry.name)
            elif entry.is_dir():
                real = Path(entry.path).resolve()
                if not any(folder.is_relative_to(real) for folder in above):  # A link back up would never end.
                    yield from self._walk((*parts, entry.name), (*above, real))

    def path(self, parts: Parts) -> Path:
        """The full path of something below the root."""
        if not parts:
            return self.root
        if (folders := parts[:-1]) not in self._paths:
            self._paths[folders] = self.root.joinpath(*folders)
        return self._paths[folders] / parts[-1]

    def folders_of(self, path: Path) -> Parts:
        """The folders between the root and a file."""
        return path.parts[self._depth : -1]

    def files(self, *suffixes: str) -> list[Path]:
        """All files, other than images, with one of these endings."""
        return [path for suffix, path in self._others if suffix in suffixes]

    def annotation_files(self, *suffixes: str) -> list[Path]:
        """As `files`, but no more than the chosen file if there is one."""
        if self.chosen:
            return [self.chosen] if self.chosen.suffix.lower() in suffixes else []
        return self.files(*suffixes)

    def skip(self, error: Malformed) -> None:
        """Report a file that cannot be understood."""
        self.broken.append(error)
        self.problems.append(Problem("unreadable annotation file", error.path, f"it {error.cause}", error.line))

    def read_each(self, paths: list[Path], read: Callable[[Folder, Path], Iterable[Record]]) -> Iterator[Record]:
        """The records of each file: all of them, or none if it is malformed."""
        for path in paths:
            try:
                yield from list(read(self, path))
            except Malformed as error:
                self.skip(error)

    def add_embedded(self, path: Path) -> str:
        """Count an annotation file that holds its own image as that image. Gives the name by which it is found."""
        self.images[(*self.folders_of(path), path.name)] = None
        return path.name

    def apart(self, first: Parts, second: Parts) -> bool:
        """Whether two folders lie deep in different data sets, each of which has its own images."""
        end = shared_start(first, second) + 1
        return all(
            len(folders) > end
            and folders[:end] in self._above_images
            and not (split_mentioned(folders[end - 1]) or fold(folders[end - 1]) in IMAGE_FOLDERS)
            for folders in (first, second)
        )

    def has_image(self, name: str, folders: Parts | None = None) -> bool:
        """Whether an image has this name, its ending aside: anywhere, or else in the folder given."""
        namesakes = self._by_stem.get(stem_of(name), {})
        return bool(namesakes) if folders is None else folders in namesakes

    def find(self, name: str, source: Path, nearby: bool = False) -> Match | None:
        """The image that the annotation file `source` means by `name`. Two that fit equally are an error.

        With `nearby`, it is sought only under the nearest folder around `source` that holds any images.
        """
        if not (wanted := parts_of(name)):
            return None
        near = self.folders_of(source)
        if near + wanted in self.images:
            return Match((1, 0), near + wanted)
        bases = [near, (*near, "images")]
        if len(wanted) > 1:
            bases += [near[:end] for end in reversed(range(len(near)))]
        namesakes = self._by_stem.get(stem_of(wanted[-1]), {})
        if nearby:
            home = next((near[:end] for end in range(len(near), 0, -1) if near[:end] in self._above_images), ())
            namesakes = {at: images for at, images in namesakes.items() if at[: len(home)] == home}
            bases = [base for base in bases if len(base) >= len(home)]
        for rank, base in enumerate(bases):
            if base + wanted in self.images:
                return Match((1, -rank), base + wanted)
            if candidates := namesakes.get(base + wanted[:-1]):
                break
        else:
            places = self._likely(namesakes, wanted[-2:-1] or near[-1:])
            candidates = [image for at in places if self._may_hold(at, wanted, near) for image in namesakes[at]]
        matches = sorted([Match(_fit(image, wanted, near, source.stem), image) for image in candidates], reverse=True)
        if len(matches) > 1 and matches[0].fit == matches[1].fit:
            raise WhatwhereError(
                f"{source} refers to the image {name!r}, which could be {self.path(matches[1].image)} or "
                f"{self.path(matches[0].image)}. Remove one of them, or give its full path in the annotation."
            )
        return matches[0] if matches else None

    def _likely(self, namesakes: Collection[Parts], last: Parts) -> Collection[Parts]:
        """Frames of many videos share their names. Weighing each against all would take quadratic time."""
        if len(namesakes) < _MANY_NAMESAKES:
            return namesakes
        return [at for at in self._by_last_name.get(last, ()) if at in namesakes] or namesakes

    def _may_hold(self, folders: Parts, wanted: Parts, near: Parts) -> bool:
        """Rule out a namesake in another split, or in a folder next to the one that is named."""
        if folders == near:
            return True
        ours, theirs = split_of_folders(near), split_of_folders(folders)
        # The papers test on COCO's validation images, which are in `test/val2014` or called `COCO_val2014_...`.
        borrowed = (ours, theirs) == ("test", "val") and (
            "test" in map(split_named, folders) or split_mentioned(wanted[-1]) == "val"
        )
        if ours and theirs and ours != theirs and not borrowed:
            return False
        named = folders[:-1] + wanted[-2:-1]
        return len(wanted) < 2 or not folders or named == folders or named not in self._image_folders

    def refuse_outside(self, name: str, source: Path) -> None:
        """Stop if `name` leads to a file that exists outside the root."""
        name = name.replace("\\", "/")
        for base in (source.parent, self.root):
            target = Path(os.path.normpath(base / name))
            if name.startswith("//") or target.is_relative_to(self.root):  # A network path is not even looked up.
                continue
            if os.path.isfile(target):  # noqa: PTH113 (Path.is_file raises on an overlong name)
                raise WhatwhereError(
                    f"{source} refers to {target}, which is outside the data set's folder {self.root}. "
                    "Copy it into that folder, or give a folder that holds both."
                )


def _fit(image: Parts, wanted: Parts, near: Parts, source_name: str) -> tuple[int, ...]:
    """The evidence that `image` is the one wanted, strongest first."""
    folders = image[:-1]
    start, end, usual = _fit_of_folders(folders, wanted[:-1], near)
    split = split_of_folders(near) or split_mentioned(source_name)
    return (
        0,
        start,
        end,
        split is not None and split == split_of_folders(folders),
        sum(name in near or name in source_name for name in folders),
        folders == near,
        fold(image[-1]) == fold(wanted[-1]),
        usual,
        image[-1] == wanted[-1],
    )


@lru_cache(maxsize=1024)
def _fit_of_folders(folders: Parts, wanted: Parts, near: Parts) -> tuple[int, int, bool]:
    """How many names they share with the start of `near` and with the end of `wanted`, and whether one is usual."""
    folded = [fold(name) for name in folders]
    end = shared_start(folded[::-1], [fold(name) for name in reversed(wanted)])
    return shared_start(folders, near), end, any(name in IMAGE_FOLDERS for name in folded)
