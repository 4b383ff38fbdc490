"""What can still be trusted when an annotation file cannot be parsed."""

import re
from collections.abc import Mapping
from pathlib import Path

from whatwhere.data.dataset import Problem
from whatwhere.data.reading.folder import Folder, Parts, stem_of
from whatwhere.data.reading.records import Record
from whatwhere.data.reading.splits import split_mentioned

_ANNOTATIONS = re.compile(rb"annot|instances|label|image|file_?name|box|object|shapes|licenses|categories", re.I)


def _may_annotate(path: Path) -> bool:
    """Whether a file's name or its start speaks of annotations, or too little is left of it to tell."""
    if path.suffix.lower() not in (".json", ".xml"):
        return path.suffix.lower() not in (".yaml", ".yml")
    with path.open("rb") as file:
        start = file.read(1 << 16).replace(b"\0", b"")
    told = split_mentioned(path.stem) or _ANNOTATIONS.search(path.name.encode(errors="replace") + start)
    return bool(told) or not re.search(rb"[A-Za-z]", start)


def doubtful_images(folder: Folder, said: Mapping[Parts, list[Record]]) -> set[Parts]:
    """The images whose objects may be in a broken file and are in no other, so that they would pass for backgrounds."""
    own = {stem_of(error.path.stem) for error in folder.broken if folder.has_image(error.path.stem)}
    shared = [e.path for e in folder.broken if stem_of(e.path.stem) not in own and _may_annotate(e.path)]
    doubtful = set()
    for image, records in said.items():
        given = [record for record in records if record.boxes is not None]
        if not given and (any(record.unknown for record in records) or (own and stem_of(image[-1]) in own)):
            doubtful.add(image)
        elif shared and all(record.partial for record in given):
            detail = f"they may be in {shared[0].name}, which is unreadable"
            folder.problems.append(Problem("image whose objects are not known, left out", folder.path(image), detail))
            doubtful.add(image)
    return doubtful


def refuse_lost_split(folder: Folder) -> None:
    """Where some images have no split, a broken `val.json` may be all that would have kept them out of training."""
    for error in folder.broken:
        held_out = split_mentioned(error.path.stem) in ("val", "test")
        if held_out and not folder.has_image(error.path.stem) and _may_annotate(error.path):
            raise error
