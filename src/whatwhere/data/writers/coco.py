"""Writing COCO."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from whatwhere.data.dataset import Split, attribute_values
from whatwhere.data.writers.saving import ImageFormat, Item, Labelled, Labels, Saved, saved_images
from whatwhere.errors import WhatwhereError

Entry = dict[str, Any]

_FOLDERS: dict[Split, str] = {"train": "", "val": "val/", "test": "test/"}


def write_coco(
    items: Iterable[Item],
    out: str | Path,
    labels: Labels,
    description: str = "",
    attributes: Mapping[str, Sequence[str]] | None = None,
    image_format: ImageFormat = "png",
) -> None:
    """Write `out/images/00000.png`, ... and `out/annotations.json`. `out` must be new or empty.

    Categories are numbered from 1, unless `labels` gives their numbers. `attributes` declares the groups that the
    labels are made of. The scenes' captions, if they have any, go to `out/captions.json`, and an object's own caption
    and keypoints go into its annotation. Held-out samples get the same files under `out/val/` and `out/test/`.
    """
    names = labels.values() if isinstance(labels, Mapping) else labels
    if attributes and (strays := [label for label in names if not attribute_values(label, attributes)]):
        raise WhatwhereError(
            f"The label {strays[0]!r} is not one value each of {', '.join(attributes)}, joined by spaces. "
            "Add its values to the attribute groups, or leave the groups out."
        )
    homes = {split: f"{folder}images" for split, folder in _FOLDERS.items()}
    with saved_images(items, out, labels, homes, image_format) as saved:
        common: Entry = {"info": {"description": description}, "licenses": []}
        groups = {"attribute_groups": {name: list(group) for name, group in attributes.items()}} if attributes else {}
        categories = [
            {"id": number, "name": label}
            | ({"keypoints": list(saved.parts[label]), "skeleton": []} if saved.parts[label] else {})
            for number, label in saved.names.items()
        ]
        for split in saved.splits:
            head = common | {"categories": categories} | groups
            saved.write(f"{_FOLDERS[split]}annotations.json", _document(head, saved, split, _objects(saved, split)))
            if split in saved.captioned:
                saved.write(f"{_FOLDERS[split]}captions.json", _document(common, saved, split, _captions(saved, split)))
        if saved.is_split:  # Nothing in the name `annotations.json` says what it is for.
            saved.write("train.txt", (f"{homes['train']}/{row.name}" for row in saved.rows("train")))


def _document(head: Entry, saved: Saved, split: Split, annotations: Iterable[Entry]) -> Iterator[str]:
    images = ({"file_name": row.name, "width": row.size[0], "height": row.size[1]} for row in saved.rows(split))
    yield json.dumps(head).removesuffix("}") + ', "images": ['
    yield from _numbered(images)
    yield '], "annotations": ['
    yield from _numbered(annotations)
    yield "]}"


def _numbered(entries: Iterable[Entry]) -> Iterator[str]:
    """The inside of a JSON list, with ids from 1."""
    comma = ""
    for some in itertools.batched(
        ({"id": number} | entry for number, entry in enumerate(entries, 1)), 256, strict=False
    ):
        yield comma + json.dumps(some)[1:-1]
        comma = ","


def _captions(saved: Saved, split: Split) -> Iterator[Entry]:
    for number, row in enumerate(saved.rows(split), 1):
        yield from ({"image_id": number, "caption": caption} for caption in row.captions)


def _objects(saved: Saved, split: Split) -> Iterator[Entry]:
    ids = {label: number for number, label in saved.names.items()}
    for number, row in enumerate(saved.rows(split), 1):
        for obj in row.objects:
            bbox = [round(value * side, 6) for value, side in zip(obj.box, row.size * 2, strict=True)]
            entry: Entry = {"image_id": number, "category_id": ids[obj.label], "bbox": bbox}
            entry |= {"area": round(bbox[2] * bbox[3], 6), "iscrowd": 0}
            if obj.caption:
                entry["caption"] = obj.caption
            if parts := saved.parts[obj.label]:
                entry |= _keypoint_fields(obj, parts, row.size)
            yield entry


def _keypoint_fields(obj: Labelled, parts: Iterable[str], size: tuple[int, int]) -> Entry:
    places = [obj.keypoints.get(name) for name in parts]
    rows = ((round(place[0] * size[0], 6), round(place[1] * size[1], 6), 2) if place else (0, 0, 0) for place in places)
    return {"keypoints": [value for row in rows for value in row], "num_keypoints": len(places) - places.count(None)}
