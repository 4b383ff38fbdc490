"""What `compact` learns without its training steps: the priors over codes and poses, and what captions say of them."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from whatwhere.data.feeding.augment import in_mirror
from whatwhere.data.feeding.batches import Layout
from whatwhere.data.spec import ENOUGH_PLACED, WHOLE
from whatwhere.models.compact.edges import AMOUNTS, matching_amount, steepened, steepness_in
from whatwhere.models.compact.generator import CUT_OFF, GEOMETRY, SHAPE, CompactGenerator
from whatwhere.models.compact.prior import PER_COMPONENT
from whatwhere.nn.composite import composite

if TYPE_CHECKING:
    from whatwhere.models.compact.config import CompactConfig

_CROWD = 32
_ENOUGH_EDGES = 12  # A label with fewer objects is steepened as all are together.


class Coded(NamedTuple):
    """Backgrounds or objects of the training images."""

    groups: Tensor
    codes: Tensor
    facts: Tensor
    """What else the fit needs of each."""
    captions: Sequence[Sequence[str]]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        groups, codes, facts = (torch.cat(column).cpu() for column in zip(*(part[:3] for part in parts), strict=True))
        if not (codes.square().sum() + facts.square().sum()).isfinite():
            raise FloatingPointError
        return cls(groups, codes, facts, [texts for part in parts for texts in part.captions])

    def only(self, kept: Tensor) -> Coded:
        captions = list(itertools.compress(self.captions, kept.tolist()))
        return Coded(self.groups[kept], self.codes[kept], self.facts[kept], captions)


def pose_facts(layout: Layout) -> Tensor:
    return torch.cat([layout.boxes, layout.points.flatten(1)], dim=1)


def _well_known(settings: Tensor, misses: Tensor, seen: Tensor) -> Tensor:
    """Which images' backgrounds are fit to be drawn again.

    A rare camera angle is not: it is rebuilt as a blur, or parts of it were never `seen` without an object on them.
    """
    alike = (torch.cdist(settings, settings) < 1).float()
    unseen = (1 - alike @ seen / (alike.sum(1, keepdim=True) / 4).clamp(min=3)).relu().mean(1)
    whole = unseen <= unseen.median() + 0.02
    return whole & (misses <= 2 * misses[whole].median() + 1 / 255)


def fit_scenes(generator: CompactGenerator, scenes: Coded, thorough: bool) -> None:
    """A scene's facts are its number of objects, how far its background misses, and a map of where that was seen."""
    settings = generator.background.split(scenes.codes)[0]
    known = (
        scenes
        if generator.background.cluttered or generator.background.slips
        else scenes.only(_well_known(settings, scenes.facts[:, 1], scenes.facts[:, 2:]))
    )
    # A background counts as often as it has objects, which so meet each setting as often as they did in the photos.
    codes = known.codes.repeat_interleave((known.facts[:, 0] + 1).long().clamp(max=_CROWD), 0)
    generator.scene_prior.fit(known.groups.new_zeros(len(codes)), codes[:, :0], codes)
    if "scene" in generator.hints:
        generator.hint("scene").fit(scenes.captions, scenes.groups, scenes.codes, thorough)


def fit_boxed(generator: CompactGenerator, config: CompactConfig, objects: Coded, thorough: bool) -> None:
    """An object's facts are its conditions: its geometry, and its scene's code."""
    labels, codes, conditions, captions = objects
    prior = generator.object_prior
    # Objects that the image's edge cuts off would pass their straight sides on to whole ones, so where a label has
    # enough whole objects, those alone set its range of looks and shapes.
    whole = conditions[:, CUT_OFF].sum(1) == 0
    whole |= labels[whole].bincount(minlength=len(generator.posed))[labels] < PER_COMPONENT
    prior.fit(labels, conditions, codes, config.variety or 1, typical=whole, per_component=None)
    ends, seen = conditions.new_tensor([0.005, 0.995]), labels.unique()
    for label in seen.tolist():
        generator.geometry_range[label] = conditions[labels == label, :GEOMETRY].quantile(ends, dim=0)
        generator.geometry_range[label, :, SHAPE] = conditions[whole & (labels == label), SHAPE].quantile(ends, dim=0)
    for label, like in generator.spec.most_alike(range(len(generator.posed)), seen.tolist()).items():
        prior.copy(like, label)
        generator.geometry_range[label] = generator.geometry_range[like]
    if "object" in generator.hints:
        rest = codes - torch.cat(
            [prior.expected(*chunk) for chunk in zip(labels.split(4096), conditions.split(4096), strict=True)]
        )
        generator.hint("object").fit(captions, labels, rest, thorough)


