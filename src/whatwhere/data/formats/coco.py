"""COCO JSON: instances, captions and keypoints, in one file or several."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from whatwhere.data.dataset import AttributeGroups, Problem
from whatwhere.data.formats.line_numbers import key_lines
from whatwhere.data.formats.poses import corners_of_joints, least_visible, numbered, points_of
from whatwhere.data.reading.folder import Folder, malformed
from whatwhere.data.reading.records import Corners, RawBox, Record, corners_around, corners_of_xywh, number
from whatwhere.scene import Name

_SECTIONS = {"images", "annotations", "categories"}
_GROUPS = TypeAdapter(dict[Name, list[Name]], config=ConfigDict(coerce_numbers_to_str=True))
_PARTS = TypeAdapter(list[Name], config=ConfigDict(coerce_numbers_to_str=True))


def recognises(document: Any) -> bool:
    """Whether parsed JSON is meant as COCO."""
    return isinstance(document, dict) and len(_SECTIONS & document.keys()) >= 2


def records(folder: Folder, path: Path, document: dict[str, Any]) -> Iterator[Record]:
    """A record for each image of a COCO file."""
    problems = folder.problems
    if "images" not in document:
        raise malformed(path, "has no 'images' list")
    images = _by_id(path, document, "images", "file_name")
    categories = _by_id(path, document, "categories", "name")
    boxes: dict[str, list[RawBox]] = defaultdict(list)
    captions: dict[str, list[str]] = defaultdict(list)
    annotations = _section(path, document, "annotations")
    parts = {key: _part_names(path, category) for key, category in categories.items()}
    least = least_visible(number(flag) for annotation in annotations for flag in _keypoints(annotation)[2::3])
    crowded = set()
    for index, annotation, line in _objects(path, annotations, categories):
        image_id, category_id = _id(annotation.get("image_id")), _id(annotation.get("category_id"))
        place = f"annotation {annotation['id']}" if "id" in annotation else f"annotations[{index}]"
        if image_id not in images:
            problems.append(Problem("annotation of an unlisted image", path, f"{place}, image id {image_id}", line))
        elif "category_id" not in annotation and isinstance(caption := annotation.get("caption"), str):
            captions[image_id] += filter(None, [caption.strip()])
        elif category_id not in categories:
            problems.append(Problem("unknown class", path, f"{place}, category id {category_id}", line))
        elif number(annotation.get("iscrowd")) == 1:
            crowded.add(image_id)
        else:
            place = f"{place}, {images[image_id]['file_name']}"
            label, values = str(categories[category_id]["name"]), [number(value) for value in _keypoints(annotation)]
            names = parts[category_id] or numbered(len(values) // 3)
            if values and len(values) != 3 * len(names):
                detail = f"{place}: {len(values)} numbers, not {len(names)} x 3"
                problems.append(Problem("wrong number of keypoints", path, detail, line))
                values = []
            joints = [values[start : start + 3] for start in range(0, len(values), 3)] if values else []
            points = points_of(names, joints, least) if joints else ()
            boxes[image_id].append(RawBox(label, _corners(annotation, joints), line, place, points, _own(annotation)))
    if listing := "annotations" not in document:
        problems.append(Problem("list of images without annotations, left out", path))
    has_boxes = not listing and bool(categories or not captions)
    used = {_id(annotation.get("category_id")) for annotation in annotations} & parts.keys()
    partial = any(parts.values()) and all(parts[key] for key in used)
    attributes = _attributes(path, document)
    classes = tuple((int(number(key)), str(c["name"])) for key, c in categories.items() if number(key).is_integer())
    for (image_id, image), line in zip(images.items(), key_lines(path, "file_name", len(images)), strict=True):
        if only_crowds := image_id in crowded and image_id not in boxes:
            problems.append(Problem("image with only a crowd, left out", path, str(image["file_name"]), line))
        yield Record(
            path,
            (str(image["file_name"]),),
            boxes.get(image_id, ()) if has_boxes and not only_crowds else None,
            unknown=listing or only_crowds,
            size=(number(image.get("width")), number(image.get("height"))),
            captions=captions.get(image_id, ()),
            line=line,
            partial=partial,
            attributes=attributes,
            classes=classes,
        )


def _objects(
    path: Path, annotations: list[dict[str, Any]], categories: dict[str, dict[str, Any]]
) -> Iterator[tuple[int, dict[str, Any], int | None]]:
    """With their numbers and lines. A panoptic annotation holds all of an image's, and also its sky and grass."""
    lines = key_lines(path, "image_id", len(annotations))
    for index, (annotation, line) in enumerate(zip(annotations, lines, strict=True)):
        if "segments_info" not in annotation:
            yield index, annotation, line
            continue
        for segment in _section(path, annotation, "segments_info"):
            if categories.get(_id(segment.get("category_id")), {}).get("isthing") != 0:
                yield index, segment | {"image_id": annotation.get("image_id")}, line


def _attributes(path: Path, document: dict[str, Any]) -> AttributeGroups:
    try:
        groups = _GROUPS.validate_python(document.get("attribute_groups") or {})
    except ValidationError as error:
        example = '{"color": ["red", "blue"], "shape": ["cube"]}'
        raise malformed(path, f"needs 'attribute_groups' to list each group's values, as in {example}") from error
    return tuple((name, tuple(values)) for name, values in groups.items())


def _section(path: Path, document: dict[str, Any], name: str) -> list[dict[str, Any]]:
    section = document.get(name) or []
    if not isinstance(section, list) or not all(isinstance(entry, dict) for entry in section):
        raise malformed(path, f"is not COCO: {name!r} must be a list of objects")
    return section


def _by_id(path: Path, document: dict[str, Any], name: str, key: str) -> dict[str, dict[str, Any]]:
    """A section's entries, each of which needs an id of its own and a text under `key`."""
    entries: dict[str, dict[str, Any]] = {}
    for index, entry in enumerate(_section(path, document, name)):
        if entry.get("id") is None or not isinstance(entry.get(key), str | int | float):
            raise malformed(path, f"is not COCO: {name}[{index}] needs 'id' and {key!r}")
        first = entries.setdefault(_id(entry["id"]), entry)
        if first[key] != entry[key]:
            raise malformed(path, f"gives the id {entry['id']} to two {name}, {first[key]!r} and {entry[key]!r}")
    return entries


def _id(value: Any) -> str:
    """One spelling for 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _part_names(path: Path, category: dict[str, Any]) -> list[str]:
    with suppress(ValidationError):
        names = _PARTS.validate_python(category.get("keypoints") or [])
        if len(set(names)) == len(names):
            return names
    raise malformed(path, f"needs the 'keypoints' of {category['name']!r} to list a different name for each")


def _keypoints(annotation: dict[str, Any]) -> list[Any]:
    values = annotation.get("keypoints")
    return values if isinstance(values, list) and number(annotation.get("num_keypoints")) != 0 else []


def _own(annotation: dict[str, Any]) -> tuple[str, ...]:
    """The captions of one object."""
    if (given := annotation.get("caption")) is None:
        return ()
    texts = given if isinstance(given, list) else [given]
    return tuple(text.strip() for text in texts if isinstance(text, str) and text.strip())


def _corners(annotation: dict[str, Any], joints: list[list[float]]) -> Corners:
    bbox, polygons = annotation.get("bbox"), annotation.get("segmentation")
    if not bbox and not polygons:
        return corners_of_joints(joints)
    if not bbox and isinstance(polygons, list) and all(isinstance(polygon, list) for polygon in polygons):
        return corners_around([number(value) for polygon in polygons for value in polygon])
    return corners_of_xywh(bbox)
