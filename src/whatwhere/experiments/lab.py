"""The folder in which experiments run: their data, their models, and whatever else must not be done twice."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from whatwhere.data.dataset import Dataset, fingerprint
from whatwhere.data.reading.api import Data, as_dataset, read_dataset
from whatwhere.errors import WhatwhereError
from whatwhere.experiments.scales import Effort, Scale
from whatwhere.files import atomic_file, writing
from whatwhere.hardware import Hardware
from whatwhere.models.model import Model, load
from whatwhere.progress import Reporter
from whatwhere.training.api import train
from whatwhere.training.run import Run

_PATIENCE = 1  # The seconds spent waiting for a model that another process is training, before trying the next.


class Plan(NamedTuple):
    """One model to train."""

    name: str
    data: Callable[[], Dataset]
    preset: str
    effort: str = ""
    """Its key in the scale, where that is not the preset."""
    settings: Mapping[str, object] = {}
    """A value may be another plan, which stands for its run."""

    @property
    def needs(self) -> list[Plan]:
        return [value for value in self.settings.values() if isinstance(value, Plan)]


def with_needs(plans: Iterable[Plan]) -> dict[str, Plan]:
    """By name, each after those that it builds on."""
    ordered: dict[str, Plan] = {}
    for plan in plans:
        ordered |= with_needs(plan.needs) | {plan.name: plan}
    return ordered


def write_json(path: Path, value: object) -> None:
    with atomic_file(path) as file:
        file.write(json.dumps(value, indent=1).encode())


@dataclass
class Lab:
    """Several processes may work in one folder. Each then trains the models that no other has begun."""

    folder: Path
    scale: Scale
    given: Data | None
    """The user's data, for the studies that need some."""
    mnist: str | Path | None
    network: str | Path | None
    detector: str | None
    hardware: Hardware
    quiet: bool
    reporter: Reporter = field(init=False)

    def __post_init__(self) -> None:
        self.reporter = Reporter(self.quiet)

    @contextmanager
    def _alone(self, name: str, timeout: float = -1) -> Iterator[None]:
        with writing(self.folder):
            (steps := self.folder / "steps").mkdir(parents=True, exist_ok=True)
            with FileLock(steps / f"{name}.lock", timeout=timeout):
                yield

    def kept(self, name: str, basis: object, compute: Callable[[], Any], timeout: float = -1) -> Any:
        """What `compute` gives, as plain data. It is called only if nothing is stored for this `basis`."""
        path = self.folder / "steps" / f"{name}.json"
        with self._alone(name, timeout):
            with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
                if (stored := json.loads(path.read_bytes()))["basis"] == repr(basis):
                    return stored["value"]
            write_json(path, {"basis": repr(basis), "value": (value := compute())})
            return value

    def data(self, wanted: str) -> Dataset:
        if self.given is None:
            raise WhatwhereError(f"This experiment needs {wanted}. Give its folder with --data.")
        return as_dataset(self.given)

    def made(self, name: str, make: Callable[[Path], None]) -> Dataset:
        folder = self.folder / "data" / name
        with self._alone(f"data-{name}"):
            if not (folder / "annotations.json").exists():
                self.reporter.say(f"Making {folder}...")
                make(folder)
        return read_dataset(folder)

    def run(self, plan: Plan) -> Run:
        return Run(self.folder / "runs" / plan.name)

    def effort(self, plan: Plan) -> Effort:
        return self.scale.efforts.get(plan.effort or plan.preset, Effort())

    def settings(self, plan: Plan) -> dict[str, object]:
        """Those that differ from the preset's, without the models that it builds on."""
        own = {key: value for key, value in plan.settings.items() if not isinstance(value, Plan)}
        return {**self.effort(plan).settings, **own}

    def _train(self, plan: Plan, timeout: float) -> None:
        run, data, (steps, minutes, _), most = self.run(plan), plan.data(), self.effort(plan), self.scale.most_minutes
        sources = {key: str(self.run(value).folder) for key, value in plan.settings.items() if isinstance(value, Plan)}
        budget: dict[str, Any] = {"steps": steps, "most_minutes": most}
        if steps is None:
            budget = {"minutes": min(minutes, most) if minutes and most else minutes}
        if stored := run.stored():  # The folder may have moved, or be named in another way.
            sources = {key: stored.asked[key] for key in sources} if run.checkpoint.exists() else sources

        def compute() -> None:
            self.reporter.say(f"\nThe model {plan.name}")
            options: dict[str, Any] = {"precision": self.hardware.precision, "device": self.hardware.device.type}
            settings = self.settings(plan) | sources
            train(data, run.folder, preset=plan.preset, settings=settings, quiet=self.quiet, **budget, **options)
            shutil.rmtree(run.cache, ignore_errors=True)

        if not run.model.exists():
            (self.folder / "steps" / f"model-{plan.name}.json").unlink(missing_ok=True)
        self.kept(f"model-{plan.name}", (plan.preset, self.settings(plan), budget, fingerprint(data)), compute, timeout)

    def train(self, plans: Sequence[Plan]) -> None:
        waiting, timeout = with_needs(plans), 0
        while waiting:
            for plan in list(waiting.values()):
                if not any(need.name in waiting for need in plan.needs):
                    with suppress(Timeout):
                        self._train(plan, timeout)
                        del waiting[plan.name]
            if waiting and not timeout:
                self.reporter.say(f"Another process is training {', '.join(waiting)}. Waiting for it...")
                timeout = _PATIENCE

    def model(self, plan: Plan) -> Model:
        return load(self.run(plan).model).to(self.hardware.device.type)
