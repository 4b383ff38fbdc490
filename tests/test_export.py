"""Exported generators, run in onnxruntime beside PyTorch."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import whatwhere
from whatwhere import Model, Scene, WhatwhereError, exporting
from whatwhere.data.spec import DataSpec
from whatwhere.models.header import Header, Provenance
from whatwhere.models.presets import configure
from whatwhere.models.samples import sample_scene

onnxruntime = pytest.importorskip("onnxruntime")
onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxscript")
pytestmark = pytest.mark.filterwarnings("ignore::whatwhere.UnreadText")

SPEC = {"labels": ["disc", "square"], "channels": 3, "vocabulary": ["a", "disc"]}
POSED = {"keypoints": ["head", "tail"], "parts": {"disc": [0, 1]}}
TEXT = {"text_encoder": "characters", "text_width": 1 / 16}
PHOTOS = dict.fromkeys(("clutter", "local", "slip", "stance", "things"), True)
UNTRAINED = {
    "compact": ({"width": 0.25, "frame": 48, **PHOTOS}, {"size": (72, 51), **POSED}),
    "op-mnist": ({"width": 1 / 24}, {"size": (64, 64)}),
    "op-stackgan-2": ({"width": 1 / 24, **TEXT}, {"size": (256, 256)}),
    "op-attngan": ({"width": 1 / 24}, {"size": (256, 256)}),
    "gawwn-box": ({"width": 1 / 64, **TEXT}, {"size": (128, 128), "labels": ["disc"]}),
    "gawwn-keypoints": (
        {"width": 1 / 64, "completion_width": 1 / 16, **TEXT},
        {"size": (128, 128), "labels": ["disc"], **POSED},
    ),
}


def untrained(preset):
    """With weights under which every input shows in the picture, which a few steps of training would not give."""
    settings, fields = UNTRAINED[preset]
    config, spec = configure(preset, settings), DataSpec(**SPEC | fields)
    torch.manual_seed(0)
    generator = config.generator(spec)
    for name, tensor in generator.state_dict().items():
        if tensor.is_floating_point() and not tensor.any():
            reach = tensor.shape[-1] * 9 if name.endswith("weight") and tensor.ndim == 4 else tensor.shape[-1:].numel()
            tensor.copy_(torch.rand_like(tensor) if not tensor.ndim else torch.randn_like(tensor) * 1.2 / reach**0.5)
    provenance = Provenance(data="none", images=0, objects=0, image_hashes=[])
    return Model(generator, Header(preset=preset, config={}, spec=spec, parameters={}, provenance=provenance))


def both(model, session, scene):
    with torch.inference_mode():
        ours = model.generator.draw(model.request([model.complete(scene)]))[0].numpy()
    return ours, session.run(None, whatwhere.onnx_inputs(model, scene))[0]


@pytest.mark.parametrize("preset", UNTRAINED)
def test_each_family_draws_the_same_with_any_number_of_objects(preset, tmp_path):
    model, rng = untrained(preset), np.random.default_rng(0)
    assert whatwhere.export(model, tmp_path / "g.onnx") < 1e-3
    # With these, several threads would give a wrong picture now and then.
    scatters = [node for node in onnx.load(tmp_path / "g.onnx").graph.node if node.op_type.startswith("Scatter")]
    assert not [part for node in scatters for part in node.attribute if part.name == "reduction" and part.s != b"none"]
    session, pictures = onnxruntime.InferenceSession(tmp_path / "g.onnx"), []
    for count in (0, 1, 2, 7):
        scene = sample_scene(model, count)
        scene.seed, scene.caption = 2**64 - 1, scene.caption and " ".join(["a", "disc", "a"][: count + 1])
        for obj in scene.objects:
            obj.box = (*rng.uniform(0, 0.5, 2), *rng.uniform(0.02, 0.5, 2))
        ours, theirs = both(model, session, scene)
        np.testing.assert_allclose(theirs, ours, rtol=0, atol=1e-3)
        pictures.append(ours)
    assert np.abs(np.diff(pictures, axis=0)).max((1, 2, 3)).min() > 0.01


def test_the_example_in_the_manual_draws_without_torch(tmp_path):
    whatwhere.export("digits", path := tmp_path / "digits.onnx")
    example = re.search(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/onnx.md").read_text("utf-8"), re.S)[
        1
    ]
    assert len([line for line in example.splitlines() if line]) <= 10
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.modules['torch'] = None\n{example}"], cwd=tmp_path, check=True
    )
    objects = [
        {"label": "3", "box": [0.1, 0.15, 0.25, 0.31], "seed": 1},
        {"label": "8", "box": [0.55, 0.5, 0.25, 0.31], "seed": 2},
    ]
    wanted = whatwhere.load("digits").draw(Scene(seed=7, objects=objects))
    assert np.abs(np.asarray(Image.open(tmp_path / "two.png"), int) - wanted).max() <= 1
    facts = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    assert (json.loads(facts["labels"]), facts["terms"][:8]) == (list("0123456789"), "CC BY-SA")
    assert str(Path(whatwhere.__file__).parent).encode() not in path.read_bytes()


def test_nothing_is_written_under_a_wrong_name_or_if_the_graph_disagrees(toy_run, tmp_path, monkeypatch):
    with pytest.raises(WhatwhereError, match=r"ends in \.onnx"):
        whatwhere.export(toy_run, toy_run / "model.safetensors")
    monkeypatch.setattr(exporting, "TOLERANCE", -1)
    with pytest.raises(WhatwhereError, match="differ from PyTorch's"):
        whatwhere.export(toy_run, tmp_path / "g.onnx")
    assert not list(tmp_path.iterdir())
