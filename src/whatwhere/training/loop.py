"""The training loop, which serves every preset."""

import copy
import math
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from whatwhere.data.batches import Batches
from whatwhere.errors import WhatwhereError
from whatwhere.models.family import Budget
from whatwhere.models.model import Header, Model, load
from whatwhere.pictures import save_png
from whatwhere.training.preview import Preview
from whatwhere.training.reporting import Reporter
from whatwhere.training.run import Run
from whatwhere.training.state import State

LOG_SECONDS = 1
CHECKPOINT_SECONDS = 10
_SAVING_SHARE = 0.05  # Networks so large that saving would take more of the time than this are saved less often.
_MODEL_SECONDS = (10, 120)  # The model is saved each time the run has grown by half, but within these limits.


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a request to stop after the current step. A second one acts at once."""
    requested = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def request(number: int, frame: object) -> None:
        if requested.is_set():
            raise KeyboardInterrupt
        requested.set()

    previous = {number: signal.signal(number, request) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@dataclass
class Trainer:
    state: State
    batches: Batches
    run: Run
    header: Header
    preview: Preview
    reporter: Reporter

    def train(self, budget: Budget) -> Model:
        """Continue the run until the budget is spent."""
        if self.run.checkpoint.exists():
            self.state.restore(self.run.checkpoint)
        else:
            self.state.recipe.prepare(self.batches)
        position = self.state.position
        self.run.rewind_log(position.step)
        if budget.spent(position.step, position.seconds) >= 1:
            self.reporter.say(f"{self.run.folder} has used this budget already. A larger one continues the run.")
            return self._current_model()
        facts, (width, height) = self.header.provenance, self.header.spec.size
        self.reporter.say(f"Training {self.header.preset} at {width}x{height} on {facts.device}, in {facts.precision}.")
        if position.step:
            self.reporter.say(f"Resuming at step {position.step:,}, after {position.seconds:.0f} s.")

        with _stop_requests() as stop:
            self._steps(budget, stop)
            self.reporter.say("Saving...")
            self._save()
            model = self._publish(thorough=True)
        done = f"after {position.step:,} steps in {position.seconds:.0f} s"
        if budget.spent(position.step, position.seconds) < 1:
            self.reporter.say(f"Stopped {done}, and saved {self.run.model}. The same command resumes.")
            raise KeyboardInterrupt
        self.reporter.say(f"Saved {self.run.model} {done}. See the pictures in {self.run.previews}.")
        return model

    def _current_model(self) -> Model:
        """The model of a run that takes no further step. It is written again only if its file is out of date."""
        if self.run.model.exists():
            model = load(self.run.model)
            stored, facts = model.header.provenance, self.header.provenance
            if (stored.steps, stored.credit, stored.terms) == (self.state.position.step, facts.credit, facts.terms):
                return model
        return self._publish(thorough=True)

    def _steps(self, budget: Budget, stop: threading.Event) -> None:
        position = self.state.position
        began, spent = position.seconds, budget.spent(position.step, position.seconds)
        spent_before, origin = spent, time.monotonic() - began
        next_log, next_checkpoint, next_model = began, began + CHECKPOINT_SECONDS, began + _MODEL_SECONDS[0]
        recent: dict[str, list[Tensor]] = defaultdict(list)
        with self.reporter.bar() as show:
            while True:
                for name, loss in self.state.advance(self.batches.at(position.step), spent).items():
                    recent[name].append(loss)
                now = position.seconds = time.monotonic() - origin
                spent = budget.spent(position.step, now)
                last = spent >= 1 or stop.is_set()
                # Losses are read only here, so that a GPU is not made to wait for them at every step.
                if last or now >= min(next_log, next_checkpoint, next_model):
                    self._log({name: torch.stack(losses).mean().item() for name, losses in recent.items()})
                    recent.clear()
                    next_log = now + max(LOG_SECONDS, now / 1000)
                    left = (now - began) * (1 - spent) / (spent - spent_before)
                    show(f"{self.state.phases[position.phase].name}, step {position.step:,}", spent, left)
                if last:
                    return
                if now >= min(next_checkpoint, next_model):
                    self._save()
                    next_checkpoint = now + max(CHECKPOINT_SECONDS, (time.monotonic() - origin - now) / _SAVING_SHARE)
                if now >= next_model:
                    self._publish(thorough=False)
                    next_model = now + min(max(now / 2, _MODEL_SECONDS[0]), _MODEL_SECONDS[1])

    def _log(self, losses: dict[str, float]) -> None:
        if faults := [name for name, value in losses.items() if not math.isfinite(value)]:
            raise self._diverged(f"the loss {faults[0]!r} is")
        position = self.state.position
        phase = self.state.phases[position.phase].name
        rounded = {name: float(f"{value:.5g}") for name, value in losses.items()}
        self.run.append_log({"step": position.step, "seconds": round(position.seconds, 3), "phase": phase, **rounded})

    def _save(self) -> None:
        if not self.state.is_finite():
            raise self._diverged("the weights are")
        self.state.save(self.run.checkpoint)

    def _publish(self, thorough: bool) -> Model:
        """Write the model file and a preview. This works on a copy, so it has no effect on the training."""
        position = self.state.position
        generator = copy.deepcopy(self.state.average)
        try:
            self.state.recipe.finish(generator, self.batches, thorough)
        except FloatingPointError:
            raise self._diverged("the networks' outputs are") from None
        self.header.provenance.steps, self.header.provenance.seconds = position.step, round(position.seconds, 1)
        model = Model(generator.cpu(), self.header)
        model.save(self.run.model)
        save_png(self.preview.draw(model), self.run.previews / f"{position.step:07d}.png")
        return model

    def _diverged(self, subject: str) -> WhatwhereError:
        kept = f"{self.run.model} is the last good model." if self.run.model.exists() else "No model was saved yet."
        return WhatwhereError(
            f"Training stopped at step {self.state.position.step:,}: {subject} no longer finite. {kept} "
            "Try precision fp32, or a lower learning_rate in a new folder."
        )
