"""A frozen, pretrained image network from timm, against which caption encoders and figures are trained."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.errors import WhatwhereError
from whatwhere.extras import require
from whatwhere.pretrained.folding import folded
from whatwhere.pretrained.hub import WEIGHTS, loading, need, read_json
from whatwhere.pretrained.inception import Inception

DAMSM_BACKBONE = "inception_v3.tv_in1k"
EMBEDDING_BACKBONE = "mobilenetv3_small_100.lamb_in1k"
EMBEDDING_SIZE = 1024
_EMBEDDING_LENGTH = 8  # Against the margin of 1. Shorter learns more slowly; longer only shrinks the text vectors.
_KIND = "image backbone"
_STRIDE = 16


class ImageFeatures(NamedTuple):
    regions: Tensor
    """[B, C, h, w]: the last map at stride 16."""
    whole: Tensor
    """[B, D]: the last map of all, pooled."""


def _source(name: str) -> str:
    """The folder or hub repository. timm's own names, such as resnet18, stand for one."""
    timm = require("timm", "pretrained")
    if Path(name).is_dir() or "/" in name:
        return name
    config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    if config is None or not config.hf_hub_id:
        raise ValueError("neither a folder nor one of timm's pretrained models")
    return config.hf_hub_id


def _untrained(name: str, architecture: str, arguments: dict[str, Any]) -> tuple[Any, int]:
    """The network, and which of its maps holds the regions."""
    timm = require("timm", "pretrained")
    if not timm.is_model(architecture) or ":" in architecture:
        raise ValueError(f"timm has no architecture {architecture}")
    network = timm.create_model(architecture, pretrained=False, checkpoint_path=None, **arguments).eval()
    places = [place for place, info in enumerate(getattr(network, "feature_info", [])) if info["reduction"] == _STRIDE]
    if not places or not (architecture == "inception_v3" or hasattr(network, "forward_intermediates")):
        raise WhatwhereError(f"The {_KIND} {name!r} gives no map at stride {_STRIDE}. Use another, such as resnet18.")
    return network, places[-1]


def _outline(name: str) -> tuple[Any, int]:
    """As `_untrained`. No weights are read, and timm's own names need no hub."""
    with loading(_KIND, name):
        source = _source(name)
        config: Any = (
            read_json(need(name, "config.json")) if source == name else {"architecture": name.partition(".")[0]}
        )
        return _untrained(name, config["architecture"], config.get("model_args", {}))


def _trained(name: str) -> tuple[Any, int, dict[str, Any]]:
    """As `_untrained`, with the weights and the configuration."""
    source = _source(name)
    config = read_json(need(source, "config.json"))
    arguments = {"num_classes": config.get("num_classes"), **config.get("model_args", {})}
    network, place = _untrained(name, config["architecture"], arguments)
    if missing := network.load_state_dict(load_file(need(source, WEIGHTS)), strict=False).missing_keys:
        raise ValueError(f"its weights lack {missing[0]}")
    return network, place, config


def pretrained(name: str) -> nn.Module:
    """A new copy of the timm network, with its weights, to train further."""
    with loading(_KIND, name):
        return _trained(name)[0]


def _probe(size: int) -> Tensor:
    return torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0)) * 2 - 1


@functools.cache
def vision_channels(name: str) -> tuple[int, int]:
    """The channels of `ImageFeatures.regions` and of `ImageFeatures.whole`."""
    network, place = _outline(name)
    return network.feature_info[place]["num_chs"], network.num_features


class _Tapped(nn.Module):
    """Any other backbone, with its own normalisation. Gives the regions, the whole, and the classifier's input."""

    gain: Tensor
    shift: Tensor

    def __init__(self, network: Any, place: int, config: dict[str, Any]) -> None:
        super().__init__()
        self.network: Any = network
        self.place = place
        mean, std = (
            torch.tensor(config.get(key, network.pretrained_cfg[key]))[:, None, None] for key in ("mean", "std")
        )
        self.register_buffer("gain", 0.5 / std)
        self.register_buffer("shift", (0.5 - mean) / std)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        last, (regions,) = self.network.forward_intermediates(self.shift.addcmul(images, self.gain), [self.place])
        summary = self.network.forward_head(last, pre_logits=True)
        is_map = last.ndim == 4 and last.shape[1] == self.network.num_features  # Transformers pool in their own way.
        return regions, last.mean((2, 3)) if is_map else summary, summary


