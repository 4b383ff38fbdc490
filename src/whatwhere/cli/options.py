"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from whatwhere.errors import WhatwhereError

# A string and not a Path, which would turn ./digits (the user's own run) into digits (the bundled model).
ModelName = Annotated[str, Argument(metavar="MODEL", help="A bundled model's name, a model file or a run folder.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting that `whatwhere info PRESET` lists.")
]
NewFolder = Annotated[Path, Option("--out", "-o", help="A new folder.")]
Count = Annotated[int, Option("--count", "-n", min=1, help="How many images.")]
DrawingDevice = Annotated[str, Option(metavar="cpu|cuda|mps|auto", help="Where to draw.")]
Device = Annotated[str, Option(metavar="auto|cuda|mps|cpu", help="auto takes the first that is there.")]
Precision = Annotated[str, Option(metavar="auto|fp32|bf16", help="auto takes bf16 if the hardware has it.")]
Json = Annotated[bool, Option("--json", help="Print JSON alone.")]


def parse_settings(given: list[str] | None) -> dict[str, str]:
    for setting in given or []:
        if "=" not in setting:
            raise WhatwhereError(f"Cannot read the setting {setting!r}. Write KEY=VALUE, such as width=2.")
    return dict(setting.split("=", 1) for setting in given or [])
