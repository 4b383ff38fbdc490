"""Scenes from files and from the command line's shorthand."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from whatwhere.errors import WhatwhereError


def parse_object(text: str) -> dict[str, Any]:
    """`LABEL@x,y,w,h`. The label may itself hold an `@`."""
    label, at, numbers = text.rpartition("@")
    try:
        box = [float(number) for number in numbers.split(",")]
    except ValueError:
        box = []
    if not at or len(box) != 4:
        raise WhatwhereError(f"Cannot read the object {text!r}. Write LABEL@x,y,w,h, such as 3@0.1,0.15,0.25,0.31.")
    return {"label": label or None, "box": box}


def _parse(text: str, place: str) -> dict[str, Any]:
    try:
        scene = json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        raise WhatwhereError(f"{place} is not valid JSON: {error.msg} ({line}column {error.colno}).") from None
    except (ValueError, RecursionError) as error:
        raise WhatwhereError(f"{place} is not valid JSON: {error}.") from None
    if not isinstance(scene, dict):
        raise WhatwhereError(
            f'{place} is not a scene, which looks like {{"objects": [...]}}. Several go in a .jsonl, one a line.'
        )
    return scene


def read_scenes(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The one scene of a `.json` file, or those on the lines of a `.jsonl` file, each with its place for messages."""
    if path.suffix.lower() not in (".json", ".jsonl"):
        raise WhatwhereError(f"{path} is not a scene file. Give a .json, a .jsonl, or --object LABEL@x,y,w,h.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise WhatwhereError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if path.suffix.lower() == ".json":
        yield str(path), _parse(text, str(path))
        return
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            yield f"{path}:{number}", _parse(line, f"{path}:{number}")
