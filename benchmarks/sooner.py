"""How soon a model draws digits that are read correctly: `python -m benchmarks.sooner OUT [--mnist DIR]`.

`compact` gets a new run for each budget, since its learning rate follows the budget. The full-size `op-mnist` is one
run, judged every few minutes, at the rate of the paper's first ten epochs. The literal code would need as many steps.
The same command resumes.
"""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median

import whatwhere
from benchmarks.digits import DIGITS
from benchmarks.steps import warm
from whatwhere import Model
from whatwhere.data.synthetic.multi_mnist import read_mnist
from whatwhere.experiments.digit_layouts import digit_judge, layouts
from whatwhere.experiments.judge import drawn
from whatwhere.hardware import Hardware, keep_freed_memory

GOAL = 0.98
COMPACT_MINUTES = (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 5, 10)
JUDGED_EVERY = 5


def first_good(models: Iterable[Model], accuracy: Callable[[Model], float]) -> tuple[int, float, bool]:
    """The steps and seconds of the first that reaches the goal, or else of the last, and whether it does."""
    for model in models:
        facts, read = model.header.provenance, accuracy(model)
        print(f"{model.header.preset}: {facts.steps:,} steps, {facts.seconds:.0f} s, {read:.2%}", flush=True)
        if read >= GOAL:
            break
    return facts.steps, facts.seconds, read >= GOAL


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--mnist", type=Path)
    parser.add_argument("--minutes", type=int, default=60, help="after which op-mnist is stopped")
    args = parser.parse_args()
    keep_freed_memory()
    if not (args.out / "data").exists():
        whatwhere.make_multi_mnist(args.out / "data", 50_000, mnist=args.mnist)
    data, judge = whatwhere.read_dataset(args.out / "data"), digit_judge(read_mnist(args.mnist))
    scenes = [scene for _, scene in layouts(read_mnist(args.mnist, "test"), DIGITS)]

    def accuracy(model: Model) -> float:
        return judge.read(drawn(model, scenes)).accuracy

    def compact(minutes: float) -> Model:
        return whatwhere.train(data, args.out / f"compact-{minutes}", minutes=minutes, quiet=True)

    def paper(minutes: float) -> Model:
        if not (kept := args.out / f"op-mnist-{minutes}.safetensors").exists():
            options = {"preset": "op-mnist", "settings": {"halve_every": 0}, "quiet": True}
            whatwhere.train(data, args.out / "op-mnist", minutes=minutes, **options).save(kept)
        return whatwhere.load(kept)

    _, ours, there = first_good(map(compact, COMPACT_MINUTES), accuracy)
    if not there:
        raise SystemExit(f"compact did not reach {GOAL:.0%}.")
    budgets = [*range(JUDGED_EVERY, args.minutes, JUDGED_EVERY), args.minutes]
    steps, fast, there = first_good(map(paper, budgets), accuracy)
    with warm("op-mnist", 128, Hardware.choose().device.type, "literal") as turn:
        literal = steps * median(turn()[0] for _ in range(3))
    bound = "" if there else "more than "
    print(f"To {GOAL:.0%}, compact takes {ours:.0f} s.")
    for name, seconds in (("op-mnist", fast), ("The literal code", literal)):
        print(f"{name} takes {bound}{seconds:,.0f} s, which is {bound}{seconds / ours:,.0f} times as long.")


if __name__ == "__main__":
    main()
