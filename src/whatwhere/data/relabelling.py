"""Giving several labels one name."""

from collections.abc import Mapping
from dataclasses import replace

from pydantic import ConfigDict, TypeAdapter, ValidationError

from whatwhere.data.dataset import Dataset, Sample
from whatwhere.errors import WhatwhereError
from whatwhere.scene import Name, suggest

_RENAMING = TypeAdapter(dict[Name, Name], config=ConfigDict(coerce_numbers_to_str=True))


def merge_labels(data: Dataset, into: str | Mapping[str, str]) -> Dataset:
    """Give every object the label `into`, or with a map from old labels to new ones, rename only those."""
    labels = data.labels
    try:
        renaming = _RENAMING.validate_python(dict.fromkeys(labels, into) if isinstance(into, str) else into)
    except ValidationError:
        raise WhatwhereError(
            f"Labels cannot be merged into {into!r}. Give a name that is not empty, or old names with new ones."
        ) from None
    if unknown := [old for old in renaming if old not in labels]:
        raise WhatwhereError(f"{data.name} has no label {unknown[0]!r} to merge. {suggest(unknown[0], labels)}")

    def renamed(sample: Sample) -> Sample:
        objects = [
            obj.model_copy(update={"label": renaming[obj.label]}) if obj.label in renaming else obj
            for obj in sample.scene.objects
        ]
        return replace(sample, scene=sample.scene.model_copy(update={"objects": objects}))

    return data.with_samples(map(renamed, data))
