"""`studio`."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

import whatwhere

app = typer.Typer()


@app.command()
def studio(
    model: Annotated[
        str | None,
        Argument(
            metavar="[MODEL]", help="A bundled model's name, a model file, or a run folder, even one in progress."
        ),
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="On 127.0.0.1. 0 takes any that is free.")] = 8642,
    browser: Annotated[bool, Option(help="Open the page, if this is a terminal.")] = True,
) -> None:
    """Compose scenes by hand in a browser: drag a box, and the picture follows."""
    import torch

    torch.set_num_threads(max(torch.get_num_threads() // 2, 1))  # The browser needs cores too.
    whatwhere.serve(model, port, browser and sys.stdout.isatty())
