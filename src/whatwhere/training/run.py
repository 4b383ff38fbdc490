"""The run folder: which data and settings it belongs to, and the files in it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from whatwhere.data.spec import DataSpec
from whatwhere.errors import WhatwhereError
from whatwhere.files import PARTIAL, RUN_RECORD, atomic_file, locked, writing
from whatwhere.models.header import MODEL_FILE, Ancestor
from whatwhere.models.storage import FORMAT, check_format

_REMEDY = "Train into a new folder."


class _Versioned(BaseModel):
    format_version: int = FORMAT


class Record(_Versioned):
    """`run.json`. A run continues only with the same preset, settings and training data."""

    preset: str
    asked: dict[str, Any]
    """The settings as they were given."""
    config: dict[str, Any]
    spec: DataSpec
    data: str
    merge_labels: str | dict[str, str] | None = None
    resplit: float | None = None
    init: str | None = None
    """The model that it started from, as that was named."""
    ancestors: list[Ancestor] = []
    fingerprint: str
    credit: str
    terms: str
    held_out: dict[str, list[tuple[str, str]]]
    """For `val` and `test`, each image's file name and digest."""

    def differences(self, other: Record) -> list[str]:
        if self.preset != other.preset:
            return [f"preset {self.preset}, not {other.preset}"]
        if self.init != other.init:
            return [f"a start from {self.init or 'scratch'}, not from {other.init}"]
        if self.fingerprint != other.fingerprint:
            options = ((key, getattr(self, key), getattr(other, key)) for key in ("merge_labels", "resplit"))
            found = [f"{key}={ours!r}, not {theirs!r}" for key, ours, theirs in options if ours != theirs]
            return found or [f"other images or annotations (from {self.data!r})"]
        changed = (key for key, value in self.config.items() if value != other.config.get(key))
        found = [f"{key}={self.config[key]}, not {other.config.get(key)}" for key in changed]
        return found or (["other labels or another vocabulary"] if self.spec != other.spec else [])


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record = folder / RUN_RECORD
        self.model = folder / MODEL_FILE
        self.checkpoint = folder / "checkpoint.safetensors"
        self.best = folder / "best.safetensors"
        self.log = folder / "log.jsonl"
        self.previews = folder / "previews"
        self.cache = folder / "cache"

    @contextmanager
    def claimed(self, record: Record) -> Iterator[Record]:
        """Hold the folder for this run alone. Anything that belongs to another run is left untouched.

        Gives the record as stored: a run keeps its credit and terms unless new ones are given.
        """
        if self.folder.is_file():
            raise WhatwhereError(f"{self.folder} is a file. A run is a folder: choose another name.")
        busy = f"Another process is training in {self.folder}. Wait, or use a new folder."
        with writing(self.folder), locked(self.folder / ".lock", busy):
            if stored := self._continued(record):
                kept = {"credit": record.credit or stored.credit, "terms": record.terms or stored.terms}
                record = record.model_copy(update=kept)
            with atomic_file(self.record) as file:
                file.write(record.model_dump_json(indent=1).encode())
            for folder in (self.folder, self.previews, self.cache):
                for leftover in folder.glob(f".*{PARTIAL}"):
                    leftover.unlink()
            yield record

    def stored(self) -> Record | None:
        """The record of the run in this folder, if there is one."""
        if not self.record.is_file():
            return None
        try:
            check_format(self.record, _Versioned.model_validate_json(text := self.record.read_bytes()).format_version)
            return Record.model_validate_json(text)
        except ValidationError:
            raise WhatwhereError(f"{self.record} is damaged, or was not written by whatwhere. {_REMEDY}") from None

    def _continued(self, record: Record) -> Record | None:
        """The run that `record` continues, if there is one."""
        if (stored := self.stored()) is None:
            for path in (self.model, self.best, self.checkpoint, self.log, self.previews, self.cache):
                if path.exists():
                    raise WhatwhereError(f"{self.folder} is not a run, and training would overwrite {path}. {_REMEDY}")
            return None
        if not self.checkpoint.exists():
            if self.model.exists():
                raise WhatwhereError(f"{self.folder} has a model but no checkpoint to continue from. {_REMEDY}")
            self.best.unlink(missing_ok=True)  # It would be taken for the new run's.
            return None
        if differences := stored.differences(record):
            raise WhatwhereError(
                f"{self.folder} holds a run with {'; '.join(differences)}. "
                "To continue it, use its data and settings. Otherwise, train into a new folder."
            )
        return stored

    def rewind_log(self, step: int) -> None:
        """Drop the rows that a killed run wrote after its last checkpoint, which has a row of its own."""
        lines = self.log.read_bytes().splitlines(keepends=True) if self.log.exists() else []
        with atomic_file(self.log) as file:
            for line in lines:
                try:
                    if line.endswith(b"\n") and json.loads(line)["step"] <= step:
                        file.write(line)
                except ValueError, KeyError, TypeError:
                    continue

    def append_log(self, row: Mapping[str, object]) -> None:
        with self.log.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
