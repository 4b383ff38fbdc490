"""A sheet of real and drawn birds that is not picked over.

The real poses are those of the first held-out whole photos in the order of their hashes, which mixes the species.
The seeds count up from 0.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks.bird_data import ENDS, SIDE, WHOLE, Bird
from benchmarks.colour_judge import COLOURS, PLACES
from whatwhere import Model, Scene, SceneObject
from whatwhere.pictures import sheet, with_boxes

COLUMNS = 9
_CAPTION = "this bird is {colour}"
_MIXED = "a small yellow bird with a black head", "a blue bird with a white belly"
_PERCHED = {"beak": (0.2, 0.25), "tail": (0.85, 0.75)}, {"beak": (0.85, 0.3), "tail": (0.12, 0.55)}
_FLOCKS = (
    ((0.0, 0.25, 0.5), (0.5, 0.25, 0.5)),
    ((0.0, 0.0, 0.55), (0.4, 0.4, 0.6)),
    ((0.0, 0.0, 0.5), (0.5, 0.05, 0.5), (0.25, 0.5, 0.5)),
)
"""For each bird of a scene, the x, y and side of the square into which its photo's annotation is shrunk."""


def _title(text: str) -> list[Image.Image]:
    font = ImageFont.load_default(12)
    strip = Image.new("RGB", (round(font.getlength(text)) + 4, 16), "white")
    ImageDraw.Draw(strip).text((2, 0), text, fill="black", font=font)
    return [strip]


def _shrunk(bird: Bird, square: tuple[float, float, float], colour: str) -> SceneObject:
    corner, side = np.array(square[:2]), square[2]
    points = (bird.posed().keypoints or {}).items()
    return SceneObject(
        box=[*(corner + side * bird.box[:2]), *(side * bird.box[2:])],
        keypoints={part: point and tuple(corner + side * np.array(point)) for part, point in points},
        caption=_CAPTION.format(colour=colour),
    )


def _flocks(birds: Sequence[Bird]) -> list[Scene]:
    def flock(seed: int) -> Iterable[SceneObject]:
        for n, square in enumerate(_FLOCKS[seed % len(_FLOCKS)], seed):
            yield _shrunk(birds[n % len(birds)], square, COLOURS[n % len(COLOURS)])

    return [Scene(seed=seed, objects=list(flock(seed))) for seed in range(len(COLOURS))]


def bird_sheet(model: Model, held_out: Sequence[Bird]) -> Image.Image:
    def drawn(scenes: Iterable[Scene]) -> list[Image.Image]:
        return [image.resize((SIDE, SIDE), Image.Resampling.LANCZOS) for image in model.draw_many(scenes)]

    def marked(images: Iterable[Image.Image], scenes: Iterable[Scene]) -> list[Image.Image]:
        return [with_boxes(image, scene) for image, scene in zip(images, scenes, strict=True)]

    whole = sorted((bird for bird in held_out if bird.source == WHOLE), key=lambda bird: bird.sample.digest)
    scenes = [bird.scene(seed) for seed, bird in enumerate(whole[:COLUMNS])]
    pose, bare = next(bird for bird in whole if bird.shows(*PLACES)).posed(), drawn(scenes)
    coloured = [Scene(seed=0, caption=_CAPTION.format(colour=colour), objects=[pose]) for colour in COLOURS]
    ends = [bird.scene(seed, ENDS) for seed, bird in enumerate([bird for bird in whole if bird.shows(*ENDS)][:COLUMNS])]
    rows = {
        "Held-out photos": [bird.image for bird in whole[:COLUMNS]],
        "Drawn for their boxes, keypoints and captions": marked(bare, scenes),
        "The same, without the marks": bare,
        f'"{_CAPTION.format(colour="...")}": {", ".join(COLOURS)}': drawn(coloured),
        "From beak, tail and caption": marked(drawn(ends), ends),
    }
    for caption in _MIXED:
        scenes = [
            Scene(seed=seed, caption=caption, objects=[{"keypoints": _PERCHED[seed % 2]}]) for seed in range(COLUMNS)
        ]
        rows[f'"{caption}", facing left and right in turn'] = drawn(scenes)
    if "object captions" in model.generator.inputs:
        flocks = _flocks(whole)
        colours = (" + ".join(str(obj.caption).split()[-1] for obj in scene.objects) for scene in flocks)
        rows[f"A caption for each bird: {', '.join(colours)}"] = drawn(flocks)
    return sheet([row for title, images in rows.items() for row in (_title(title), images)])
