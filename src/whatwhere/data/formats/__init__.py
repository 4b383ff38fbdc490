"""Annotation formats. Each has a `read(folder)` that picks out its own files and yields their records."""

from collections.abc import Callable, Iterable

from whatwhere.data.folder import Folder
from whatwhere.data.formats import coco, voc, yolo
from whatwhere.data.records import Record

READERS: tuple[Callable[[Folder], Iterable[Record]], ...] = (coco.read, voc.read, yolo.read)

SUPPORTED = "a folder of images with COCO (.json), Pascal VOC (.xml) or YOLO (.txt, data.yaml) annotations"
