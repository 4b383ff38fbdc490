"""The command and the Python that draw what the page shows."""

import shlex

from pydantic import BaseModel

from whatwhere.models.family import Pathway
from whatwhere.scene import Scene
from whatwhere.scene_files import as_options

BACKGROUND, SCENE, PICTURE = "background.png", "scene.json", "picture.png"


class Snippets(BaseModel):
    command: str
    """For a POSIX shell."""
    python: str
    needs: list[str]
    """The files that they read."""


def snippets(source: str, scene: Scene, off: Pathway | None, onto: bool) -> Snippets:
    """`scene` has its seeds. `source` is what `whatwhere.load` takes."""
    options = as_options(scene)
    extras = {"off": off, "background": BACKGROUND if onto else None}
    extras = {name: value for name, value in extras.items() if value}
    words = ["whatwhere", "draw", source, *([SCENE] if options is None else options)]
    words += [word for name, value in extras.items() for word in (f"--{name}", str(value))]

    fields = scene.model_dump(mode="json", exclude_none=True)
    objects = "".join(f"        {obj!r},\n" for obj in fields.pop("objects"))
    lines = [
        "import whatwhere\n",
        f"model = whatwhere.load({source!r})",
        "scene = whatwhere.Scene(",
        *(f"    {name}={value!r}," for name, value in fields.items()),
        f"    objects=[\n{objects}    ]," if objects else "    objects=[],",
        ")",
        f"image = model.draw(scene{''.join(f', {name}={value!r}' for name, value in extras.items())})",
        f"whatwhere.save_png(image, {PICTURE!r})\n",
    ]
    needs = [SCENE] * (options is None) + [BACKGROUND] * onto
    return Snippets(command=shlex.join([*words, "-o", PICTURE]), python="\n".join(lines), needs=needs)
