"""A data set as a trained model met it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from whatwhere.data import holdout
from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.reading.api import Data, as_dataset
from whatwhere.data.relabelling import merge_labels
from whatwhere.data.spec import DataSpec
from whatwhere.errors import WhatwhereError
from whatwhere.files import REAL, SYNTH_RECORD
from whatwhere.models.family import Generator
from whatwhere.models.header import Ancestor, Header, Provenance
from whatwhere.models.presets import configure
from whatwhere.scene import Scene, SceneObject


def _renamed(data: Dataset, header: Header) -> Dataset:
    """With the labels merged as in training, by the user or by a preset that has no input for a label."""
    merges = header.provenance.merge_labels
    if isinstance(merges, dict):
        present = data.labels
        merges = {old: new for old, new in merges.items() if old in present}
    data = merge_labels(data, merges) if merges else data
    if len(labels := header.spec.labels) == 1 and not configure(header.preset, header.config).takes_labels:
        return data if labels[0] in data.labels else merge_labels(data, labels[0])
    return data


def _real(data: Dataset) -> Dataset:
    """Without the images that `synth` drew, unless there are no others."""
    drawn = {root for root in {sample.root for sample in data} if root and (root / SYNTH_RECORD).is_file()}
    real = [sample for sample in data if sample.root not in drawn or sample.path.name.startswith(REAL)]
    return data.with_samples(real) if real else data


def _seen(*sources: Provenance | Ancestor) -> set[str]:
    return {digest.partition("@")[0] for source in sources for digest in source.image_hashes}


def seen_before(ancestors: Sequence[Ancestor], data: Dataset) -> str:
    """A sentence on the held-out images that the models from which a run starts were trained on, if there are any."""
    seen, held_out = _seen(*ancestors), holdout.select(data, "val", "test")
    if count := sum(sample.file_digest in seen for sample in held_out):
        return (
            f"The model to start from was trained on {count:,} of the {len(held_out):,} held-out images. "
            "They can show nothing about the new one, so evaluate and synth will count them as training images."
        )
    return ""


def doubt(header: Header, data: Dataset) -> str:
    """A sentence on why the held-out images of `data` may not be new to the model, if there is a reason."""
    if not (seen := _seen(header.provenance)) or not all(a.image_hashes for a in header.provenance.ancestors):
        return "The model does not record all its training images, so it may have seen the held-out ones."
    if missing := len(seen - {sample.file_digest for sample in data}):
        return (
            f"{missing:,} of the model's {len(seen):,} training images are not in {data.name}. If they are there "
            "resized or saved again, they may be among the held-out ones."
        )
    return ""


def learned_from(header: Header, network: str) -> bool:
    """Whether the generator was trained to please a pretrained network of this architecture."""
    critics = configure(header.preset, header.config).critics()
    judge, *teachers = (Path(name).name.partition(".")[0] for name in (network, *critics))
    return judge in teachers


def as_trained(header: Header, given: Data) -> Dataset:
    """`given` with the model's labels, and with a split for each sample, as `train` chose them.

    No image that the model, or one that it started from, was trained on is held out, whatever the files say.
    """
    data, seen = _real(as_dataset(given)), _seen(header.provenance, *header.provenance.ancestors)

    def was_seen(sample: Sample) -> bool:
        return sample.file_digest in seen

    known = not _seen(header.provenance).isdisjoint(sample.file_digest for sample in data)
    if known and header.provenance.resplit is not None:
        # The files' own splits were pooled, so all that the model did not see is what it held out.
        data = data.with_samples(replace(sample, split="val") for sample in data)
    elif known or {sample.split for sample in data} not in ({"val"}, {"test"}):  # A held-out folder stays held out.
        data = holdout.with_splits(data)
    samples = (replace(sample, split="train") if was_seen(sample) else sample for sample in data)
    data = _renamed(data.with_samples(samples), header)
    if header.spec.labels and data.labels and not data.labels.keys() & set(header.spec.labels):
        ours, theirs = (", ".join(map(repr, list(labels)[:5])) for labels in (header.spec.labels, data.labels))
        raise WhatwhereError(
            f"The model and {data.name} have no label in common: it draws {ours}, and the data has {theirs}. "
            "Give the data that it was trained on, or data with the same labels."
        )
    return data


def _object(obj: SceneObject, spec: DataSpec, generator: Generator) -> SceneObject:
    parts = spec.part_names(str(obj.label))
    keypoints = {name: point for name, point in (obj.keypoints or {}).items() if name in parts}
    caption = obj.captions[0] if obj.captions and "object captions" in generator.inputs else None
    return SceneObject(label=obj.label, box=obj.box, keypoints=keypoints or None, caption=caption)


def scene_for(sample: Sample, seed: int, spec: DataSpec, generator: Generator) -> Scene:
    """What a model can honour of a sample's annotation."""
    scene, inputs = Scene(seed=seed, objects=[]), generator.inputs
    if "objects" in inputs:
        known = [obj for obj in sample.scene.objects if obj.label in spec.labels][: generator.most_objects]
        scene.objects = [_object(obj, spec, generator) for obj in known]
    if "caption" in inputs and sample.scene.captions:
        scene.caption = sample.scene.captions[0]
    elif "text_vector" in inputs and sample.text_vectors is not None:
        scene.text_vector = sample.text_vectors[0].tolist()
    elif generator.lacks_caption(scene):
        scene.caption = ""
    return scene
