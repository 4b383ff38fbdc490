"""What users stored opens whole in every later release. Never change the files in `tests/stored/`.

For a new format, `python -m tests.test_stored` adds a folder beside the old ones.
"""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import whatwhere
from tests.conftest import toy_picture, with_captions
from whatwhere.models.header import read_model
from whatwhere.models.storage import FORMAT

STORED = Path(__file__).parent / "stored"
PARTS = {"top": (0.5, 0.1), "left side": (0.1, 0.5), "right side": (0.9, 0.5)}
SMALL = {"width": 0.25, "object_code": 4, "scene_code": 2, "frame": 32, "components": 2}
NARROW = {"width": 1 / 64, "text_width": 1 / 32}
RUN = {"steps": 100, "settings": SMALL | {"slip": True, "stance": True, "captions": False}}
MODELS = {
    "compact": {"steps": 100, "settings": SMALL | {"clutter": True, "things": True, "local": True, "frame": 48}},
    "op-stackgan-1": {"steps": 20, "settings": NARROW},
    "gawwn-keypoints": {"steps": 20, "settings": NARROW | {"completion_width": 1 / 32}},
}

DISC = {"label": "disc", "box": [0.1, 0.2, 0.3, 0.4]}
SCENES = {
    "run": [{"objects": [DISC, {"label": "square", "box": [0.3, 0.3, 0.3, 0.4]}]}, {"objects": [{"label": "disc"}]}],
    "compact": [
        {"caption": "a disc and a square"},
        {"objects": [{"label": "disc", "keypoints": {"top": [0.3, 0.2]}}, {"label": "square", "seed": 5}]},
    ],
    "op-stackgan-1": [{"caption": "a disc", "objects": [DISC]}],
    "gawwn-keypoints": [{"caption": "a disc", "objects": [{"keypoints": {"top": [0.3, 0.2]}}]}],
}

each_format = pytest.mark.parametrize("folder", sorted(STORED.glob("format-*")), ids=lambda path: path.name)


def model_in(folder, name):
    return whatwhere.load(folder / (name if name == "run" else f"{name}.safetensors"))


def numbers_rounded(text):
    return json.loads(text, parse_float=lambda number: pytest.approx(float(number), abs=2e-4))


def test_the_current_format_has_its_files():
    assert (STORED / f"format-{FORMAT}").is_dir()


@each_format
@pytest.mark.parametrize("name", SCENES)
@pytest.mark.filterwarnings("ignore::whatwhere.UnreadText")
def test_a_stored_model_completes_and_draws_as_it_did(folder, name):
    model = model_in(folder, name)
    for number, scene in enumerate(SCENES[name]):
        with Image.open(folder / f"{name}-{number}.png") as then:
            assert np.asarray(then).std((0, 1)).max() > 3, "a blank picture would prove nothing"
            assert json.loads(model.complete(scene | {"seed": 1}).to_json()) == numbers_rounded(then.text["scene"])
            now = model.draw(json.loads(then.text["scene"]))
            np.testing.assert_allclose(np.asarray(now, int), np.asarray(then, int), rtol=0, atol=1)


@each_format
def test_a_stored_run_continues_from_its_checkpoint(folder, tmp_path):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    before, log = read_model(run)[1], (run / "log.jsonl").read_text()
    model = whatwhere.train(folder / "data", run, quiet=True, **RUN | {"steps": RUN["steps"] + 2})
    assert model.header.provenance.steps == RUN["steps"] + 2
    assert (run / "log.jsonl").read_text().startswith(log)
    weight = "object.spread.weight"
    assert 0 < (read_model(run)[1][weight] - before[weight]).norm() < 0.02 * before[weight].norm()


def with_poses(sample):
    def posed(obj):
        x, y, width, height = obj.box
        points = {name: (x + across * width, y + down * height) for name, (across, down) in PARTS.items()}
        return obj.model_copy(update={"keypoints": points}) if obj.label == "disc" else obj

    return replace(sample, scene=sample.scene.model_copy(update={"objects": list(map(posed, sample.scene.objects))}))


def store(folder):
    folder.mkdir(parents=True)
    rng, options = np.random.default_rng(0), {"precision": "fp32", "quiet": True}
    pictures = (with_captions(*toy_picture(rng, (64, 48))) for _ in range(6))
    whatwhere.write_coco(pictures, folder / "data", ["disc", "square"])
    whatwhere.train(folder / "data", folder / "run", **RUN, **options)
    for name in ("cache", "previews"):
        shutil.rmtree(folder / "run" / name)
    data = list(map(with_poses, whatwhere.read_dataset(folder / "data")))
    for preset, own in MODELS.items():
        with tempfile.TemporaryDirectory() as run:
            model = whatwhere.train(data, run, preset=preset, batch_size=4, **own, **options)
        model.save(folder / f"{preset}.safetensors")
    for name, scenes in SCENES.items():
        for number, scene in enumerate(scenes):
            whatwhere.save_png(model_in(folder, name).draw(scene | {"seed": 1}), folder / f"{name}-{number}.png")


if __name__ == "__main__":
    store(STORED / f"format-{FORMAT}")
