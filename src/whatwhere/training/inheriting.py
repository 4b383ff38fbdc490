"""Starting from a trained model: which settings, weights and terms a new run takes from it."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from whatwhere.errors import WhatwhereError
from whatwhere.models.family import Config, Recipe
from whatwhere.models.header import Ancestor, Header, part_of, read_model
from whatwhere.models.storage import read_tensors
from whatwhere.training.run import Run
from whatwhere.training.schedule import Position


def shaped(config: Config, like: Mapping[str, object], given: set[str]) -> Config:
    """`config` with those settings of `like` that shape the networks, except the ones that were `given`."""
    taken = (config.inherited - given) & like.keys()
    return type(config).model_validate(config.model_dump() | {name: like[name] for name in taken})


class Parent(NamedTuple):
    header: Header
    weights: dict[str, Tensor]
    """By their names in a recipe. A run folder also has those that only training needs."""

    @classmethod
    def read(cls, model: str | Path, preset: str) -> Parent:
        header, generator = read_model(model)
        if header.preset != preset:
            raise WhatwhereError(
                f"{model} is a model of the preset {header.preset!r}, and this run is of {preset!r}. "
                f"Add --preset {header.preset}, or start from another model."
            )
        weights, run = {}, Run(Path(model).expanduser())
        if run.checkpoint.is_file():
            remedy = f"Start from {run.model} alone."
            weights = part_of(read_tensors(run.checkpoint, "checkpoint", Position, remedy)[1], "live")
        return cls(header, weights | {f"generator.{name}": value for name, value in generator.items()})

    @property
    def ancestors(self) -> list[Ancestor]:
        """All data that it has learned from, its own first."""
        facts = self.header.provenance
        return [Ancestor(**facts.model_dump(include=set(Ancestor.model_fields))), *facts.ancestors]

    def bequeath(self, recipe: Recipe) -> float:
        """Copy the weights that fit. Returns their share of the generator's."""
        offered = recipe.renamed(self.weights, self.header.spec)
        own = dict(recipe.named_parameters())
        fitting = {
            name: offered[name] for name in own.keys() & offered.keys() if own[name].shape == offered[name].shape
        }
        sizes = {f"generator.{name}": weight.numel() for name, weight in recipe.generator.named_parameters()}
        share = sum(size for name, size in sizes.items() if name in fitting) / sum(sizes.values())
        if share < 0.01:
            raise WhatwhereError(
                "Hardly a weight of the model to start from fits these networks. "
                "Leave out the settings that change their shape, such as width, or train without --init."
            )
        recipe.load_state_dict(fitting, strict=False)
        return share
