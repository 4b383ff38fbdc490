"""Which phase a step belongs to, and when training ends."""

import itertools

from pydantic import BaseModel

from whatwhere.errors import WhatwhereError
from whatwhere.models.family import Budget, Phase, Progress


class Position(BaseModel):
    """How far a run has come."""

    step: int = 0
    seconds: float = 0
    phase: int = 0
    """That of the last step."""
    drawing_steps: int = 0
    """The steps taken in phases that train the generator itself."""


class Schedule:
    """A budget, shared out among the phases. Without one, each phase runs for its epochs over `images`."""

    def __init__(self, phases: list[Phase], budget: Budget | None, images: int) -> None:
        self._phases, self._ends = phases, [phase.until for phase in phases]
        if budget is None:
            steps = list(itertools.accumulate(p.epochs * max(images // p.feed.batch_size, 1) for p in phases))
            budget, self._ends = Budget(steps=steps[-1]), [step / steps[-1] for step in steps]
        self._budget, self._last = budget, self._ends.index(1)

    def spent(self, position: Position) -> float:
        return self._budget.spent(position.step, position.seconds)

    def is_done(self, position: Position) -> bool:
        """However small the budget, the last phase takes a step."""
        return self.spent(position) >= 1 and position.phase >= self._last

    def check(self, position: Position) -> None:
        """Refuse to resume on a budget so small that a phase on which others build would be cut short."""
        for number in range(position.phase + 1, self._last):
            middle = (self._ends[number - 1] + self._ends[number]) / 2
            if not self._phases[number].draws and position.step > len(self._phases) and self.spent(position) > middle:
                start, seconds = self._ends[number - 1], self._budget.seconds
                needed = (
                    f"{position.seconds / start / 60:.3g} minutes" if seconds else f"{position.step / start:.0f} steps"
                )
                raise WhatwhereError(
                    f"This budget leaves too little for the phase {self._phases[number].name!r}, which the run has not "
                    f"begun. Give at least {needed}, or train into a new folder."
                )

    def next(self, position: Position) -> tuple[int, Progress]:
        """The phase of the coming step. Phases only go forward, even when a larger budget sets the share back."""
        spent, phase = self.spent(position), position.phase
        while phase < self._last and spent >= self._ends[phase]:
            phase += 1
            if not self._phases[phase].draws:  # However slow the steps, it gets one.
                break
        if self._budget.steps:  # Each later phase keeps at least one step.
            phase = max(phase, min(self._last + 1 - (self._budget.steps - position.step), self._last))
        start, end = [0, *self._ends][phase : phase + 2]
        return phase, Progress(position.step, spent, min(max((spent - start) / (end - start), 0), 1))
