"""The Inception Score, FID and KID, by torch-fidelity, in the standard Inception network or any of timm's."""

import hashlib
import io
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from whatwhere.data.limits import read_bytes
from whatwhere.errors import WhatwhereError
from whatwhere.evaluation.papers.protocol import SPLITS
from whatwhere.evaluation.section import figure
from whatwhere.evaluation.store import weight_sum
from whatwhere.extras import require
from whatwhere.hardware import Hardware
from whatwhere.models.storage import read_weights
from whatwhere.nn.devices import exact_fp32
from whatwhere.pixels import signed, stacked
from whatwhere.pretrained.hub import loading
from whatwhere.pretrained.vision import DAMSM_BACKBONE, Vision, pretrained

STANDARD = "inception-2015-12-05"
"""The TensorFlow weights, behind nearly all published figures."""
SIDE = 256
"""A picture that is larger is first squashed to this square, as the papers' photos were."""

_STANDARD_HASH = "6726825d"  # How the SHA-256 of torch-fidelity's file begins.
_BATCH, _KID_SUBSETS, _KID_SUBSET = 16, 100, 1000


class Outputs(NamedTuple):
    features: Tensor
    logits: Tensor


def _library(module: str) -> Any:
    return require(f"torch_fidelity.{module}", "pretrained")


class Network(ABC):
    source: str
    """The name or file that it was loaded by."""
    precision = "fp32"
    resizing: str
    standard = False
    key: object
    """All that its results depend on."""

    @abstractmethod
    def _see(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The features and logits of 8-bit images."""

    @torch.inference_mode()
    def __call__(self, images: Iterable[Image.Image]) -> Outputs:
        small = (i.resize((SIDE, SIDE), Image.Resampling.LANCZOS) if max(i.size) > SIDE else i for i in images)
        parts = []
        for _, alike in itertools.groupby(small, lambda image: image.size):
            for batch in itertools.batched(alike, _BATCH, strict=False):
                parts.append([x.float().cpu() for x in self._see(stacked(batch))])
        return Outputs(*map(torch.cat, zip(*parts, strict=True)))


class _Standard(Network):
    """Always in fp32, so that every machine gives the published figures."""

    resizing = f"to {SIDE}x{SIDE} by Lanczos if larger, then to 299x299 by TensorFlow's bilinear"

    def __init__(self, file: Path | None, device: torch.device) -> None:
        make, weights = _library("feature_extractor_inceptionv3").FeatureExtractorInceptionV3, None
        self.source, self.key, self.standard, self._device = STANDARD, STANDARD, True, device
        if file is not None:
            self.key = hashlib.sha256(read_bytes(file)).hexdigest()
            self.standard = self.key.startswith(_STANDARD_HASH)
            self.source = STANDARD if self.standard else file.name
            # The library would unpickle the file without restriction, so it gets a copy that holds only tensors.
            torch.save(read_weights(file), weights := io.BytesIO())
            weights.seek(0)
        try:
            with torch.random.fork_rng(devices=[]):
                self._network = make(STANDARD, ["2048", "logits_unbiased"], weights, verbose=False).to(device)
        except (OSError, RuntimeError, EOFError) as error:
            if file is not None:
                raise WhatwhereError(
                    f"{file} does not hold the weights of torch-fidelity's Inception. "
                    "For another network, give a timm name or a folder."
                ) from error
            raise WhatwhereError(
                f"The standard Inception weights could not be downloaded ({error}). Give torch-fidelity's file "
                f"weights-{STANDARD}-{_STANDARD_HASH}.pth with --network, or a timm name such as {DAMSM_BACKBONE}."
            ) from error

    def _see(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        with exact_fp32(self._device):
            return self._network(pixels.to(self._device))


class _Timm(Network):
    def __init__(self, name: str, hardware: Hardware) -> None:
        network: Any = pretrained(name)
        with loading("network", name):
            side, self._classifier = network.pretrained_cfg["input_size"][-1], network.get_classifier()
        self.source, self.precision, self._hardware = name, hardware.precision, hardware
        self.resizing = f"to {SIDE}x{SIDE} by Lanczos if larger, then to {side}x{side} by bilinear"
        self.key = name, self.precision, weight_sum(network)
        self._vision = Vision(name, side).to(hardware.device)
        self._classifier.to(hardware.device)

    def _see(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        with self._hardware.autocast():
            features = self._vision.summary(signed(pixels.to(self._hardware.device)))
        classifies = not isinstance(self._classifier, torch.nn.Identity)
        return features, self._classifier(features) if classifies else features[:, :0]


def load_network(name: str | Path | None, hardware: Hardware) -> tuple[Network, str]:
    """Also gives a caution where no name was given and the standard weights could not be had."""
    _library("metric_fid")
    if name is not None:
        path = Path(name).expanduser()
        if name == STANDARD or path.is_file():
            return _Standard(None if name == STANDARD else path, hardware.device), ""
        return _Timm(str(path) if path.is_dir() else str(name), hardware), ""
    try:
        return _Standard(None, hardware.device), ""
    except WhatwhereError:
        caution = f"The standard Inception weights could not be downloaded, so {DAMSM_BACKBONE} stands in for them."
        return _Timm(DAMSM_BACKBONE, hardware), caution


def inception_score(logits: Tensor) -> dict[str, Any]:
    if not logits.shape[1] or len(logits) < 2 * SPLITS:
        reason = f"it needs {2 * SPLITS} pictures" if logits.shape[1] else "the network has no classifier"
        return {"value": None, "sd": None, "missing": f"There is no Inception Score: {reason}."}
    mean, deviation = _library("metric_isc").isc_features_to_metric(logits, SPLITS).values()
    return {"value": figure(mean), "sd": figure(deviation), "missing": None}


def frechet_distance(some: Tensor, others: Tensor) -> float:
    """Between Gaussians fitted to two sets of features."""
    library = _library("metric_fid")
    statistics = (library.fid_features_to_statistics(features.double()) for features in (some, others))
    return float(*library.fid_statistics_to_metric(*statistics, verbose=False).values())


def kernel_distance(some: Tensor, others: Tensor) -> dict[str, Any]:
    """The mean over subsets. Its deviation is given only where both sides are large enough for those to differ."""
    fewest, most = sorted(map(len, (some, others)))
    if (size := min(fewest, _KID_SUBSET)) < 2:
        return {"value": None, "sd": None, "missing": "There is no KID: it needs 2 pictures on each side."}
    options = {"kid_subsets": _KID_SUBSETS if most > size else 1, "kid_subset_size": size, "verbose": False}
    mean, deviation = _library("metric_kid").kid_features_to_metric(some.double(), others.double(), **options).values()
    return {"value": figure(mean), "sd": figure(deviation) if fewest > size else None, "missing": None}


def fid(drawn: Tensor, real: Tensor) -> dict[str, Any]:
    if min(len(drawn), len(real)) > (size := drawn.shape[1]):
        return {"value": figure(frechet_distance(drawn, real)), "missing": None}
    missing = (
        f"There is no FID: the covariance of {size:,} features needs more than {size:,} pictures on each side, and "
        f"there are {len(drawn):,} drawn and {len(real):,} real. Use KID, which has no such bias."
    )
    return {"value": None, "missing": missing}