@functools.lru_cache(maxsize=4)
def _load(name: str, size: int, device: torch.device, dtype: torch.dtype) -> nn.Module:
    with loading(_KIND, name):
        (network, place, config), probe = _trained(name), _probe(size)
        try:
            scaling = config.get("pretrained_cfg", {})
            if config["architecture"] == "inception_v3" and set(scaling.get("mean", ())) <= {0.5}:  # From -1 to 1.
                fast: nn.Module = Inception(network)
                fast(probe)
            else:
                fast = folded(_Tapped(network, place, scaling), probe)
        except (RuntimeError, AssertionError) as error:
            own = network.pretrained_cfg["input_size"][-1]
            raise WhatwhereError(f"The {_KIND} {name!r} cannot take images of {size} px. Use {own}.") from error
        return fast.eval().requires_grad_(False).to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]


@functools.cache
def _projection(channels: int, device: torch.device) -> Tensor:
    """Random signs, which roughly keep angles. NumPy promises the same raw bits in every release."""
    bits = np.random.PCG64(0).random_raw(channels * EMBEDDING_SIZE).reshape(channels, EMBEDDING_SIZE) & np.uint64(1)
    with torch.inference_mode(False):
        return torch.from_numpy(bits.astype(np.float32) * 2 - 1).to(device)


class Vision(nn.Module):
    """The backbone `name`, which is one of timm's, a hub repository or a local folder, at `size` pixels a side.

    It is loaded at first use and shared by the whole process, so it is in neither `state_dict` nor `parameters`.
    Images lie in [-1, 1], have 1 or 3 channels and any size, and can receive gradients.
    """

    anchor: Tensor

    def __init__(self, name: str = DAMSM_BACKBONE, size: int = 299) -> None:
        super().__init__()
        self.name, self.size = name, size
        self.register_buffer("anchor", torch.empty(0), persistent=False)  # Follows `to`, and so tells the device.

    def _run(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Autocast would convert every weight on every call, so it gets a network that is already converted."""
        device = self.anchor.device
        dtype = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32
        with torch.autocast(device.type, enabled=False):
            network = _load(self.name, self.size, device, dtype)
            if images.shape[2:] != (self.size, self.size):
                shrinks = max(images.shape[2:]) > self.size
                images = F.interpolate(
                    images.float(), self.size, mode="bilinear", align_corners=False, antialias=shrinks
                )
            return network(images.expand(-1, 3, -1, -1).to(dtype).contiguous(memory_format=torch.channels_last))

    def forward(self, images: Tensor) -> ImageFeatures:
        """Under autocast, the results are in its precision."""
        regions, whole, _ = self._run(images)
        return ImageFeatures(regions, whole)

    def summary(self, images: Tensor) -> Tensor:
        """The classifier's input, in fp32."""
        return self._run(images)[2].float()

    def embedding(self, images: Tensor) -> Tensor:
        """The image side of the structured joint embedding: `summary`, as [B, 1024]."""
        features = self.summary(images)
        if features.shape[1] != EMBEDDING_SIZE:
            with torch.autocast(features.device.type, enabled=False):
                features = features @ _projection(features.shape[1], features.device)
        return _EMBEDDING_LENGTH * F.normalize(features, dim=1)


class _Pyramid(_Tapped):
    def forward(self, images: Tensor) -> list[Tensor]:  # type: ignore[override]
        places = [self.place - 2, self.place - 1, self.place]
        images = self.shift.addcmul(images, self.gain).contiguous(memory_format=torch.channels_last)
        return list(self.network.forward_intermediates(images, places, stop_early=True, intermediates_only=True))


@functools.cache
def pyramid_channels(name: str) -> list[int]:
    """The channels of the maps that `pyramid` gives."""
    network, place = _outline(name)
    maps = list(network.feature_info)[max(place - 2, 0) : place + 1]
    if [info["reduction"] for info in maps] != [4, 8, 16] or not hasattr(network, "forward_intermediates"):
        raise WhatwhereError(f"The {_KIND} {name!r} gives no maps at strides 4, 8 and 16. Use {EMBEDDING_BACKBONE}.")
    return [info["num_chs"] for info in maps]


@functools.lru_cache(maxsize=2)
def _load_pyramid(name: str, device: torch.device) -> nn.Module:
    with loading(_KIND, name):
        network, place, config = _trained(name)
        fast = folded(_Pyramid(network, place, config.get("pretrained_cfg", {})), _probe(64))
        return fast.requires_grad_(False).to(device).to(memory_format=torch.channels_last)


def pyramid(name: str, images: Tensor) -> list[Tensor]:
    """The maps at strides 4, 8 and 16, in fp32, which is the faster for narrow networks on a CPU."""
    with torch.autocast(images.device.type, enabled=False):
        return list(_load_pyramid(name, images.device)(images.float()))
