"""Where a model file is found, and what it holds besides the weights."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel
from torch import Tensor

from whatwhere.data.spec import DataSpec
from whatwhere.errors import WhatwhereError
from whatwhere.models.layouts.tables import LayoutTables
from whatwhere.models.storage import read_tensors

BUNDLED = {path.stem: path for path in sorted(Path(__file__).parents[1].glob("bundled/*.safetensors"))}
MODEL_FILE = "model.safetensors"
"""The model's name in a run folder."""

REMEDY = "Copy it again from its source, or make it with `whatwhere train`."


class Ancestor(BaseModel):
    """The data of a model from whose weights a run started."""

    data: str
    credit: str
    terms: str
    image_hashes: list[str]


class Provenance(BaseModel):
    """What a model was trained on, and for how long."""

    data: str
    images: int
    objects: int
    credit: str = ""
    terms: str = ""
    steps: int = 0
    seconds: float = 0
    device: str = ""
    precision: str = ""
    merge_labels: str | dict[str, str] | None = None
    resplit: float | None = None
    """This and `merge_labels` are as they were given to `train`."""
    image_hashes: list[str]
    """`Sample.digest` of every training image."""
    ancestors: list[Ancestor] = []
    """From the nearest."""
    distance: float | None = None
    """Of its pictures from the training images, where the run measured that."""

    def in_full(self, field: Literal["credit", "terms"]) -> str:
        """The credit or the terms, and then any others that came with the weights that it started from."""
        own = getattr(self, field)
        others = (a for a in self.ancestors if getattr(a, field) not in ("", own))
        return "; ".join(
            filter(None, [own, *(f"Started from a model of {a.data}: {getattr(a, field)}" for a in others)])
        )


class Header(BaseModel):
    preset: str
    config: dict[str, Any]
    spec: DataSpec
    parameters: dict[str, int]
    provenance: Provenance
    layouts: LayoutTables | None = None
    """The layout model. Imported checkpoints have none, and nor has a model that takes no objects."""


def model_path(model: str | Path) -> Path:
    """The file of a bundled model, a model file, or the model in a run folder."""
    path = Path(model).expanduser()
    if path.is_dir():
        path /= MODEL_FILE
    if isinstance(model, str) and model in BUNDLED:
        if path.is_file() and not path.samefile(BUNDLED[model]):
            raise WhatwhereError(
                f"{model!r} is both a bundled model and a model here. Write ./{model} for yours, "
                f"or {BUNDLED[model]} for the bundled one."
            )
        path = BUNDLED[model]
    if not path.is_file():
        raise WhatwhereError(
            f"There is no model at {path}. Give a model file, a run folder, or a bundled model: {', '.join(BUNDLED)}."
        )
    return path


def read_model(model: str | Path) -> tuple[Header, dict[str, Tensor]]:
    return read_tensors(model_path(model), "model", Header, REMEDY)


def part_of(weights: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    """The weights of the submodule `name`."""
    return {key.removeprefix(f"{name}."): value for key, value in weights.items() if key.startswith(f"{name}.")}
