"""Writing YOLO, in Ultralytics' layout."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

import yaml

from whatwhere.data.dataset import Split
from whatwhere.data.keypoints import mirror_order
from whatwhere.data.writers.saving import ImageFormat, Item, Labelled, Labels, Saved, saved_images

_HOMES: dict[Split, str] = {split: f"images/{split}" for split in get_args(Split)}


class _Quoted(str):
    """A name. In quotes and in ASCII, it is the same text to every YAML reader."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(_Quoted, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", str(text), '"'))


def write_yolo(
    items: Iterable[Item], out: str | Path, labels: Labels, description: str = "", image_format: ImageFormat = "png"
) -> None:
    """Write `out/images/train/00000.png`, `out/labels/train/00000.txt`, ... and `out/data.yaml`.

    `out` must be new or empty. Classes are numbered from 0 in the order of `labels`. If any object has keypoints, all
    rows are pose rows. The scenes' captions go to `out/captions/`. Held-out samples go to `val` and `test`.
    """
    with saved_images(items, out, labels, _HOMES, image_format) as saved:
        classes = {label: number for number, label in enumerate(saved.names.values())}
        points = max(map(len, saved.parts.values()), default=0)
        for split in saved.splits:
            for row in saved.rows(split):
                lines = (_line(classes[obj.label], obj, list(saved.parts[obj.label]), points) for obj in row.objects)
                saved.write(f"labels/{split}/{row.stem}.txt", lines)
                saved.write_captions(f"captions/{split}", row)
        if saved.is_split:
            (saved.folder / _HOMES["val"]).mkdir(exist_ok=True)
        text = yaml.dump(_config(saved, description, points), Dumper=_Dumper, sort_keys=False, default_flow_style=None)
        warning = [] if saved.is_split else ["# Nothing is held out. Point `val` at real images that are."]
        saved.write("data.yaml", [*warning, text.rstrip()])


def _line(number: int, obj: Labelled, parts: list[str], points: int) -> str:
    x, y, width, height = obj.box
    places = [obj.keypoints.get(name) for name in parts] + [None] * (points - len(parts))
    fields = [f"{number} {x + width / 2:.7f} {y + height / 2:.7f} {width:.7f} {height:.7f}"]
    return " ".join(fields + [f"{place[0]:.7f} {place[1]:.7f} 2" if place else "0 0 0" for place in places])


def _config(saved: Saved, description: str, points: int) -> dict[str, Any]:
    """It has no `path`, so that Ultralytics looks beside the file, wherever that is. It insists on a `val`."""
    config: dict[str, Any] = {"description": _Quoted(description)} if description else {}
    config |= {"train": _HOMES["train"], "val": _HOMES["val" if saved.is_split else "train"]}
    config |= {split: _HOMES[split] for split in saved.splits}
    labels = list(saved.names.values())
    config |= {"nc": len(labels), "names": [_Quoted(label) for label in labels]}
    if points:
        named = {
            n: [_Quoted(name) for name in parts] for n, label in enumerate(labels) if (parts := saved.parts[label])
        }
        config |= {"kpt_shape": [points, 3], "kpt_names": named}
        first, *others = named.values()
        if all(parts == first for parts in others) and (order := mirror_order(first, saved.mirrored)):
            config["flip_idx"] = order
    return config
