"""How well a model poses, colours and draws birds: `python -m benchmarks.birds MODEL CUB CUB_CROPS [--only ...]`.

Everything is measured on annotations of birds that neither the model nor a judge has seen. A model that was trained on
another split is measured on completion alone.
"""

import argparse
import tempfile
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

import whatwhere
from benchmarks import poses
from benchmarks.bird_data import CROPS, ENDS, WHOLE, Bird, Birds, boxes_of, poses_of, read_birds, spaced
from benchmarks.bird_sheet import bird_sheet
from benchmarks.clock import seconds
from benchmarks.colour_judge import COLOURS, PLACES, ColourJudge, cross_validated, labelled, statistics
from benchmarks.part_judge import PartJudge
from benchmarks.poses import Figures, Poses, known_mean
from whatwhere import Model, Scene
from whatwhere.data.keypoints import mirror_order, point_array
from whatwhere.errors import UnreadText
from whatwhere.hardware import keep_freed_memory

MEASURES = ("completion", "keypoints", "colour", "sheet", "speed")
SAMPLES = 10
MOST_COMPLETED, MOST_TIMED = 700, 50
"""Of whole photos, and as many crops."""
HEAD = ("crown", "forehead", "left eye", "right eye", "nape", "throat")
BODY = ("back", "belly", "breast", "left wing", "right wing", "left leg", "right leg")
CLEAR_LEAD = 0.1
"""A request says which way to face if beak and tail are this share of the picture's width apart, or more."""
TEMPLATES = (
    "this bird is {colour}",
    "a small {colour} bird with a short beak",
    "this bird has a {colour} breast and belly",
)
NO_CAPTION = "this is a bird"
"""For a model that needs some text."""


def table(title: str, columns: Sequence[str], rows: Mapping[str, Sequence[str]]) -> None:
    lines = [[title, *columns], ["---"] * (len(columns) + 1), *([name, *cells] for name, cells in rows.items())]
    print(*(f"| {' | '.join(line)} |" for line in lines), sep="\n", end="\n\n", flush=True)


class BySource:
    """Means for whole photos, for crops and for both, of figures whose first axis runs over `birds`."""

    columns = (WHOLE, CROPS, "pooled")

    def __init__(self, birds: Sequence[Bird]) -> None:
        whole = np.array([bird.source == WHOLE for bird in birds])
        self._groups = whole, ~whole, np.ones_like(whole)

    def count(self, counted: NDArray[np.bool_] | bool = True) -> list[str]:
        return [f"{(group & counted).sum():,}" for group in self._groups]

    def mean(self, figures: Figures, form: str, over: Figures | None = None) -> list[str]:
        """With `over`, as a share of its mean."""
        return [
            format(known_mean(figures[group]) / (1 if over is None else known_mean(over[group])), form)
            for group in self._groups
        ]


def completed(model: Model, birds: Sequence[Bird]) -> Poses:
    """Samples x birds x parts x 2, from beak and tail alone. Every sample of every bird has its own seed."""
    caption, objects = NO_CAPTION if model.generator.needs_text else None, []
    for number, bird in enumerate(birds):
        asked = bird.posed(ENDS)
        asked.label = bird.species if bird.species in model.labels else model.labels[0]
        for seed in range(number * SAMPLES, (number + 1) * SAMPLES):
            objects += model.complete(Scene(seed=seed, caption=caption, objects=[asked])).objects
    points = point_array(objects, birds[0].parts)
    return poses.as_poses(points).reshape(len(birds), SAMPLES, -1, 2).swapaxes(0, 1)


def completion(model: Model, data: Birds) -> None:
    birds = spaced([bird for bird in data.held_out if bird.shows(*ENDS)], MOST_COMPLETED)
    training = poses_of(data.training)
    ends, head, body = ([data.parts.index(part) for part in parts] for parts in (ENDS, HEAD, BODY))
    real, samples, mean_pose = poses_of(birds), completed(model, birds), known_mean(training, 0)
    asked, truth = poses.lead(real, ends[:1], ends[1:]), real.copy()
    truth[:, ends] = samples[:, :, ends] = np.nan
    clear, by = abs(asked) >= CLEAR_LEAD, BySource(birds)

    def error(guess: Poses) -> Figures:
        return poses.error(guess, truth, mean_pose)

    def facing(guess: Poses) -> Figures:
        return np.where(clear, poses.lead(guess, head, body) * asked > 0, np.nan).T

    errors, plain = error(samples), error(mean_pose)
    by_facing = poses.aligned_by_facing(training, real, ends, mirror_order(data.parts))
    hidden = np.where(np.isnan(truth[..., 0]), np.nan, np.isnan(samples[..., 0])).swapaxes(0, 1)
    rows = {
        "Annotations": by.count(),
        f"Error, best of {SAMPLES}": by.mean(errors.min(0), ".4f"),
        "Error, one sample": by.mean(errors.T, ".4f"),
        "Error, mean pose": by.mean(plain, ".4f"),
        "Error, mean pose aligned": by.mean(error(poses.aligned(mean_pose, real, ends)), ".4f"),
        "Error, mean pose mirrored by facing and aligned": by.mean(error(by_facing), ".4f"),
        f"Best of {SAMPLES} as a share of the mean pose's": by.mean(errors.min(0), ".1%", plain),
        "True parts that a sample hides": by.mean(hidden, ".1%"),
        "Distance between two samples": by.mean(poses.spread(samples), ".4f"),
        "Requests that say which way to face": by.count(clear),
        "Samples that face that way": by.mean(facing(samples), ".1%"),
        "Real annotations that do": by.mean(facing(real), ".1%"),
    }
    table("Completion from beak and tail", by.columns, rows)


