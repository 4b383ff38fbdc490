"""Sums over groups of rows, such as the objects of each image."""

import torch
from torch import Tensor


def group_sums(rows: Tensor, groups: Tensor, count: int) -> Tensor:
    """For each of `count` groups, the sum of the rows that `groups` gives to it."""
    if torch.compiler.is_exporting():
        # ONNX Runtime's threads lose terms when they scatter onto one place.
        members = torch.arange(count)[:, None] == groups
        return (members.to(rows.dtype) @ rows[..., None].flatten(1)).view(count, *rows.shape[1:])
    return rows.new_zeros(count, *rows.shape[1:]).index_add_(0, groups, rows)
