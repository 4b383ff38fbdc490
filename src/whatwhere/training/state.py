"""Everything that changes during training, and the step that changes it."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from whatwhere.data.feeding.batches import Batch
from whatwhere.errors import WhatwhereError
from whatwhere.hardware import Hardware
from whatwhere.models.family import Config, Progress, Recipe, Update
from whatwhere.models.storage import read_tensors, write_tensors
from whatwhere.training.ranks import Ranks
from whatwhere.training.schedule import Position

_EMA_SHARE = 0.03  # The average reaches back over about this share of the steps so far.


class State:
    """Networks, optimisers, the averaged generator and the position. Randomness follows from the seed and the step."""

    def __init__(self, recipe: Recipe, config: Config, hardware: Hardware, ranks: Ranks) -> None:
        self.recipe, self._config, self.hardware, self.ranks = recipe.to(hardware.device), config, hardware, ranks
        self.position = Position()
        self.phases = recipe.phases()
        self._networks = nn.ModuleDict({"live": recipe})
        self.average = recipe.generator
        if config.ema:
            self._networks["average"] = self.average = copy.deepcopy(recipe.generator).requires_grad_(False)
        self._optimizers = recipe.optimizers()
        self._rates = [group["lr"] for group in self._groups()]
        self._weights = {
            name: [weight for group in optimizer.param_groups for weight in group["params"]]
            for name, optimizer in self._optimizers.items()
        }
        self._averaging = {name: ranks.averaging(weights) for name, weights in self._weights.items()}
        self._live, self._averaged = list(recipe.generator.parameters()), list(self.average.parameters())
        self._averaged_buffers, self._live_buffers = list(self.average.buffers()), list(recipe.generator.buffers())
        self._rng = torch.Generator(hardware.device)

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._optimizers.values() for group in optimizer.param_groups]

    def advance(self, phase: int, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        """Take one step of the numbered phase, and return its losses."""
        position, current = self.position, self.phases[phase]
        if phase != position.phase or not position.step:
            # Weights stay equal by themselves. What else a finished phase leaves, such as batch statistics, does not.
            self.ranks.follow_leader(self.recipe.state_dict().values())
        factor = current.rate(progress)
        for group, rate in zip(self._groups(), self._rates, strict=True):
            group["lr"] = rate * factor
        seeds = np.random.SeedSequence([self._config.seed, 3, position.step, self.ranks.rank])
        self._rng.manual_seed(int(seeds.generate_state(1)[0]))

        losses = self._follow(current.step(batch, self._rng))
        if current.draws:
            if self._config.ema:
                self._update_average()
            position.drawing_steps += 1
        position.step, position.phase = position.step + 1, phase
        return losses

    def _follow(self, updates: Iterator[Update]) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = {}
        while True:
            with self.hardware.autocast():
                update = next(updates, None)
            if update is None:
                return losses
            self._apply(update)
            losses |= {name: loss.detach() for name, loss in update.losses.items()}

    def _apply(self, update: Update) -> None:
        weights, optimizer = self._weights[update.optimizer], self._optimizers[update.optimizer]
        if not update.losses and self.ranks.count == 1:
            return
        # A process with nothing to learn from still takes part, and gets the gradients of the others.
        loss = torch.stack(list(update.losses.values())).sum() if update.losses else 0 * weights[0].sum()
        # Naming the inputs skips the weight gradients of every other network that the loss passed through.
        self._averaging[update.optimizer](loss).backward(inputs=weights)
        # This is how a gradient scaler tells a fused optimiser to skip a step.
        optimizer.found_inf = None if update.unless is None else update.unless.float()  # type: ignore[attr-defined]
        optimizer.step()
        optimizer.zero_grad()

    @torch.no_grad()
    def _update_average(self) -> None:
        weight = max(1 / (1 + _EMA_SHARE * self.position.drawing_steps), 1 - self._config.ema)
        torch._foreach_lerp_(self._averaged, self._live, weight)  # type: ignore[arg-type]
        if self._live_buffers:
            torch._foreach_copy_(self._averaged_buffers, self._live_buffers)

    def _tensors(self) -> dict[str, Tensor]:
        tensors = self._networks.state_dict()
        for name, optimizer in self._optimizers.items():
            for number, moments in optimizer.state_dict()["state"].items():
                tensors |= {f"{name}/{number}/{key}": value for key, value in moments.items()}
        return tensors

    def is_finite(self) -> bool:
        return all(tensor.isfinite().all() for tensor in self._tensors().values())

    def save(self, path: Path) -> None:
        write_tensors(path, "checkpoint", self.position, self._tensors())

    def restore(self, path: Path) -> None:
        remedy = "Restore it from a backup, or train into a new folder."
        self.position, tensors = read_tensors(path, "checkpoint", Position, remedy)
        try:
            self._networks.load_state_dict({key: value for key, value in tensors.items() if "/" not in key})
        except RuntimeError:
            raise WhatwhereError(f"{path} holds the networks of another run. {remedy}") from None
        for name, optimizer in self._optimizers.items():
            moments: dict[int, dict[str, Any]] = defaultdict(dict)
            for key, value in tensors.items():
                if key.startswith(f"{name}/"):
                    _, number, field = key.split("/")
                    # Fused optimisers walk a weight and its moments in memory order, so the layouts must agree.
                    weight = self._weights[name][int(number)]
                    moments[int(number)][field] = torch.empty_like(weight).copy_(value) if value.ndim else value
            optimizer.load_state_dict({"state": moments, "param_groups": optimizer.state_dict()["param_groups"]})
