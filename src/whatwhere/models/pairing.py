"""A data set as a trained model met it."""

from dataclasses import replace

from whatwhere.data import holdout
from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.reading import Data, as_dataset
from whatwhere.data.relabelling import merge_labels
from whatwhere.errors import WhatwhereError
from whatwhere.models.header import Header
from whatwhere.models.presets import configure


def _renamed(data: Dataset, header: Header) -> Dataset:
    """With the labels merged as in training, by the user or by a preset that has no input for a label."""
    merges = header.provenance.merge_labels
    if isinstance(merges, dict):
        merges = {old: new for old, new in merges.items() if old in data.labels}
    data = merge_labels(data, merges) if merges else data
    if len(labels := header.spec.labels) == 1 and not configure(header.preset, header.config).takes_labels:
        return data if labels[0] in data.labels else merge_labels(data, labels[0])
    return data


def as_trained(header: Header, given: Data) -> Dataset:
    """`given` with the model's labels, and with a split for each sample, as `train` chose them.

    No image that the model was trained on is held out, whichever split the files put it in.
    """
    data, facts = as_dataset(given), header.provenance
    seen = {digest.partition("@")[0] for digest in facts.image_hashes}

    def was_seen(sample: Sample) -> bool:
        return sample.file_digest in seen

    if facts.resplit is not None and any(map(was_seen, data)):
        # The files' own splits were pooled, so all that the model did not see is what it held out.
        data = Dataset((replace(sample, split="val") for sample in data), data.problems, data.name)
    else:
        data = holdout.with_splits(data)
    samples = (replace(sample, split="train") if was_seen(sample) else sample for sample in data)
    data = _renamed(Dataset(samples, data.problems, data.name), header)
    if header.spec.labels and data.labels and not data.labels.keys() & set(header.spec.labels):
        ours, theirs = (", ".join(map(repr, list(labels)[:5])) for labels in (header.spec.labels, data.labels))
        raise WhatwhereError(
            f"The model and {data.name} have no label in common: it draws {ours}, and the data has {theirs}. "
            "Give the data that it was trained on, or data with the same labels."
        )
    return data
