"""Drawing speed in a warm process, and how long commands take: `python -m benchmarks.speed`."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

import whatwhere
from whatwhere import Model, Scene, SceneObject


def seconds(action: Callable[[], object], repeats: int) -> float:
    """The median time, after one run to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return median(times[1:])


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


def command(line: str, repeats: int) -> None:
    arguments = [Path(sys.executable).with_name("whatwhere"), *line.split()]
    with tempfile.TemporaryDirectory() as folder:
        taken = seconds(lambda: subprocess.run(arguments, cwd=folder, check=True, capture_output=True), repeats)
    print(f"whatwhere {line}: {taken:.2f} s")


if __name__ == "__main__":
    drawing("digits", 3, (0.3, 0.32), 1024)
    drawing("chess", 12, (0.07, 0.2), 128)
    drawing("chess", 200, (0.07, 0.2), 16)
    command("--help", 15)
    command("draw digits --object 3@0.1,0.15,0.25,0.31 -o three.png", 3)
    command("demo", 3)
