"""Reading annotated folders, whatever their format."""

import gc
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from whatwhere.data.bulk import inspect_images
from whatwhere.data.dataset import Dataset, Problem, Sample, attribute_values, unite_groups
from whatwhere.data.formats import SUPPORTED
from whatwhere.data.images import ImageInfo
from whatwhere.data.reading.boxes import cropped
from whatwhere.data.reading.folder import malformed
from whatwhere.data.reading.locating import Entry, locate
from whatwhere.data.reading.merging import merged_objects
from whatwhere.data.reading.records import Record
from whatwhere.data.reading.splits import strictest
from whatwhere.errors import WhatwhereError
from whatwhere.scene import Scene, explain

Data = str | Path | Iterable[str | Path] | Iterable[Sample]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Reading makes millions of objects that all stay, and each collection of cycles would visit them again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@collector_paused()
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


def as_dataset(data: Data) -> Dataset:
    """What a public function was given as its data: a path, several, or samples."""
    if isinstance(data, Dataset):
        return data
    items = [data] if isinstance(data, str | Path) else list(data)
    paths = [item for item in items if not isinstance(item, Sample)]
    samples = [item for item in items if isinstance(item, Sample)]
    if paths and samples:
        raise WhatwhereError("Give paths or samples, not a mix. `read_dataset` turns paths into samples.")
    return read_dataset(*paths) if paths else Dataset(samples, name="samples")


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
    images = inspect_images(entries)
    samples = []
    if problems:  # Those in a label file concern its image.
        owners = {record.source: path for path, entry in entries.items() for record in entry.records if record.own_file}
        problems[:] = [replace(problem, image=owners.get(problem.path)) for problem in problems]
    for (path, entry), image in zip(entries.items(), images, strict=True):
        if isinstance(image, str):
            problems.append(Problem("unreadable image", path, image, image=path))
        else:
            own: list[Problem] = []
            samples.append(_sample(path, entry, image, own))
            problems += (replace(problem, image=path) for problem in own)
    if not all(sample.grey for sample in samples):
        samples = [replace(sample, grey=False) if sample.grey else sample for sample in samples]
    _refuse_mixed_vectors(samples)
    return _with_attributes(samples, [record for entry in entries.values() for record in entry.records], problems)


def _sample(path: Path, entry: Entry, image: ImageInfo, problems: list[Problem]) -> Sample:
    records = entry.records
    found, size, digest, crop = merged_objects(path, records, image, problems), image.size, image.digest, None
    if corners := next((record.crop for record in records if record.boxes is not None), None):
        found, crop = cropped(found, corners, size)
    if crop:
        size, digest = (crop[2] - crop[0], crop[3] - crop[1]), f"{digest}@{','.join(map(str, crop))}"
    objects = [
        {"label": label, "box": box, "keypoints": dict(points) or None, "caption": list(captions) or None}
        if points or captions
        else {"label": label, "box": box}  # Each key costs a validator's call.
        for label, box, points, captions in found
    ]
    try:
        scene = Scene.model_validate({"objects": objects, "caption": _captions(records) or None})
    except ValidationError as error:
        raise malformed(records[0].source, f"does not describe {path.name}: {explain(error)}") from error
    return Sample(
        path,
        scene,
        entry.split,
        size,
        image.grey,
        digest,
        text_vectors=next((record.text_vectors for record in records if record.text_vectors is not None), None),
        mirrored=next((record.mirrored for record in records if record.mirrored), ()),
        kind=next((record.kind for record in records if record.kind), ""),
        classes=max((record.classes for record in records if record.boxes is not None), key=len, default=()),
        root=entry.root,
        crop=crop,
    )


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


def _captions(records: list[Record]) -> list[str]:
    """The captions of all files, with those of a file that repeats another counted once."""
    return [caption for group in dict.fromkeys(tuple(record.captions) for record in records) for caption in group]
