"""Cutting a posed object out of its photo with no mask to go by: its skeleton says which colours are its own."""

import math

import torch
from torch import Tensor

from whatwhere.models.compact.skeleton import Figure

_LEVELS = 12  # Of each channel, in the colour histograms.
_CORE, _REACH = 0.025, 0.09  # Distances from the skeleton: surely the object, and as likely as not.
_ROUNDS, _SWEEPS = 2, 4
_DIRECTIONS = 12


def _outside_hull(figure: Figure, side: int) -> Tensor:
    """How far each pixel lies outside the convex hull of the visible parts. Inside, it is below 0."""
    angles = torch.arange(_DIRECTIONS, device=figure.places.device) * (2 * math.pi / _DIRECTIONS)
    across, down = angles.cos(), angles.sin()
    extents = figure.places[:, :, :1] * across + figure.places[:, :, 1:] * down
    reach = extents.where(figure.visible[:, :, None], -1e3).amax(1)
    steps = (torch.arange(side, device=angles.device) + 0.5) / side
    grid = down[:, None, None] * steps[:, None] + across[:, None, None] * steps
    return (grid - reach[:, :, None, None]).amax(1, keepdim=True)


def _colour_odds(bins: Tensor, channels: int, inside: Tensor, outside: Tensor) -> Tensor:
    """For each pixel, the log of how much commoner its colour is under the weights `inside` than under `outside`."""
    weights = torch.cat([inside, outside], dim=1).flatten(2)
    bins = bins.expand_as(weights)
    counts = weights.new_zeros(len(bins), 2, _LEVELS**channels).scatter_add_(2, bins, weights)
    levels = torch.arange(_LEVELS, device=bins.device)
    blur = (-(levels[:, None] - levels).square() / 0.7).exp()
    for _ in range(channels):
        counts = (counts.unflatten(2, (-1, _LEVELS)) @ blur).mT.flatten(2)
    shares = counts.gather(2, bins) / counts.sum(2, keepdim=True).clamp(min=1e-6)
    logs = (shares + 0.3 / _LEVELS**channels).log()
    return (logs[:, :1] - logs[:, 1:]).view_as(inside)


def _settle(evidence: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Mean-field sweeps in which each pixel leans towards its neighbours, by the weights `down` and `across`."""
    lean = (evidence / 2).tanh()
    for _ in range(_SWEEPS):
        pull = evidence.clone()
        for axis, ties in ((2, down), (3, across)):
            length = lean.shape[axis] - 1
            pull.narrow(axis, 0, length).addcmul_(ties, lean.narrow(axis, 1, length))
            pull.narrow(axis, 1, length).addcmul_(ties, lean.narrow(axis, 0, length))
        lean = (pull / 2).tanh()
    return (lean + 1) / 2


def cut_out(crops: Tensor, figure: Figure, in_box: Tensor, in_image: Tensor) -> Tensor:
    """For each pixel of `crops`, how likely it is to be the object's. All are on the figure's grid."""
    channels, side = crops.shape[1:3]
    apart, hull = figure.to_bones.amin(3).sqrt()[:, None], _outside_hull(figure, side)
    core = (-(apart / _CORE).square()).exp()
    prior = 1.6 * (1 - apart / _REACH).clamp(min=-2.5) + 2 * core + (0.8 - hull / 0.04).clamp(-1, 1.6) - 0.5
    prior = prior.where(in_box, -20)

    # The first channel is brightness. The others are stretched, since hue tells objects apart better than light does.
    grey = crops.mean(1, keepdim=True)
    colours = torch.cat([grey, 2.5 * (crops - grey)[:, ::2]], dim=1)[:, :channels]
    levels = ((colours + 1) * (_LEVELS / 2)).clamp(0, _LEVELS - 1).long()
    bins = (levels * _LEVELS ** torch.arange(channels, device=crops.device)[:, None, None]).sum(1).flatten(1)[:, None]
    steps = [colours.diff(dim=axis).square().sum(1, keepdim=True) for axis in (2, 3)]
    ties = [1.3 * (-step / (step.mean((2, 3), keepdim=True) + 1e-6)).exp() for step in steps]

    inside, outside = core + 0.2 * (prior > 1), (prior < -1.5).float()
    for _ in range(_ROUNDS):
        matte = _settle(prior + 1.3 * _colour_odds(bins, channels, inside * in_box, outside * in_image), *ties)
        inside, outside = core + matte * prior.sigmoid(), (1 - matte) * (-prior).sigmoid()
    return matte
