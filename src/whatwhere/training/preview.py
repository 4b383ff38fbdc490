"""Preview sheets: real images above what the model draws for their layouts."""

import warnings

from PIL import Image

from whatwhere.data.dataset import Dataset, Sample
from whatwhere.data.spec import DataSpec
from whatwhere.errors import UnreadText
from whatwhere.models.family import Input
from whatwhere.models.model import Model
from whatwhere.pictures import enlarge, sheet, with_boxes
from whatwhere.scene import Scene, SceneObject


def _object(obj: SceneObject, spec: DataSpec, inputs: frozenset[Input]) -> SceneObject:
    parts = spec.part_names(str(obj.label))
    keypoints = {name: point for name, point in (obj.keypoints or {}).items() if name in parts}
    caption = obj.captions[0] if obj.captions and "object captions" in inputs else None
    return SceneObject(label=obj.label, box=obj.box, keypoints=keypoints or None, caption=caption)


class Preview:
    """Three rows: real images with their boxes and keypoints, the drawn ones with theirs, and the drawn ones bare."""

    def __init__(self, data: Dataset, spec: DataSpec, inputs: frozenset[Input], columns: int = 6) -> None:
        self._zoom = max(192 // max(spec.size), 1)
        samples = [data[i * len(data) // columns] for i in range(columns)] if len(data) > columns else list(data)
        self._scenes = [self._scene(sample, seed, spec, inputs) for seed, sample in enumerate(samples)]
        self._real = [
            with_boxes(s.image.resize(spec.size, Image.Resampling.LANCZOS), s.scene, self._zoom) for s in samples
        ]

    @staticmethod
    def _scene(sample: Sample, seed: int, spec: DataSpec, inputs: frozenset[Input]) -> Scene:
        """What the model can honour of a sample's annotation."""
        scene = Scene(seed=seed)
        if "objects" in inputs:
            scene.objects = [_object(obj, spec, inputs) for obj in sample.scene.objects if obj.label in spec.labels]
        if "caption" in inputs and sample.scene.captions:
            scene.caption = sample.scene.captions[0]
        elif "text_vector" in inputs and sample.text_vectors is not None:
            scene.text_vector = sample.text_vectors[0].tolist()
        return scene

    @staticmethod
    def _completed(scene: Scene, model: Model) -> Scene:
        generator = model.generator
        scene = scene.model_copy(update={"objects": scene.objects[: generator.most_objects]})
        if generator.lacks_caption(scene):
            scene.caption = ""
        return model.complete(scene)

    def draw(self, model: Model) -> Image.Image:
        with warnings.catch_warnings(action="ignore", category=UnreadText):
            scenes = [self._completed(scene, model) for scene in self._scenes]
            drawn = list(model.draw_many(scenes))
        boxed = [with_boxes(image, scene, self._zoom) for image, scene in zip(drawn, scenes, strict=True)]
        return sheet([self._real, boxed, [enlarge(image, self._zoom) for image in drawn]])
