"""Importing checkpoints. The authors' files are stood in for by the literal networks, which have their layout."""

import os
import pickle
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import whatwhere
from benchmarks.literal import ImageEncoder, System, example_inputs
from whatwhere import Scene, WhatwhereError
from whatwhere.data.formats.hinz import COCO_LABELS
from whatwhere.models.storage import read_weights
from whatwhere.nn.noise import seeded_noise

WIDTH = {"width": 1 / 8}
WORDS = ["<end>", "a", "red", "bus"]
COLOURS, SHAPES = ["gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow"], ["cube", "cylinder", "sphere"]


def save(content, path):
    torch.save(content, path, _use_new_zipfile_serialization=False, pickle_protocol=2)  # As PyTorch 0.4 did.
    return path


def released(preset, folder):
    torch.manual_seed(0)
    system = System(preset, WIDTH["width"], align_corners=True, image_encoder=nn.Identity())
    with torch.no_grad():
        for _ in range(20 if system.sizes.size == 64 else 8):  # Running statistics, without which pictures are flat.
            system.generate(example_inputs(preset, 2))
        for name, weight in system.generator.named_parameters():
            if name.endswith("img.0.weight") and preset != "op-attngan":
                weight *= 12  # For more contrast than an untrained network has.
    content = {"epoch": 19, "netG": system.generator.state_dict(), "netD": {}, "optimG": {}, "optimD": {}}
    return system.eval(), save(content, folder / "checkpoint.pth")


def damsm(folder):
    encoder = nn.ModuleDict(
        {"encoder": nn.Embedding(len(WORDS), 300), "rnn": nn.LSTM(300, 128, batch_first=True, bidirectional=True)}
    )
    save(encoder.state_dict(), folder / "text_encoder100.pth")
    captions = [[[1, 2]] * 5, [[3]] * 5, dict(enumerate(WORDS)), {word: n for n, word in enumerate(WORDS)}]
    (folder / "captions.pickle").write_bytes(pickle.dumps(captions, 2))
    return encoder


def label_of(preset, one_hot):
    places = one_hot.nonzero().flatten().tolist()
    if preset == "op-clevr":
        return f"{COLOURS[places[1] - 4]} {SHAPES[places[0]]}"
    return str(places[0]) if preset == "op-mnist" else COCO_LABELS[places[0]]


@pytest.mark.parametrize("preset", ["op-mnist", "op-clevr", "op-stackgan-1", "op-stackgan-2", "op-attngan"])
@torch.no_grad()
def test_an_imported_model_draws_what_the_checkpoint_does(preset, tmp_path):
    system, checkpoint = released(preset, tmp_path)
    encoder, inputs = damsm(tmp_path), example_inputs(preset, 1, seed=3, full=False)
    whatwhere.import_checkpoint(checkpoint, tmp_path / "model.safetensors", preset=preset, settings=WIDTH)
    model = whatwhere.load(tmp_path / "model.safetensors")

    slots = zip(inputs.one_hots[0], inputs.boxes[0].tolist(), strict=True)
    scene = Scene(seed=5, objects=[{"label": label_of(preset, hot), "box": box} for hot, box in slots if box[2] > 0])
    noise = seeded_noise(np.array([5], np.uint64), model.generator.stages.noise_size)[1]
    inputs = inputs._replace(z=noise[:, :100], stage1_noise=noise[:, 100:228], noise=noise[:, -system.sizes.code :])
    if preset == "op-attngan":
        scene.caption = "A red bus."
        words, (last, _) = encoder["rnn"](encoder["encoder"](torch.tensor([[1, 2, 3]])))
        inputs = inputs._replace(words=words, sentences=last.flatten()[None], mask=torch.ones(1, 3, dtype=torch.bool))
    elif inputs.sentences is not None:
        scene.text_vector = inputs.sentences[0]
    expected = system.generate(inputs).images[-1][0].permute(1, 2, 0).squeeze(2).numpy() * 127.5 + 127.5
    assert expected.std() > 5
    assert np.abs(np.asarray(model.draw(scene)) - expected).max() <= 1


