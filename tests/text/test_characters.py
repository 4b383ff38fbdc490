import pytest
import torch
from torch.nn import functional as F

from whatwhere.text.characters import ALPHABET, CharEncoder, joint_embedding_loss, pair_loss


def test_alphabet_and_parameters_match_the_authors():
    assert (len(ALPHABET), ALPHABET.index("-") + 1, ALPHABET.rindex("-") + 1, ALPHABET[-1]) == (70, 37, 60, " ")
    assert sum(p.numel() for p in CharEncoder().parameters()) == 4_045_184


def literal(encoder, caption):
    x = torch.zeros(70, 201)
    for place, character in enumerate(caption.lower()[:201]):
        if character in ALPHABET:
            x[ALPHABET.rindex(character), place] = 1
    x = F.max_pool1d(encoder.first(x).relu(), 3)
    x = F.max_pool1d(encoder.second(x).relu(), 3)
    states = []
    for step in encoder.third(x).relu().T:
        update, reset, candidate = encoder.gru.inputs(step).chunk(3)
        if not states:
            states.append(candidate.tanh())
            continue
        h = states[-1]
        from_update, from_reset = encoder.gru.gates(h).chunk(2)
        u, r = (update + from_update).sigmoid(), (reset + from_reset).sigmoid()
        states.append(u * (candidate + encoder.gru.candidate(r * h)).tanh() + (1 - u) * h)
    assert len(states) == 18
    return encoder.out(sum(states) / 18)


def test_encoder_and_gradients_match_the_literal_network():
    torch.manual_seed(0)
    encoder = CharEncoder(0.1)
    captions = ["A blue-grey 鳥!", *((ALPHABET * 4)[:length] for length in (0, 1, 9, 10, 180, 181, 190, 201, 250))]
    ours = encoder(captions).sentence
    expected = torch.stack([literal(encoder, caption) for caption in captions])
    assert ours.shape == (len(captions), 1024)
    torch.testing.assert_close(ours, expected)
    parameters, weights = list(encoder.parameters()), torch.randn_like(ours)
    for a, b in zip(*(torch.autograd.grad(out, parameters, weights) for out in (ours, expected)), strict=True):
        assert torch.dist(a, b) < 1e-4 * b.norm()


@pytest.mark.parametrize(
    ("caption", "message"),
    [("A bird.\n", ""), ("é" + "a" * 201, "The model does not know 'é', and reads only the first 201 characters.")],
)
def test_unread(caption, message):
    assert CharEncoder(0.1).unread(caption) == message


@pytest.mark.parametrize("bf16", [False, True])
def test_losses_match_a_loop(bf16):
    torch.manual_seed(0)
    a, b, groups = torch.randn(5, 8), torch.randn(5, 8), torch.tensor([7, 1, 7, 2, 3])
    pairs = [(i, j) for i in range(5) for j in range(5) if groups[i] != groups[j]]
    first = sum((1 + a[i] @ b[j] - a[i] @ b[i]).relu() for i, j in pairs) / 25
    second = sum((1 + a[j] @ b[i] - a[i] @ b[i]).relu() for i, j in pairs) / 25
    with torch.autocast("cpu", enabled=bf16):
        torch.testing.assert_close(joint_embedding_loss(a, b, groups), first + second)
        torch.testing.assert_close(pair_loss(a, b, groups), first)
