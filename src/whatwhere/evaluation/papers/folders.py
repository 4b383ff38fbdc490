"""A folder of pictures from any generator, with whatever says what each was drawn from."""

from pathlib import Path

from PIL import Image
from pydantic import ValidationError

from whatwhere.data.bulk import inspect_images
from whatwhere.data.dataset import Dataset, Problem, Sample
from whatwhere.data.reading.api import read_dataset
from whatwhere.data.reading.folder import Folder
from whatwhere.data.reading.locating import NoAnnotations
from whatwhere.errors import WhatwhereError
from whatwhere.files import RUN_RECORD
from whatwhere.models.header import BUNDLED, MODEL_FILE
from whatwhere.scene import Scene, explain


def holds_pictures(given: str | Path) -> bool:
    """Whether what was given in a model's place is a folder of images, and neither a run nor a bundled name."""
    path = Path(given).expanduser()
    if given in BUNDLED or not path.is_dir() or any((path / name).exists() for name in (MODEL_FILE, RUN_RECORD)):
        return False
    return bool(Folder(path.resolve()).images)


def _recorded(path: Path) -> Scene:
    """The scene in a PNG's text chunk, as `draw` writes it."""
    if path.suffix.lower() != ".png":
        return Scene()
    with Image.open(path) as image:
        text = image.info.get("scene", "{}")
    try:
        return Scene.model_validate_json(text)
    except ValidationError as error:
        raise WhatwhereError(f"The text chunk `scene` of {path} is no scene: {explain(error)} Remove it.") from None


def read_pictures(given: str | Path, real: Dataset) -> Dataset:
    """All of a folder's images, with its annotations and caption files, or else with the scenes in its PNG files.

    A file without either that is one of the `real` photos has that photo's annotation.
    """
    folder = Folder(root := Path(given).expanduser().resolve())
    try:
        told = read_dataset(root)
    except NoAnnotations:
        told = Dataset((), folder.problems)
    samples, problems = list(told), told.problems
    met = {sample.path for sample in told} | {problem.image for problem in problems}
    paths = [path for parts in sorted(folder.images) if (path := folder.path(parts)) not in met]
    known = {sample.digest: sample.scene for sample in real}
    for path, image in zip(paths, inspect_images(paths), strict=True):
        if isinstance(image, str):
            problems.append(Problem("unreadable image", path, image))
        else:
            scene = known.get(image.digest) or _recorded(path)
            samples.append(Sample(path, scene, None, image.size, image.grey, image.digest, root=root))
    if not samples:
        raise WhatwhereError(f"No image in {given} can be read: {problems[0]}. Replace them with sound copies.")
    return Dataset(samples, problems, root.name)
