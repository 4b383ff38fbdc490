"""Annotation formats. Each has a `read(folder)` that picks out its own files and yields their records."""

from collections.abc import Callable, Iterable

from whatwhere.data.folder import Folder
from whatwhere.data.formats import cub, hinz, json_files, voc, yolo
from whatwhere.data.records import Record

READERS: tuple[Callable[[Folder], Iterable[Record]], ...] = (json_files.read, voc.read, yolo.read, hinz.read, cub.read)

SUPPORTED = (
    "a folder of images with COCO or CLEVR (.json), Pascal VOC (.xml), YOLO (.txt, data.yaml), "
    "CUB (images.txt) or Hinz et al.'s (.pickle) annotations"
)
