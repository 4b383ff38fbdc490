import copy
import json

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F

from tests.downloads import download_or_skip
from whatwhere.errors import WhatwhereError
from whatwhere.pretrained.folding import folded
from whatwhere.pretrained.vision import DAMSM_BACKBONE, EMBEDDING_BACKBONE, Vision, vision_channels

timm = pytest.importorskip("timm")


def save(folder, architecture, **arguments):
    """Random weights, with batch norms that do something."""
    torch.manual_seed(0)
    network = timm.create_model(architecture, **arguments).eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.weight.uniform_(0.5, 1.5), module.running_var.uniform_(0.5, 1.5), module.running_mean.normal_(0, 0.1)
    save_file(network.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": architecture, "model_args": arguments}))
    return network


def pictures(*shape):
    return (torch.rand(shape, generator=torch.Generator().manual_seed(0)) * 2 - 1).requires_grad_()


def normalised(images, network):
    mean, std = (torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    return ((images + 1) / 2 - mean) / std


def assert_near(ours, expected, tolerance=1e-4):
    assert ours.shape == expected.shape and torch.dist(ours.float().cpu(), expected) < tolerance * expected.norm()


def assert_same(seen, regions, whole, images):
    assert_near(seen.regions, regions)
    assert_near(seen.whole, whole)
    gradients = [torch.autograd.grad(a.square().mean() + b.mean(), images)[0] for a, b in (seen, (regions, whole))]
    assert_near(*gradients, tolerance=0.02)  # Rounding tips a few ReLUs and maxima the other way.


@pytest.mark.parametrize("architecture", ["test_resnet", "test_efficientnet", "test_convnext"])
def test_a_local_folder_equals_timm(tmp_path, architecture):
    network, images = save(tmp_path, architecture), pictures(2, 1, 20, 30)
    with torch.inference_mode():  # What is loaded here must still be able to pass gradients later.
        Vision(str(tmp_path), 64)(images)
    last, maps = network.forward_intermediates(normalised(F.interpolate(images, 64, mode="bilinear"), network))
    seen = Vision(str(tmp_path), 64).train()(images)
    assert_same(seen, next(each for each in maps if each.shape[2] == 4), last.mean((2, 3)), images)
    assert vision_channels(str(tmp_path)) == (seen.regions.shape[1], seen.whole.shape[1])


def downloaded(name, size):
    download_or_skip(f"timm/{name}")
    return Vision(name, size), timm.create_model(name, pretrained=True).eval().requires_grad_(False)


def test_inception_equals_timm():
    (vision, network), images = downloaded(DAMSM_BACKBONE, 139), pictures(1, 3, 139, 139)
    regions = network.forward_preaux(images)
    assert_same(vision(images), regions, network.forward_postaux(regions).mean((2, 3)), images)


def test_the_default_embedding_is_the_classifiers_input():
    (vision, network), images = downloaded(EMBEDDING_BACKBONE, 96), pictures(2, 3, 96, 96)
    expected = network.forward_head(network.forward_features(normalised(images, network)), pre_logits=True)
    assert_near(F.normalize(vision.embedding(images)), F.normalize(expected))


def test_channels_need_no_hub(monkeypatch):
    monkeypatch.setattr("whatwhere.pretrained.hub.find", None)
    assert vision_channels(DAMSM_BACKBONE) == (768, 2048)


@pytest.mark.parametrize("bf16", [False, True])
def test_it_holds_no_weights_and_runs_on_any_device(tmp_path, device, bf16):
    save(tmp_path, "test_resnet")
    vision, images, state = Vision(str(tmp_path), 64), pictures(2, 3, 90, 70), torch.get_rng_state()
    with torch.autocast(device, torch.bfloat16, enabled=bf16):
        embedding = copy.deepcopy(vision).to(device).embedding(images.to(device))
    assert (embedding.shape, embedding.dtype, embedding.device.type) == ((2, 1024), torch.float32, device)
    assert_near(embedding[:1], vision.embedding(images[:1]), tolerance=0.03)
    assert torch.autograd.grad(embedding.sum(), images)[0].abs().sum() > 0
    assert torch.equal(state, torch.get_rng_state()) and not vision.state_dict() and not list(vision.parameters())


class Forked(nn.Module):
    def __init__(self, shared):
        super().__init__()
        self.conv, self.norm, self.shared = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4, eps=1), shared

    def forward(self, images):
        features = self.conv(images)
        return (self.norm(features) + self.shared * features,)


@pytest.mark.parametrize("shared", [0, 1])
def test_a_batch_norm_stays_if_its_input_has_another_reader(shared):
    assert isinstance(folded(Forked(shared).eval(), pictures(1, 3, 4, 4)).norm, nn.BatchNorm2d) == bool(shared)


def test_bad_names_folders_and_sizes_give_one_message(tmp_path):
    images = pictures(1, 3, 8, 8)
    with pytest.raises(WhatwhereError, match=r"'resnet19'.*Check the name"):
        vision_channels("resnet19")
    save(tmp_path, "test_vit", dynamic_img_size=False)
    with pytest.raises(WhatwhereError, match=r"cannot take images of 64 px\. Use 160"):
        Vision(str(tmp_path), 64)(images)
    assert Vision(str(tmp_path), 160)(images).regions.shape[2:] == (10, 10)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(WhatwhereError, match=r"found no model\.safetensors"):
        Vision(str(tmp_path), 64)(images)