def test_stage_one_is_found_inside_stage_two(tmp_path):
    system, checkpoint = released("op-stackgan-2", tmp_path)
    model = whatwhere.import_checkpoint(checkpoint, tmp_path / "out", preset="op-stackgan-1", settings=WIDTH)
    assert torch.equal(model.generator.stages.stem.layer.weight, system.generator.STAGE1_G.fc[0].weight)


def test_damsms_image_encoder_keeps_its_own_batch_statistics(tmp_path):
    pytest.importorskip("timm")
    _, checkpoint = released("op-attngan", tmp_path)
    damsm(tmp_path)
    theirs = ImageEncoder().eval()
    theirs.inception.Conv2d_1a_3x3.bn.running_mean += 0.5
    file = save({key.removeprefix("inception."): w for key, w in theirs.state_dict().items()}, tmp_path / "image.pth")
    options = {"preset": "op-attngan", "image_encoder": file, "settings": WIDTH}
    reader = whatwhere.import_checkpoint(checkpoint, tmp_path / "model.safetensors", **options).generator.reader
    image = torch.rand(1, 3, 256, 256) * 2 - 1
    with torch.no_grad():
        ours, expected = reader.projection(reader.vision(image))[1], theirs(image)[1]
    assert (ours - expected).norm() < 1e-4 * expected.norm()


def odd_weights():
    shared = torch.arange(24.0)
    weights = {"whole": shared, "turned": shared[4:16].view(3, 4).T, "lone": shared[7], "none": torch.empty(0)}
    return weights | {"half": shared.half(), "long": torch.arange(3), "parameter": nn.Parameter(shared.double())}


@pytest.mark.parametrize("write", [save, torch.save])
def test_old_and_new_checkpoints_give_the_same_weights(tmp_path, write):
    write({"epoch": 3, "netG": odd_weights()}, tmp_path / "odd.pth")
    torch.testing.assert_close(read_weights(tmp_path / "odd.pth", "netG"), odd_weights(), rtol=0, atol=0)


@given(st.randoms())
def test_a_damaged_old_checkpoint_gives_only_our_error(tmp_path_factory, rng):
    path = save(odd_weights(), tmp_path_factory.mktemp("damaged") / "odd.pth")
    data = bytearray(path.read_bytes())
    path.write_bytes(data[: rng.randrange(len(data))])
    with pytest.raises(WhatwhereError, match="damaged"):
        read_weights(path)
    data[rng.randrange(len(data))] = rng.randrange(256)
    path.write_bytes(data)
    with suppress(WhatwhereError):
        assert all(weight.numel() <= 24 for weight in read_weights(path).values())


class Runs:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_bad_checkpoints_are_refused_and_nothing_is_written(tmp_path):
    system, good = released("op-clevr", tmp_path)
    (tmp_path / "cut.pth").write_bytes(good.read_bytes()[:5000])
    more = system.generator.state_dict() | {"extra.weight": torch.ones(1)}
    for file, preset, message in [
        (good, "op-mnist", "does not fit op-mnist"),
        (good, "compact", "no checkpoint of compact"),
        (good, "op-attngan", "--text-encoder"),
        (tmp_path / "cut.pth", "op-clevr", "damaged"),
        (save({"netG": Runs(tmp_path / "ran")}, tmp_path / "code.pth"), "op-clevr", "more than weights"),
        (save({"netG": {}}, tmp_path / "empty.pth"), "op-clevr", "no network's weights"),
        (save(more, tmp_path / "more.pth"), "op-clevr", "extra.weight has no place"),
    ]:
        with pytest.raises(WhatwhereError, match=message):
            whatwhere.import_checkpoint(file, tmp_path / "out", preset=preset, settings=WIDTH)
    assert not (tmp_path / "out").exists()
    assert not (tmp_path / "ran").exists()
    with pytest.raises(WhatwhereError, match="text_encoder cannot be set"):
        whatwhere.import_checkpoint(good, tmp_path / "out", preset="op-stackgan-1", settings={"text_encoder": "damsm"})
    with pytest.raises(WhatwhereError, match="already exists"):
        whatwhere.import_checkpoint(good, good, preset="op-clevr", settings=WIDTH)
