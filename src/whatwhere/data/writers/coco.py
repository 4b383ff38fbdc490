"""Writing COCO."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from whatwhere.data.dataset import attribute_values
from whatwhere.errors import WhatwhereError
from whatwhere.files import new_folder
from whatwhere.scene import Point, Scene, suggest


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
