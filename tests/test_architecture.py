import ast
from pathlib import Path

import pytest

import whatwhere

LAYERS = [
    ["scene", "errors"],
    ["files", "extras", "progress", "tables", "pixels", "corners"],
    ["pictures", "clips", "scene_files", "data", "nn", "pretrained"],
    ["text", "hardware"],
    ["models", "motion"],
    ["training", "drawing", "animation", "showcase", "checking", "synthesis", "exporting"],
    ["evaluation", "studio"],
    ["experiments"],
    ["__init__"],
    ["cli"],
    ["__main__"],
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}
ROOT = Path(whatwhere.__file__).parent


@pytest.mark.parametrize("path", sorted(ROOT.rglob("*.py")), ids=lambda path: str(path.relative_to(ROOT)))
def test_imports_point_down(path):
    own = path.relative_to(ROOT).with_suffix("").parts[0]
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    ours = {[*module.split("."), "__init__"][1] for module in modules if module.startswith("whatwhere")}
    assert [name for name in ours - {own} if HEIGHT[name] >= HEIGHT[own]] == []


@pytest.mark.parametrize("name", whatwhere.__all__)
def test_every_public_name_resolves(name):
    assert getattr(whatwhere, name).__name__ == name
