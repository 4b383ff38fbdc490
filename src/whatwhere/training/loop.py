"""The training loop, which serves every preset."""

import copy
import math
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from whatwhere.data.feeding.batches import Batches, Feed
from whatwhere.errors import WhatwhereError
from whatwhere.models.header import Header, read_model
from whatwhere.models.model import Model, load
from whatwhere.pictures import save_png
from whatwhere.progress import Reporter
from whatwhere.training.preview import Preview
from whatwhere.training.run import Run
from whatwhere.training.schedule import Schedule
from whatwhere.training.state import State
from whatwhere.training.watch import Watch, collapsed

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
    batches: Mapping[Feed, Batches]
    run: Run
    header: Header
    preview: Preview
    reporter: Reporter

    @property
    def _final_batches(self) -> Batches:
        return self.batches[self.state.phases[-1].feed]

    def train(self, schedule: Schedule) -> Model:
        """Continue the run until the budget is spent."""
        ranks, position = self.state.ranks, self.state.position
        schedule.check(position)
        if ranks.leads:
            self.run.rewind_log(position.step)
        if schedule.is_done(position):
            self.reporter.say(f"{self.run.folder} has used this budget already. A larger one continues the run.")
            if ranks.leads and self._model_is_stale():
                self._publish(thorough=True)
            ranks.wait()
            return load(self.run.model)
        facts, (width, height) = self.header.provenance, self.header.spec.size
        self.reporter.say(f"Training {self.header.preset} at {width}x{height} on {facts.device}, in {facts.precision}.")
        if position.step:
            self.reporter.say(f"Resuming at step {position.step:,}, after {position.seconds:.0f} s.")

        with _stop_requests() as stop:
            self._steps(schedule, stop)
            if ranks.leads:
                self.reporter.say("Saving...")
                self._save()
                self._publish(thorough=True)
            ranks.wait()
        done = f"after {position.step:,} steps in {position.seconds:.0f} s"
        if not schedule.is_done(position):
            saved = self.run.model if position.drawing_steps else self.run.checkpoint
            self.reporter.say(f"Stopped {done}, and saved {saved}. The same command resumes.")
            raise KeyboardInterrupt
        self.reporter.say(f"Saved {self.run.model} {done}. See the pictures in {self.run.previews}.")
        return load(self.run.model)

    def _model_is_stale(self) -> bool:
        if not self.run.model.exists():
            return True
        stored, facts = read_model(self.run.model)[0].provenance, self.header.provenance
        return (stored.steps, stored.credit, stored.terms) != (self.state.position.step, facts.credit, facts.terms)

    def _steps(self, schedule: Schedule, stop: threading.Event) -> None:
        state, position = self.state, self.state.position
        began, spent_before = position.seconds, schedule.spent(position)
        origin = time.monotonic() - began
        next_log, next_checkpoint, next_model = began, began + CHECKPOINT_SECONDS, began + _MODEL_SECONDS[0]
        recent: dict[str, list[Tensor]] = defaultdict(list)
        phase, progress = schedule.next(position)
        with self.reporter.bar() as show:
            while True:
                batch = self.batches[state.phases[phase].feed].at(position.step)
                for name, loss in state.advance(phase, batch, progress).items():
                    recent[name].append(loss)
                now, stopping = state.ranks.agree(time.monotonic() - origin, stop.is_set())
                position.seconds = now
                last = schedule.is_done(position) or stopping
                phase, progress = schedule.next(position)
                if not state.ranks.leads:
                    recent.clear()
                # Losses are read only here, so that a GPU is not made to wait for them at every step.
                elif last or phase != position.phase or now >= min(next_log, next_checkpoint, next_model):
                    self._log({name: torch.stack(losses).mean().item() for name, losses in recent.items()})
                    recent.clear()
                    next_log = now + max(LOG_SECONDS, now / 1000)
                    left = (now - began) * (1 - progress.spent) / (progress.spent - spent_before)
                    show(f"{state.phases[position.phase].name}, step {position.step:,}", progress.spent, left)
                    if not last and now >= min(next_checkpoint, next_model):
                        self._save()
                        if publishing := now >= next_model:
                            self._publish(thorough=False)
                        pause = (time.monotonic() - origin - now) / _SAVING_SHARE
                        next_checkpoint = now + max(CHECKPOINT_SECONDS, pause)
                        if publishing:
                            next_model = now + min(max(now / 2, _MODEL_SECONDS[0]), _MODEL_SECONDS[1])
                        next_model = max(next_model, now + pause)
                if last:
                    return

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

    def _publish(self, thorough: bool) -> None:
        """Write the model file and a preview. This works on a copy, so it has no effect on the training."""
        position = self.state.position
        if not position.drawing_steps:
            return
        generator = copy.deepcopy(self.state.average)
        try:
            self.state.recipe.finish(generator, self._final_batches, thorough)
        except FloatingPointError:
            raise self._diverged("the networks' outputs are") from None
        if not all(tensor.isfinite().all() for tensor in generator.state_dict().values()):
            raise self._diverged("the fitted model is")
        self.header.provenance.steps, self.header.provenance.seconds = position.step, round(position.seconds, 1)
        model = Model(generator, self.header).to(self.state.hardware.device.type)
        save_png(self.preview.draw(model), self.run.previews / f"{position.step:07d}.png")
        (self._sound(model) if self.state.recipe.watched else model).save(self.run.model)

    @cached_property
    def _watch(self) -> Watch:
        return Watch(self._final_batches)

    def _sound(self, model: Model) -> Model:
        """`model`, or the run's best if it has collapsed."""
        facts = model.header.provenance
        facts.distance = distance = round(self._watch(model), 4)
        best = read_model(self.run.best)[0].provenance if self.run.best.exists() else None
        if best is None or best.distance is None or distance <= best.distance:
            model.save(self.run.best)
            return model
        if (best.credit, best.terms) != (facts.credit, facts.terms):
            self._best(model.header).save(self.run.best)
        if collapsed(distance, best.distance):
            self.reporter.say(
                f"The run has collapsed: at step {facts.steps:,} its pictures lie {distance:.2f} from the training "
                f"images, and at step {best.steps:,} they lay {best.distance:.2f}. {self.run.model} keeps that best "
                "model unless the run recovers. If it does not, use a lower learning_rate in a new folder."
            )
            return self._best(model.header)
        return model

    def _best(self, header: Header) -> Model:
        """The run's best model, under the credit and terms that hold now."""
        best = load(self.run.best)
        told = best.header.provenance.model_dump(include={"steps", "seconds", "distance"})
        return Model(
            best.generator, header.model_copy(update={"provenance": header.provenance.model_copy(update=told)})
        )

    def _diverged(self, subject: str) -> WhatwhereError:
        kept = f"{self.run.model} is the last good model." if self.run.model.exists() else "No model was saved yet."
        return WhatwhereError(
            f"Training stopped at step {self.state.position.step:,}: {subject} no longer finite. {kept} "
            "Try precision fp32, or a lower learning_rate in a new folder."
        )
