"""For losses that compare every sample with every other, and so need the whole batch where processes share it."""

import torch
import torch.distributed as dist
from torch import Tensor


def whole_batch(part: Tensor) -> Tensor:
    """The parts of all processes, end to end. They must have the same shape.

    Each process then has the same loss, and passes back only its own part's gradient. That is multiplied by their
    number, because the gradients will be averaged and not summed.
    """
    if not (dist.is_available() and dist.is_initialized()):
        return part
    parts = [torch.empty_like(part, memory_format=torch.contiguous_format) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, part.detach().contiguous())
    parts[dist.get_rank()] = part + (len(parts) - 1) * (part - part.detach()) if part.requires_grad else part
    return torch.cat(parts)
