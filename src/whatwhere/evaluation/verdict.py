"""Whether one way of training beats another by more than chance."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from whatwhere.evaluation.average_precision import Doubles, Matches, mean_ap
from whatwhere.evaluation.section import figure

RESAMPLES = 1000
LEAST_IMAGES = 5
"""With fewer held-out images that hold objects, resampling them says nothing."""
HELPS, HURTS, UNCLEAR = "helps", "hurts", "no clear effect"
_AT_ONCE = 50


def resampled(arms: Mapping[str, Sequence[Matches]]) -> dict[str, Doubles]:
    """For each arm, (AP50, AP) x resamples, as the mean of its seeds. All get the same resamples of the images."""
    counts = next(iter(arms.values()))[0].counts
    images = np.random.default_rng(0).multinomial(len(counts), np.full(len(counts), 1 / len(counts)), RESAMPLES)
    parts = np.array_split(images[(images @ counts).any(1)], RESAMPLES // _AT_ONCE)
    return {
        name: np.mean([np.hstack([mean_ap(matches.by_label(part)) for part in parts]) for matches in runs], axis=0)
        for name, runs in arms.items()
    }


def interval(ours: Doubles, theirs: Doubles, samples: Doubles) -> tuple[float, float]:
    """The 95% interval of the difference between two arms, given each one's seeds and its bootstrap over the images.

    Three seeds are too few to resample, so the bootstrap's interval is widened by Welch's for the seeds: on each side,
    the two reaches add as squares.
    """
    gain, variances = ours.mean() - theirs.mean(), np.array([ours.var(ddof=1), theirs.var(ddof=1)]) / len(ours) + 1e-20
    freedom = (len(ours) - 1) * variances.sum() ** 2 / (variances**2).sum()
    by_seeds = stdtrit(freedom, 0.975) * np.sqrt(variances.sum())
    below, above = np.hypot(np.quantile(samples, [0.025, 0.975]) - gain, by_seeds)
    return gain - below, gain + above


def compare(arms: Mapping[str, Sequence[Matches]], pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """Each arm's mean AP over its seeds, and under `comparisons`, each pair's difference with its 95% interval."""
    seeds = {name: np.array([mean_ap(matches.plain()) for matches in runs]).T for name, runs in arms.items()}
    enough = next(iter(arms.values()))[0].counts.any(1).sum() >= LEAST_IMAGES
    samples = resampled(arms) if enough else {}

    def difference(arm: str, rival: str, row: int) -> dict[str, Any]:
        gain = {"gain": figure(seeds[arm][row].mean() - seeds[rival][row].mean())}
        if not enough:
            return gain | {"interval": None, "verdict": UNCLEAR}
        low, high = interval(seeds[arm][row], seeds[rival][row], samples[arm][row] - samples[rival][row])
        verdict = HELPS if low > 0 else HURTS if high < 0 else UNCLEAR
        return gain | {"interval": [figure(low), figure(high)], "verdict": verdict}

    figures: dict[str, Any] = {
        name: {
            "ap50": figure(ap50.mean()),
            "ap": figure(ap.mean()),
            "seeds": {"ap50": list(map(figure, ap50)), "ap": list(map(figure, ap))},
        }
        for name, (ap50, ap) in seeds.items()
    }
    figures["comparisons"] = [
        {"arm": arm, "against": rival, "ap50": difference(arm, rival, 0), "ap": difference(arm, rival, 1)}
        for arm, rival in pairs
    ]
    return figures
