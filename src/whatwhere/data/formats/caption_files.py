"""A text file for each image, with one caption a line."""

from collections.abc import Iterator

from whatwhere.data.folder import IMAGE_FOLDERS, Folder, fold, read_text
from whatwhere.data.formats.yolo import label_files
from whatwhere.data.records import Record

_CAPTION_FOLDERS = {"text_c10", "text", "captions"}


def read(folder: Folder) -> Iterator[Record]:
    """A record for each text file that lies beside its image, or in a folder such as `text_c10`."""
    paths = [path for path in folder.files(".txt", ".caption") if folder.has_image(path.stem)]
    labels = {path for texts in label_files(folder, paths).values() for path in texts}
    for path in paths:
        if path in labels:
            continue
        folders = folder.folders_of(path)
        if not folder.has_image(path.stem, folders):
            if _CAPTION_FOLDERS.isdisjoint(map(fold, folders)):
                continue
            folders = tuple(IMAGE_FOLDERS[0] if fold(name) in _CAPTION_FOLDERS else name for name in folders)
        # Some of CUB's captions have replacement characters where their spaces were.
        lines = (" ".join(line.replace("\ufffd", " ").split()) for line in read_text(path).split("\n"))
        yield Record(path, ("/".join([*folders, path.stem]),), captions=list(filter(None, lines)), own_file=True)
