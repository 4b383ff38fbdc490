"""The report: one HTML file that needs nothing else, and runs no script."""

import base64
import io
from pathlib import Path

import jinja2
from PIL import Image

from whatwhere.errors import WhatwhereError
from whatwhere.files import atomic_file
from whatwhere.tables import shown

_MARK = '<meta name="generator" content="whatwhere">'


def checked_path(out: str | Path) -> Path:
    """Only an earlier report is ever replaced."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise WhatwhereError(f"The report is an HTML file, so {path} will not do. Give a name that ends in .html.")
    if path.exists() and _MARK.encode() not in path.read_bytes()[:1000]:
        raise WhatwhereError(f"{path} exists, and is not a report of whatwhere. Give another name.")
    return path


def _embedded(image: Image.Image) -> str:
    file = io.BytesIO()
    image.convert("RGB").save(file, "JPEG", quality=93, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _number(value: float | None, form: str = ".2f", factor: float = 1) -> str:
    return shown(value and value * factor, form)


def write(path: Path, template: str, **values: object) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("whatwhere.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"embedded": _embedded, "number": _number}
    page = pages.get_template(template).render(values)
    with atomic_file(path) as file:
        file.write(page.encode(errors="replace"))
