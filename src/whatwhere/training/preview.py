"""Preview sheets: real images above what the model draws for their layouts."""

from PIL import Image

from whatwhere.data.dataset import Dataset
from whatwhere.data.spec import DataSpec
from whatwhere.errors import unread_ignored
from whatwhere.models.family import Generator
from whatwhere.models.model import Model
from whatwhere.models.pairing import scene_for
from whatwhere.pictures import enlarge, sheet, with_boxes

_COLUMNS = 6


class Preview:
    """Three rows: real images with their boxes and keypoints, the drawn ones with theirs, and the drawn ones bare."""

    def __init__(self, data: Dataset, spec: DataSpec, generator: Generator) -> None:
        self._zoom = max(192 // max(spec.size), 1)
        samples = [data[i * len(data) // _COLUMNS] for i in range(_COLUMNS)] if len(data) > _COLUMNS else list(data)
        self._scenes = [scene_for(sample, seed, spec, generator) for seed, sample in enumerate(samples)]
        self._real = [with_boxes(s.resized(spec.size), s.scene, self._zoom) for s in samples]

    def draw(self, model: Model) -> Image.Image:
        with unread_ignored():
            scenes = [model.complete(scene) for scene in self._scenes]
            drawn = list(model.draw_many(scenes))
        boxed = [with_boxes(image, scene, self._zoom) for image, scene in zip(drawn, scenes, strict=True)]
        return sheet([self._real, boxed, [enlarge(image, self._zoom) for image in drawn]])