def keypoints(model: Model, data: Birds, folder: Path) -> None:
    birds, judge = data.held_out, PartJudge(data.training, folder)
    truth, boxes, by = poses_of(birds), boxes_of(birds), BySource(birds)
    mean_pose = known_mean(poses.into_boxes(poses_of(data.training), boxes_of(data.training)), 0)
    guesses = (
        poses.out_of_boxes(mean_pose, boxes),
        judge.find((bird.image for bird in birds), boxes),
        judge.find(model.draw_many(bird.scene(seed) for seed, bird in enumerate(birds)), boxes),
    )
    plain, real, drawn = (poses.correct_parts(guess, truth, boxes) for guess in guesses)
    rows = {
        "Annotations": by.count(),
        "Mean pose in the box": by.mean(plain, ".1%"),
        "Judge on real birds": by.mean(real, ".1%"),
        "Judge on drawn birds": by.mean(drawn, ".1%"),
        "Real, in times the mean pose": by.mean(real, ".2f", plain),
        "Drawn as a share of real": by.mean(drawn, ".1%", real),
    }
    table("PCK@0.1", by.columns, rows)


def colour_judge(data: Birds) -> ColourJudge:
    """The judge, after a table of how it does on real birds."""

    def hits(read: NDArray[np.str_], colours: NDArray[np.str_]) -> list[str]:
        groups = [(read == colours)[colours == colour] for colour in COLOURS]
        balanced = np.mean([group.mean() for group in groups if len(group)])
        return [*(f"{g.sum()} of {len(g)}" for g in groups), f"{(read == colours).mean():.1%}", f"{balanced:.1%}"]

    (birds, colours), (unseen, answers) = map(labelled, data)
    seen, held_out = (statistics((bird.image for bird in some), some) for some in (birds, unseen))
    judge, names = ColourJudge(seen, colours), [bird.name for bird in birds]
    distinct = Counter(dict(zip(names, colours, strict=True)).values())
    rows = {
        "Training birds whose captions agree": [*(str(distinct[c]) for c in COLOURS), str(distinct.total()), ""],
        "Read correctly, held-out pictures": hits(judge.read(held_out), answers),
        "Read correctly, training pictures, cross-validated": hits(cross_validated(seen, colours, names), colours),
    }
    table("Colour of real birds", [*COLOURS, "all", "mean of the colours"], rows)
    return judge


def colour(model: Model, data: Birds, most: int) -> None:
    judge, birds = colour_judge(data), spaced([bird for bird in data.held_out if bird.shows(*PLACES)], most)

    def read(caption: str) -> NDArray[np.str_]:
        scenes = (Scene(seed=seed, caption=caption, objects=[bird.posed()]) for seed, bird in enumerate(birds))
        return judge.read(statistics(model.draw_many(scenes), birds))

    def cells(right: NDArray[np.bool_]) -> list[str]:
        return [*(f"{share:.0%}" for share in right.mean((0, 2))), *BySource(birds).mean(right.T, ".1%")]

    seen = np.array([[read(template.format(colour=name)) for name in COLOURS] for template in TEMPLATES])
    right = seen == np.array(COLOURS)[:, None]
    rows = {template: cells(right[[n]]) for n, template in enumerate(TEMPLATES)} | {"All": cells(right)}
    table(f"Drawn in the colour asked, {len(birds)} poses", [*COLOURS, *BySource.columns], rows)
    mixed = {asked: [f"{(seen[:, n] == name).mean():.0%}" for name in COLOURS] for n, asked in enumerate(COLOURS)}
    table("Asked for, and read as", COLOURS, mixed)


def speed(model: Model, data: Birds) -> None:
    birds = spaced([bird for bird in data.held_out if bird.captions and bird.shows(*ENDS)], MOST_TIMED)
    remaining = iter([bird.scene(seed, ENDS) for seed, bird in enumerate(birds)])
    taken = seconds(lambda: model.draw(next(remaining)), len(birds) - 1)
    print(f"From a caption, beak and tail: {1000 * taken:.1f} ms a picture, {torch.get_num_threads()} threads\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("cub", type=Path)
    parser.add_argument("cub_crops", type=Path)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES)
    parser.add_argument("--judges", type=Path, default=Path(tempfile.gettempdir()), help="where the regressor is kept")
    parser.add_argument("--poses", type=int, default=40, help="for each colour and wording, from each of the two sets")
    parser.add_argument("--sheet", type=Path, default=Path("birds.png"), help="where the sheet is written")
    args = parser.parse_args()
    keep_freed_memory()
    warnings.simplefilter("ignore", UnreadText)
    model, data = whatwhere.load(args.model), read_birds(args.cub, args.cub_crops)
    own, facts = data.as_seen_by(model), model.header.provenance
    if not own.training or not own.held_out:
        parser.error(f"{args.model} must have been trained on some of these images, and not on all.")
    leaked = len(set(data.held_out) - set(own.held_out))
    print(f"{args.model}: {facts.steps:,} steps, on {len(own.training):,} of these images and {facts.images:,} in all.")
    print(f"It has seen the birds of {leaked:,} of the {len(data.held_out):,} held-out images.\n")
    if leaked:
        if "completion" not in args.only:
            parser.error("Only completion can be measured for a model that was trained on another split.")
        print("So only completion is measured, on birds that it has not seen.\n")
        completion(model, own)
        return
    measures = {
        "completion": lambda: completion(model, data),
        "keypoints": lambda: keypoints(model, data, args.judges),
        "colour": lambda: colour(model, data, args.poses),
        "sheet": lambda: bird_sheet(model, data.held_out).save(args.sheet, quality=90),
        "speed": lambda: speed(model, data),
    }
    for name in args.only:
        measures[name]()


if __name__ == "__main__":
    main()
