"""How fast `synth` writes, and in how much memory: `python -m benchmarks.synth [MODEL]... [--counts 1000 10000]`.

Each figure is of the whole command in a process of its own, with its start. The model `square` is made on the spot: it
has 256x256 pixels and twenty objects a picture, and is barely trained, which does not change what drawing costs.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.clock import command
from whatwhere import Scene, SceneObject, write_coco

_COLOURS = ["red", "green", "blue"]


def _discs(count: int) -> Iterator[tuple[Image.Image, Scene]]:
    rng = np.random.default_rng(0)
    for _ in range(count):
        image, objects = Image.fromarray(rng.integers(120, 136, (256, 256, 3), np.uint8)), []
        for _ in range(20):
            side, colour = int(rng.integers(20, 32)), str(rng.choice(_COLOURS))
            x, y = rng.integers(0, 256 - side, 2).tolist()
            ImageDraw.Draw(image).ellipse((x, y, x + side - 1, y + side - 1), fill=colour)
            objects.append(SceneObject(label=colour, box=(x / 256, y / 256, side / 256, side / 256)))
        yield image, Scene(objects=objects)


def square_model(folder: Path) -> Path:
    write_coco(_discs(20), folder / "discs", _COLOURS)
    command("train", folder / "discs", "-o", folder / "square", "--steps", 40)
    return folder / "square"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["chess", "square"])
    parser.add_argument("--counts", nargs="+", type=int, default=[1000, 10000])
    parser.add_argument("--formats", nargs="+", default=["coco"])
    given = parser.parse_args()
    print("| Model | Format | Images | Seconds | Images a second | CPU time an image | Peak memory | On disk |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in given.models:
            model = square_model(Path(folder)) if name == "square" else name
            for form in given.formats:
                for count in given.counts:
                    with tempfile.TemporaryDirectory() as out:
                        seconds, cpu, memory, _ = command("synth", model, "-n", count, "--format", form, "-o", out)
                        size = sum(path.stat().st_size for path in Path(out).rglob("*")) / 2**20
                    rates = f"{seconds:.1f} | {count / seconds:.0f} | {1000 * cpu / count:.1f} ms"
                    print(f"| {name} | {form} | {count:,} | {rates} | {memory:.0f} MB | {size:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
