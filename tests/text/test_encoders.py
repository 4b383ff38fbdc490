"""What all encoders promise."""

import copy

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from whatwhere.text.characters import CharEncoder
from whatwhere.text.damsm import WordEncoder, vocabulary
from whatwhere.text.sentence import SentenceEncoder

PIECES = st.sampled_from(["a", "red", "Bird", "小鸟", "🐦", "İ", "\0", "\udcff", "<end>", "[PAD]"]) | st.text()
CAPTIONS = st.lists(PIECES, max_size=30).map(" ".join)


@pytest.fixture(scope="module", params=["words", "characters", "sentences"])
def encoder(request):
    torch.manual_seed(0)
    if request.param == "sentences":
        return SentenceEncoder(str(request.getfixturevalue("tiny_bert")), 8)
    return WordEncoder(vocabulary(["a red bird"])) if request.param == "words" else CharEncoder(0.1)


@given(st.lists(CAPTIONS, min_size=1, max_size=3))
@example([""])
@example(["a red bird " * 2000, " ", "zebra", "\udcff🐦"])
def test_any_text_is_finite_and_independent_of_its_batch(encoder, captions):
    together = encoder(captions)
    assert together.sentence.shape == (len(captions), encoder.size) and together.sentence.isfinite().all()
    for place, caption in enumerate(captions):
        alone = encoder([caption])
        torch.testing.assert_close(together.sentence[place], alone.sentence[0])
        if alone.words is not None:
            torch.testing.assert_close(together.words[place][together.mask[place]], alone.words[0])
        assert len(encoder.unread(caption).encode().splitlines()) <= 1


def test_averaged(encoder):
    apart = encoder(["a bird", "red", ""]).sentence
    expected = torch.stack([apart[:2].mean(0), apart[1], apart[2]])
    torch.testing.assert_close(encoder.averaged([["a bird", "red"], ["red"], []]).sentence, expected)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("bf16", [False, True])
def test_a_copy_trains_on_any_device_without_the_global_generator(encoder, device, bf16):
    captions, moved = ["a red bird " * 9, ""], copy.deepcopy(copy.deepcopy(encoder).to(device))
    state = torch.get_rng_state()
    with torch.autocast(device, torch.bfloat16, enabled=bf16):
        plain, noisy = moved(captions).sentence, moved(captions, torch.Generator(device).manual_seed(1)).sentence
    assert torch.equal(state, torch.get_rng_state()) and noisy.device.type == device
    torch.testing.assert_close(plain.cpu(), encoder(captions).sentence, atol=0.03, rtol=0)
    if noisy.requires_grad:
        noisy.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in moved.parameters())
