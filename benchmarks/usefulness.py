"""What a model's pictures do for a detector, with few photos or with all. The same command resumes.

python -m benchmarks.usefulness DATA -o runs --photos 8 --minutes 3 --redraw --arms real copy_paste synthetic
python -m benchmarks.usefulness DATA -o runs --photos 30 --share 0.25 --arms real synthetic
python -m benchmarks.usefulness DATA -o runs --share 0.25

The arms are those of `evaluate --usefulness`, but for a fixed number of steps. The generator sees the same photos as
the detectors. With --redraw, each seed has its own photos and its own generator, and intervals are of paired seeds.
"""

import argparse
from pathlib import Path

import numpy as np

import whatwhere
from whatwhere.data.holdout import select, with_splits
from whatwhere.evaluation.average_precision import mean_ap
from whatwhere.evaluation.detector.setup import STEPS, Setup
from whatwhere.evaluation.usefulness import ARMS, Trial, TrialOptions
from whatwhere.evaluation.verdict import interval, resampled
from whatwhere.hardware import Hardware, keep_freed_memory
from whatwhere.progress import Reporter
from whatwhere.synthesis.plan import DEFAULT_BALANCE


def trial_for(args, data, draw):
    training, held_out = select(data, "train"), select(data, args.split)
    if args.photos:
        chosen = np.random.default_rng(draw).permutation(len(training))[: args.photos]
        training = whatwhere.Dataset((training[int(number)] for number in chosen), name=data.name)
    run = args.out / f"{data.name}-{args.photos or 'all'}-{draw}"
    photos = whatwhere.Dataset([*training, *select(data, "val", "test")], name=data.name)
    model = whatwhere.train(photos, run, minutes=args.minutes, steps=args.generator_steps, seed=draw, quiet=True)
    print(f"{run}: {model.header.provenance.steps:,} steps on {model.header.provenance.device}", flush=True)
    recipe = TrialOptions(1, args.share, DEFAULT_BALANCE, args.whole, 0)
    return Trial(model, training, held_out, Setup.of(training, parts=False), Hardware.choose(), recipe, Reporter(True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("-o", "--out", type=Path, required=True)
    parser.add_argument("--photos", type=int)
    parser.add_argument("--redraw", action="store_true")
    parser.add_argument("--minutes", type=float, help="for the generator: 10 by default")
    parser.add_argument("--generator-steps", type=int, help="in place of --minutes")
    parser.add_argument("--steps", type=int, default=STEPS, help="for each detector")
    parser.add_argument("--images", type=int, default=1000, help="of each made kind")
    parser.add_argument("--share", type=float, default=0.5)
    parser.add_argument("--whole", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", default="test")
    parser.add_argument("--arms", nargs="*", choices=ARMS, default=list(ARMS))
    args = parser.parse_args()
    keep_freed_memory()
    data, arms, trial = with_splits(whatwhere.read_dataset(args.data)), {arm: [] for arm in args.arms}, None
    for seed in range(args.seeds):
        trial = trial_for(args, data, seed) if args.redraw or not trial else trial
        for arm, runs in arms.items():
            runs.append(trial.matches(arm, seed, args.images, args.steps))
            print(f"seed {seed}, {arm}: AP50 and AP", np.round(mean_ap(runs[-1].plain()), 3), flush=True)
    if args.seeds < 2 or not arms:
        return

    aps = {arm: np.array([mean_ap(matches.plain())[1] for matches in runs]) for arm, runs in arms.items()}
    samples = resampled(arms)
    for arm, rival in [
        (arm, rival) for rival in ("real", "copy_paste") for arm in arms if rival in arms.keys() - {arm}
    ]:
        sides = (aps[arm] - aps[rival], 0 * aps[rival]) if args.redraw else (aps[arm], aps[rival])
        low, high = np.multiply(interval(*sides, samples[arm][1] - samples[rival][1]), 100)
        ours, theirs = 100 * aps[arm].mean(), 100 * aps[rival].mean()
        print(f"{arm} {ours:.1f} against {rival} {theirs:.1f}: {ours - theirs:+.1f} ({low:+.1f} to {high:+.1f})")


if __name__ == "__main__":
    main()
