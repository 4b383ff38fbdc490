"""The command line: arguments and presentation only. Each command imports what it needs, which keeps `--help` quick."""

import atexit
import io
import os
import sys
import warnings
from functools import partial
from typing import Annotated, Any

import typer
from typer import Option

import whatwhere
from whatwhere.cli import data, drawing, evaluation, experiments, studio, synthesis, training
from whatwhere.errors import UnreadText, WhatwhereError

app = typer.Typer(
    help="Say what goes where, and get that image.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (drawing, studio, data, training, synthesis, evaluation, experiments):
    app.add_typer(commands.app)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"whatwhere {whatwhere.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _show_warning(shown: set[str], message: Warning | str, category: type[Warning], *place: Any) -> None:
    line = f"Note: {message}" if category is UnreadText else f"{category.__name__}: {message}"
    if line not in shown:
        shown.add(line)
        print(line, file=sys.stderr)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Where Windows redirects it, its encoding cannot hold every name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(action="always", category=UnreadText):
            warnings.showwarning = partial(_show_warning, set())
            app(prog_name="whatwhere")
    except WhatwhereError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        place = f"{error.filename2 or error.filename}: " if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}. Check the path, its permissions and the free space.")


def _leave() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(0)


def program() -> None:
    """The installed command. After a success it spares Python freeing every object, which takes up to seconds.

    `python -m whatwhere` ends as usual, since a debugger or a profiler may be running it.
    """
    atexit.register(_leave)  # Before the libraries register their clean-ups, so it runs after those.
    try:
        main()
    except BaseException as end:
        if not isinstance(end, SystemExit) or end.code:
            atexit.unregister(_leave)
        raise
