"""Where codes come from when drawing: a distribution fitted to the training images' codes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.nn.noise import Seeds, seeded_noise

_RIDGE = 30.0  # In samples: how much evidence it takes before the conditions shift a code.
_LEAST_SCALE = 0.3
PER_COMPONENT = 12
"""How many codes a component stands for, on average, where there are plenty."""
_ROUNDS = 10
_FIRMEST = 24  # So many numbers of a hint choose the component. All of them would take a quarter of a picture's time.
_MOST_VALUES = 2**19  # In the covariances of one group.


class Hint(NamedTuple):
    """A noisy sighting of a code: each number is near `target`, with a variance of one over its `firmness`."""

    firmness: Tensor
    target: Tensor


def components_for(count: int) -> int:
    """Few codes lie far apart, and a blend of many would look like none. So they get smaller components."""
    return max(round(count / min(max(count**0.5 / 2, 2), PER_COMPONENT)), 1)


def most_components(size: int, wanted: int) -> int:
    """Long codes get fewer components, to keep the model file small and drawing quick."""
    return max(min(wanted, _MOST_VALUES // size**2), 1)


def observe(roots: Tensor, firmness: Tensor, gaps: Tensor, most: int | None = None) -> tuple[Tensor, Tensor]:
    """Bayes' rule for Gaussians with covariances rootsᵀ roots, and sightings at `gaps` from their means.

    Returns the log of how likely each sighting is, up to a constant, and how far it shifts the mean. A gap that is
    measured from a sample gives the shift of that sample. Only the `most` firmest numbers count, and none with 0.
    """
    seen = firmness.argsort(descending=True, stable=True)[: int(firmness.count_nonzero())][:most]
    scale = firmness[seen].sqrt()
    part, gaps = roots.index_select(-1, seen) * scale, gaps.index_select(-1, seen) * scale
    lower = torch.linalg.cholesky(part.mT @ part + torch.ones_like(scale).diag())
    solved = torch.cholesky_solve(gaps.mT, lower).mT
    volume = lower.diagonal(dim1=-2, dim2=-1).log().sum(-1, keepdim=True)
    return -(solved * gaps).sum(-1) / 2 - volume, solved @ part.mT @ roots


def reweighted(weights: Tensor, means: Tensor, roots: Tensor, hint: Hint) -> Tensor:
    """The log odds of a mixture's components, given a hint."""
    return weights.log() + observe(roots, hint.firmness, (hint.target - means)[:, None], _FIRMEST)[0][:, 0]


def fit_mixture(points: Tensor, components: int) -> tuple[Tensor, Tensor, Tensor]:
    """Weights, means and covariances of a Gaussian mixture with one component for each cluster of k-means."""
    means = points[torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:components]]
    for _ in range(_ROUNDS):
        members = F.one_hot(torch.cdist(points, means).argmin(1), components).T.float()
        mass = members.sum(1).clamp(min=1e-9)
        means = members @ points / mass[:, None]
    centred = points - means[:, None]
    return mass / mass.sum(), means, (centred * members[:, :, None]).mT @ centred / mass[:, None, None]


