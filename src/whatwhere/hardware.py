"""Choosing where, and in what precision, to train."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Self, get_args

import torch

from whatwhere.errors import WhatwhereError
from whatwhere.nn.devices import choose_device
from whatwhere.scene import suggest

Precision = Literal["auto", "fp32", "bf16"]

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_NO_MEMORY = re.compile("allocate memory|not enough memory|out of memory")
"""On Linux, on Windows and on MPS. Only for CUDA has PyTorch a type of its own."""


def _has_bf16(device: torch.device) -> bool:
    """In hardware: emulated bf16 is many times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: Literal["fp32", "bf16"]

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> Self:
        """By default CUDA, else MPS, else the CPU, with bf16 where the hardware has it."""
        chosen = choose_device(device)
        if precision not in get_args(Precision):
            raise WhatwhereError(f"There is no precision {precision!r}. {suggest(precision, get_args(Precision))}")
        if precision == "bf16" and not _has_bf16(chosen):
            raise WhatwhereError(f"This {chosen.type} device has no bf16 hardware. Use precision auto or fp32.")
        return cls(chosen, "bf16" if precision != "fp32" and _has_bf16(chosen) else "fp32")

    @property
    def name(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        threads = torch.get_num_threads()
        return f"CPU, {threads} thread{'s' * (threads > 1)}" if self.device.type == "cpu" else "MPS"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")


@contextmanager
def enough_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and not _NO_MEMORY.search(str(error)):
            raise
        raise WhatwhereError(
            "Training ran out of memory. Use a smaller batch size, or a smaller setting of width, in a new folder."
        ) from None


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back to the kernel, only to fault them in again on the next step.

    This holds for the whole process, so it is for programs to call and never for the library.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
