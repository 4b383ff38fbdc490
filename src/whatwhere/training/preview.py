"""Preview sheets: real images above what the model draws for their layouts."""

import warnings

from PIL import Image

from whatwhere.data.dataset import Dataset
from whatwhere.data.spec import DataSpec
from whatwhere.errors import UnreadText
from whatwhere.models.family import Generator
from whatwhere.models.model import Model
from whatwhere.models.pairing import scene_for
from whatwhere.pictures import enlarge, sheet, with_boxes


class Preview:
    """Three rows: real images with their boxes and keypoints, the drawn ones with theirs, and the drawn ones bare."""

    def __init__(self, data: Dataset, spec: DataSpec, generator: Generator, columns: int = 6) -> None:
        self._zoom = max(192 // max(spec.size), 1)
        samples = [data[i * len(data) // columns] for i in range(columns)] if len(data) > columns else list(data)
        self._scenes = [scene_for(sample, seed, spec, generator) for seed, sample in enumerate(samples)]
        self._real = [
            with_boxes(s.image.resize(spec.size, Image.Resampling.LANCZOS), s.scene, self._zoom) for s in samples
        ]

    def draw(self, model: Model) -> Image.Image:
        with warnings.catch_warnings(action="ignore", category=UnreadText):
            scenes = [model.complete(scene) for scene in self._scenes]
            drawn = list(model.draw_many(scenes))
        boxed = [with_boxes(image, scene, self._zoom) for image, scene in zip(drawn, scenes, strict=True)]
        return sheet([self._real, boxed, [enlarge(image, self._zoom) for image in drawn]])
