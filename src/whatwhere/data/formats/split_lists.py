"""Text files such as `train.txt` that list the images of a split, as VOC and Darknet have them."""

from collections.abc import Iterator
from pathlib import Path

from whatwhere.data.reading.folder import Folder, read_text
from whatwhere.data.reading.records import Record
from whatwhere.data.reading.splits import split_named


def read(folder: Folder) -> Iterator[Record]:
    """A record for each line of each split list."""
    # A `test.txt` that goes with a `test.jpg` is that image's label file.
    lists = [path for path in folder.files(".txt") if split_named(path.stem) and not folder.has_image(path.stem)]
    # VOC splits the same images in other ways for its other tasks, in folders beside `Main`.
    mains = {path.parent.parent for path in lists if path.parent.name == "Main"}
    for path in lists:
        if path.parent.name == "Main" or path.parent.parent not in mains:
            for line, names in listed(path):
                yield Record(path, names, split=split_named(path.stem), line=line)


def listed(path: Path) -> list[tuple[int, tuple[str, ...]]]:
    """Each line's number, and the names by which it may mean an image: the whole line, or else its first column."""
    lines = enumerate(read_text(path).split("\n"), 1)
    return [(line, (content.strip(), content.split()[0])) for line, content in lines if content.strip()]
