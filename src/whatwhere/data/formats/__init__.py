"""Annotation formats. Each has a `read(folder)` that picks out its own files and yields their records."""

from collections.abc import Callable, Iterable

from whatwhere.data.folder import Folder
from whatwhere.data.formats import cub, hinz, json_files, mat_files, mpii, voc, yolo
from whatwhere.data.records import Record

READERS: tuple[Callable[[Folder], Iterable[Record]], ...] = (
    mat_files.read,
    json_files.read,
    voc.read,
    yolo.read,
    hinz.read,
    cub.read,
    mpii.read_csv,
)
"""Where an image is annotated twice, the earlier format counts: MPII's own file before its conversions."""

SUPPORTED = (
    "a folder of images with COCO or CLEVR (.json), Pascal VOC (.xml), YOLO (.txt, data.yaml), CUB (images.txt), "
    "MPII (.mat, .json, .csv), LSP (joints.mat) or Hinz et al.'s (.pickle) annotations, or with a caption file for each"
)
