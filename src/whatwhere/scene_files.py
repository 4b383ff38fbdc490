"""Scenes from files and from the command line's shorthand."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from whatwhere.errors import WhatwhereError
from whatwhere.scene import Scene

_HIDDEN = ("hidden", "null")
OBJECT_OPTIONS = ("--object", "--point", "--object-caption", "--object-seed")
OWNED = "--point, --object-caption and --object-seed"


def _numbers(text: str, count: int) -> list[float] | None:
    try:
        numbers = [float(number) for number in text.split(",")]
    except ValueError:
        return None
    return numbers if len(numbers) == count else None


def _parse_object(text: str) -> dict[str, Any]:
    """`LABEL@x,y,w,h` or `LABEL`. A label may itself hold an `@`, and then ends in another if it has no box."""
    label, _, numbers = (text if "@" in text else f"{text}@").rpartition("@")
    box = _numbers(numbers, 4)
    if numbers and box is None:
        raise WhatwhereError(f"Cannot read the object {text!r}. Write LABEL@x,y,w,h, such as 3@0.1,0.15,0.25,0.31.")
    return {"label": label or None, "box": box}


def _parse_point(text: str) -> tuple[str, list[float] | None]:
    name, _, numbers = (part.strip() for part in text.rpartition("@"))
    point = _numbers(numbers, 2)
    if not name or (point is None and numbers.lower() not in _HIDDEN):
        raise WhatwhereError(f"Cannot read the point {text!r}. Write NAME@x,y, such as beak@0.2,0.3, or NAME@hidden.")
    return name, point


def one_or_all(captions: list[str]) -> str | list[str] | None:
    """The `caption` that an option stands for, which may have been given any number of times."""
    return captions[0] if len(captions) == 1 else captions or None


def parse_objects(options: Iterable[tuple[str, str]]) -> list[dict[str, Any]]:
    """The objects that `OBJECT_OPTIONS` describe, given in the order that they were typed.

    The others belong to the `--object` before them. With no `--object` at all, they describe one with no `label` key.
    """
    groups: list[tuple[dict[str, Any], dict[str, list[float] | None], list[str]]] = []
    for option, text in options:
        if option == "--object":
            if groups and "label" not in groups[0][0]:
                raise WhatwhereError(f"{OWNED} belong to the --object before them. Put it first.")
            groups.append((_parse_object(text), {}, []))
            continue
        groups = groups or [({}, {}, [])]
        obj, points, captions = groups[-1]
        if option == "--object-seed":
            obj["seed"] = text
            continue
        if option == "--object-caption":
            captions.append(text)
            continue
        name, point = _parse_point(text)
        if name in points:
            raise WhatwhereError(f"One object has the point {name!r} twice. Begin each object with its own --object.")
        points[name] = point
    return [obj | {"keypoints": points or None, "caption": one_or_all(captions)} for obj, points, captions in groups]


def as_options(scene: Scene) -> list[str] | None:
    """The options of `whatwhere draw` that give this scene, whose objects have labels. None if they cannot."""
    if scene.text_vector is not None or not scene.objects or "\\u0000" in scene.to_json():
        return None
    options = [("--caption", caption) for caption in scene.captions]
    for obj in scene.objects:
        label = str(obj.label)
        options.append(("--object", _at(label, obj.box) if obj.box else label + "@" * ("@" in label)))
        options += [("--point", _at(name, point or _HIDDEN[:1])) for name, point in (obj.keypoints or {}).items()]
        options += [("--object-caption", caption) for caption in obj.captions]
        options += [("--object-seed", str(obj.seed))] * (obj.seed is not None)
    options += [("--seed", str(scene.seed))] * (scene.seed is not None)
    return [word for option in options for word in option]


def _at(name: str, values: Iterable[object]) -> str:
    return f"{name}@{','.join(map(str, values))}"


def _parse(text: str | bytes, place: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in error.doc else ""
        raise WhatwhereError(f"{place} is not valid JSON: {error.msg} ({line}column {error.colno}).") from None
    except (ValueError, RecursionError) as error:
        raise WhatwhereError(f"{place} is not valid JSON: {error}.") from None


def _scene(place: str, value: Any) -> tuple[str, dict[str, Any]]:
    if not isinstance(value, dict):
        raise WhatwhereError(
            f'{place} is not a scene, which looks like {{"objects": [...]}}. Several go in a .jsonl, one a line.'
        )
    return place, value


def parse_scene(text: str | bytes, place: str) -> dict[str, Any]:
    """One scene's JSON. An error begins with `place`."""
    return _scene(place, _parse(text, place))[1]


def read_scenes(path: Path, lists: bool = False) -> Iterator[tuple[str, dict[str, Any]]]:
    """The one scene of a `.json` file, or those on the lines of a `.jsonl` file, each with its place for messages.

    With `lists`, a `.json` file may also hold a list of scenes.
    """
    if path.suffix.lower() not in (".json", ".jsonl"):
        other = "" if lists else ", or describe the scene with --object LABEL@x,y,w,h"
        raise WhatwhereError(f"{path} is not a scene file. Give a .json or a .jsonl{other}.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise WhatwhereError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if path.suffix.lower() == ".jsonl":
        for number, line in enumerate(text.split("\n"), start=1):
            if line.strip():
                yield _scene(f"{path}:{number}", _parse(line, f"{path}:{number}"))
    elif isinstance(value := _parse(text, str(path)), list) and lists:
        yield from (_scene(f"{path}[{number}]", scene) for number, scene in enumerate(value))
    else:
        yield _scene(str(path), value)