class Edged(NamedTuple):
    """Real objects, and what it takes to draw others in their place."""

    real: Tensor
    behind: Tensor
    frames: Tensor
    owners: Tensor
    """For each frame, the image that it is in."""
    labels: Tensor
    conditions: Tensor
    noise: Tensor | None = None
    """For each image, the deviation of a grain that `behind` lacks, and that must not pass for the objects' edges."""


def fit_edges(generator: CompactGenerator, batches: Sequence[Edged]) -> None:
    """Find how much each label's objects must be steepened to match the real ones."""
    rows = []
    for number, (images, behind, frames, index, labels, conditions, noise) in enumerate(batches):
        sprites = generator.sampled(
            labels, conditions, np.arange(len(labels), dtype=np.uint64) + np.uint64(number << 32)
        ).premultiplied()
        if generator.background.cluttered and behind.shape[2:] == generator.background.grain.size:
            behind = generator.background.grain(behind, np.arange(len(behind), dtype=np.uint64))
        tried = steepened(sprites, torch.tensor(AMOUNTS)[:, None])
        pictures = [composite(behind, some, frames, index) for some in tried]
        if noise is not None:
            grain = torch.randn(images[:, :1].shape, generator=torch.Generator().manual_seed(number))
            pictures = [some.addcmul(noise[:, None, None, None], grain) for some in pictures]
        rows.append(torch.stack([steepness_in(some, frames, index) for some in (images, *pictures)], dim=1))
    labels, table = torch.cat([batch.labels for batch in batches]), torch.cat(rows)
    real, drawn = table[:, 0], table[:, 1:]
    generator.object.steepness.fill_(matching_amount(real, drawn))
    for label in labels.unique().tolist():
        if (own := labels == label).sum() >= _ENOUGH_EDGES:
            generator.object.steepness[label] = matching_amount(real[own], drawn[own])


def fit_posed(generator: CompactGenerator, config: CompactConfig, objects: Coded, thorough: bool) -> None:
    """An object's facts are its `pose_facts`. With `flip`, the mirror image of each pose is learned too."""
    codes = generator.figure.to_opponents(objects.codes)
    generator.figure_prior.fit(objects.groups, codes[:, :0], codes, config.variety or 1)
    if "figure" in generator.hints:
        generator.hint("figure").fit(objects.captions, objects.groups, codes, thorough)

    placed = objects.facts[:, 2:4].amin(1) < WHOLE
    placed |= objects.groups[placed].bincount(minlength=len(generator.poses.placing))[objects.groups] < ENOUGH_PLACED
    groups, _, facts, captions = objects.only(placed)
    boxes, points = facts[:, :4], facts[:, 4:].unflatten(1, (-1, 3))
    if config.flip and (mirrored := generator.spec.mirrored):
        other_boxes, other_points = map(torch.from_numpy, in_mirror(boxes.numpy(), points.numpy(), mirrored))
        groups, captions = groups.repeat(2), [*captions, *captions]
        boxes, points = torch.cat([boxes, other_boxes]), torch.cat([points, other_points])
    vectors = generator.poses.fit(groups, boxes, points)
    labels = [generator.spec.labels.index(label) for label in generator.spec.parts]
    for pair in generator.spec.most_alike(labels, [labels[group] for group in groups.unique().tolist()]).items():
        group, like = map(labels.index, pair)
        generator.figure_prior.copy(like, group)
        generator.poses.mixture.copy(like, group)
        generator.poses.placing[group] = generator.poses.placing[like]
    if "pose" in generator.hints:
        generator.hint("pose").fit(captions, groups, vectors, thorough=False)
