"""A tiny data set that a model can learn in seconds: red discs and blue squares on grey."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image, ImageDraw
from safetensors.torch import save_file

import whatwhere
from whatwhere import Scene

ARCHIVES = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has one core, and so have the processes that it starts.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def toy_picture(rng, size):
    image = Image.new("RGB", size, (128, 128, 128))
    objects = []
    for half in range(2):
        side = int(rng.integers(size[1] // 4, size[1] // 2))
        x, y = half * size[0] // 2 + int(rng.integers(size[0] // 2 - side)), int(rng.integers(size[1] - side))
        label = ("disc", "square")[rng.integers(2)]
        pen = ImageDraw.Draw(image)
        shape, colour = (pen.ellipse, "red") if label == "disc" else (pen.rectangle, "blue")
        shape((x, y, x + side - 1, y + side - 1), fill=colour)
        objects.append({"label": label, "box": [x / size[0], y / size[1], side / size[0], side / size[1]]})
    return image, Scene(objects=objects)


def with_captions(image, scene):
    left, right = (obj.label for obj in scene.objects)
    return image, scene.model_copy(update={"caption": [f"a {left} and a {right}", f"{right} to the right of {left}"]})


@pytest.fixture(scope="session")
def make_toys(tmp_path_factory):
    def make(count=5, size=(64, 48), seed=0, change=lambda image, scene: (image, scene)):
        rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("toys")
        whatwhere.write_coco((change(*toy_picture(rng, size)) for _ in range(count)), folder, ["disc", "square"])
        return folder

    return make


@pytest.fixture(scope="session")
def toys(make_toys):
    return make_toys()


@pytest.fixture(scope="session")
def captioned(make_toys):
    return make_toys(6, change=with_captions)


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """A timm folder with a tiny, untrained network."""
    timm, folder = pytest.importorskip("timm"), tmp_path_factory.mktemp("backbone")
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet", num_classes=0).state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text('{"architecture": "test_resnet", "num_classes": 0}')
    return str(folder)


@pytest.fixture(scope="session")
def toy_run(toys, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    whatwhere.train(toys, run, steps=200, batch_size=5, quiet=True)
    return run


@pytest.fixture(scope="session")
def toy_model(toy_run):
    return whatwhere.load(toy_run)


@pytest.fixture
def unpack(tmp_path):
    """Public data, which is not part of the project."""

    def unpack(name):
        if not (ARCHIVES / f"{name}.zip").is_file():
            pytest.skip(f"{name}.zip is not available")
        with zipfile.ZipFile(ARCHIVES / f"{name}.zip") as archive:
            archive.extractall(tmp_path / name)
        return tmp_path / name

    return unpack


@pytest.fixture(scope="session")
def detector_folder(tmp_path_factory):
    """A tiny DETR, which is sure of three dogs in every image."""
    transformers, folder = pytest.importorskip("transformers"), tmp_path_factory.mktemp("detector")
    backbone = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4] * 4, depths=[1] * 4, layer_type="basic")
    sizes = {"d_model": 8, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    config = transformers.DetrConfig(backbone_config=backbone, num_queries=3, id2label={0: "N/A", 1: "dog"}, **sizes)
    torch.manual_seed(0)
    network = transformers.DetrForObjectDetection(config)
    network.class_labels_classifier.bias.data[1] = 10
    network.save_pretrained(folder)
    transformers.DetrImageProcessor().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def dino(tmp_path_factory):
    """A folder with a tiny, untrained DINOv2."""
    transformers, folder = pytest.importorskip("transformers"), tmp_path_factory.mktemp("features")
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=70)
    transformers.Dinov2Model(config).save_pretrained(folder)
    return str(folder)
