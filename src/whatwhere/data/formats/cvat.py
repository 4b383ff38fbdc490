"""CVAT's XML, for images and for video."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

from whatwhere.data.formats.outlines import Drawing, Mark, corners_of_turned
from whatwhere.data.formats.poses import corners_of_joints, numbered
from whatwhere.data.reading.folder import Folder, malformed, parts_of, stem_of
from whatwhere.data.reading.records import Corners, Points, RawBox, Record, corners_around, number
from whatwhere.data.reading.splits import split_named

_SHAPES = {"box", "polygon", "polyline", "ellipse", "mask", "cuboid", "points", "skeleton"}
_FRAME = re.compile(r"frame_(\d{6,9})")
_CUBOID = [f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"]


def recognises(root: Element) -> bool:
    """Whether a document is meant as CVAT's."""
    return root.tag == "annotations"


def records(folder: Folder, path: Path, root: Element, lines: Mapping[Element, int]) -> Iterator[Record]:
    """A record for each image, and for each frame of a video."""
    for image in (*root.findall("image"), *_frames(folder, path, root)):
        name, subset = image.get("name", ""), image.get("subset", "")
        if not parts_of(name):
            raise malformed(path, "is not CVAT: an <image> needs a 'name'", lines[image])
        drawing = Drawing(path, name, folder.problems)
        for shape in sorted(image, key=lambda shape: number(shape.get("z_order", 0))):
            if shape.tag in _SHAPES and shape.get("outside") != "1":
                _draw(drawing, shape, lines[shape], name)
        # A project's export has a folder of images for each subset.
        filed = subset and folder.find(f"{subset}/{name}", path)
        yield Record(
            path,
            (f"{subset}/{name}" if filed and subset in filed.image else name,),
            drawing.objects(),
            size=(number(image.get("width")), number(image.get("height"))),
            split=split_named(subset),
            line=lines.get(image),
            drawn=True,
        )


def _frames(folder: Folder, path: Path, root: Element) -> Iterator[Element]:
    """The shapes of the tracks, gathered as those of images are. An export has them for every frame, not only keys."""
    frames: dict[tuple[str, int], list[Element]] = defaultdict(list)
    for track in root.findall("track"):
        for shape in track:
            if (frame := number(shape.get("frame"))).is_integer():
                shape.attrib = track.attrib | shape.attrib
                frames[track.get("subset", ""), int(frame)].append(shape)
    if frames and not any(folder.has_image(_frame_name(frame)) for _, frame in frames):
        raise malformed(
            path, "has video tracks, but no frames such as frame_000000.png are with it (export with 'Save images')"
        )
    if len(subsets := {subset for subset, _ in frames}) == 1:  # A frame that no track crosses is a background.
        (subset,), count = subsets, number(root.findtext("meta/*/size"))
        first = number(root.findtext("meta/job/start_frame") or 0)
        for name in (_FRAME.fullmatch(stem_of(image[-1])) for image in folder.images):
            if name and first <= int(name[1]) < first + count:
                frames.setdefault((subset, int(name[1])), [])
    size = {side: root.findtext(f"meta//original_size/{side}", "") for side in ("width", "height")}
    alike = len(root.findall("meta//original_size")) == 1
    for (subset, frame), shapes in frames.items():
        image = Element("image", size if alike else {}, name=_frame_name(frame), subset=subset)
        image.extend(shapes)
        yield image


def _frame_name(frame: int) -> str:
    return f"frame_{frame:06d}"


def _draw(drawing: Drawing, shape: Element, line: int, image: str) -> None:
    label, values = shape.get("label", ""), _values(shape)
    group = None if shape.get("group_id") in (None, "", "0") else shape.get("group_id")
    points: Points = ()
    if shape.tag == "points" and len(values) == 2:
        return drawing.add_mark(Mark(label, values[0], values[1], _visible(shape), line, image), group)
    if shape.tag == "skeleton":
        joints = [(joint, (*_values(joint), -1, -1)[:2]) for joint in shape.findall("points")]
        corners = corners_of_joints(at for joint, at in joints if joint.get("outside") != "1")
        points = tuple((joint.get("label", ""), (x, y) if _visible(joint) else None) for joint, (x, y) in joints)
    elif shape.tag == "points":
        pairs = list(zip(values[::2], values[1::2], strict=False))
        corners = corners_of_joints(pairs)
        points = tuple(zip(numbered(len(pairs)), pairs, strict=True)) if _visible(shape) else ()
    else:
        corners = _corners(shape, values)
    drawing.add_box(RawBox(label, corners, line, image, points), group)


def _visible(point: Element) -> bool:
    return "1" not in (point.get("outside"), point.get("occluded"))


def _values(shape: Element) -> list[float]:
    given = shape.get("points")
    return [number(value) for value in re.split("[,;]", given.strip("; "))] if given else []


def _corners(shape: Element, values: list[float]) -> Corners:
    def numbers(*keys: str) -> list[float]:
        return [number(shape.get(key)) for key in keys]

    degrees = number(shape.get("rotation") or 0)
    if shape.tag == "box":
        x0, y0, x1, y1 = numbers("xtl", "ytl", "xbr", "ybr")
        reach = (x1 - x0) / 2, (y1 - y0) / 2
        return corners_of_turned(x0 + reach[0], y0 + reach[1], reach, degrees) if degrees else (x0, y0, x1, y1)
    if shape.tag == "ellipse":
        x, y, *radii = numbers("cx", "cy", "rx", "ry")
        return corners_of_turned(x, y, radii, degrees, ellipse=True)
    if shape.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        return x, y, x + width, y + height
    return corners_around(numbers(*_CUBOID) if shape.tag == "cuboid" else values)
