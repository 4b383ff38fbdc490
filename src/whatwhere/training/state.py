"""Everything that changes during training, and the step that changes it."""

import copy
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from whatwhere.data.batches import Batch
from whatwhere.models.family import Config, Recipe
from whatwhere.models.storage import read_tensors, write_tensors
from whatwhere.training.hardware import Hardware

_EMA_SHARE = 0.03  # The average reaches back over about this share of the steps so far.


class Position(BaseModel):
    """How far a run has come."""

    step: int = 0
    seconds: float = 0
    phase: int = 0


class State:
    """Networks, optimisers, the averaged generator and the position. Randomness follows from the seed and the step."""

    def __init__(self, recipe: Recipe, config: Config, hardware: Hardware) -> None:
        self.recipe, self._config, self._hardware = recipe.to(hardware.device), config, hardware
        self.average = copy.deepcopy(recipe.generator).requires_grad_(False)
        self.position = Position()
        self.phases = recipe.phases()
        self._networks = nn.ModuleDict({"live": recipe, "average": self.average})
        self._optimizers = recipe.optimizers()
        self._rates = [group["lr"] for group in self._groups()]
        self._weights = {
            name: [weight for group in optimizer.param_groups for weight in group["params"]]
            for name, optimizer in self._optimizers.items()
        }
        self._live, self._averaged = list(recipe.generator.parameters()), list(self.average.parameters())
        self._buffers = list(zip(self.average.buffers(), recipe.generator.buffers(), strict=True))
        self._rng = torch.Generator(hardware.device)

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._optimizers.values() for group in optimizer.param_groups]

    def advance(self, batch: Batch, spent: float) -> dict[str, Tensor]:
        """Take one step, with the share `spent` of the budget used, and return its losses."""
        position = self.position
        # Phases only go forward, even when a larger budget sets `spent` back.
        while position.phase + 1 < len(self.phases) and spent >= self.phases[position.phase].until:
            position.phase += 1
        factor = self.recipe.rate(position.step, spent)
        for group, rate in zip(self._groups(), self._rates, strict=True):
            group["lr"] = rate * factor
        self._rng.manual_seed(int(np.random.SeedSequence([self._config.seed, 3, position.step]).generate_state(1)[0]))

        losses: dict[str, Tensor] = {}
        updates = self.phases[position.phase].step(batch, self._rng)
        while True:
            with self._hardware.autocast():
                update = next(updates, None)
            if update is None:
                break
            # Naming the inputs skips the weight gradients of every other network that the loss passed through.
            torch.stack(list(update.losses.values())).sum().backward(inputs=self._weights[update.optimizer])
            self._optimizers[update.optimizer].step()
            self._optimizers[update.optimizer].zero_grad()
            losses |= {name: loss.detach() for name, loss in update.losses.items()}

        with torch.no_grad():
            weight = max(1 / (1 + _EMA_SHARE * position.step), 1 - self._config.ema)
            torch._foreach_lerp_(self._averaged, self._live, weight)  # type: ignore[arg-type]
            for averaged, live in self._buffers:
                averaged.copy_(live)
        position.step += 1
        return losses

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
        self.position, tensors = read_tensors(
            path, "checkpoint", Position, "Restore it from a backup, or train into a new folder."
        )
        self._networks.load_state_dict({key: value for key, value in tensors.items() if "/" not in key})
        for name, optimizer in self._optimizers.items():
            moments: dict[int, dict[str, Any]] = defaultdict(dict)
            for key, value in tensors.items():
                if key.startswith(f"{name}/"):
                    _, number, field = key.split("/")
                    # Fused optimisers walk a weight and its moments in memory order, so the layouts must agree.
                    weight = self._weights[name][int(number)]
                    moments[int(number)][field] = torch.empty_like(weight).copy_(value) if value.ndim else value
            optimizer.load_state_dict({"state": moments, "param_groups": optimizer.state_dict()["param_groups"]})
