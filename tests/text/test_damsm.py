import pytest
import torch
from torch.nn import functional as F

from whatwhere.pretrained.vision import ImageFeatures
from whatwhere.text.damsm import RegionProjection, WordEncoder, damsm_losses, vocabulary
from whatwhere.text.encoder import Text

WORDS = [f"w{number:02}" for number in range(30)]
LONG = " ".join(WORDS)


@pytest.fixture
def encoder():
    torch.manual_seed(0)
    return WordEncoder(vocabulary([LONG, "a red bird"]))


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def test_vocabulary_is_lower_case_ascii_words_after_the_padding():
    assert vocabulary(["A bird's café.", "鳥 a 2nd_bird"])[1:] == ["2nd_bird", "a", "bird", "caf", "s"]


def test_parameters_match_the_authors(encoder):
    projection = RegionProjection()
    assert sum(p.numel() for p in encoder.parameters()) == 300 * 34 + 440_320
    assert sum(p.numel() for p in projection.parameters()) == 721_152
    assert {name.split(".")[0] for name in encoder.state_dict()} == {"encoder", "rnn"}
    assert projection.state_dict()["emb_features.weight"].shape == (256, 768, 1, 1)


def test_the_sentence_is_the_last_state_of_each_direction(encoder):
    text = encoder(["a red bird", LONG])
    assert text.mask.sum(1).tolist() == [3, 20]
    assert torch.equal(text.sentence[0], torch.cat([text.words[0, 2, :128], text.words[0, 0, 128:]]))


@pytest.mark.parametrize("limit", [12, 15])
def test_training_keeps_a_random_subset_in_order(encoder, limit):
    encoder.words, read = limit, []
    encoder.encoder.register_forward_pre_hook(lambda module, inputs: read.append(inputs[0][0].tolist()))
    for seed in (0, 0, 1):
        encoder([LONG], seeded(seed))
    assert read[0] == read[1] != read[2]
    assert all(len(ids) == limit and ids == sorted(set(ids)) for ids in read)


def test_dropout_needs_train_mode_and_an_rng(encoder):
    plain, first, again, other = (encoder(["a bird"], rng).sentence for rng in (None, *map(seeded, (0, 0, 1))))
    assert torch.equal(first, again) and not torch.equal(first, other) and not torch.equal(first, plain)
    assert torch.equal(encoder.eval()(["a bird"], seeded(0)).sentence, plain)


def test_averaging_joins_the_words(encoder):
    apart, joined = encoder(["a bird", "a red bird"]), encoder.averaged([["a bird", "a red bird"], ["red"]])
    assert joined.mask.tolist() == [[True] * 5, [True] + [False] * 4]
    torch.testing.assert_close(joined.words[0], apart.words[apart.mask])


@pytest.mark.parametrize(
    ("caption", "message"),
    [
        ("A red bird!", ""),
        ("a blue blue 鳥 🐦", "The model does not know 'blue', '鳥', '🐦'."),
        (LONG, "The model reads only the first 20 known words."),
        ("b c d e f g h", "The model does not know 'b', 'c', 'd', 'e', 'f' and 2 more."),
    ],
)
def test_unread(encoder, caption, message):
    assert encoder.unread(caption) == message


def test_projection_is_a_convolution_on_features_of_any_precision():
    projection, seen = (
        RegionProjection(6, 5),
        ImageFeatures(torch.randn(2, 6, 3, 4).bfloat16(), torch.randn(2, 5).bfloat16()),
    )
    torch.testing.assert_close(projection(seen)[0], projection.emb_features(seen.regions.float()).flatten(2).mT)


def looped_losses(regions, whole, text, groups):
    count = len(groups)
    scores = {name: torch.full((count, count), -torch.inf) for name in ("words", "sentence")}
    for i in range(count):
        for j in range(count):
            if i == j or groups[i] != groups[j]:
                words = text.words[j][text.mask[j]]
                attention = (4 * (words @ regions[i].T).softmax(0)).softmax(1)
                scores["words"][i, j] = (5 * F.cosine_similarity(words, attention @ regions[i])).exp().sum().log()
                scores["sentence"][i, j] = F.cosine_similarity(whole[i], text.sentence[j], dim=0)
    return {name: sum(-(10 * s).log_softmax(dim).diagonal().mean() for dim in (0, 1)) for name, s in scores.items()}


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-4), (True, 0.05)])
def test_losses_and_gradients_match_a_loop(bf16, tolerance):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(5, 9, 8), (5, 8), (5, 8), (5, 4, 8)]]
    text = Text(*inputs[2:], torch.arange(4) < torch.tensor([4, 1, 3, 2, 4])[:, None])
    groups = torch.tensor([7, 1, 7, 2, 3])
    with torch.autocast("cpu", enabled=bf16):
        ours = damsm_losses(*inputs[:2], text, groups)
    looped = looped_losses(*inputs[:2], text, groups)
    torch.testing.assert_close(ours, looped, rtol=tolerance, atol=0)
    for a, b in zip(*(torch.autograd.grad(sum(losses.values()), inputs) for losses in (ours, looped)), strict=True):
        assert torch.dist(a, b) < tolerance * b.norm()


def test_one_group_and_blank_regions_cost_nothing(encoder):
    regions = torch.zeros(2, 4, 256, requires_grad=True)
    loss = sum(damsm_losses(regions, regions[:, 0], encoder(["", "a bird"]), torch.tensor([0, 0])).values())
    loss.backward()
    assert loss == 0 and all(tensor.grad.isfinite().all() for tensor in (regions, *encoder.parameters()))
