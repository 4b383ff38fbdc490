"""From key scenes to an animation with the noise fixed: the work of `whatwhere animate`."""

import itertools
import json
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from pydantic import ValidationError

from whatwhere.clips import Clip
from whatwhere.errors import WhatwhereError
from whatwhere.models.model import Model, SceneLike, as_model
from whatwhere.motion import HeldPose, between, in_view
from whatwhere.nn.noise import object_seeds
from whatwhere.scene import Box, Scene, SceneObject, explain, suggest
from whatwhere.scene_files import read_scenes

MAX_FRAMES = 1000
"""The most frames in one animation. All are held in memory until the file is written."""

Loop = Literal["repeat", "bounce", "once"]


@dataclass(eq=False)
class _Track:
    """One object, followed through the key scenes."""

    number: int
    label: str | None
    seed: int | None = None
    caption: str | list[str] | None = None
    pose: HeldPose | None = None
    box: Box | None = None
    """Where it last was, if it has no pose."""


@dataclass
class _Key:
    place: str
    scene: Scene
    tracks: list[_Track]
    """One for each of the scene's objects."""
    whole: list[SceneObject] = field(default_factory=list)
    """Those objects completed, with what lies outside the image still on them."""


def _read(model: Model, scenes: str | Path | Iterable[SceneLike], seed: int | None) -> list[_Key]:
    """The key scenes as they were given, up to one more than can be used."""
    if isinstance(scenes, Scene | Mapping):
        raise WhatwhereError("animate takes a list of scenes. For one scene, use draw.")
    placed: Iterable[tuple[str, SceneLike]]
    if isinstance(scenes, str | Path):
        placed = read_scenes(Path(scenes), lists=True)
    else:
        placed = ((f"scene {number}", scene) for number, scene in enumerate(scenes))
    keys = []
    for place, given in itertools.islice(placed, MAX_FRAMES + 1):
        try:
            scene = model.read(given).model_copy()
            if seed is not None:
                scene.seed = seed
        except ValidationError as error:
            raise WhatwhereError(f"{place}: {explain(error)}") from None
        keys.append(_Key(place, scene, []))
    return keys


def _one_seed(model: Model, keys: list[_Key]) -> int:
    seeded = [(key.place, key.scene.seed) for key in keys if key.scene.seed is not None]
    for place, seed in seeded:
        if seed != seeded[0][1]:
            raise WhatwhereError(
                f"{place}: seed: the noise stays fixed, so it cannot change from {seeded[0][1]} to {seed}. "
                "Give one seed, or replace them all with --seed."
            )
    return seeded[0][1] if seeded else model.seed_for(keys[0].scene, secrets.randbits(32))


def _match(keys: list[_Key], default_label: str | None) -> None:
    """Tell which object is which: by label, then by seed, then by order. One that went may come back."""
    known: list[_Track] = []
    before: list[_Track] = []
    for key in keys:
        named = [(obj.label or default_label, obj.seed) for obj in key.scene.objects]
        free, found = dict.fromkeys(before + known), dict[int, _Track]()
        for index, (label, seed) in enumerate(named):
            if seed is not None and (same := next((t for t in free if (t.label, t.seed) == (label, seed)), None)):
                found[index] = same
                del free[same]
        for index, (label, seed) in enumerate(named):
            if index in found:
                continue
            track = next((t for t in free if t.label == label and (seed is None or t in before)), None)
            if track is None:
                known.append(track := _Track(len(known), label, seed))
            elif seed is not None:
                if track.seed is not None:
                    raise WhatwhereError(
                        f"{key.place}: objects[{index}].seed: the noise stays fixed, so it cannot change from "
                        f"{track.seed} to {seed}. Give this object one seed throughout."
                    )
                track.seed = seed
            found[index] = track
            free.pop(track, None)
        before = key.tracks = [found[index] for index in range(len(named))]


def _asked(model: Model, obj: SceneObject, track: _Track, scene_seed: int) -> SceneObject:
    """`obj` with its track's seed, and with its last caption and box if it has none."""
    if track.seed is None and "object seeds" in model.generator.inputs:
        (track.seed,) = object_seeds(np.array([scene_seed], np.uint64), np.array([track.number], np.uint64)).tolist()
    track.caption = track.caption if obj.caption is None else obj.caption
    return obj.model_copy(update={"seed": track.seed, "caption": track.caption, "box": obj.box or track.box})


