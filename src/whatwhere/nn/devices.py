"""Choosing a device."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from whatwhere.errors import WhatwhereError
from whatwhere.scene import suggest


def choose_device(name: str = "auto") -> torch.device:
    """By default CUDA, else MPS, else the CPU."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    usable = [kind for kind, there in present.items() if there]
    if name not in ("auto", *usable):
        raise WhatwhereError(f"There is no device {name!r} here. {suggest(name, ['auto', *usable])}")
    return torch.device(usable[0] if name == "auto" else name)


def on_cpu(tensor: Tensor) -> bool:
    """Whether the forms that suit PyTorch's CPU libraries apply. An exported graph takes the plain ones."""
    return tensor.is_cpu and not torch.compiler.is_exporting()


@contextmanager
def exact_fp32(device: torch.device) -> Iterator[None]:
    """Without autocast, and without the shortened fp32 that cuDNN uses by default."""
    backends: Any = torch.backends
    with torch.autocast(device.type, enabled=False), ExitStack() as restore:
        for kind in (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul) if device.type == "cuda" else ():
            restore.callback(setattr, kind, "fp32_precision", kind.fp32_precision)
            kind.fp32_precision = "ieee"
        yield
