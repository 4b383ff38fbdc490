"""The models that the studio serves. A request names one of these, and never a path."""

import contextlib
from pathlib import Path

from pydantic import BaseModel, Field

from whatwhere.errors import WhatwhereError, unread_ignored
from whatwhere.files import RUN_RECORD
from whatwhere.models.family import Input, Pathway
from whatwhere.models.header import BUNDLED, MODEL_FILE, REMEDY, model_path
from whatwhere.models.model import Model, load
from whatwhere.models.samples import invents, sample_scene


class Facts(BaseModel):
    """What a model is, and what it can honour."""

    name: str
    preset: str
    size: tuple[int, int] = Field(description="Width and height of its pictures.")
    labels: list[str]
    attributes: dict[str, list[str]] = Field(description="If there are groups, a label is one value of each.")
    keypoints: list[str]
    parts: dict[str, list[str]] = Field(description="The keypoints of each label that has any.")
    inputs: list[Input] = Field(description="What a scene may hold, besides its seed and keypoints.")
    most_objects: int
    pathways: list[Pathway] = Field(description="The values of `off`.")
    layouts: bool = Field(description="Whether it invents layouts.")
    backgrounds: bool = Field(description="Whether it draws onto photos.")
    steps: int = Field(description="Of training. It grows while a run is in progress.")
    revision: int = Field(description="Changes whenever its file does.")
    credit: str
    terms: str


class Entry:
    """A model that follows its file. Only one thread may use it at a time."""

    def __init__(self, name: str, source: str, path: Path) -> None:
        self.name, self.path = name, path
        self.source = source
        """How `whatwhere.load` is told of it."""
        self.model: Model | None = None
        self._revision = 0

    def refresh(self) -> None:
        if (revision := self.path.stat().st_mtime_ns // 1000) == self._revision:
            return
        self._revision, model = revision, load(self.path)
        try:
            with unread_ignored():
                model.draw(sample_scene(model, 1))  # The first picture takes many times as long as the others.
        except RuntimeError as error:
            raise WhatwhereError(f"{self.path} cannot draw ({error}). {REMEDY}") from None
        self.model = model

    def current(self) -> Model | None:
        """The last that could be read, since a file may be gone or half copied for a moment."""
        with contextlib.suppress(OSError, WhatwhereError):
            self.refresh()
        return self.model

    def facts(self) -> Facts | None:
        if (model := self.current()) is None:
            return None
        spec, generator, provenance = model.header.spec, model.generator, model.header.provenance
        return Facts(
            name=self.name,
            preset=model.header.preset,
            size=model.size,
            labels=model.labels,
            attributes=spec.attributes,
            keypoints=model.keypoints,
            parts={label: spec.part_names(label) for label in spec.parts},
            inputs=sorted(generator.inputs),
            most_objects=generator.most_objects,
            pathways=list(generator.pathways),
            layouts=invents(model),
            backgrounds=generator.layered,
            steps=provenance.steps,
            revision=self._revision,
            credit=provenance.in_full("credit"),
            terms=provenance.in_full("terms"),
        )


def _own(given: str | Path) -> Entry:
    folder = Path(given).expanduser()
    waiting = (folder / RUN_RECORD).is_file() and not (folder / MODEL_FILE).exists()
    path = (folder / MODEL_FILE if waiting else model_path(given)).absolute()
    if isinstance(given, str) and path == BUNDLED.get(given):
        return Entry(given, given, path)
    name = (path.parent.resolve().name if path.name == MODEL_FILE else path.stem).strip(".") or "model"
    source = f"./{given}" if str(given) in BUNDLED else str(given)
    return Entry(f"my-{name}" if name in BUNDLED else name, source, path)


def stock(given: str | Path | None) -> dict[str, Entry]:
    """The given model, which may be a run that has saved none yet, and then the bundled ones."""
    entries = [] if given is None else [_own(given)]
    bundled = sorted(BUNDLED, key=lambda name: name != "digits")
    entries += [Entry(name, name, BUNDLED[name]) for name in bundled if not entries or name != entries[0].name]
    for entry in entries:
        if entry.path.exists():
            entry.refresh()
    return {entry.name: entry for entry in entries}