def _steadied(given: SceneObject, completed: SceneObject, track: _Track) -> SceneObject:
    if not completed.keypoints:
        track.box = completed.box
        return completed
    if track.pose is None:
        track.pose = HeldPose.of(completed, list(completed.keypoints))
        return completed
    track.pose = track.pose.follow(given, completed)
    return track.pose.whole(given.model_copy(update={"label": completed.label}))


def _complete(model: Model, keys: list[_Key]) -> None:
    """Give every key scene the same noise, and fill in what it leaves open."""
    seed, text = _one_seed(model, keys), dict[str, object]()
    for key in keys:
        text = key.scene.model_dump(include={"caption", "text_vector"}, exclude_none=True) or text
        key.scene = key.scene.model_copy(update=text | {"seed": seed})
        key.scene.objects = model.implied(key.scene, seed, key.place)
    _match(keys, model.labels[0] if len(model.labels) == 1 else None)
    for key in keys:
        given = [_asked(model, obj, track, seed) for obj, track in zip(key.scene.objects, key.tracks, strict=True)]
        key.scene = key.scene.model_copy(update={"objects": given})
        key.whole = list(map(_steadied, given, model.complete(key.scene, key.place).objects, key.tracks, strict=False))


def _frames(keys: list[_Key], steps: int) -> Iterator[Scene]:
    """Each frame is the nearer key scene with its objects moved, so what cannot be blended changes halfway."""
    for start, end in itertools.pairwise(keys):
        for step in range(steps):
            near, far, away = (start, end, step) if 2 * step < steps else (end, start, steps - step)
            goals = dict(zip(far.tracks, far.whole, strict=True))
            pairs = zip(near.tracks, near.whole, strict=True)
            objects = [in_view(between(obj, goals.get(track, obj), away / steps)) for track, obj in pairs]
            yield near.scene.model_copy(update={"objects": objects})
    yield keys[-1].scene.model_copy(update={"objects": list(map(in_view, keys[-1].whole))})


def animate(
    model: Model | str | Path,
    scenes: str | Path | Iterable[SceneLike],
    out: str | Path,
    *,
    frames: int = 20,
    fps: float = 20,
    loop: Loop = "repeat",
    seed: int | None = None,
) -> list[Scene]:
    """Move between key scenes with the noise fixed, write a GIF or a WebP, and return each frame's completed scene.

    `scenes` are the key scenes, or a `.jsonl` or `.json` file of them. It takes `frames` frames to get from one to the
    next, so with 1 each scene is a frame. `loop` plays it over and over (`repeat`), there and back (`bounce`), or
    `once`. `seed` replaces the scenes' own. The file records the key scenes with their seeds.
    """
    if loop not in get_args(Loop):
        raise WhatwhereError(f"There is no loop {loop!r}. {suggest(str(loop), get_args(Loop))}")
    if not isinstance(frames, int) or frames < 1:
        raise WhatwhereError(f"frames: give a whole number from 1, not {frames!r}. With 1, each scene is a frame.")
    model = as_model(model)
    keys = _read(model, scenes, seed)
    if len(keys) < 2:
        raise WhatwhereError(f"An animation needs at least 2 scenes, not {len(keys)}. For one picture, use draw.")
    forward = (len(keys) - 1) * frames + 1
    back = range(forward - 2, 0, -1) if loop == "bounce" and forward <= MAX_FRAMES else range(0)
    if forward + len(back) > MAX_FRAMES:
        raise WhatwhereError(
            f"An animation holds at most {MAX_FRAMES:,} frames. Give fewer scenes, or fewer --frames than {frames:,} "
            "from one to the next. With --frames 1, each scene is a frame."
        )
    order = [*range(forward), *back]
    clip = Clip(Path(out), len(order), fps, loop != "once")
    _complete(model, keys)
    drawn = list(_frames(keys, frames))
    images = list(model.draw_many(drawn))
    record = json.dumps([key.scene.model_dump(exclude_none=True) for key in keys], separators=(",", ":"))
    clip.write([images[number] for number in order], record)
    return [drawn[number] for number in order]
