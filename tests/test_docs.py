import re
from pathlib import Path

import pytest

from whatwhere.models.compact.config import CompactConfig
from whatwhere.models.presets import PRESETS

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/drawing.md"])
def test_the_python_example_writes_its_picture(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)[1], {})
    assert (tmp_path / "three.png").is_file()


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^:#)]*)#?([^:)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_setting_is_documented():
    text = (ROOT / "docs/compact.md").read_text(encoding="utf-8")
    assert {name for name in CompactConfig.model_fields if f"`{name}`" not in text} == {"size", "batch_size", "seed"}


@pytest.mark.parametrize("preset", [name for name in PRESETS if name.startswith(("op-", "gawwn-"))])
def test_every_setting_of_the_papers_presets_is_documented(preset):
    pages = "object-pathways.md" if preset.startswith("op-") else "gawwn.md", "captions.md"
    text = "".join((ROOT / "docs" / page).read_text(encoding="utf-8") for page in pages)
    undocumented = {name for name in PRESETS[preset].config.model_dump() if not re.search(rf"[` ]{name}[`=]", text)}
    assert undocumented == {"size", "batch_size", "seed"}
