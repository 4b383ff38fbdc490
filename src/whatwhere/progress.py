"""Messages and progress bars for the person at the terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

_PLAIN_EVERY = 0.1  # Where the output is no terminal, a line is printed at each such share of the work.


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
