"""`whatwhere.reproduce`: from an experiment's name to its page."""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from whatwhere.data.reading.api import Data
from whatwhere.errors import WhatwhereError
from whatwhere.experiments import birds, coco_scores, digits, solids
from whatwhere.experiments.coco import Coco
from whatwhere.experiments.lab import Lab, write_json
from whatwhere.experiments.results import Experiment, publish
from whatwhere.experiments.scales import SCALES
from whatwhere.files import names_in
from whatwhere.hardware import Hardware
from whatwhere.scene import suggest

STUDIES: dict[str, tuple[Callable[[Lab], Any], Mapping[str, Experiment[Any]], tuple[str, ...]]] = {
    "multi-mnist": (digits.Digits, digits.EXPERIMENTS, ("mnist",)),
    "shapes": (solids.Solids, solids.EXPERIMENTS, ()),
    "coco": (Coco, coco_scores.EXPERIMENTS, ("data", "network", "detector")),
    "birds": (birds.birds, birds.BIRDS, ("data",)),
    "poses": (birds.people, birds.PEOPLE, ("data",)),
}
"""Each with its experiments, and the options that it takes."""

_RECORD = "whatwhere-reproduce.json"


def _study_of(name: str) -> str:
    studies = {key: study for study, (_, experiments, _) in STUDIES.items() for key in (study, *experiments)}
    if name not in studies:
        raise WhatwhereError(f"There is no experiment {name!r}. {suggest(name, studies, len(studies))}")
    return studies[name]


def _check_folder(folder: Path, size: str) -> None:
    """Pages are replaced in it, so it must be new or ours. A longer run would go on from a shorter one's last phase."""
    if not (record := folder / _RECORD).is_file():
        if folder.exists() and (not folder.is_dir() or any(name[0] != "." for name in names_in(folder))):
            raise WhatwhereError(f"{folder} already exists, and holds no experiments. Choose a new folder.")
    elif json.dumps(size).encode() not in record.read_bytes():
        raise WhatwhereError(
            f"{folder} holds experiments at another scale than {size}. Use the one in {record}, or a new folder."
        )


def reproduce(
    name: str,
    out: str | Path,
    *,
    scale: str = "cpu",
    data: Data | None = None,
    mnist: str | Path | None = None,
    minutes: float | None = None,
    network: str | Path | None = None,
    detector: str | None = None,
    precision: str = "auto",
    device: str = "auto",
    quiet: bool = False,
) -> dict[str, dict[str, Any]]:
    """Run one of the papers' experiments, or all of a study, and write a page and figures for each into `out`.

    Returns each one's figures, by its name. The same call resumes, and experiments in one folder share their models.
    `data` is COCO, CUB or poses, and `minutes` the most for each model at the `cpu` scale, in place of 15. `network`
    and `detector` are as in `evaluate`.
    """
    begin, experiments, takes = STUDIES[study_name := _study_of(name)]
    experiments = experiments if name == study_name else {name: experiments[name]}
    if scale not in SCALES:
        raise WhatwhereError(f"There is no scale {scale!r}. {suggest(scale, SCALES)}")
    given = {"data": data, "mnist": mnist, "network": network, "detector": detector}
    if idle := [option for option, value in given.items() if value is not None and option not in takes]:
        raise WhatwhereError(f"--{idle[0]} does not apply to {name}. Leave it out.")
    size, folder = SCALES[scale], Path(out).expanduser()
    if minutes is not None:
        if size.most_minutes is None or not 0 < minutes < math.inf:
            raise WhatwhereError("minutes limits each model at the cpu scale. Give a number above 0 there, or none.")
        size = size._replace(most_minutes=minutes)
    _check_folder(folder, named := f"{scale}, {size.most_minutes:g} minutes" if size.most_minutes else scale)
    lab = Lab(folder, size, data, mnist, network, detector, Hardware.choose(device, precision), quiet)
    study = begin(lab)
    for experiment in experiments.values():
        experiment.check(study)
    write_json(folder / _RECORD, {"scale": named})
    lab.reporter.say(size.statement.format(minutes=size.most_minutes))
    results = {}
    for key, (title, plans, run, _) in experiments.items():
        lab.reporter.say(f"\nThe experiment {key}")
        lab.train(plans(study))
        results[key] = publish(lab, key, title, plans(study), run(study))
    return results
