"""The processes that `torchrun` starts. Without it there is one, and all of this does nothing."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from whatwhere.errors import WhatwhereError

_PATIENCE = timedelta(hours=6)  # The others wait while the first process decodes the whole data set.


class _Weights(nn.Module):
    """Passes a loss through. Wrapped in DistributedDataParallel, it averages the gradients of these weights."""

    def __init__(self, weights: list[Tensor]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weights)

    def forward(self, loss: Tensor) -> Tensor:
        return loss


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """The first process alone writes, reports and keeps the time."""
        return self.rank == 0

    def averaging(self, weights: list[Tensor]) -> nn.Module:
        """A module to pass a loss through before its backward pass, so that all processes get the mean gradient.

        One for each optimiser lets a step alternate between networks. A batch without objects leaves weights unused.
        """
        module = _Weights(weights)
        return DistributedDataParallel(module, find_unused_parameters=True) if self.count > 1 else module

    def agree(self, seconds: float, stop: bool) -> tuple[float, bool]:
        """The leader's clock, and whether any process was asked to stop."""
        if self.count == 1:
            return seconds, stop
        values = torch.tensor([seconds if self.leads else 0, stop], dtype=torch.float64)
        dist.all_reduce(values, dist.ReduceOp.MAX)
        return values[0].item(), bool(values[1])

    def wait(self) -> None:
        """Until every process is here."""
        self.agree(0, False)

    def follow_leader(self, tensors: Iterable[Tensor]) -> None:
        if self.count > 1:
            for tensor in tensors:
                leaders = tensor.contiguous()
                dist.broadcast(leaders, 0)
                tensor.copy_(leaders)


@contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    """Join the other processes, if there are any. Each takes the GPU of its local rank."""
    ours = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if ours:
        local = int(os.environ.get("LOCAL_RANK", 0))
        if device.type == "mps" or (device.type == "cuda" and local >= torch.cuda.device_count()):
            raise WhatwhereError("Each process needs a CUDA GPU of its own. Start fewer, or use device cpu.")
        if device.type == "cuda" and not dist.is_nccl_available():
            raise WhatwhereError("Several GPUs need NCCL, which this PyTorch lacks. Use one process, or Linux.")
        if device.type == "cuda":
            torch.cuda.set_device(local)
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield (
            Ranks(dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else Ranks()
        )
    except RuntimeError as error:
        # Gloo has no type of its own for a connection that has ended.
        if not (dist.is_available() and isinstance(error, dist.DistError)) and "gloo/transport" not in str(error):
            raise
        raise WhatwhereError(
            "Another process of this run has ended, or cannot be reached. Its own message says why. "
            "The same command resumes from the last checkpoint."
        ) from error
    finally:
        if ours:
            dist.destroy_process_group()
