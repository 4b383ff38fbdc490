import json
import shutil

import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional as F

from tests.downloads import download_or_skip
from whatwhere.errors import WhatwhereError
from whatwhere.text.sentence import SentenceEncoder, sentence_size

transformers = pytest.importorskip("transformers")


@pytest.fixture
def folder(tiny_bert, tmp_path):
    return shutil.copytree(tiny_bert, tmp_path / "model")


def add_modules(folder, **configs):
    modules = [{"type": "sentence_transformers.models.Transformer", "path": ""}]
    for kind, config in configs.items():
        modules.append({"type": f"sentence_transformers.models.{kind}", "path": kind})
        (folder / kind).mkdir()
        (folder / kind / "config.json").write_text(json.dumps(config))
    (folder / "modules.json").write_text(json.dumps(modules))


def states(folder):
    """Of "a bird"."""
    return transformers.AutoModel.from_pretrained(folder)(torch.tensor([[2, 5, 7, 3]])).last_hidden_state[0]


def encode(folder):
    return SentenceEncoder(str(folder), sentence_size(str(folder)))(["a bird", "a red red bird"]).sentence[0]


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        (None, lambda x: x.mean(0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda x: x[0]),
        (
            {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True},
            lambda x: torch.cat([x.amax(0), x.mean(0)]),
        ),
        ({"pooling_mode": "lasttoken"}, lambda x: x[-1]),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, lambda x: x.sum(0) / 2),
        ({"pooling_mode": "weightedmean"}, lambda x: torch.tensor([0.1, 0.2, 0.3, 0.4]) @ x),
    ],
)
def test_pooling_follows_the_config(folder, config, pool):
    if config:
        add_modules(folder, Pooling=config)
    torch.testing.assert_close(encode(folder), pool(states(folder)))


def test_a_dense_layer_then_unit_length_scaled_up(folder):
    add_modules(folder, Dense={"in_features": 8, "out_features": 4, "bias": False}, Normalize={})
    weight = torch.randn(4, 8)
    save_file({"linear.weight": weight}, folder / "Dense" / "model.safetensors")
    torch.testing.assert_close(encode(folder), 2 * F.normalize((weight @ states(folder).mean(0)).tanh(), dim=0))


def test_it_holds_no_weights_and_says_what_it_missed(tiny_bert):
    encoder = SentenceEncoder(str(tiny_bert), 8)
    assert encoder.unread("a bird " * 7) == ""
    assert (
        encoder.unread("zebra" + " bird" * 14) == "The model does not know 'zebra', and reads only the first 16 tokens."
    )
    assert not encoder.state_dict() and not list(encoder.parameters())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), "found no config.json"),
        (lambda folder: (folder / "vocab.txt").unlink(), "Could not load"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "no model.safetensors"),
        (lambda folder: save_file({"other": torch.ones(1)}, folder / "model.safetensors"), "weights lack"),
        (lambda folder: add_modules(folder, LSTM={}), "LSTM module"),
        (lambda folder: add_modules(folder, Pooling={"pooling_mode": "median"}), "unknown pooling"),
        (lambda folder: add_modules(folder, Pooling={"pooling_mode": ["cls", "max"]}), "gives 16 numbers"),
    ],
)
def test_a_bad_folder_gives_one_message(folder, damage, message):
    damage(folder)
    encoder = SentenceEncoder(str(folder), 8)
    with pytest.raises(WhatwhereError, match=message):
        encoder(["a bird"])


def test_an_unreachable_hub_gives_one_message(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(WhatwhereError, match=r"'nobody/nothing'.*connection"):
        sentence_size("nobody/nothing")


def test_a_real_model_knows_synonyms():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    download_or_skip(name)
    text = SentenceEncoder(name, 384)(["a small bird", "a little sparrow", "a parked truck"]).sentence
    torch.testing.assert_close(text.square().mean(1), torch.ones(3))
    assert text[0] @ text[1] > 2 * text[0] @ text[2]
