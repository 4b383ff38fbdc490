"""The facts about a model or a preset, as plain data."""

from pathlib import Path
from typing import Any

from whatwhere.models.model import Model, as_model
from whatwhere.models.presets import PRESETS


def info(model: str | Path | Model) -> dict[str, Any]:
    """Labels, keypoint names, size, parameter counts and settings; for a model also its training data and terms."""
    if isinstance(model, str) and model in PRESETS:
        config, spec, _ = PRESETS[model]
        return {
            "preset": model,
            **spec.model_dump(mode="json", exclude={"vocabulary"}),
            "parameters": config.parameter_counts(spec),
            "config": config.model_dump(mode="json"),
        }
    header = (as_model(model)).header
    return {
        "preset": header.preset,
        **header.spec.model_dump(mode="json", exclude={"vocabulary"}),
        "parameters": dict(header.parameters),
        "layout_model": header.layouts is not None,
        "config": dict(header.config),
        "training": header.provenance.model_dump(exclude={"image_hashes", "credit", "terms", "ancestors"}),
        "started_from": [ancestor.data for ancestor in header.provenance.ancestors],
        "credit": header.provenance.in_full("credit"),
        "terms": header.provenance.in_full("terms"),
    }
