"""Time and peak memory of every feature, through the CLI, Python and the studio, on small and large inputs.

    python -m benchmarks.everything FOLDER [--cases 200-objects ...] [--features train draw ...]

FOLDER keeps the data sets and models for the next time. Each figure is of a process of its own. The CLI's time is that
of the whole command, and Python's that of the call, after the imports. The studio's is the median of 9 requests.
"""

import argparse
import json
import multiprocessing
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

import whatwhere as ww
from benchmarks.cases import CASES, USUAL, Case, make
from benchmarks.clock import command, seconds
from benchmarks.studio import Client, started

STEPS, DETECTOR_STEPS, REQUESTS = 50, 20, 9


class Feature(NamedTuple):
    line: str
    """With the case's fields in braces. Whatever is written is named `out`."""
    call: Callable[[Case], object]


def _scene() -> dict:
    return json.loads(Path("scene.json").read_text())


FEATURES = {
    "check": Feature("check data --no-sheet", lambda case: ww.check("data")),
    "train": Feature(
        f"train data -o out --steps {STEPS} --size {{size}}",
        lambda case: ww.train("data", "out", steps=STEPS, size=case.size, quiet=True),
    ),
    "info": Feature("info run", lambda case: ww.info("run")),
    "draw": Feature(
        "draw run scene.json -o out.png", lambda case: ww.save_png(ww.load("run").draw(_scene()), "out.png")
    ),
    "draw-onto": Feature(
        "draw run scene.json --background photo.jpg -o out.png",
        lambda case: ww.save_png(ww.load("run").draw(_scene(), background="photo.jpg"), "out.png"),
    ),
    "animate": Feature("animate run keys.json -o out.gif", lambda case: ww.animate("run", "keys.json", "out.gif")),
    "synth": Feature("synth run -n {drawn} -o out", lambda case: ww.synth("run", "out", case.drawn, quiet=True)),
    "synth-with": Feature(
        "synth run -n {drawn} --with data -o out",
        lambda case: ww.synth("run", "out", case.drawn, with_data="data", quiet=True),
    ),
    "export": Feature("export run -o out.onnx", lambda case: ww.export("run", "out.onnx")),
    "evaluate": Feature(
        f"evaluate run data -o out.html --detector-steps {DETECTOR_STEPS}",
        lambda case: ww.evaluate("run", "data", "out.html", detector_steps=DETECTOR_STEPS, quiet=True),
    ),
}


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def _peak(process: int) -> float:
    """On Linux. `getrusage` would count what the parent held when the process began."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) / 1024


def _clear() -> None:
    for path in Path().glob("out*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def by_command(line: str) -> Cost:
    _clear()
    ran = command(*line.split())
    return Cost(ran.seconds, ran.megabytes)


def _call(feature: str, case: Case) -> Cost:
    _clear()
    for name in set(FEATURES[feature].call.__code__.co_names) & set(ww.__all__):
        getattr(ww, name)
    start = time.perf_counter()
    FEATURES[feature].call(case)
    return Cost(time.perf_counter() - start, _peak(os.getpid()))


def apart(work: Callable, *arguments: object):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def by_studio() -> Iterator[tuple[str, Cost]]:
    with started("run") as (server, port):
        client = Client(port)
        upload = partial(client.send, "/api/photos", Path("photo.jpg").read_bytes())
        requests = {
            "draw": partial(client.ask, "run", "draw", _scene()),
            "invent": partial(client.ask, "run", "layout?seed=1"),
            "upload": upload,
            "draw-onto": partial(client.ask, "run", f"draw?background={json.loads(upload())['id']}", _scene()),
        }
        for name, request in requests.items():
            yield name, Cost(seconds(request, REQUESTS), _peak(server.pid))


def costs(case: Case, features: list[str]) -> Iterator[tuple[str, str, Cost]]:
    if not Path("keys.json").exists():
        apart(make, case, Path())
    for name in (name for name in FEATURES if name in features or (name == "train" and not Path("run").exists())):
        yield name, "CLI", by_command(FEATURES[name].line.format(**case._asdict()))
        if name == "train" and not Path("run").exists():
            Path("out").rename("run")
        yield name, "Python", apart(_call, name, case)
    if "studio" in features:
        yield from ((name, "Studio", cost) for name, cost in by_studio())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--features", nargs="+", choices=(features := [*FEATURES, "studio"]), default=features)
    args, usual = parser.parse_args(), {}
    # So that `evaluate` never finds what it stored the time before.
    os.environ["WHATWHERE_CACHE"] = "out-cache"
    print("| Case | Feature | Through | Seconds | Against the usual case | Peak MB |\n|---|---|---|---|---|---|")
    for name in args.cases:
        (folder := args.folder / name).mkdir(parents=True, exist_ok=True)
        with chdir(folder):
            for feature, way, cost in costs(CASES[name], args.features):
                if name == USUAL:
                    usual[feature, way] = cost.seconds
                growth = f"{cost.seconds / usual[feature, way]:.1f}x" if (feature, way) in usual else ""
                row = name, feature, way, f"{cost.seconds:.3g}", growth, f"{cost.megabytes:,.0f}"
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
