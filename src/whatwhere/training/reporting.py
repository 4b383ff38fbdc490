"""What the person at the terminal sees during training."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from whatwhere.data.dataset import Dataset
from whatwhere.data.holdout import select
from whatwhere.data.spec import DataSpec
from whatwhere.models.family import Config

_PLAIN_EVERY = 0.1  # Where the output is no terminal, a line is printed at each such share of the work.


def summary(data: Dataset) -> str:
    """What was read, and what was skipped."""
    splits = Counter(sample.split for sample in data)
    shares = ", ".join(f"{splits[name]:,} {name}" for name in ("train", "val", "test") if splits[name])
    labels = data.labels
    lines = [f"{data.name}: images {len(data):,} ({shares}), objects {sum(labels.values()):,}, labels {len(labels):,}"]
    training = select(data, "train")
    if empty := sum(not sample.scene.objects for sample in training):
        lines.append(f"  Training images with no boxes, which are learned as backgrounds: {empty:,}")
    kinds = Counter(problem.kind for problem in data.problems)
    first = {problem.kind: problem for problem in reversed(data.problems)}
    lines += [f"  {first[kind]}" + (f", and {count - 1:,} more" if count > 1 else "") for kind, count in kinds.items()]
    return "\n".join(lines)


def left_out(data: Dataset, usable: Dataset, spec: DataSpec, config: Config) -> str:
    """What of the data this model does not learn."""
    lines, labels = [f"  {note}" for note in config.notes(data, usable)], data.labels
    if (kept := sum(usable.labels.values())) < sum(labels.values()):
        lines.append(f"  Objects that this preset uses: {kept:,}")
    # Where a preset gives all objects one label, its own notes say so.
    if spec.labels and len(usable.labels) > 1 and (missing := labels.keys() - spec.labels):
        lines.append(f"  Labels that no training image has, so they cannot be drawn: {', '.join(sorted(missing))}")
    return "\n".join(lines)


class Reporter:
    """Messages and progress bars on standard error."""

    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def say(self, text: str) -> None:
        self._console.print(text)

    @contextmanager
    def bar(self, plain_lines: bool = True) -> Iterator[Callable[[str, float, float | None], None]]:
        """Gives a function that takes a description, the share that is done, and the seconds left if known."""
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TextColumn("{task.fields[left]}")
        live = self._console.is_terminal or self._console.is_jupyter
        with Progress(*columns, console=self._console, transient=True, refresh_per_second=4, disable=not live) as bar:
            task = bar.add_task("", total=1, left="")
            printed = 0

            def show(description: str, done: float, seconds_left: float | None) -> None:
                nonlocal printed
                left = "" if seconds_left is None else f"{timedelta(seconds=round(max(seconds_left, 0)))} left"
                bar.update(task, description=description, completed=done, left=left)
                if plain_lines and not live and printed < int(done / _PLAIN_EVERY) and done < 1:
                    printed = int(done / _PLAIN_EVERY)
                    self.say(f"{done:4.0%}  {description}  {left}")

            yield show
