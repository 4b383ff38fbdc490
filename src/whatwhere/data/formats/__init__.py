"""Annotation formats. Each has a `read(folder)` that picks out its own files and yields their records."""

from collections.abc import Callable, Iterable

from whatwhere.data.formats import box_tables, cub, hinz, json_files, mat_files, mpii, xml_files, yolo
from whatwhere.data.reading.folder import Folder
from whatwhere.data.reading.records import Record

READERS: tuple[Callable[[Folder], Iterable[Record]], ...] = (
    mat_files.read,
    json_files.read,
    xml_files.read,
    yolo.read,
    hinz.read,
    cub.read,
    mpii.read_csv,
    box_tables.read,
)
"""Where an image is annotated twice, the earlier format counts: MPII's own file before its conversions."""

SUPPORTED = (
    "a folder of images with COCO, LabelMe, Label Studio or CLEVR (.json), Pascal VOC or CVAT (.xml), "
    "YOLO (.txt, data.yaml), CSV (filename, label, xmin, ymin, xmax, ymax), CUB (images.txt), "
    "MPII (.mat, .json, .csv), LSP (joints.mat) or Hinz et al.'s (.pickle) annotations, or with a caption file for each"
)
