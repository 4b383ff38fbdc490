"""The facts about a model or a preset, as plain data."""

from pathlib import Path
from typing import Any

import torch

from whatwhere.models.model import Model, load
from whatwhere.models.presets import PRESETS


def info(model: str | Path | Model) -> dict[str, Any]:
    """Labels, keypoint names, size, parameter counts and settings; for a model also its training data and terms."""
    if isinstance(model, str) and model in PRESETS:
        config, spec = PRESETS[model]
        with torch.random.fork_rng(devices=[]):
            parameters = config.recipe(spec, [1] * len(spec.labels)).parameter_counts()
        return {
            "preset": model,
            **spec.model_dump(mode="json"),
            "parameters": parameters,
            "config": config.model_dump(),
        }
    header = (model if isinstance(model, Model) else load(model)).header
    return {
        "preset": header.preset,
        **header.spec.model_dump(mode="json"),
        "parameters": dict(header.parameters),
        "config": dict(header.config),
        "training": header.provenance.model_dump(exclude={"image_hashes", "credit", "terms"}),
        "credit": header.provenance.credit,
        "terms": header.provenance.terms,
    }
