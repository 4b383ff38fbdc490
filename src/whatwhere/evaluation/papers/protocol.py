"""What every metric records beside its figures."""

from collections.abc import Iterable
from typing import Any

from whatwhere.data.dataset import Dataset

PUBLISHED_SAMPLES = 30_000
SPLITS = 10
"""The parts of a sample over which a mean and a deviation are given."""

_VAL2014 = 40_000  # Nearly all of it: the papers' lists lack a few dozen of its 40,504.


def protocol(network: str, resizing: str, samples: int, obstacles: Iterable[str]) -> dict[str, Any]:
    """`obstacles` are the reasons why a figure cannot be compared with published ones. Empty ones are dropped."""
    reasons = list(filter(None, obstacles))
    return {"network": network, "resizing": resizing, "samples": samples, "comparable": not reasons, "why_not": reasons}


def too_few(samples: int) -> str:
    return f"it has {samples:,} pictures, not {PUBLISHED_SAMPLES:,}" if samples < PUBLISHED_SAMPLES else ""


def other_data(real: Dataset) -> str:
    whole = sum(sample.path.name.startswith("COCO_val2014_") for sample in real) >= _VAL2014
    return "" if whole else "the data is not COCO's val2014"
