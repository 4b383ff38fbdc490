"""From scene files to picture files: the work of `whatwhere draw`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from whatwhere.errors import WhatwhereError
from whatwhere.files import new_folder
from whatwhere.models.family import Pathway
from whatwhere.models.model import Model
from whatwhere.models.photo import Photo
from whatwhere.pictures import save_png
from whatwhere.scene import Scene
from whatwhere.scene_files import OWNED, read_scenes


def _check_added(model: Model, added: Sequence[dict[str, Any]], listed: list[Any]) -> None:
    """Catch the mistake whose remedy lies in the command line's shorthand, which `Model` does not know."""
    for obj in added:
        if "label" not in obj and (listed or len(model.labels) > 1):
            raise WhatwhereError(f"Put --object LABEL before {OWNED}, to say whose they are.")


def draw_files(
    model: Model,
    out: Path,
    scenes: Path | None = None,
    objects: Sequence[dict[str, Any]] = (),
    caption: str | list[str] | None = None,
    seed: int | None = None,
    off: Pathway | None = None,
    background: Path | None = None,
) -> list[Scene]:
    """Draw one scene to the PNG `out`, or a `.jsonl` of them into the new folder `out`, and return them completed.

    `objects` are added in front, `caption` replaces the scene's, and `seed` (counting up from scene to scene) its seed.
    With `background`, a photo's file, the objects are drawn onto that. Every scene is checked before anything is
    written.
    """
    if background and out.exists() and background.exists() and out.samefile(background):
        raise WhatwhereError(f"The picture would replace the photo {background}. Give another name to write.")
    photo = Photo.open(background) if background else None
    completed = []
    for number, (place, scene) in enumerate(read_scenes(scenes) if scenes else [("", {})]):
        if objects and isinstance(listed := scene.get("objects", []), list):
            _check_added(model, objects, listed)
            scene["objects"] = [*listed, *objects]
        if caption is not None:
            scene["caption"] = caption
        if seed is not None:
            scene["seed"] = seed + number
        completed.append(model.complete(scene, place, photo))
        if photo:
            model.onto.refuse_blur(completed[-1], photo, place)

    images = (model.draw(scene, off, photo) for scene in completed) if photo else model.draw_many(completed, off)
    if scenes is None or scenes.suffix.lower() == ".json":
        save_png(next(images), out)
    elif out.suffix.lower() == ".png":
        raise WhatwhereError(f"A .jsonl is drawn into a folder, one picture a line. Give a folder's name, not {out}.")
    elif not completed:
        raise WhatwhereError(f"{scenes} holds no scenes. Put one on each line.")
    else:
        with new_folder(out) as folder:
            for number, image in enumerate(images):
                save_png(image, folder / f"{number:05d}.png")
    return completed
