"""From a path that the user gave to its images, each with the records that speak of it."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from whatwhere.data.dataset import Problem, Split
from whatwhere.data.formats import READERS, SUPPORTED, caption_files, split_lists
from whatwhere.data.formats.outlines import complete_parts
from whatwhere.data.images import UNREAD_SUFFIXES
from whatwhere.data.reading.boxes import refuse_crowded, refuse_fractions
from whatwhere.data.reading.broken import doubtful_images, refuse_lost_split
from whatwhere.data.reading.folder import IMAGE_FOLDERS, Folder, Match, Parts, fold, parts_of, stem_of
from whatwhere.data.reading.records import Record
from whatwhere.data.reading.splits import split_mentioned, split_named, split_of_folders, strictest
from whatwhere.errors import WhatwhereError


class NoAnnotations(WhatwhereError):
    """A folder says nothing of its images."""


@dataclass(slots=True)
class Entry:
    """An image file and all that is said of it."""

    records: list[Record]
    """Those that name the image most exactly come first."""
    split: Split | None
    root: Path


def _without_guesses(folder: Folder, records: list[Record]) -> list[Record]:
    if not any(record.boxes and not record.guessed for record in records):
        return records
    sources = dict.fromkeys(record.source for record in records if record.guessed)
    folder.problems += [Problem("predictions beside labels, left out", source) for source in sources]
    return [record for record in records if not record.guessed]


def locate(path: Path) -> tuple[Folder, dict[Path, Entry]]:
    """Read the annotations at an absolute path, and find their images, which come in order of their paths."""
    for root in _roots(path):
        folder = Folder(root, None if root == path else path)
        records = _without_guesses(folder, [record for read in READERS for record in read(folder)])
        matches = [_match(folder, record) for record in records]
        if any(matches) or not (records or folder.problems):
            break
    captions = [(_match(folder, record), record) for record in caption_files.read(folder)]
    if not records and not folder.chosen:  # Only where nothing else is annotated do captions bring their own images.
        matches, records, captions = [match for match, _ in captions], [record for _, record in captions], []
    if all(record.boxes is None and not record.captions for record in records):
        if folder.broken:
            raise folder.broken[0]
        cause = f" {folder.problems[0]}." if folder.problems else ""
        raise NoAnnotations(f"{path} holds no annotations that can be read.{cause} Give {SUPPORTED}.")
    refuse_fractions(records)
    complete_parts(records)
    annotated = {match.image for match in matches if match}
    for record in split_lists.read(folder):
        match = _match(folder, record)
        if not folder.chosen or (match and match.image in annotated):
            records.append(record)
            matches.append(match)

    found: dict[Parts, list[tuple[Match, Record]]] = defaultdict(list)
    for match, record in zip(matches, records, strict=True):
        if match:
            refuse_crowded(record.source, record.names[0], len(record.boxes or ()))
            found[match.image].append((match, record))
    pairs = [*zip(matches, records, strict=True), *(() if folder.chosen else captions)]
    _report_missing(folder, [record for match, record in pairs if not match])
    if not folder.chosen:
        _add_backgrounds(folder, found)
    for match, record in captions:
        if match and match.image in found:
            found[match.image].append((match, record))
    doubtful = doubtful_images(folder, {image: [record for _, record in pairs] for image, pairs in found.items()})
    entries = {folder.path(image): _entry(folder, image, found[image]) for image in sorted(found.keys() - doubtful)}
    if folder.broken and not entries:
        raise folder.broken[0]
    if any(entry.split is None for entry in entries.values()):
        refuse_lost_split(folder)
    # The root's own name counts, as with `data/valid`, unless the data under it is split.
    if len({entry.split for entry in entries.values()}) == 1 and (named := split_named(folder.root.name)):
        for entry in entries.values():
            entry.split = strictest((entry.split, named))
    return folder, entries


def _roots(path: Path) -> list[Path]:
    """The folders to try as the root. A file's is one level up if none of its images is in its own folder."""
    if path.is_dir():
        return [path]
    above = path.parent.parent
    too_wide = above == above.parent or Path.home().resolve().is_relative_to(above)
    return [path.parent] if too_wide else [path.parent, above]


def _match(folder: Folder, record: Record) -> Match | None:
    for name in record.names:
        if match := folder.find(name, record.source, record.nearby):
            return match
    return None


def _report_missing(folder: Folder, records: list[Record]) -> None:
    """Report each missing image once, though captions, keypoints and split lists may all name it."""
    reported = set()
    unread = {fold(name): path for path in folder.files(*UNREAD_SUFFIXES) for name in (path.stem, path.name)}
    for record in sorted(records, key=lambda record: record.boxes is None or record.partial):
        for name in record.names:
            folder.refuse_outside(name, record.source)
        stem = stem_of("".join(parts_of(record.names[0])[-1:]))
        if stem in unread:
            folder.problems.append(
                Problem("image of a kind that is not read", unread[stem], "convert it to JPEG or PNG")
            )
        elif stem not in reported or not (record.boxes is None or record.partial):
            folder.problems.append(Problem("image not found", record.source, record.names[0], record.line))
        reported.add(stem)


def _add_backgrounds(folder: Folder, found: dict[Parts, list[tuple[Match, Record]]]) -> None:
    """Keep the images that lack a label file of their own. Report those that a file of many images leaves out."""
    if len(found) == len(folder.images):
        return
    used = {image[:-1] for image in found}
    homes = {_home(image) for image, pairs in found.items() if any(record.own_file for _, record in pairs)}
    tabled = {image[:-1] for image, pairs in found.items() if any(record.omits_empty for _, record in pairs)}
    for image in folder.images:
        if image in found:
            continue
        if _home(image) in homes or image[:-1] in tabled:
            found[image] = []
        elif image[:-1] in used:
            folder.problems.append(Problem("image that no annotation file lists", folder.path(image)))


def _home(image: Parts) -> Parts:
    """The folder called `images` or the like that an image lies under, or else its own folder."""
    ends = [i + 1 for i, name in enumerate(image[:-1]) if name.lower() in IMAGE_FOLDERS]
    return image[: ends[-1]] if ends else image[:-1]


def _entry(folder: Folder, image: Parts, pairs: list[tuple[Match, Record]]) -> Entry:
    records = [record for _, record in sorted(pairs, key=lambda pair: pair[0].fit, reverse=True)]
    sources = [folder.folders_of(record.source) for record in records]
    split = (
        strictest(record.split for record in records)
        or strictest(split_mentioned(record.source.stem) for record in records if not record.own_file)
        or strictest(map(split_of_folders, (image[:-1], *sources)))
    )
    if split == "train":  # Tools call any export `train`, so `valid/train.txt` lists held-out images.
        split = strictest((split, *(split_named(name) for folders in sources for name in folders)))
    return Entry(records, split, folder.root)
