"""Whether one way of training beats another by more than chance."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from whatwhere.evaluation.precision import Doubles, Matches, mean_ap
from whatwhere.evaluation.section import figure

RESAMPLES = 1000
LEAST_IMAGES = 5
"""With fewer held-out images that hold objects, resampling them says nothing."""
HELPS, HURTS, UNCLEAR = "helps", "hurts", "no clear effect"
_AT_ONCE = 50


def _resampled(arms: Mapping[str, Sequence[Matches]]) -> dict[str, Doubles]:
    """For each arm, (AP50, AP) x resamples. All arms get the same resample of the images, and of the seeds."""
    first, rng = next(iter(arms.values())), np.random.default_rng(0)
    images, seeds = (
        rng.multinomial(count, np.full(count, 1 / count), RESAMPLES) for count in (len(first[0].counts), len(first))
    )
    usable = (images @ first[0].counts).any(1)

    def scores(matches: Matches) -> Doubles:
        return np.hstack([mean_ap(matches.by_label(part)) for part in np.split(images, RESAMPLES // _AT_ONCE)])

    return {
        name: (np.stack([scores(matches) for matches in runs], axis=2) * seeds).mean(2)[:, usable]
        for name, runs in arms.items()
    }


def compare(arms: Mapping[str, Sequence[Matches]], pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """Each arm's mean AP over its seeds, and under `comparisons`, each pair's difference with its 95% interval."""
    seeds = {name: np.array([mean_ap(matches.plain()) for matches in runs]).T for name, runs in arms.items()}
    enough = next(iter(arms.values()))[0].counts.any(1).sum() >= LEAST_IMAGES
    resampled = _resampled(arms) if enough else {}

    def difference(arm: str, rival: str, row: int) -> dict[str, Any]:
        gain = {"gain": figure(seeds[arm][row].mean() - seeds[rival][row].mean())}
        if not enough:
            return gain | {"interval": None, "verdict": UNCLEAR}
        low, high = np.quantile(resampled[arm][row] - resampled[rival][row], [0.025, 0.975])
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
