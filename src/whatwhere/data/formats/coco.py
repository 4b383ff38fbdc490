"""COCO JSON: instances, captions and keypoints, in one file or several."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import ConfigDict, TypeAdapter, ValidationError

from whatwhere.data.dataset import AttributeGroups, Problem, attribute_values
from whatwhere.data.folder import Folder, malformed
from whatwhere.data.formats.poses import corners_of_joints, least_visible, numbered, points_of
from whatwhere.data.records import Corners, RawBox, Record, corners_around, corners_of_xywh, number
from whatwhere.errors import WhatwhereError
from whatwhere.files import new_folder
from whatwhere.scene import Name, Point, Scene, suggest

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
    for index, annotation in enumerate(annotations):
        image_id, category_id = _id(annotation.get("image_id")), _id(annotation.get("category_id"))
        place = f"annotation {annotation['id']}" if "id" in annotation else f"annotations[{index}]"
        if image_id not in images:
            problems.append(Problem("annotation of an unlisted image", path, f"{place}, image id {image_id}"))
        elif "category_id" not in annotation and isinstance(caption := annotation.get("caption"), str):
            captions[image_id] += filter(None, [caption.strip()])
        elif category_id not in categories:
            problems.append(Problem("unknown class", path, f"{place}, category id {category_id}"))
        elif number(annotation.get("iscrowd")) != 1:
            place = f"{place}, {images[image_id]['file_name']}"
            values = [number(value) for value in _keypoints(annotation)]
            names = parts[category_id] or numbered(len(values) // 3)
            if values and len(values) != 3 * len(names):
                detail = f"{place}: {len(values)} numbers, not {len(names)} x 3"
                problems.append(Problem("wrong number of keypoints", path, detail))
                values = []
            joints = [values[start : start + 3] for start in range(0, len(values), 3)]
            label, points = str(categories[category_id]["name"]), points_of(names, joints, least)
            boxes[image_id].append(RawBox(label, _corners(annotation, joints), None, place, points, _own(annotation)))
    has_boxes = "annotations" in document and bool(categories or not captions)
    used = {_id(annotation.get("category_id")) for annotation in annotations} & parts.keys()
    partial = any(parts.values()) and all(parts[key] for key in used)
    attributes = _attributes(path, document)
    for image_id, image in images.items():
        yield Record(
            path,
            (str(image["file_name"]),),
            boxes.get(image_id, ()) if has_boxes else None,
            size=(number(image.get("width")), number(image.get("height"))),
            captions=captions.get(image_id, ()),
            partial=partial,
            attributes=attributes,
        )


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
    given = annotation.get("caption")
    texts = given if isinstance(given, list) else [given]
    return tuple(text.strip() for text in texts if isinstance(text, str) and text.strip())


def _corners(annotation: dict[str, Any], joints: list[list[float]]) -> Corners:
    bbox, polygons = annotation.get("bbox"), annotation.get("segmentation")
    if not bbox and not polygons:
        return corners_of_joints(joints)
    if not bbox and isinstance(polygons, list) and all(isinstance(polygon, list) for polygon in polygons):
        return corners_around([number(value) for polygon in polygons for value in polygon])
    return corners_of_xywh(bbox)


def _keypoint_fields(points: Mapping[str, Point | None], parts: Iterable[str], size: tuple[int, int]) -> dict[str, Any]:
    places = [points.get(name) for name in parts]
    rows = ((round(place[0] * size[0], 6), round(place[1] * size[1], 6), 2) if place else (0, 0, 0) for place in places)
    return {"keypoints": [value for row in rows for value in row], "num_keypoints": len(places) - places.count(None)}


def write_coco(
    items: Iterable[tuple[Image.Image, Scene]],
    out: Path,
    labels: Sequence[str],
    description: str = "",
    attributes: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """Write `out/images/00000.png`, ... and `out/annotations.json`. `out` must be new or empty.

    Images are saved as they arrive. Categories are numbered from 1 in the order of `labels`. `attributes` declares the
    groups that the labels are made of. The scenes' captions, if they have any, go to `out/captions.json`, and an
    object's own caption and keypoints go into its annotation.
    """
    ids = {label: index for index, label in enumerate(dict.fromkeys(labels), 1)}
    if attributes and (strays := [label for label in ids if not attribute_values(label, attributes)]):
        raise WhatwhereError(
            f"The label {strays[0]!r} is not one value each of {', '.join(attributes)}, joined by spaces. "
            "Add its values to the attribute groups, or leave the groups out."
        )
    images: list[dict[str, Any]] = []
    captions: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    parts: dict[int, dict[str, None]] = defaultdict(dict)
    poses = []
    with new_folder(out) as folder:
        (folder / "images").mkdir()
        for index, (image, scene) in enumerate(items):
            name = f"{index:05d}.png"
            image.save(folder / "images" / name)
            images.append({"id": index + 1, "file_name": name, "width": image.width, "height": image.height})
            for caption in filter(None, [scene.caption] if isinstance(scene.caption, str) else scene.caption or ()):
                captions.append({"id": len(captions) + 1, "image_id": index + 1, "caption": caption})
            for obj in scene.objects:
                if obj.box is None or obj.label is None:
                    raise WhatwhereError(f"An object of image {index} lacks a label or a box. COCO needs both.")
                if obj.label not in ids:
                    raise WhatwhereError(
                        f"Image {index} has the unknown label {obj.label!r}. {suggest(obj.label, ids)}"
                    )
                bbox = [round(value * side, 6) for value, side in zip(obj.box, image.size * 2, strict=True)]
                ours = {"id": len(annotations) + 1, "image_id": index + 1, "category_id": ids[obj.label]}
                annotations.append(ours | {"bbox": bbox, "area": round(bbox[2] * bbox[3], 6), "iscrowd": 0})
                if obj.caption:
                    annotations[-1]["caption"] = obj.caption
                parts[ids[obj.label]] |= dict.fromkeys(obj.keypoints or ())
                poses.append((obj.keypoints or {}, image.size))
        for annotation, (points, size) in zip(annotations, poses, strict=True):
            if names := parts[annotation["category_id"]]:
                annotation |= _keypoint_fields(points, names, size)
        common: dict[str, Any] = {"info": {"description": description}, "licenses": [], "images": images}
        categories = [
            {"id": index, "name": label} | ({"keypoints": list(parts[index]), "skeleton": []} if parts[index] else {})
            for label, index in ids.items()
        ]
        document = common | {"categories": categories, "annotations": annotations}
        if attributes:
            document["attribute_groups"] = {name: list(values) for name, values in attributes.items()}
        if captions:
            (folder / "captions.json").write_text(json.dumps(common | {"annotations": captions}), encoding="utf-8")
        (folder / "annotations.json").write_text(json.dumps(document), encoding="utf-8")
