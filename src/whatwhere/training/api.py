"""`whatwhere.train`: from data and options to a trainer."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch

from whatwhere.data.batches import Batches
from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.holdout import select, with_splits
from whatwhere.data.reading import read_dataset
from whatwhere.data.spec import DataSpec
from whatwhere.errors import WhatwhereError
from whatwhere.models.family import Budget
from whatwhere.models.model import Header, Model, Provenance
from whatwhere.models.presets import configure
from whatwhere.training.hardware import Hardware
from whatwhere.training.loop import Trainer
from whatwhere.training.preview import Preview
from whatwhere.training.reporting import Reporter, summary
from whatwhere.training.run import Record, Run, fingerprint
from whatwhere.training.state import State

Data = str | Path | Iterable[str | Path] | Iterable[Sample]


def _budget(minutes: float | None, steps: int | None) -> Budget | None:
    if minutes is not None and steps is not None:
        raise WhatwhereError("Give minutes or steps, not both.")
    for name, value in (("minutes", minutes), ("steps", steps)):
        if value is not None and not 0 < value < math.inf:
            raise WhatwhereError(f"{name} must be a number above 0, not {value}.")
    return Budget(minutes and 60 * minutes, steps) if minutes or steps else None


def _dataset(data: Data) -> Dataset:
    if isinstance(data, Dataset):
        return data
    items = [data] if isinstance(data, str | Path) else list(data)
    paths = [item for item in items if not isinstance(item, Sample)]
    samples = [item for item in items if isinstance(item, Sample)]
    if paths and samples:
        raise WhatwhereError("Give paths or samples, not a mix. `read_dataset` turns paths into samples.")
    return read_dataset(*paths) if paths else Dataset(samples, name="samples")


def train(
    data: Data,
    out: str | Path,
    *,
    preset: str = "compact",
    minutes: float | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    size: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, object] | None = None,
    precision: str = "auto",
    device: str = "auto",
    credit: str = "",
    terms: str = "",
    quiet: bool = False,
) -> Model:
    """Train on the training split of `data`, in the run folder `out`, and return the model.

    The same call again resumes, and a larger budget (`minutes` or `steps`) continues the run. `settings` reaches any
    field of the preset's configuration. `credit` and `terms` describe the data, and are stored in the model file.
    """
    budget = _budget(minutes, steps)
    options = {"batch_size": batch_size, "size": size, "seed": seed}
    given, settings = {name: value for name, value in options.items() if value is not None}, settings or {}
    if twice := given.keys() & settings.keys():
        raise WhatwhereError(f"{min(twice)} is given both as an option and as a setting. Give it once.")
    config = configure(preset, {**given, **settings})
    hardware = Hardware.choose(device, precision)
    reporter = Reporter(quiet)

    everything = with_splits(_dataset(data))
    reporter.say(summary(everything))
    training = select(everything, "train")
    counts = training.labels
    if not counts:
        raise WhatwhereError(
            f"The training split of {everything.name} has no labelled boxes (it has {len(training):,} images). "
            "Label some objects, or point at the folder that holds the training split."
        )
    spec = DataSpec.of(training, config.size)
    config = config.fitted(training, spec)

    run = Run(Path(out).expanduser())
    held_out = {split: [(s.path.name, s.digest) for s in select(everything, split)] for split in ("val", "test")}
    record = Record(
        preset=preset,
        config=config.model_dump(),
        data=training.name,
        fingerprint=fingerprint(training),
        credit=credit,
        terms=terms,
        held_out=held_out,
    )
    with run.claimed(record) as record:
        with reporter.bar(plain_lines=False) as show:
            batches = Batches(
                training,
                spec,
                run.cache,
                batch_size=config.batch_size or 1,
                seed=config.seed,
                flip=config.flip,
                zoom=config.zoom,
                device=hardware.device,
                decoded=lambda share: show("decoding images", share, None),
            )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config.seed)
            recipe = config.recipe(spec, list(counts.values()))
        provenance = Provenance(
            data=training.name,
            images=len(training),
            objects=sum(counts.values()),
            credit=record.credit,
            terms=record.terms,
            device=hardware.name,
            precision=hardware.precision,
            image_hashes=[sample.digest for sample in training],
        )
        header = Header(
            preset=preset, config=record.config, spec=spec, parameters=recipe.parameter_counts(), provenance=provenance
        )
        preview = Preview(select(everything, "val") or training, spec.labels, spec.size)
        trainer = Trainer(State(recipe, config, hardware), batches, run, header, preview, reporter)
        return trainer.train(budget or config.budget(len(training)))
