"""A model's generator as an ONNX graph, which draws one completed scene with any number of objects."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from whatwhere.data.feeding.batches import Layout
from whatwhere.errors import UnreadText, WhatwhereError
from whatwhere.extras import require
from whatwhere.files import atomic_file
from whatwhere.models.family import Generator, Request
from whatwhere.models.model import Model, SceneLike, load
from whatwhere.models.samples import sample_scene
from whatwhere.scene import Scene

TOLERANCE = 1e-3
"""How far a pixel, which runs from -1 to 1, may lie from PyTorch's."""
_OPSET = 20
_PER_OBJECT = ("labels", "boxes", "keypoints", "object_seeds", "object_text")
_PER_WORD = ("word_vectors", "word_mask")
_TRACED, _CHECKED = 3, (0, 1, 4)  # Numbers of objects.


@torch.no_grad()
def _inputs(model: Model, scene: Scene) -> dict[str, Tensor]:
    request, honoured = model.request([scene]), model.generator.inputs
    inputs = {"seed": torch.from_numpy(np.asarray(request.scene_seeds).view(np.int64))}
    if "objects" in honoured:
        inputs |= {"labels": request.layout.labels, "boxes": request.layout.boxes}
    if model.keypoints:
        inputs["keypoints"] = request.layout.points
    if "object seeds" in honoured:
        inputs["object_seeds"] = torch.from_numpy(np.asarray(request.object_seeds).view(np.int64))
    if honoured & {"caption", "text_vector"}:
        inputs |= model.generator.encoded(request)
    return {name: tensor.cpu().contiguous() for name, tensor in inputs.items()}


def onnx_inputs(model: Model, scene: SceneLike) -> dict[str, NDArray[Any]]:
    """What the exported graph takes for the picture that `model.draw(scene)` gives."""
    return {name: tensor.numpy() for name, tensor in _inputs(model, model.complete(scene)).items()}


class _Graph(nn.Module):
    def __init__(self, generator: Generator, names: list[str]) -> None:
        super().__init__()
        self.generator, self.names = generator, names

    def forward(self, tensors: list[Tensor]) -> Tensor:
        given = dict(zip(self.names, tensors, strict=True))
        seed = given.pop("seed")
        labels, boxes = given.pop("labels", seed[:0]), given.pop("boxes", torch.zeros(0, 4))
        points = given.pop("keypoints", boxes.new_zeros(boxes.shape[0], 0, 3))
        layout, seeds = Layout(1, torch.zeros_like(labels), labels, boxes, points), given.pop("object_seeds", labels)
        return self.generator.draw(Request([Scene()], layout, seed, seeds, text=given or None))[0]


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on its own inner workings, and a sample scene's caption may hold unknown words."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            for category in (UnreadText, FutureWarning, DeprecationWarning, UserWarning):
                warnings.simplefilter("ignore", category)
            yield
    finally:
        logging.disable(disabled)


def _traced(model: Model) -> Any:
    inputs = _inputs(model, sample_scene(model, _TRACED))
    for name in inputs.keys() & _PER_WORD:  # A length of 1 would be taken for a fixed one.
        inputs[name] = torch.cat([inputs[name]] * 2, dim=1)
    objects, words = {0: torch.export.Dim("objects")}, {1: torch.export.Dim("words")}
    shapes = [objects if name in _PER_OBJECT else words if name in _PER_WORD else {} for name in inputs]
    with torch.no_grad():
        program = torch.onnx.export(
            _Graph(model.generator, list(inputs)).eval(),
            (list(inputs.values()),),
            input_names=list(inputs),
            output_names=["image"],
            dynamic_shapes=(shapes,),
            opset_version=_OPSET,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    return program.model


def _tidy(script: Any, graph: Any) -> None:
    """What `optimize_ir` does, without its rewrite rules: they are slow, and make the graph no faster."""
    passes = script.ir.passes.common
    script.optimizer.inline(graph)
    # A pooling with `ceil_mode` would be folded to a wrong constant.
    script.optimizer.fold_constants(
        graph, onnx_shape_inference=True, should_fold=lambda node: False if node.op_type == "AveragePool" else None
    )
    script.ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.NameFixPass(),
        passes.ClearMetadataAndDocStringPass(),  # The exporter notes where each node came from, with local paths.
    )(graph)


def _difference(model: Model, session: Any) -> float:
    gaps = []
    for count in _CHECKED:
        scene = sample_scene(model, count)
        with torch.inference_mode():
            ours = model.generator.draw(model.request([scene]))[0].numpy()
        gaps.append(np.abs(session.run(None, onnx_inputs(model, scene))[0] - ours).max())
    return float(np.max(gaps))


def export(model: str | Path | Model, out: str | Path) -> float:
    """Write the generator to the ONNX file `out`, if it draws some sample scenes as PyTorch does.

    Returns the largest difference in those, for pixels from -1 to 1.
    """
    out = Path(out).expanduser()
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise WhatwhereError(f"The export is an ONNX file, so {out} will not do. Give a file name that ends in .onnx.")
    runtime, script = require("onnxruntime", "onnx"), require("onnxscript", "onnx")
    model = Model(copy.deepcopy(model.generator), model.header).to("cpu") if isinstance(model, Model) else load(model)
    with _quietly():
        graph, facts = _traced(model), model.header.provenance
        _tidy(script, graph)
        graph.metadata_props.update(
            labels=json.dumps(model.labels),
            keypoints=json.dumps(model.keypoints),
            credit=facts.in_full("credit"),
            terms=facts.in_full("terms"),
        )
        data = script.ir.to_proto(graph).SerializeToString()
        difference = _difference(model, runtime.InferenceSession(data, providers=["CPUExecutionProvider"]))
    if not difference <= TOLERANCE:
        raise WhatwhereError(
            f"In onnxruntime this model's pixels differ from PyTorch's by {difference:.2g}, and the limit is "
            f"{TOLERANCE:g}, so nothing was written. Upgrade torch, onnxscript and onnxruntime."
        )
    with atomic_file(out) as file:
        file.write(data)
    return difference
