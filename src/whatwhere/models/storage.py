"""Tensors and a JSON header in one safetensors file, with a checksum. Model files and checkpoints both use it.

Other programs' weights are only read.
"""

import hashlib
import warnings
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor

from whatwhere.errors import WhatwhereError
from whatwhere.files import atomic_file
from whatwhere.models.old_checkpoints import load_old_checkpoint

FORMAT = 1
"""The version of model files and run folders. Every later release must open this one: see `tests/stored/`."""


def _checksum(tensors: Mapping[str, Tensor], header: str) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(tensors):
        digest.update(f"{name} {tensors[name].dtype} {list(tensors[name].shape)}".encode())
        if tensors[name].numel():  # An empty tensor may have a stride of 0, which cannot be viewed as bytes.
            digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def check_format(path: Path, version: object) -> None:
    if str(version) == "0":
        raise WhatwhereError(f"{path} has format 0, which is from before the first release. Train the model again.")
    if str(version) != str(FORMAT):
        raise WhatwhereError(f"{path} has format {version}, and this release reads {FORMAT}. Upgrade whatwhere.")


def write_tensors(path: Path, kind: str, header: BaseModel, tensors: Mapping[str, Tensor]) -> None:
    """Replace `path`, all at once, with a file of this `kind`."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = header.model_dump_json()
    metadata = {"whatwhere": kind, "format_version": str(FORMAT), "header": text, "sha256": _checksum(plain, text)}
    with atomic_file(path) as file:
        file.write(safetensors.torch.save(plain, metadata))


def read_tensors[Header: BaseModel](
    path: Path, kind: str, header: type[Header], remedy: str
) -> tuple[Header, dict[str, Tensor]]:
    """Read a file of this `kind`. If it is damaged, the error ends with `remedy`."""
    try:
        # safetensors would call a file missing that it may not read.
        with path.open("rb"), safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("whatwhere") != kind:
                raise WhatwhereError(f"{path} is not a whatwhere {kind} file. {remedy}")
            check_format(path, metadata.get("format_version"))
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if metadata.get("sha256") != _checksum(tensors, metadata.get("header", "")):
            raise WhatwhereError(f"{path} is damaged: its contents do not match its checksum. {remedy}")
        return header.model_validate_json(metadata["header"]), tensors
    except (SafetensorError, ValidationError, RuntimeError) as error:  # The last, if it is replaced just then.
        cause = str(error).splitlines()[0]
        raise WhatwhereError(f"{path} is damaged, or is not a {kind} file ({cause}). {remedy}") from None


def read_weights(path: Path, entry: str = "") -> dict[str, Tensor]:
    """A state dict, bare or under `entry`. Either loader builds tensors and containers only."""
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        is_zip = file.peek(4).startswith(b"PK\x03\x04")
        try:
            content = torch.load(file, "cpu", weights_only=True) if is_zip else load_old_checkpoint(file)
        except Exception:  # A damaged pickle can raise nearly anything.
            raise WhatwhereError(
                f"{path} is damaged, is no PyTorch checkpoint, or holds more than weights. Download it again."
            ) from None
    weights = content.get(entry, content) if isinstance(content, dict) else None
    if not isinstance(weights, dict) or not weights or not all(isinstance(w, Tensor) for w in weights.values()):
        raise WhatwhereError(f"{path} holds no network's weights. Give a checkpoint that holds a state dict.")
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise WhatwhereError(f"{path} has weights that are not finite. Give a checkpoint from before they diverged.")
    return {
        str(key).removeprefix("module."): weight
        for key, weight in weights.items()
        if not str(key).endswith("num_batches_tracked")
    }
