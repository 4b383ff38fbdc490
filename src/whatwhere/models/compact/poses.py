"""Keypoint completion for `compact`: a Gaussian mixture over poses, conditioned exactly on whatever is given.

A pose is one vector: its parts' places, its box's centre and size, and whether each part is visible. Lengths are
measured from the centre in units of the object's own size, so that the mixture serves every place and scale.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from whatwhere.data.keypoints import HIDDEN, OPEN, VISIBLE
from whatwhere.data.spec import DataSpec
from whatwhere.models.compact.prior import CodePrior, Hint, most_components, observe, reweighted
from whatwhere.models.family import Pose
from whatwhere.nn.noise import seeded_noise

_UNITS = 4  # In the side of a square with the box's area. That gives places a spread of about 1.
_SHOWN = 0.7  # A part's visibility is this or its negative.
_SCALES = torch.logspace(math.log10(0.03), math.log10(1.2), 18, dtype=torch.float64)  # As shares of the canvas.
_SCALE_PLAY, _SHIFT_PLAY = 0.1, 10.0  # Standard deviations: enough to bridge two scales, and to reach any place.
_PLACE_SLACK, _SHOWN_SLACK = 0.05, 0.2  # How far a pose may miss what is given, which is then put back exactly.
_SPILL = 0.02  # A box that passes the image's edge by this much is a little less likely.
_PER_COMPONENT, _COMPONENTS = 60, 40
_VARIETY = 0.8
_STREAM = 0x2545F4914F6CDD1D  # Keeps an object's pose apart from its look.


def _fill_in(vectors: Tensor, known: Tensor) -> Tensor:
    """Put each number that is not `known` where the others of its vector lead one to expect it."""
    filled = vectors.where(known, (vectors * known).sum(0) / known.sum(0).clamp(min=1))
    for _ in range(30):
        centred = filled - filled.mean(0)
        covariance = centred.T @ centred / len(centred)
        smoothing = torch.linalg.solve(covariance + 0.5 * torch.eye(len(covariance)), covariance)
        filled = vectors.where(known, filled.mean(0) + centred @ smoothing)
    return filled


class PosePrior(nn.Module):
    placing: Tensor
    """For each group, the mean and the deviation of the box's centre and of the log of its scale."""

    def __init__(self, spec: DataSpec) -> None:
        super().__init__()
        self.parts, self.size = len(spec.keypoints), 3 * len(spec.keypoints) + 4
        self._canvas = torch.tensor(spec.size, device="cpu") / max(spec.size)
        self.mixture = CodePrior(len(spec.parts), 0, self.size, most_components(self.size, _COMPONENTS))
        self.register_buffer("placing", torch.tensor([[0.5, 0.5, -0.7], [0.1, 0.1, 0.3]]).repeat(len(spec.parts), 1, 1))

    def fit(self, groups: Tensor, boxes: Tensor, points: Tensor) -> Tensor:
        """Returns the poses as vectors."""
        centres, extents = boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:] * self._canvas
        scales, visible = extents.prod(1, keepdim=True).sqrt(), points[:, :, 2] == VISIBLE
        places = ((points[:, :, :2] - centres[:, None]) * self._canvas).flatten(1)
        lengths = _UNITS * torch.cat([places, torch.zeros_like(centres), extents], dim=1) / scales
        vectors = torch.cat([lengths, _SHOWN * (2 * visible - 1)], dim=1)
        known = torch.ones_like(vectors, dtype=torch.bool)
        known[:, : 2 * self.parts] = visible.repeat_interleave(2, dim=1)
        for group in groups.unique():
            own = groups == group
            vectors[own] = _fill_in(vectors[own], known[own])
            deviation, mean = torch.std_mean(torch.cat([centres, scales.log()], dim=1)[own], dim=0, correction=0)
            self.placing[group] = torch.stack([mean, deviation])
        self.mixture.fit(groups, vectors[:, :0], vectors, per_component=_PER_COMPONENT)
        return vectors

    def forward(
        self, group: int, box: tuple[float, ...] | None, points: NDArray[np.float32], seed: int, hint: Hint | None
    ) -> Pose:
        """Every component at every scale offers a pose. One is picked by how well it explains what is given."""
        parts, canvas = self.parts, self._canvas.double()
        weights, means, roots = (table.cpu().double() for table in self.mixture.components(group))
        odds = (
            weights.log()
            if hint is None
            else reweighted(weights, means, roots, Hint(*(x.cpu().double() for x in hint)))
        )
        sizes = [self.size + 3, 2, len(weights) * len(_SCALES)]
        noise = seeded_noise(np.array([seed], np.uint64), sum(sizes), _STREAM)[1][0]
        normal, wander, luck = noise.double().split(sizes)
        usual, spread = self.placing[group].cpu().double()

        # Rows of (x, y): the parts, the box's centre, and its size.
        rows = torch.from_numpy(points).double()
        states, given = rows[:, 2], torch.cat([rows[:, :2], rows.new_zeros(2, 2)])
        fixed = torch.cat([states == VISIBLE, torch.tensor([box is not None] * 2)])
        if box is not None:
            corner, extent = rows.new_tensor(box).chunk(2)
            given[-2:] = torch.stack([corner + extent / 2, extent])
        elif not fixed.any():
            given[-2], fixed[-2] = (usual[:2] + _VARIETY * spread[:2] * wander).clamp(0.1, 0.9), True
        origin = torch.zeros_like(given)
        origin[:-1] = given[:-1][fixed[:-1]].mean(0)
        lengths = ((given - origin) * canvas).flatten() * _UNITS / _SCALES[:, None]
        targets = torch.cat([lengths, (_SHOWN * (2 * states - 1)).expand(len(_SCALES), -1)], dim=1)
        firmness = torch.cat(
            [fixed.repeat_interleave(2) / _PLACE_SLACK**2, (states != OPEN) / _SHOWN_SLACK**2]
        ).double()

        # Three more directions in which any pose may vary: across, down, and in scale.
        play = means.new_zeros(len(means), 3, self.size)
        play[:, 0, : 2 * parts + 2 : 2] = play[:, 1, 1 : 2 * parts + 2 : 2] = _SHIFT_PLAY
        play[:, 2, :-parts] = _SCALE_PLAY * means[:, :-parts]
        roots = torch.cat([roots, play], dim=1)
        samples = means + _VARIETY * normal @ roots
        gaps = torch.cat([targets - means[:, None], targets - samples[:, None]], dim=1)
        evidence, shifts = observe(roots, firmness, gaps)
        offers = samples[:, None] + shifts[:, len(_SCALES) :]
        places = (offers[:, :, :-parts] * _SCALES[:, None] / _UNITS).unflatten(2, (-1, 2)) / canvas + origin

        spill = ((places[:, :, -2] - 0.5).abs() + places[:, :, -1] / 2 - 0.5).relu().sum(2)
        # Two points show the size that is meant. Held to the usual, a small object would be a large one seen end on.
        habit = 4 if fixed.sum() < 2 else 0.5
        odds = (
            odds[:, None]
            + evidence[:, : len(_SCALES)]
            - 2 * (fixed.sum() - 1) * _SCALES.log()  # The change of units, for all but the place that sets the origin.
            - ((_SCALES.log() - usual[2]) / (_VARIETY * spread[2] + 0.05)).square().div(4).log1p() * habit
            - (spill / _SPILL).square().log1p() * 3
        )
        gumbel = -(-torch.special.log_ndtr(luck)).log()
        best = (odds.flatten() + gumbel).argmax()
        return self._settled(places.flatten(0, 1)[best], offers.flatten(0, 1)[best, -parts:], given, fixed, states)

    @staticmethod
    def _settled(places: Tensor, showing: Tensor, given: Tensor, fixed: Tensor, states: Tensor) -> Pose:
        """The pose with what was given put back, and with its box around its visible parts."""
        places, shown = given.where(fixed[:, None], places), (showing > 0).where(states == OPEN, states == VISIBLE)
        if not shown.any():
            shown = (states == OPEN) & (showing == showing.where(states == OPEN, -torch.inf).max())
        parts, centre, extent = places[:-2], places[-2], places[-1].abs()
        start, end = centre - extent / 2, centre + extent / 2
        if not fixed[-1]:
            inside = torch.cat([parts[shown], start[None], end[None]])
            start, end = inside.amin(0), inside.amax(0)
        rows = torch.cat([parts.clamp(start, end), torch.where(shown, VISIBLE, HIDDEN)[:, None]], dim=1)
        return Pose(torch.cat([start, end - start]).float().numpy(), rows.float().numpy())
