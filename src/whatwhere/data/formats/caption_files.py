"""A text file for each image, with one caption a line."""

import math
from collections.abc import Iterator

from whatwhere.data.dataset import Problem
from whatwhere.data.formats.yolo import label_files
from whatwhere.data.reading.folder import IMAGE_FOLDERS, Folder, fold, lines_of, read_text
from whatwhere.data.reading.records import Record, number

_CAPTION_FOLDERS = {"text_c10", "text", "captions"}


def read(folder: Folder) -> Iterator[Record]:
    """A record for each text file that lies beside its image, or in a folder such as `text_c10`."""
    names = {}
    for path in folder.files(".txt", ".caption"):
        folders = folder.folders_of(path)
        if folder.has_image(path.stem, folders):
            names[path] = "/".join([*folders, path.stem])
        elif not _CAPTION_FOLDERS.isdisjoint(map(fold, folders)):
            moved = (IMAGE_FOLDERS[0] if fold(name) in _CAPTION_FOLDERS else name for name in folders)
            names[path] = "/".join([*moved, path.stem])
    labels = label_files(folder, [path for path in names if path.suffix.lower() == ".txt"])
    for path, name in names.items():
        if path in labels.get(path.parent, ()):
            continue
        # Some of CUB's captions have replacement characters where their spaces were.
        lines = lines_of(read_text(path).replace("\ufffd", " "))
        if lines and all(map(_is_box, lines)):
            folder.problems.append(Problem("text file that is neither captions nor YOLO labels", path))
        else:
            yield Record(path, (name,), captions=lines, own_file=True)


def _is_box(line: str) -> bool:
    """Whether a line is a row of some other format, such as `dog 10 20 30 40`."""
    fields = line.replace(",", " ").split()
    return sum(not math.isnan(number(field)) for field in fields) >= max(4, len(fields) / 2)
