"""`whatwhere.train`: from data and options to a trainer."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from whatwhere.data import holdout, relabelling
from whatwhere.data.dataset import Dataset, fingerprint
from whatwhere.data.feeding.batches import Batches, Feed
from whatwhere.data.holdout import select
from whatwhere.data.reading.api import Data, as_dataset
from whatwhere.data.spec import DataSpec
from whatwhere.errors import WhatwhereError
from whatwhere.hardware import Hardware, enough_memory
from whatwhere.models.family import Budget, Config, Recipe
from whatwhere.models.header import Ancestor, Header, Provenance
from whatwhere.models.layouts.fitting import fit_layouts
from whatwhere.models.model import Model
from whatwhere.models.pairing import seen_before
from whatwhere.models.presets import configure
from whatwhere.progress import Reporter
from whatwhere.training.inheriting import Parent, shaped
from whatwhere.training.loop import Trainer
from whatwhere.training.preview import Preview
from whatwhere.training.ranks import joined
from whatwhere.training.reporting import left_out, summary
from whatwhere.training.run import Record, Run
from whatwhere.training.schedule import Schedule
from whatwhere.training.state import State


def _budget(minutes: float | None, steps: int | None, most_minutes: float | None) -> Budget | None:
    if minutes is not None and steps is not None:
        raise WhatwhereError("Give minutes or steps, not both.")
    if most_minutes is not None and steps is None:
        raise WhatwhereError("most_minutes is a limit on a run of so many steps. Give steps too, or use minutes.")
    for name, value in (("minutes", minutes), ("steps", steps), ("most_minutes", most_minutes)):
        if value is not None and not 0 < value < math.inf:
            raise WhatwhereError(f"{name} must be a number above 0, not {value}.")
    minutes = minutes or most_minutes
    return Budget(minutes and 60 * minutes, steps) if minutes or steps else None


def _training_split(data: Dataset, config: Config) -> Dataset:
    training = select(data, "train")
    if not training or (config.needs_boxes and not training.labels):
        raise WhatwhereError(
            f"The training split of {data.name} has no labelled boxes that this preset uses (it has {len(training):,} "
            "usable images). Label some objects, or point at the folder that holds the training split."
        )
    return training


def _batches(
    data: Dataset, spec: DataSpec, run: Run, seed: int, state: State, reporter: Reporter
) -> dict[Feed, Batches]:
    """Those of every phase. The first process decodes the images, and the others then find them in its cache."""
    ranks, device = state.ranks, state.hardware.device
    if not ranks.leads:
        ranks.wait()
    with reporter.bar(plain_lines=False) as show:
        batches = {
            feed: Batches(
                data,
                spec,
                run.cache,
                feed,
                seed=seed,
                part=(ranks.rank, ranks.count),
                device=device,
                decoded=lambda share: show("decoding images", share, None),
            )
            for feed in dict.fromkeys(phase.feed for phase in state.phases)
        }
    if ranks.leads:
        ranks.wait()
    return batches


class _Start(NamedTuple):
    config: Config
    spec: DataSpec | None
    """Known only where a run continues with the same settings."""
    origin: str | None
    parent: Parent | None
    ancestors: list[Ancestor]


def _start(run: Run, preset: str, config: Config, chosen: set[str], init: str | Path | None) -> _Start:
    """Whether the run continues, starts from a model or starts afresh. The user has set the `chosen` settings."""
    origin = None if init is None else str(Path(init))
    if (stored := run.stored()) and run.checkpoint.exists():
        # What the run took from other models is in its checkpoint, and those may have moved or changed since.
        spec = None
        if (stored.preset, stored.asked) == (preset, config.model_dump(mode="json")):
            config, spec = configure(preset, stored.config), stored.spec
        elif stored.init:
            config = shaped(config, stored.config, chosen)
        return _Start(config, spec, origin or stored.init, None, stored.ancestors)
    if init is None:
        return _Start(config, None, None, None, [])
    parent = Parent.read(init, preset)
    return _Start(shaped(config, parent.header.config, chosen), None, origin, parent, parent.ancestors)


def _seeded_recipe(config: Config, spec: DataSpec, training: Dataset, fresh: bool) -> Recipe:
    counts = training.labels
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        recipe = config.recipe(spec, [counts.get(label, 0) for label in spec.labels])
        if fresh:
            torch.default_generator.manual_seed(config.seed)
            recipe.draw_weights()
    return recipe


def _header(record: Record, training: Dataset, state: State) -> Header:
    hardware, processes = state.hardware, state.ranks.count
    provenance = Provenance(
        data=training.name,
        images=len(training),
        objects=sum(training.labels.values()),
        credit=record.credit,
        terms=record.terms,
        device=hardware.name if processes == 1 else f"{processes} x {hardware.name}",
        precision=hardware.precision,
        merge_labels=record.merge_labels,
        resplit=record.resplit,
        image_hashes=[sample.digest for sample in training],
        ancestors=record.ancestors,
    )
    parameters = state.recipe.parameter_counts()
    return Header(
        preset=record.preset, config=record.config, spec=record.spec, parameters=parameters, provenance=provenance
    )


def train(
    data: Data,
    out: str | Path,
    *,
    preset: str = "compact",
    minutes: float | None = None,
    steps: int | None = None,
    most_minutes: float | None = None,
    batch_size: int | None = None,
    size: int | None = None,
    seed: int | None = None,
    init: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
    merge_labels: str | Mapping[str, str] | None = None,
    resplit: float | None = None,
    precision: str = "auto",
    device: str = "auto",
    credit: str = "",
    terms: str = "",
    quiet: bool = False,
) -> Model:
    """Train on the training split of `data`, in the run folder `out`, and return the model.

    The same call again resumes, and a larger budget (`minutes` or `steps`) continues the run. `settings` reaches any
    field of the preset's configuration. `credit` and `terms` describe the data, and are stored in the model file.
    `merge_labels` is one label for every object, or a map from old labels to new ones. `resplit` pools the data's
    splits and holds out that share instead. `init` is a model whose weights the run starts from. Under `torchrun`, the
    processes share the work. With `most_minutes`, a run of `steps` that would take longer is fitted into that time.
    """
    budget = _budget(minutes, steps, most_minutes)
    options = {"batch_size": batch_size, "size": size, "seed": seed}
    given, settings = {name: value for name, value in options.items() if value is not None}, settings or {}
    if twice := given.keys() & settings.keys():
        raise WhatwhereError(f"{min(twice)} is given both as an option and as a setting. Give it once.")
    config = configure(preset, {**given, **settings})
    hardware = Hardware.choose(device, precision)
    with enough_memory(), joined(hardware.device) as ranks:
        reporter = Reporter(quiet or not ranks.leads)
        everything = as_dataset(data)
        everything = holdout.with_splits(everything) if resplit is None else holdout.resplit(everything, resplit)
        if merge_labels is not None:
            everything = relabelling.merge_labels(everything, merge_labels)
        reporter.say(summary(everything))
        run, asked = Run(Path(out).expanduser()), config.model_dump(mode="json")
        config, spec, origin, parent, ancestors = _start(run, preset, config, {*given, *settings}, init)
        if note := seen_before(ancestors, everything):
            reporter.say(f"Note: {note}")
        usable = config.usable(everything)
        training = _training_split(usable, config)
        if spec is None:
            config, spec = config.fitted(training)
        if notes := left_out(everything, usable, spec, config):
            reporter.say(notes)

        held_out = {split: [(s.path.name, s.digest) for s in select(everything, split)] for split in ("val", "test")}
        record = Record(
            preset=preset,
            asked=asked,
            config=config.model_dump(mode="json"),
            spec=spec,
            data=training.name,
            merge_labels=dict(merge_labels) if isinstance(merge_labels, Mapping) else merge_labels,
            resplit=resplit,
            init=origin,
            ancestors=ancestors,
            fingerprint=fingerprint(training),
            credit=credit,
            terms=terms,
            held_out=held_out,
        )
        with run.claimed(record) if ranks.leads else nullcontext(record) as record:
            recipe = _seeded_recipe(config, spec, training, fresh=not run.checkpoint.exists())
            if parent:
                share = parent.bequeath(recipe)
                reporter.say(f"Starting from {init}, which gives {share:.0%} of the generator's weights.")
            state = State(recipe, config, hardware, ranks)
            batches = _batches(training, spec, run, config.seed, state, reporter)
            header = _header(record, training, state)
            final = batches[state.phases[-1].feed]
            if run.checkpoint.exists():
                state.restore(run.checkpoint)
            else:
                recipe.prepare(final)
            inputs = recipe.generator.inputs
            if ranks.leads and "objects" in inputs:
                cameras = partial(recipe.cameras, final)
                header.layouts = fit_layouts(training, spec, config.feed(spec), "caption" in inputs, cameras)
            preview = Preview(select(usable, "val") or training, spec, recipe.generator)
            trainer = Trainer(state, batches, run, header, preview, reporter)
            return trainer.train(Schedule(state.phases, budget or config.budget(), len(training)))
