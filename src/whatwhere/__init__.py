"""Say what goes where, and get that image."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from whatwhere.animation import animate as animate
    from whatwhere.checking import check as check
    from whatwhere.data.dataset import Dataset as Dataset
    from whatwhere.data.dataset import Sample as Sample
    from whatwhere.data.reading.api import read_dataset as read_dataset
    from whatwhere.data.reading.pickles import read_embeddings as read_embeddings
    from whatwhere.data.synthetic.multi_mnist import make_multi_mnist as make_multi_mnist
    from whatwhere.data.synthetic.shapes import make_shapes as make_shapes
    from whatwhere.data.writers.coco import write_coco as write_coco
    from whatwhere.data.writers.voc import write_voc as write_voc
    from whatwhere.data.writers.yolo import write_yolo as write_yolo
    from whatwhere.errors import UnreadText as UnreadText
    from whatwhere.errors import WhatwhereError as WhatwhereError
    from whatwhere.evaluation.api import evaluate as evaluate
    from whatwhere.experiments.api import reproduce as reproduce
    from whatwhere.exporting import export as export
    from whatwhere.exporting import onnx_inputs as onnx_inputs
    from whatwhere.models.describe import info as info
    from whatwhere.models.importing import import_checkpoint as import_checkpoint
    from whatwhere.models.model import Model as Model
    from whatwhere.models.model import load as load
    from whatwhere.pictures import save_png as save_png
    from whatwhere.scene import Scene as Scene
    from whatwhere.scene import SceneObject as SceneObject
    from whatwhere.showcase import demo as demo
    from whatwhere.studio.server import serve as serve
    from whatwhere.synthesis.api import synth as synth
    from whatwhere.training.api import train as train

__version__ = "0.1.0"

# Names are imported on first use, so that `--help` and reading data never wait for PyTorch.
_HOMES = {
    "Dataset": "data.dataset",
    "Model": "models.model",
    "Sample": "data.dataset",
    "Scene": "scene",
    "SceneObject": "scene",
    "UnreadText": "errors",
    "WhatwhereError": "errors",
    "animate": "animation",
    "check": "checking",
    "demo": "showcase",
    "evaluate": "evaluation.api",
    "export": "exporting",
    "import_checkpoint": "models.importing",
    "info": "models.describe",
    "load": "models.model",
    "make_multi_mnist": "data.synthetic.multi_mnist",
    "make_shapes": "data.synthetic.shapes",
    "onnx_inputs": "exporting",
    "read_dataset": "data.reading.api",
    "read_embeddings": "data.reading.pickles",
    "reproduce": "experiments.api",
    "save_png": "pictures",
    "serve": "studio.server",
    "synth": "synthesis.api",
    "train": "training.api",
    "write_coco": "data.writers.coco",
    "write_voc": "data.writers.voc",
    "write_yolo": "data.writers.yolo",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'whatwhere' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"whatwhere.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
