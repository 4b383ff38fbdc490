"""A pass over training images before a model is saved, which gathers what `fitting` needs."""

import itertools
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from whatwhere.data.feeding.batches import Batch
from whatwhere.models.compact.boxed import Shown
from whatwhere.models.compact.edges import noise_in
from whatwhere.models.compact.fitting import Coded, Edged, fit_boxed, fit_edges, fit_posed, fit_scenes, pose_facts
from whatwhere.models.compact.generator import CompactGenerator
from whatwhere.models.compact.scenery import LEAST_BARE, Plain

if TYPE_CHECKING:
    from whatwhere.models.compact.recipe import CompactRecipe

_SCENES, _GRAINY = 500, 64  # The backgrounds' prior, and the grain, are fitted to about so many images.
_EDGED_OBJECTS, _EDGED_PIXELS = 600, 6_000_000  # The most that edges are fitted to. A preview takes a tenth.

_Rows = list[tuple[Tensor, ...]]


def _count(rows: _Rows | list[Coded]) -> int:
    return sum(len(row[0]) for row in rows)


def _joined(rows: _Rows) -> list[Tensor]:
    return [torch.cat(column).cpu() for column in zip(*rows, strict=True)]


class Survey:
    def __init__(self, recipe: CompactRecipe, thorough: bool) -> None:
        self._recipe, self._thorough = recipe, thorough
        self._scenes, self._boxed, self._posed = list[Coded](), list[Coded](), list[Coded]()
        self._grainy, self._edged = _Rows(), list[Edged]()

    def _add_backgrounds(self, batch: Batch, plain: Plain) -> None:
        recipe, bare, codes = self._recipe, plain.bare, plain.backdrop.codes
        miss = ((plain.images - batch.images).abs() * bare).mean((1, 2, 3))
        seen, counts = F.interpolate(bare, 32).flatten(1), batch.layout.index.bincount(minlength=len(codes))
        facts = torch.cat([counts[:, None], (miss / seen.mean(1).clamp(min=1e-3))[:, None], seen], dim=1)
        scenes = Coded(batch.sources.new_zeros(len(codes)), codes, facts, batch.captions)
        self._scenes.append(scenes if recipe.boxed else scenes.only(seen.mean(1) >= LEAST_BARE))
        if recipe.generator.background.cluttered and _count(self._grainy) < _GRAINY:
            shown = bare.mean((1, 2, 3)) >= LEAST_BARE
            smooth = recipe.scenes.smooth(recipe.generator, recipe.tone, plain)
            self._grainy.append((plain.real[shown], smooth[shown], bare[shown]))

    def _wants_edges(self) -> bool:
        objects, pixels = sum(len(e.labels) for e in self._edged), sum(e.real[:, 0].numel() for e in self._edged)
        return max(objects / _EDGED_OBJECTS, pixels / _EDGED_PIXELS) < (1 if self._thorough else 0.1)

    def add(self, batch: Batch) -> None:
        recipe, live, tone, plain = self._recipe, self._recipe.generator, self._recipe.tone, None
        if _count(self._scenes) < _SCENES:
            plain = recipe.scenes.plain(live, tone, batch.images, recipe.scenes.bare(batch))
            self._add_backgrounds(batch, plain)
        owners = zip(batch.object_captions, batch.layout.index.tolist(), strict=True)
        captions = [own or batch.captions[image] for own, image in owners]
        (boxed, box_texts), (posed, pose_texts) = (
            (
                Shown(batch.images, batch.layout, batch.closeups).take(kind),
                list(itertools.compress(captions, kind.tolist())),
            )
            for kind in recipe.kinds(batch.layout)
        )
        if recipe.boxed and len((layout := boxed.layout).labels):
            crops, geometry, codes = recipe.boxed.encode(live, tone, boxed)
            scenes = (
                plain.backdrop.codes if plain else recipe.scenes.encode(tone, batch.images, recipe.scenes.bare(batch))
            )
            conditions = torch.cat([geometry, scenes[layout.index]], dim=1)
            self._boxed.append(Coded(layout.labels, codes, conditions, box_texts))
            if plain and live.object.steepens and self._wants_edges():
                view = batch.images, plain.backdrop.images, live.frames(layout), layout.index
                noise = None
                if boxed.closeups:  # Then each is judged at the size of its frame, and not on the canvas.
                    whole = crops.new_tensor([[0, 0, 1, 1]]).expand(len(crops), -1)
                    view = crops, live.crops(view[1], layout), whole, torch.arange(len(crops))
                    noise = noise_in(crops).cpu()
                self._edged.append(Edged._make([*(part.cpu() for part in (*view, layout.labels, conditions)), noise]))
        if recipe.posed and len((layout := posed.layout).labels):
            *_, colours, free = recipe.posed.encode(live, tone, batch.images, layout)
            codes = torch.cat([colours, free], dim=1)
            self._posed.append(Coded(live.posed[layout.labels], codes, pose_facts(layout), pose_texts))

    def fit(self, generator: CompactGenerator) -> None:
        config, thorough = self._recipe.config, self._thorough
        generator.cpu()
        if len((backgrounds := Coded.joined(self._scenes)).codes):
            fit_scenes(generator, backgrounds, thorough)
        if _count(self._grainy):
            generator.background.grain.fit(*_joined(self._grainy))
        if self._boxed:
            fit_boxed(generator, config, Coded.joined(self._boxed), thorough)
        if self._edged:
            fit_edges(generator, self._edged)
        if self._posed:
            fit_posed(generator, config, Coded.joined(self._posed), thorough)
