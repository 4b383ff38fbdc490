"""Checkpoints from before PyTorch 1.6, such as the authors'. PyTorch now opens those only by running their code."""

import os
import pickle
from typing import Any, BinaryIO, ClassVar

import torch
from torch import Tensor

from whatwhere.data.reading.pickles import PlainLoader

_MAGIC = 0x1950A86A20F9469CFC6C
_TYPES = {"Float": torch.float32, "Double": torch.float64, "Half": torch.float16, "Long": torch.int64}


def _tensor(values: Tensor, start: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any) -> Tensor:
    tensor = values.as_strided(shape, strides, values.storage_offset() + start)
    if tensor.numel() > len(values):
        raise ValueError("A tensor is larger than its storage.")
    return tensor


def _build(loader: Any) -> None:
    """A state dict carries a note of PyTorch's, which is dropped."""
    target, state = loader.stack[-2:]
    if isinstance(target, dict) and list(state) == ["_metadata"]:
        loader.stack.pop()
    else:
        PlainLoader.dispatch[pickle.BUILD[0]](loader)


class _Loader(PlainLoader):
    """Its tensors are views of `storages`, which are empty until the end of the file has been read."""

    dispatch: ClassVar = PlainLoader.dispatch | {pickle.BUILD[0]: _build}
    makers: ClassVar = PlainLoader.makers | {
        "torch._utils._rebuild_tensor": _tensor,
        "torch._utils._rebuild_tensor_v2": _tensor,
        "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        **{f"torch.{name}Storage": lambda dtype=dtype: dtype for name, dtype in _TYPES.items()},
    }

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, Tensor] = {}
        self._unclaimed = os.fstat(file.fileno()).st_size

    def persistent_load(self, name: Any) -> Tensor:
        _, kind, key, _, length, view = name
        if key not in self.storages:
            self._unclaimed -= length * (dtype := kind.make()).itemsize
            if self._unclaimed < 0:
                raise EOFError
            self.storages[key] = torch.empty(length, dtype=dtype)
        return self.storages[key] if view is None else self.storages[key].narrow(0, *view[1:])


def load_old_checkpoint(file: BinaryIO) -> Any:
    """Five pickles, of which the fourth is the content and the fifth orders the storages that follow."""
    magic, _, system = (_Loader(file).load() for _ in range(3))
    if magic != _MAGIC or not system["little_endian"]:
        raise ValueError("This is no checkpoint.")
    content, keys = (loader := _Loader(file)).load(), _Loader(file).load()
    if sorted(keys) != sorted(loader.storages):
        raise ValueError("A storage is missing.")
    for storage in map(loader.storages.__getitem__, keys):
        length = int.from_bytes(file.read(8), "little")
        if length != len(storage) or file.readinto(storage.numpy()) != storage.nbytes:  # type: ignore[attr-defined]
            raise EOFError
    return content
