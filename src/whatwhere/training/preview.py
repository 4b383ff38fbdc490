"""Preview sheets: real images above what the model draws for their layouts."""

from PIL import Image

from whatwhere.data.dataset import Dataset
from whatwhere.models.model import Model
from whatwhere.pictures import enlarge, sheet, with_boxes
from whatwhere.scene import Scene


class Preview:
    """Three rows: real images with their boxes, the drawn ones with the boxes, and the drawn ones bare."""

    def __init__(self, data: Dataset, labels: list[str], size: tuple[int, int], columns: int = 6) -> None:
        self._zoom = max(192 // max(size), 1)
        samples = [data[i * len(data) // columns] for i in range(columns)] if len(data) > columns else list(data)
        self._scenes = [
            Scene(
                seed=seed,
                objects=[o.model_copy(update={"caption": None}) for o in s.scene.objects if o.label in labels],
            )
            for seed, s in enumerate(samples)
        ]
        self._real = [with_boxes(s.image.resize(size, Image.Resampling.LANCZOS), s.scene, self._zoom) for s in samples]

    def draw(self, model: Model) -> Image.Image:
        drawn = list(model.draw_many(self._scenes))
        boxed = [with_boxes(image, scene, self._zoom) for image, scene in zip(drawn, self._scenes, strict=True)]
        return sheet([self._real, boxed, [enlarge(image, self._zoom) for image in drawn]])
