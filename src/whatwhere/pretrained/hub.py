"""The files of a pretrained model, from a local folder or from the Hugging Face hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from whatwhere.errors import WhatwhereError
from whatwhere.extras import require

WEIGHTS = "model.safetensors"
_LONGEST_WAIT = 86_400  # Seconds. A mirror's users may set years, and past 24 days httpcore2 fails to connect at all.


def find(name: str, file: str) -> Path | None:
    """The file, or None if the model has none of that name. Once downloaded, it needs no connection."""
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    hub, settings = require("huggingface_hub", "pretrained"), require("huggingface_hub.constants", "pretrained")
    for timeout in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(settings, timeout, min(getattr(settings, timeout), _LONGEST_WAIT))
    if (cached := hub.try_to_load_from_cache(name, file)) is not None:
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(hub.hf_hub_download(name, file))
    except Exception as error:
        # Only the hub's own "not found" counts: with no answer, a missing file would change the model in silence.
        responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
        if any(getattr(response, "status_code", None) == 404 for response in responses):
            return None
        raise


def need(name: str, file: str) -> Path:
    if (path := find(name, file)) is None:
        raise FileNotFoundError(f"found no {file}")
    return path


def read_json(path: Path | None) -> Any:
    return {} if path is None else json.loads(path.read_text(encoding="utf-8"))


@contextmanager
def loading(kind: str, name: str) -> Iterator[None]:
    """Turns whatever the libraries raise into one message.

    Models load at first use, which may be in mid-step, so this also keeps the caller's modes out and leaves the
    global random state as it was.
    """
    try:
        with (
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),
            torch.no_grad(),
            torch.device("cpu"),
            torch.autocast("cpu", enabled=False),
        ):
            yield
    except WhatwhereError:
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].split(". ")[0].rstrip(".:")
        remedy = (
            f"The folder needs the model's config.json and {WEIGHTS}, as on the Hugging Face hub."
            if Path(name).is_dir()
            else "Check the name and the connection to huggingface.co, or give a local folder that holds the model."
        )
        raise WhatwhereError(f"Could not load the {kind} {name!r} ({cause}). {remedy}") from error


@contextmanager
def quiet(logging: Any) -> Iterator[None]:
    """transformers would draw progress bars, and list the weights of every head that goes unused."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
