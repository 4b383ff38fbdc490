"""A scene that a model can draw, whatever it needs and whether or not it has a layout model."""

from whatwhere.models.model import Model
from whatwhere.scene import Scene, SceneObject

_TRIES = 8
_SIDE, _PLACES = 0.35, 4


def invents(model: Model) -> bool:
    """Whether `Model.invent` gives it scenes."""
    inputs = model.generator.inputs
    return model.header.layouts is not None and ("caption" in inputs or "text_vector" not in inputs)


def sample_scene(model: Model, count: int) -> Scene:
    """A completed scene of so many objects, if the model takes any, along a diagonal."""
    generator, labels = model.generator, model.labels or ["a picture"]
    corners = (0.05 + (0.9 - _SIDE) * (number % _PLACES) / (_PLACES - 1) for number in range(count))
    objects = [
        SceneObject(label=labels[number % len(labels)], box=(corner, corner, _SIDE, _SIDE))
        for number, corner in enumerate(corners if "objects" in generator.inputs else ())
    ]
    scene = Scene(seed=count, objects=objects)
    if "caption" in generator.inputs:
        scene.caption = " ".join(model.header.spec.vocabulary[:4]) or labels[0]
    elif "text_vector" in generator.inputs:
        scene.text_vector = [0.0] * generator.text_size
    return model.complete(scene)


def typical_scene(model: Model) -> Scene:
    """One like those of the training data, and never an empty one."""
    invented = (model.invent(seed) for seed in range(_TRIES * invents(model)))
    return next((scene for scene in invented if scene.objects), None) or sample_scene(model, 1)
