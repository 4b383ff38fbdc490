"""What the detector takes from the real training images. One rule serves small and large objects."""

import math
from collections.abc import Iterable
from typing import Self

import numpy as np
from PIL import Image
from pydantic import BaseModel

from whatwhere.data.bulk import in_threads
from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.images import load_image
from whatwhere.data.spec import DataSpec
from whatwhere.evaluation.boxes import Truth
from whatwhere.evaluation.detector.network import BACKBONE, COARSEST
from whatwhere.evaluation.detector.views import BORDER, Example, needs_two_looks, scaled
from whatwhere.scene import Scene

STEPS, BATCH = 1200, 8
"""A full training, which is the same on every machine."""
MOST_EXAMPLES = 4000
"""Of the real training images, which are held in memory."""
_SMALL = 12  # Pixels across that all but one object in twenty should have.
_FEW, _PLENTY = 300, 2000  # Objects.
_LEAST_SIDE, _MOST_SIDE = 112, 512
_MOST_CANVAS = 128


class Setup(BaseModel, frozen=True):
    labels: list[str]
    parts: list[str]
    mirrored: list[int]
    """As in `DataSpec`."""
    side: int
    """The longer side at which it looks at every image."""
    far: float
    """Below 1 where it takes a second look at this scale, for objects that are too large for a view."""
    canvas: tuple[int, int]
    """The width and height of a training view."""
    scarcity: float
    """1 for so few objects that they would be learned by heart, and 0 for plenty."""
    backbone: str = BACKBONE

    @classmethod
    def of(cls, training: Dataset, backbone: str = BACKBONE, parts: bool = True) -> Self:
        shapes = np.array([np.divide(sample.size, max(sample.size)) for sample in training])
        pairs = zip(training, shapes, strict=True)
        extents = np.array([shape * obj.box[2:] for sample, shape in pairs for obj in sample.scene.objects if obj.box])
        own = np.median([max(sample.size) for sample in training])
        side = max(
            min(_SMALL / np.quantile(extents.prod(1), 0.05) ** 0.5, own, _MOST_SIDE),
            min(_LEAST_SIDE, 2 * own),
        )
        large = side > 1.3 * _LEAST_SIDE and needs_two_looks(extents.max(1) * side)
        usual = np.median(shapes, axis=0) * side + 2 * BORDER
        width, height = np.minimum(np.ceil(usual / COARSEST) * COARSEST, _MOST_CANVAS)
        spec = DataSpec.of(training)
        spec, labels = spec.with_keypoints(training) if parts else spec, list(training.labels)
        return cls(
            labels=labels,
            parts=spec.keypoints,
            mirrored=spec.mirrored,
            side=round(side),
            far=_LEAST_SIDE / side if large else 1,
            canvas=(max(int(width), 2 * COARSEST), max(int(height), 2 * COARSEST)),
            scarcity=round(np.interp(-math.log(len(extents)), -np.log([_PLENTY, _FEW]), [0, 1]), 2),
            backbone=backbone,
        )

    def truth(self, scene: Scene) -> Truth:
        return Truth.of(scene, {label: number for number, label in enumerate(self.labels)}, self.parts)

    def example(self, image: Image.Image, scene: Scene) -> Example:
        return Example(scaled(image, self.side), self.truth(scene))

    def examples(self, samples: Iterable[Sample]) -> list[Example]:
        least = (self.side, self.side)
        return list(in_threads(lambda s: self.example(load_image(s.path, s.grey, least, s.crop), s.scene), samples))
