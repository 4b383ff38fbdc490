"""Which column of a table of boxes is which."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from whatwhere.data.formats.tables import Table
from whatwhere.data.reading.folder import Folder, fold, malformed, parts_of, stem_of

Form = Literal["corners", "corner and size", "centre and size", "four corners"]

# Titles are compared without case, spaces and punctuation. In each list, the earlier one counts.
_LEFT = "xmin", "x0", "x1", "minx", "left", "xtl", "xleft", "topleftx", "upperleftcornerx"
_RIGHT = "xmax", "x2", "x1", "maxx", "right", "xbr", "xright", "bottomrightx", "lowerrightcornerx"
_TOP = "ymin", "y0", "y1", "miny", "top", "ytl", "ytop", "toplefty", "upperleftcornery"
_BOTTOM = "ymax", "y2", "y1", "maxy", "bottom", "ybr", "ybottom", "bottomrighty", "lowerrightcornery"
_CENTRE = "{}center", "{}centre", "center{}", "centre{}", "c{}", "{}c"
_WIDTH, _HEIGHT = ("w", "width"), ("h", "height")
_FORMS: dict[Form, tuple[Sequence[str], ...]] = {
    "four corners": tuple([f"{axis}{corner}"] for corner in "1234" for axis in "xy"),
    "corners": (_LEFT, _TOP, _RIGHT, _BOTTOM),
    "centre and size": (*([name.format(axis) for name in _CENTRE] for axis in "xy"), _WIDTH, _HEIGHT),
    "corner and size": ((*_LEFT, "x"), (*_TOP, "y"), _WIDTH, _HEIGHT),
}
_BOX_PREFIXES = "bbox", "box", "roi", ""
_IMAGE = "filename imagepath imagename imagefile imagefilename filepath imgpath imgname image img file path imageid"
_LABEL = "classname labelname categoryname class label category celltype species annotationtag"
_NUMBERED_LABEL = "classid labelid categoryid"
_NUMBER = re.compile(r"[-+.\s]*\d[-+.,\s\dEe]*")
_SAMPLE = 50  # The rows from which a column's kind is judged.
_MOSTLY = 0.9


class Columns(NamedTuple):
    """Places in a row."""

    image: int
    form: Form
    box: Sequence[int]
    label: int | None = None
    size: Sequence[int] = ()
    """Of the image's width and height."""
    split: int | None = None
    crowd: int | None = None
    scored: bool = False
    """Whether a column of confidences holds one below 1. Open Images gives its labels a 1."""


def _keys(titles: Sequence[str]) -> list[str]:
    return [re.sub(r"[\W_]+|\((px|pixels?)\)", "", fold(title)) for title in titles]


def _box(keys: list[str]) -> tuple[Form, list[int]] | None:
    for form, sides in _FORMS.items():
        places: list[int] = []
        for names in sides:
            found = (keys.index(key) for prefix in _BOX_PREFIXES for name in names if (key := prefix + name) in keys)
            places += [place for place in found if place not in places][:1]
        if len(places) == len(sides):
            return form, places
    return None


def is_header(cells: list[str]) -> bool:
    """Whether a row has the titles of a box's four numbers."""
    return _box(_keys(cells)) is not None


def is_bare_row(cells: list[str]) -> bool:
    """Whether a row is RetinaNet's: an image file, then four numbers and a label, or five empty cells."""
    if len(cells) < 6 or "".join(cells[6:]).strip() or stem_of(cells[0].strip()) == fold(cells[0].strip()):
        return False
    # One faulty number must not make a title of the first row.
    return not "".join(cells[1:]).strip() or sum(bool(_NUMBER.fullmatch(cell)) for cell in cells[1:5]) >= 3


def bare_columns(path: Path, table: Table) -> Columns:
    """Without a header, the numbers must look like two corners in RetinaNet's order."""
    boxes = ([table.number(cell) for cell in cells[1:5]] for _, cells in table.rows if len(cells) > 4)
    ordered = [x0 <= x1 and y0 <= y1 for x0, y0, x1, y1 in boxes if not math.isnan(x0 + y0 + x1 + y1)]
    if sum(ordered) < _MOSTLY * len(ordered):
        cause = "has no header, and its rows are not image,x1,y1,x2,y2,label (add one, such as image,x,y,w,h,label)"
        raise malformed(path, cause, table.rows[0][0])
    return Columns(0, "corners", (1, 2, 3, 4), 5)


def titled_columns(folder: Folder, path: Path, table: Table) -> Columns:
    """Columns are known by their titles. Those of the image and the label are else known by what they hold."""
    line, titles = table.rows[0]
    keys = _keys(titles)
    if not (found := _box(keys)):
        raise malformed(path, "has a header that cannot be told from its rows", line)
    free = {key: place for place, key in reversed(list(enumerate(keys))) if place not in found[1]}

    def take(names: str) -> int | None:
        return next((free.pop(name) for name in names.split() if name in free), None)

    def values(place: int) -> list[str]:
        return [cells[place] for _, cells in table.rows[1:_SAMPLE] if place < len(cells) and cells[place]]

    def is_image(value: str) -> bool:
        return stem_of(value) != fold(value) or folder.has_image("".join(parts_of(value)[-1:]))

    sides = [take(f"image{side} img{side} image{side[0]} img{side[0]} {side}") for side in ("width", "height")]
    split, crowd, image = take("split set subset partition"), take("isgroupof iscrowd"), take(_IMAGE)
    label, score = take(_LABEL), take("confidence score conf probability")
    if image is None:
        image = take(" ".join(key for key, place in free.items() if any(map(is_image, values(place)))))
    if image is None:
        raise malformed(path, "has boxes but no column of images (give that one the title 'filename')", line)
    if label is None:
        texts = {key: place for key, place in free.items() if any(math.isnan(table.number(v)) for v in values(place))}
        texts = {key: place for key, place in texts.items() if key not in _IMAGE.split()}
        label = take("name type tag object") if texts.keys() & {"name", "type", "tag", "object"} else None
        if label is None and (label := take(_NUMBERED_LABEL)) is None and texts:
            if len(texts) > 1:
                options = " or ".join(repr(titles[place]) for place in sorted(texts.values()))
                raise malformed(path, f"could have its labels in {options} (give one the title 'label')", line)
            (label,) = texts.values()
    scored = score is not None and any(table.number(value) < 1 for value in values(score))
    size = [side for side in sides if side is not None]
    return Columns(image, *found, label, size if len(size) == 2 else (), split, crowd, scored)
