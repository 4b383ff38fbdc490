"""Model files that are not as we wrote them. `FUZZ_ROUNDS` makes the search longer."""

import contextlib
import json
import os
import random

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import whatwhere
from tests.fuzzing import capped, changed
from tests.test_kills import SETTINGS
from whatwhere import WhatwhereError
from whatwhere.models.header import BUNDLED
from whatwhere.models.storage import _checksum

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 40))


def opened(path):
    with safe_open(path, "pt") as file:
        return load_file(path), file.metadata()


def forge(path, weights, metadata, header):
    """With a checksum that fits, so that the fault is one that only the loader can find."""
    text = json.dumps(header)
    save_file(weights, path, metadata | {"header": text, "sha256": _checksum(weights, text)})


@pytest.fixture(scope="module", params=["shapes", "birds", "op-stackgan-1", "gawwn-box"])
def sound(request, captioned, tmp_path_factory):
    if request.param in BUNDLED:
        return opened(BUNDLED[request.param])
    run, options = tmp_path_factory.mktemp("run"), {"steps": 2, "batch_size": 2, "quiet": True}
    whatwhere.train(captioned, run, preset=request.param, settings=SETTINGS[request.param], **options)
    return opened(run / "model.safetensors")


def test_any_header_gives_a_model_or_our_error(sound, tmp_path):
    (weights, metadata), rng, path = sound, random.Random(0), tmp_path / "model.safetensors"
    header = json.loads(metadata["header"])
    header["provenance"]["image_hashes"] = []
    for _ in range(ROUNDS):
        part = rng.choice(["config", "config", "spec", "spec", "layouts", "provenance"])
        forge(path, weights, metadata, header | {part: changed(header[part], rng)})
        with capped(), contextlib.suppress(WhatwhereError):
            whatwhere.info(path)


@pytest.mark.parametrize(
    "spoil",
    [lambda weight: weight.view(torch.int32), lambda weight: weight.flatten(), lambda weight: weight * torch.nan],
    ids=["type", "shape", "not finite"],
)
def test_a_spoiled_weight_is_refused_with_or_without_a_checksum_that_fits(tmp_path, spoil):
    (weights, metadata), path = opened(BUNDLED["digits"]), tmp_path / "model.safetensors"
    name = next(name for name, weight in weights.items() if weight.ndim == 2 and weight.dtype == torch.float32)
    weights[name] = spoil(weights[name])
    save_file(weights, path, metadata)
    with pytest.raises(WhatwhereError, match="checksum"):
        whatwhere.load(path)
    forge(path, weights, metadata, json.loads(metadata["header"]))
    with pytest.raises(WhatwhereError, match="do not fit"):
        whatwhere.load(path)
