"""Tensors and a JSON header in one safetensors file, with a checksum. Model files and checkpoints both use it."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor

from whatwhere.errors import WhatwhereError
from whatwhere.files import atomic_file

FORMAT = 0
"""The version of model files and run folders. 0 means that no release has promised to keep them readable."""

Header = TypeVar("Header", bound=BaseModel)


def _checksum(tensors: Mapping[str, Tensor], header: str) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        if tensors[name].numel():  # An empty tensor may have a stride of 0, which cannot be viewed as bytes.
            digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_tensors(path: Path, kind: str, header: BaseModel, tensors: Mapping[str, Tensor]) -> None:
    """Replace `path`, all at once, with a file of this `kind`."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = header.model_dump_json()
    metadata = {"whatwhere": kind, "format_version": str(FORMAT), "header": text, "sha256": _checksum(plain, text)}
    with atomic_file(path) as file:
        file.write(safetensors.torch.save(plain, metadata))


def read_tensors(path: Path, kind: str, header: type[Header], remedy: str) -> tuple[Header, dict[str, Tensor]]:
    """Read a file of this `kind`. If it is damaged, the error ends with `remedy`."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("whatwhere") != kind:
                raise WhatwhereError(f"{path} is not a whatwhere {kind} file. {remedy}")
            if (version := metadata.get("format_version")) != str(FORMAT):
                raise WhatwhereError(
                    f"{path} has format {version}, and this release reads {FORMAT}. Upgrade whatwhere."
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if metadata.get("sha256") != _checksum(tensors, metadata.get("header", "")):
            raise WhatwhereError(f"{path} is damaged: its contents do not match its checksum. {remedy}")
        return header.model_validate_json(metadata["header"]), tensors
    except (SafetensorError, ValidationError) as error:
        cause = str(error).splitlines()[0]
        raise WhatwhereError(f"{path} is damaged, or is not a {kind} file ({cause}). {remedy}") from None
