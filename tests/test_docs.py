import itertools
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.main import get_command

import whatwhere
from tests.test_cli import run  # noqa: F401
from whatwhere.cli import app
from whatwhere.cli.options import parse_settings
from whatwhere.models.compact.config import CompactConfig
from whatwhere.models.header import BUNDLED
from whatwhere.models.presets import PRESETS, configure

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("src/whatwhere/bundled/*.md"))]
QUICK = ("draw", "animate", "export", "info", "synth")
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(text):
    lines = re.findall(r"^(?:torchrun .* -m )?whatwhere (.*)", text.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@every_page
def test_every_command_and_its_settings_exist(page):
    for words in (words for kind, text in blocks(page) if kind == "sh" for words in commands(text)):
        command, words = get_command(app), ["1" if word == "N" else word for word in words]
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        given = command.make_context("whatwhere", words).params
        if "settings" in given:
            configure(given["preset"], parse_settings(given["settings"]))


@every_page
@pytest.mark.filterwarnings("ignore::whatwhere.UnreadText")
def test_the_examples_run(page, toys, run):  # noqa: F811
    """All but those that train, serve or need files of the user's own. Their Python is marked `py`."""
    for name in ("photos", "BCCD", "chess"):
        shutil.copytree(toys, name)
    whatwhere.load("chess").draw({"seed": 0, "objects": []}).save("board.jpg")
    Path("poses.jsonl").write_text('{"objects": [{"keypoints": {"beak": [0.2, 0.2]}}]}\n' * 2)
    names = {"whatwhere": whatwhere}
    for kind, text in blocks(page):
        if kind == "python":
            if writes := '"three.png"' in text:
                Path("three.png").unlink(missing_ok=True)
            exec(text, names)
            assert not writes or Path("three.png").is_file()
        elif kind == "py":
            compile(text, page.name, "exec")
        elif kind == "json" and isinstance(value := json.loads(text), list):
            Path("keys.json").write_text(text)
        elif kind == "json":
            Path("scene.json").write_text(text)
            Path("scenes.jsonl").write_text(json.dumps(value))
        for words in commands(text) if kind == "sh" else ():
            if words[0] == "check" or (words[0] in QUICK and words[1] in BUNDLED):
                if words[0] == "export":
                    pytest.importorskip("onnxscript")
                words = ["3" if before == "-n" else word for before, word in itertools.pairwise(["", *words])]
                assert run(shlex.join(words))[0] == 0, words
                if "-o" in words:
                    assert Path(words[words.index("-o") + 1]).exists()
                if words[0] == "synth":
                    shutil.rmtree(words[words.index("-o") + 1])


@every_page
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
