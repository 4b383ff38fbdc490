"""A training step and drawing, ours against the literal code: `python -m benchmarks.steps [PRESET...]`.

Each side has a process of its own, with the same allocator settings, and they take turns, so all meet the same load.
Every slot holds an object, which is the literal code's best case.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import torch
from safetensors.torch import save_file

from benchmarks.batches import as_batch, as_gawwn_batch
from benchmarks.literal import PRESETS, ImageEncoder, System, example_inputs, gawwn
from whatwhere import Model, Scene
from whatwhere.data.feeding.batches import Batch
from whatwhere.hardware import Hardware, keep_freed_memory
from whatwhere.models.family import Progress
from whatwhere.models.header import Header
from whatwhere.models.presets import configure, find_preset
from whatwhere.nn.blocks import initialise
from whatwhere.training.ranks import Ranks
from whatwhere.training.state import State

WARM_UP = 2
"""Turns that do not count: the heap is still growing, which slows the literal side most."""
SMALL_BATCH = 8
"""For the 256-pixel presets on a CPU."""


def literal_step(preset: str, count: int, device: str) -> Callable[[], object]:
    kind, example = (gawwn.System, gawwn.example_inputs) if preset in gawwn.PARTS else (System, example_inputs)
    torch.backends.cudnn.benchmark = True  # As in the authors' code.
    system, inputs = kind(preset).to(device), example(preset, count).to(device)
    return lambda: system.step(inputs)


def last_phase(state: State, batch: Batch) -> Callable[[], object]:
    state.recipe.draw_weights()
    state.recipe.prepare(SimpleNamespace(at=lambda step: batch, survey=lambda most, batch_size: [batch]))
    return lambda: state.advance(len(state.phases) - 1, batch, Progress(0, 0, 0))


def our_gawwn_step(preset: str, count: int, device: str, precision: str) -> Callable[[], object]:
    """It is given text vectors, as the authors' is. On neither side does the discriminator ever rest."""
    config = configure(preset, {"text_encoder": "vectors", "rest_below": 0})
    state = State(config.recipe(find_preset(preset).spec, []), config, Hardware.choose(device, precision), Ranks())
    return last_phase(state, as_gawwn_batch(gawwn.example_inputs(preset, count).to(device)))


def our_step(preset: str, count: int, device: str, precision: str, folder: str) -> Callable[[], object]:
    """The trainer's own step. StackGAN is given text vectors, as the authors' is; AttnGAN also encodes its captions."""
    if preset in gawwn.PARTS:
        return our_gawwn_step(preset, count, device, precision)
    spec, settings = find_preset(preset).spec, {"text_encoder": "vectors"} if "stackgan" in preset else {}
    if preset == "op-attngan":
        Path(folder, "config.json").write_text(json.dumps({"architecture": "inception_v3", "num_classes": 0}))
        save_file(ImageEncoder().inception.state_dict(), Path(folder, "model.safetensors"))
        spec = spec.model_copy(update={"vocabulary": ["", "word"]})
        settings = {"vision": folder, "vision_channels": (768, 2048)}
    config = configure(preset, settings)
    state = State(config.recipe(spec, []), config, Hardware.choose(device, precision), Ranks())
    batch = as_batch(example_inputs(preset, count).to(device), state.recipe.generator)
    return last_phase(state, replace(batch, captions=[["word " * 12]] * count))


def serve(pipe: Connection, preset: str, count: int, device: str, side: str) -> None:
    """For each number received, take that many steps, and answer with the seconds for one and the peak memory."""
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        step = (
            literal_step(preset, count, device) if side == "literal" else our_step(preset, count, device, side, folder)
        )
        while steps := pipe.recv():
            start = time.perf_counter()
            for _ in range(steps):
                step()
            if device == "cuda":
                torch.cuda.synchronize()
            seconds = (time.perf_counter() - start) / steps
            resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            pipe.send((seconds, torch.cuda.max_memory_allocated() if device == "cuda" else resident))


@contextmanager
def warm(preset: str, count: int, device: str, side: str) -> Iterator[Callable[[], tuple[float, int]]]:
    """Gives a function that has that side take a turn."""
    pipe, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("forkserver").Process(target=serve, args=(theirs, preset, count, device, side))
    worker.start()
    theirs.close()

    def turn() -> tuple[float, int]:
        pipe.send(1 if device == "cpu" else 10)
        return pipe.recv()

    try:
        for _ in range(WARM_UP):
            turn()
        yield turn
        pipe.send(0)
    finally:
        pipe.close()
        worker.join()


def training(preset: str, device: str, rounds: int) -> None:
    if sizes := PRESETS.get(preset):
        count = SMALL_BATCH if sizes.size > 64 and device == "cpu" else sizes.batch
    else:
        count = gawwn.BATCH
    with warm(preset, count, device, "literal") as literal:
        for precision in dict.fromkeys(["fp32", Hardware.choose(device).precision]):
            with warm(preset, count, device, precision) as ours:
                turns = [(*literal(), *ours()) for _ in range(rounds)]
            their_time, their_memory, our_time, our_memory = zip(*turns, strict=True)
            ratios = sorted(a / b for a, b in zip(their_time, our_time, strict=True))
            print(
                f"{preset}, batch {count}, {precision}: {median(our_time):.3f} s against {median(their_time):.3f},",
                f"{median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f}),",
                f"{our_memory[-1] / 1e9:.1f} GB against {their_memory[-1] / 1e9:.1f}",
                flush=True,
            )


@torch.inference_mode()
def drawing(preset: str, rounds: int) -> None:
    """Ours goes from scenes to PIL images. The literal side is the bare network."""
    spec, system = find_preset(preset).spec, System(preset).eval()
    generator = configure(preset, {"text_encoder": "vectors"} if "stackgan" in preset else {}).generator(spec)
    initialise(generator)
    model = Model(generator, Header.model_construct(spec=spec))
    for count, repeats in ((1, 16), (32, 1)):
        inputs = example_inputs(preset, count)
        vectors = [None] * count if inputs.sentences is None else inputs.sentences
        scenes = [
            Scene(text_vector=vector, objects=[{"label": spec.labels[n], "box": box} for n, box in enumerate(boxes)])
            for boxes, vector in zip(inputs.boxes.tolist(), vectors, strict=True)
        ]
        times = []
        for _ in range(1 + 2 * rounds):
            start = time.perf_counter()
            for _ in range(repeats):
                system.generate(inputs)
            middle = time.perf_counter()
            for _ in range(repeats):
                list(model.draw_many(scenes))
            times.append((middle - start, time.perf_counter() - middle))
        theirs, ours = (1000 * median(side) / (count * repeats) for side in zip(*times[1:], strict=True))
        print(
            f"{preset}, drawing {count}: {ours:.1f} ms an image against {theirs:.1f}, {theirs / ours:.2f}x", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=[*PRESETS, *gawwn.PARTS])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    keep_freed_memory()
    for name in args.presets:
        training(name, args.device, args.rounds)
        if name in PRESETS and PRESETS[name].size == 64 and args.device == "cpu":
            drawing(name, args.rounds)
