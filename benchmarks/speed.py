"""Drawing speed in a warm process, and how long commands take: `python -m benchmarks.speed`."""

import itertools
import tempfile

import numpy as np
import torch

import whatwhere
from benchmarks import clock
from benchmarks.clock import seconds
from benchmarks.literal import System, example_inputs
from whatwhere import Model, Scene, SceneObject
from whatwhere.hardware import keep_freed_memory


def scenes(model: Model, count: int, objects: int, box: tuple[float, float]) -> list[Scene]:
    rng = np.random.default_rng(0)

    def thing() -> SceneObject:
        extent = rng.uniform(0.7, 1, 2) * box
        return SceneObject(label=rng.choice(model.labels), box=(*(rng.random(2) * (1 - extent)), *extent))

    return [Scene(seed=seed, objects=[thing() for _ in range(objects)]) for seed in range(count)]


def drawing(name: str, objects: int, box: tuple[float, float], count: int) -> None:
    model = whatwhere.load(name)
    many = scenes(model, count, objects, box)
    remaining = iter(many)
    one = seconds(lambda: model.draw(next(remaining)), count - 1)
    each = seconds(lambda: list(model.draw_many(many)), 9) / count
    print(f"{name}, {objects} objects: {1000 * one:.2f} ms for one image, {1000 * each:.3f} ms each in a batch")


@torch.inference_mode()
def against_the_paper(rounds: int = 7) -> None:
    """The two take turns, so both meet the same load. The paper's side is the bare network, with random weights."""
    model, paper = whatwhere.load("digits"), System("op-mnist").eval()
    many = scenes(model, 512, 3, (0.3, 0.32))
    boxes = torch.tensor([[obj.box for obj in scene.objects] for scene in many[:32]])
    one, batch = (example_inputs("op-mnist", count)._replace(boxes=boxes[:count]) for count in (1, 32))
    remaining = itertools.cycle(many)
    times = [
        (
            seconds(lambda: model.draw(next(remaining)), 100),
            seconds(lambda: paper.generate(one), 9),
            seconds(lambda: list(model.draw_many(many)), 3) / len(many),
            seconds(lambda: paper.generate(batch), 1) / 32,
        )
        for _ in range(rounds)
    ]
    for case, (ours, theirs) in zip(("one image", "in a batch"), np.median(times, 0).reshape(2, 2), strict=True):
        print(f"digits, {case}: {1000 * ours:.2f} ms against the paper's {1000 * theirs:.1f} ms, {theirs / ours:.1f}x")


def command(line: str, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        taken = seconds(lambda: clock.command(*line.split(), folder=folder), repeats)
    print(f"whatwhere {line}: {taken:.2f} s")


if __name__ == "__main__":
    keep_freed_memory()
    against_the_paper()
    drawing("chess", 12, (0.07, 0.2), 128)
    drawing("chess", 200, (0.07, 0.2), 16)
    command("--help", 15)
    command("draw digits --object 3@0.1,0.15,0.25,0.31 -o three.png", 3)
    command("demo", 3)
