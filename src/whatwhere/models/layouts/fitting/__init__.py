"""Fitting the layout model to a training split."""

import statistics

import numpy as np

from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.feeding.batches import Feed
from whatwhere.data.spec import ENOUGH_PLACED, WHOLE, DataSpec
from whatwhere.models.layouts.boxes import Proposals
from whatwhere.models.layouts.fitting.examples import Cameras, examples_of
from whatwhere.models.layouts.fitting.geometry import fit_clusters, fit_scale, fit_spots
from whatwhere.models.layouts.fitting.language import fit_language
from whatwhere.models.layouts.fitting.overlaps import fit_overlaps
from whatwhere.models.layouts.fitting.themes import fit_themes
from whatwhere.models.layouts.tables import Language, LayoutTables


def _without_crops(data: Dataset) -> Dataset:
    def is_crop(sample: Sample) -> bool:
        return len(objects := sample.scene.objects) == 1 and min((objects[0].box or (0,) * 4)[2:]) >= WHOLE

    placed = Dataset(sample for sample in data if not is_crop(sample)).labels
    return Dataset(s for s in data if not is_crop(s) or placed.get(str(s.scene.objects[0].label), 0) < ENOUGH_PLACED)


def fit_layouts(
    data: Dataset, spec: DataSpec, feed: Feed, captions: bool = False, cameras: Cameras | None = None
) -> LayoutTables:
    """Learn the layouts of `data` as `feed` shows them to the networks, and with `captions` their language too."""
    rng = np.random.default_rng(0)
    examples = examples_of(_without_crops(data), spec, feed, rng, cameras)
    themes, kinds = fit_themes(examples, rng)
    scale, growth = fit_scale(examples, rng)
    for label, clusters in fit_clusters(examples, growth, rng).items():
        kinds[label].clusters = clusters
    proposals = Proposals(kinds)
    spots = fit_spots(examples, proposals, growth, rng)
    shapes = [sample.size for sample in data] if feed.squash else [feed.size]
    return LayoutTables(
        aspect=statistics.median_low(width / height for width, height in shapes),
        kinds=kinds,
        themes=themes,
        scale=scale,
        spots=spots,
        overlaps=fit_overlaps(examples, proposals, growth, spots, rng),
        language=fit_language(examples.samples, spec) if captions else Language(),
    )