class CodePrior(nn.Module):
    """For each group (a label), code = a linear function of the conditions + a sample from a Gaussian mixture.

    The sample depends on the seed alone, so an object keeps its look while its box moves.
    """

    slopes: Tensor
    thresholds: Tensor
    means: Tensor
    roots: Tensor

    def __init__(self, groups: int, conditions: int, size: int, components: int) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("slopes", torch.zeros(groups, conditions, size))
        self.register_buffer("thresholds", torch.ones(groups, components))
        self.register_buffer("means", torch.zeros(groups, components, size))
        self.register_buffer("roots", torch.zeros(groups, components, size, size, dtype=torch.float16))

    def components(self, group: int) -> tuple[Tensor, Tensor, Tensor]:
        """The weights, the means and the symmetric roots of the covariances of those that a group uses."""
        weights = self.thresholds[group].diff(prepend=self.thresholds.new_zeros(1))
        used = weights > 0
        return weights[used], self.means[group, used], self.roots[group, used].float()

    def mean(self, group: int) -> Tensor:
        """Of the mixture alone."""
        weights, means, _ = self.components(group)
        return weights @ means

    def expected(self, groups: Tensor, conditions: Tensor) -> Tensor:
        """The part of each code that its conditions account for."""
        return conditions[:, None].bmm(self.slopes.index_select(0, groups))[:, 0]

    def forward(self, groups: Tensor, conditions: Tensor, seeds: Seeds, shifts: Tensor | None = None) -> Tensor:
        samples = self._samples(groups, *self._noise(seeds))
        samples = samples if shifts is None else samples + shifts[:, : self.size]
        return samples + self.expected(groups, conditions) if conditions.shape[1] else samples

    def shifts(self, groups: Tensor, seeds: Seeds, hints: Sequence[Hint | None]) -> Tensor:
        """How far each hint moves the code that its seed gives."""
        shifts, (picks, normals) = self.means.new_zeros(len(groups), self.size), self._noise(seeds)
        for row, hint in enumerate(hints):
            if hint is not None:
                (plain,) = self._samples(groups[row, None], picks[row, None], normals[row, None])
                shifts[row] = self._hinted(int(groups[row]), picks[row], normals[row], hint) - plain
        return shifts

    def _noise(self, seeds: Seeds) -> list[Tensor]:
        return [part.to(self.means.device) for part in seeded_noise(seeds, self.size)]

    def _samples(self, groups: Tensor, pick: Tensor, normal: Tensor) -> Tensor:
        # index_select costs a fraction of what indexing does, which shows when one small picture is drawn.
        within = (self.thresholds.index_select(0, groups) < pick[:, None]).sum(1)
        components = within.add_(groups, alpha=self.thresholds.shape[1])
        means, roots = (table.flatten(0, 1).index_select(0, components) for table in (self.means, self.roots))
        return means[:, None].baddbmm(normal[:, None], roots.float())[:, 0]

    def _hinted(self, group: int, pick: Tensor, normal: Tensor, hint: Hint) -> Tensor:
        """The hint reweights the components, and then draws the sample of the chosen one towards its target."""
        weights, means, roots = self.components(group)
        chosen = (reweighted(weights, means, roots, hint).softmax(0).cumsum(0)[:-1] < pick).sum()
        sample = means[chosen] + normal @ roots[chosen]
        return sample + observe(roots[chosen], hint.firmness, (hint.target - sample)[None])[1][0]

    def copy(self, source: int, target: int) -> None:
        """Give one group the distribution of another."""
        for table in self.buffers():
            table[target] = table[source]

    def fit(
        self,
        groups: Tensor,
        conditions: Tensor,
        codes: Tensor,
        variety: float = 1,
        typical: Tensor | None = None,
        per_component: int | None = PER_COMPONENT,
    ) -> None:
        """Fit to `codes`, with the spread of each component multiplied by `variety`.

        The regression uses every code, and the mixture only the `typical` ones. `per_component=None` leaves
        their number to `components_for`.
        """
        typical = torch.ones(len(codes), dtype=torch.bool) if typical is None else typical.cpu()
        groups, conditions, codes = groups.cpu(), conditions.cpu(), codes.cpu()
        # A condition that hardly varies within a group would otherwise get a steep slope, and odd codes when it does.
        scale = (conditions - conditions.mean(0)).square().mean(0).sqrt().clamp(min=_LEAST_SCALE)
        for group in groups.unique().tolist():
            given, wanted = conditions[groups == group], codes[groups == group]
            centred = given - given.mean(0)
            gram = centred.T @ centred + _RIDGE * scale.square().diag()
            slopes = torch.linalg.solve(gram, centred.T @ (wanted - wanted.mean(0)))
            rest = (wanted - given @ slopes)[typical[groups == group]]
            used = min(
                max(len(rest) // per_component, 1) if per_component else components_for(len(rest)), self.means.shape[1]
            )
            weights, means, covariances = fit_mixture(rest, used)
            # The symmetric root changes smoothly with the data, so a seed keeps its look from preview to preview.
            # A component of like codes has a covariance of rounding errors, whose root in fp32 can be NaN.
            values, vectors = torch.linalg.eigh(covariances.double())
            self.slopes[group] = slopes
            self.thresholds[group] = 1
            self.thresholds[group, : used - 1] = weights.cumsum(0)[:-1]
            self.means[group, :used] = means
            self.roots[group, :used] = variety * vectors * values.relu().sqrt()[:, None] @ vectors.mT
