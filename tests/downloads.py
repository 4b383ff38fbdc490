"""For the tests that need a model from the Hugging Face hub."""

import pytest

from whatwhere.pretrained.hub import WEIGHTS, need


def download_or_skip(*names):
    """Only a hub that is out of reach or lacks the model skips the test. Any other error is a fault."""
    pytest.importorskip("huggingface_hub")
    for name in names:
        try:
            need(name, WEIGHTS)
        except OSError as error:
            pytest.skip(f"{name} cannot be downloaded: {error}")
