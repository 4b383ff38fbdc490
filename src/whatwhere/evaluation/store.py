"""Results that take minutes, kept in the user's cache folder under a name that follows from all that they depend on."""

import contextlib
import hashlib
import warnings
from collections.abc import Callable

from pydantic import BaseModel
from torch import Tensor, nn

from whatwhere.errors import WhatwhereError
from whatwhere.files import Unwritable, cache_folder
from whatwhere.models.storage import read_tensors, write_tensors

_METHOD = 1  # Raise it when a change to the code changes what is stored.
_KIND = "evaluation"


class _Note(BaseModel):
    name: str


def weight_sum(network: nn.Module) -> str:
    """Tells apart the networks that one folder may hold at different times."""
    return f"{sum(float(weight.detach().cpu().double().sum()) for weight in network.parameters()):.9g}"


def kept(name: str, depends_on: object, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    """What `compute` gives, which is called only if no sound copy is stored."""
    key = hashlib.sha256(repr((_METHOD, depends_on)).encode()).hexdigest()[:24]
    path = cache_folder(_KIND) / f"{name}-{key}.safetensors"
    with contextlib.suppress(WhatwhereError, OSError):
        return read_tensors(path, _KIND, _Note, "")[1]
    tensors = compute()
    try:
        write_tensors(path, _KIND, _Note(name=name), tensors)
    except Unwritable as error:
        warnings.warn(f"{error} Until then nothing is cached. WHATWHERE_CACHE names another folder.", stacklevel=2)
    return tensors
