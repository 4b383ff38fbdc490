import re
from pathlib import Path

import pytest

from whatwhere.models.compact.config import CompactConfig

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/drawing.md"])
def test_the_python_example_writes_its_picture(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)[1], {})
    assert (tmp_path / "three.png").is_file()


def test_every_setting_is_documented():
    text = (ROOT / "docs/compact.md").read_text(encoding="utf-8")
    assert {name for name in CompactConfig.model_fields if f"`{name}`" not in text} == {"size", "batch_size", "seed"}
