"""An endless supply of labelled images."""

import itertools
from collections.abc import Iterator, Sequence

from PIL import Image

from whatwhere.data.dataset import Sample
from whatwhere.errors import WhatwhereError
from whatwhere.models.layering import flattened, taken_apart
from whatwhere.models.model import Model
from whatwhere.scene import Scene
from whatwhere.synthesis.photos import Additions
from whatwhere.synthesis.plan import ATTEMPTS, SceneSource, on_pixels
from whatwhere.synthesis.plan import DEFAULT_BALANCE as DEFAULT_BALANCE
from whatwhere.synthesis.visibility import Visibility, seen_by_boxes, seen_by_opacity, stands_out

Pair = tuple[Image.Image, Scene]

_PIXELS_PER_BATCH, _MOST_PER_BATCH = 2**18, 16


def synthesize(
    model: Model,
    count: int,
    *,
    seed: int = 0,
    balance: float = DEFAULT_BALANCE,
    onto: Sequence[Sample] | None = None,
    captions: Sequence[str] = (),
) -> Iterator[Pair]:
    """Images of invented layouts, each with the labels of what can be seen in it, made as they are asked for.

    With `onto`, objects are added to these samples, whatever their split, and the samples' own labels come first. Image
    i depends on `seed` and i, and not on `count`. An image's `info["scene"]` is what the model drew.
    """
    plan = SceneSource(model, seed, balance, captions)
    return itertools.islice(drawn(plan) if onto is None else iter(Additions(plan, onto)), checked(count))


def checked(count: int) -> int:
    if not isinstance(count, int) or count < 1:
        raise WhatwhereError(f"The number of images is a whole number from 1 up. {count!r} is not.")
    return count


def drawn(plan: SceneSource) -> Iterator[Pair]:
    """Whole pictures. Batches are always full, since a smaller one might round a pixel the other way."""
    width, height = plan.model.size
    batch = min(max(_PIXELS_PER_BATCH // (width * height), 1), _MOST_PER_BATCH)
    for start in itertools.count(0, batch):
        done: dict[int, Pair] = {}
        numbers = list(range(start, start + batch))
        for attempt in range(ATTEMPTS):
            scenes = [plan.scene(number, attempt) for number in numbers]
            for scene in scenes:
                scene.objects[:] = [on_pixels(obj, plan.model.size) for obj in scene.objects]
            again = []
            for number, scene, (image, seen) in zip(numbers, scenes, _draw(plan.model, scenes), strict=True):
                done[number] = image, scene.model_copy(update={"objects": seen.objects})
                # A caption may speak of the object that was left out.
                if len(seen.places) < len(scene.objects) and (scene.caption or not seen.places):
                    done[number][1].caption = None
                    again.append(number)
            if not (numbers := again):
                break
        yield from done.values()


def _only(scene: Scene, seen: Visibility) -> Scene:
    return scene.model_copy(update={"objects": [scene.objects[place] for place in seen.places]})


def _draw(model: Model, scenes: list[Scene]) -> Iterator[tuple[Image.Image, Visibility]]:
    """Pictures without the objects that would be hidden."""
    if not model.generator.layered:
        sights = [seen_by_boxes(scene.objects) for scene in scenes]
        yield from zip(model.draw_many(map(_only, scenes, sights, strict=True)), sights, strict=True)
        return
    parts = taken_apart(model.generator, model.request(scenes))
    for scene, (background, patches) in zip(scenes, parts, strict=True):
        clear = [patch if stands_out(patch, background[:, *patch.window]) else None for patch in patches]
        seen = seen_by_opacity(scene.objects, clear, model.size)
        image = flattened(background, [patches[place] for place in seen.places])
        image.info["scene"] = _only(scene, seen).to_json()
        yield image, seen
