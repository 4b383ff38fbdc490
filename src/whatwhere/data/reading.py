"""Reading annotated folders, whatever their format."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from whatwhere.data.boxes import Labelled, clean_boxes
from whatwhere.data.dataset import Dataset, Problem, Sample, attribute_values, unite_groups
from whatwhere.data.folder import malformed
from whatwhere.data.formats import SUPPORTED
from whatwhere.data.images import ImageInfo, inspect_images
from whatwhere.data.locating import Entry, locate
from whatwhere.data.records import Record
from whatwhere.data.splits import strictest
from whatwhere.errors import WhatwhereError
from whatwhere.scene import Scene, explain

_AGREE = 0.01  # Copies of a box agree within this fraction of the image, as formats round in different ways.


def read_dataset(*paths: str | Path) -> Dataset:
    """Read folders or annotation files in any supported format, and merge them.

    What has to be skipped is listed in the result's `problems`. What cannot be read at all raises `WhatwhereError`.
    """
    if not paths:
        raise WhatwhereError(f"No data was given. Give {SUPPORTED}.")
    entries: dict[Path, Entry] = {}
    problems: list[Problem] = []
    names = []
    try:
        for path in paths:
            folder, found = locate(_absolute(path))
            if not found:
                remedy = f"Give a folder that holds the images too: they were sought under {folder.root}."
                raise _nothing_usable([path], folder.problems, remedy)
            names.append(folder.root.name)
            problems += folder.problems
            for image, entry in found.items():
                if (first := entries.setdefault(image, entry)) is not entry:
                    first.records += entry.records
                    first.split = strictest((first.split, entry.split))
        samples = _samples(entries, problems)
    except OSError as error:
        raise WhatwhereError(
            f"{error.filename} cannot be read: {error.strerror}. Check its path and its permissions."
        ) from error
    if not samples:
        raise _nothing_usable(paths, problems[::-1], "Replace the images with sound copies.")
    return Dataset(samples, dict.fromkeys(problems), "+".join(dict.fromkeys(names)))


def _absolute(given: str | Path) -> Path:
    """The real path of a folder. A file that is a link stays where it is, among its images."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if not given or not (path.is_dir() or path.is_file()):
        raise WhatwhereError(f"{str(given)!r} does not exist. Check the path, and give {SUPPORTED}.")
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _nothing_usable(paths: Iterable[str | Path], problems: list[Problem], remedy: str) -> WhatwhereError:
    listed = "".join(f"\n  {problem}" for problem in problems[:3])
    return WhatwhereError(f"No usable image was found for {', '.join(map(str, paths))}. {remedy}{listed}")


def _samples(entries: dict[Path, Entry], problems: list[Problem]) -> list[Sample]:
    images = inspect_images(list(entries))
    grey = all(image.grey for image in images if isinstance(image, ImageInfo))
    samples = []
    for (path, entry), image in zip(entries.items(), images, strict=True):
        if isinstance(image, str):
            problems.append(Problem("unreadable image", path, image))
            continue
        objects = [
            {"label": label, "box": box, "keypoints": dict(points) or None}
            for label, box, points in _objects(path, entry.records, image, problems)
        ]
        try:
            scene = Scene.model_validate({"objects": objects, "caption": _captions(entry.records) or None})
        except ValidationError as error:
            raise malformed(entry.records[0].source, f"does not describe {path.name}: {explain(error)}") from error
        vectors = next((record.text_vectors for record in entry.records if record.text_vectors is not None), None)
        samples.append(
            Sample(
                path,
                scene,
                entry.split,
                image.size,
                grey,
                image.digest,
                text_vectors=vectors,
                mirrored=next((record.mirrored for record in entry.records if record.mirrored), ()),
                kind=next((record.kind for record in entry.records if record.kind), ""),
                root=entry.root,
            )
        )
    _refuse_mixed_vectors(samples)
    return _with_attributes(samples, [record for entry in entries.values() for record in entry.records], problems)


def _refuse_mixed_vectors(samples: list[Sample]) -> None:
    sizes = {sample.text_vectors.shape[1]: sample.path for sample in samples if sample.text_vectors is not None}
    if len(sizes) > 1:
        found = " and ".join(f"{size} for {path}" for size, path in sizes.items())
        raise WhatwhereError(f"The text vectors differ in size: {found}. Compute them all with one encoder.")


def _with_attributes(samples: list[Sample], records: list[Record], problems: list[Problem]) -> list[Sample]:
    """Give all samples the groups that the files declare, if every label is made of them."""
    if not (declaring := [record for record in records if record.attributes]):
        return samples
    groups = unite_groups(record.attributes for record in declaring)
    if not groups:
        cause = "another file declares other groups"
    elif strays := [label for label in Dataset(samples).labels if not attribute_values(label, dict(groups))]:
        cause = f"the label {strays[0]!r} is not one value each of {', '.join(dict(groups))}"
    else:
        return [replace(sample, attributes=groups) for sample in samples]
    problems.append(Problem("attribute groups not used", declaring[0].source, cause))
    return samples


def _objects(path: Path, records: list[Record], image: ImageInfo, problems: list[Problem]) -> list[Labelled]:
    """One image's objects, from the best of the records that give boxes."""
    copies = [record for record in records if record.boxes is not None]
    if not copies:
        return []
    best, *others = sorted(copies, key=lambda record: record.partial)
    objects = clean_boxes(best, image, problems)
    for other in others:
        theirs = clean_boxes(other, image, [])
        if other.partial and not best.partial:
            labels = {found.label for found in objects}
            objects += [found for found in theirs if found.label not in labels]
        elif not _agree(objects, theirs):
            if not objects:
                best, other, objects = other, best, theirs
            problems.append(Problem("annotations disagree", path, f"used {best.source}, not {other.source}"))
    return objects


def _agree(ours: list[Labelled], theirs: list[Labelled]) -> bool:
    def same(a: Labelled, b: Labelled) -> bool:
        return a.label == b.label and all(abs(p - q) <= _AGREE for p, q in zip(a.box, b.box, strict=True))

    return len(ours) == len(theirs) and all(any(same(a, b) for b in theirs) for a in ours)


def _captions(records: list[Record]) -> list[str]:
    """The captions of all files, with those of a file that repeats another counted once."""
    return [caption for group in dict.fromkeys(tuple(record.captions) for record in records) for caption in group]
