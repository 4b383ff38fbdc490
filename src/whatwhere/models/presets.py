"""The named configurations that `train` starts from."""

from collections.abc import Mapping

from pydantic import ValidationError

from whatwhere.data.spec import DataSpec
from whatwhere.errors import WhatwhereError
from whatwhere.models.compact.config import CompactConfig
from whatwhere.models.family import Config
from whatwhere.scene import explain, suggest

PRESETS: dict[str, tuple[Config, DataSpec]] = {
    "compact": (CompactConfig(), DataSpec(labels=list("0123456789"), size=(64, 64), channels=1)),
}
"""Each preset's settings, and the data for which `info` counts its parameters."""


def configure(preset: str, settings: Mapping[str, object]) -> Config:
    """The preset's configuration, with `settings` in place of its own. `auto` leaves one to the data."""
    if preset not in PRESETS:
        raise WhatwhereError(f"There is no preset {preset!r}. {suggest(preset, PRESETS)}")
    defaults, _ = PRESETS[preset]
    try:
        return defaults.model_validate(
            {**defaults.model_dump(), **{k: None if v == "auto" else v for k, v in settings.items()}}
        )
    except ValidationError as error:
        raise WhatwhereError(f"Bad setting for {preset}: {explain(error)}") from None
