"""How large each experiment is: as in the papers, or small enough for a CPU."""

from collections.abc import Mapping
from typing import NamedTuple


class Effort(NamedTuple):
    """With neither steps nor minutes, a model gets its preset's own schedule."""

    steps: int | None = None
    minutes: float | None = None
    settings: Mapping[str, object] = {}


class Scale(NamedTuple):
    statement: str
    efforts: Mapping[str, Effort]
    """By preset. `compact` has one for each study, and so have the text encoders."""
    most_minutes: float | None
    digit_images: int
    shape_images: int
    judged: int
    """How many digits stand behind a figure. Shapes, which must be rendered, have a fifth as many."""
    repeats: int
    """Of each COCO model, and of the draws from each."""
    samples: int
    """For IS and FID."""
    detected: int
    """The most pictures for a label of the detector test."""


_QUICK = {"learning_rate": 5e-4}
_SHORT_GAWWN = {"batch_size": 8, "ema": 0.999, "vector_norm": False, "smooth_start": True, "wrong_places": True}
_SHORT_GAWWN |= {"width": 0.25, "discriminator_pace": 2, "halve_every": 300}
_COMPLETION = {"completion_width": 0.25, "completion_share": 0.4}
_UNUSED_IMAGES = {"width": 1 / 64, "batch_size": 2, "epochs": 1, "text_share": 0.999}
"""For a run whose text encoder is all that is wanted."""

SCALES = {
    "cpu": Scale(
        "CPU scale: the papers' networks at reduced width, with at most {minutes:g} minutes of training a model. "
        "That is a small part of the papers' training, so a claim that fails here may still hold at theirs. "
        "For such short runs, rates are higher, AttnGAN's DAMSM is a small one with a thousandth of its weight, "
        "and GAWWN's discriminator is also shown real photos with wrong places.",
        {
            "op-mnist": Effort(3000, settings=_QUICK | {"width": 0.25, "batch_size": 32}),
            "op-clevr": Effort(3000, settings=_QUICK | {"width": 0.333, "batch_size": 32}),
            "op-stackgan-1": Effort(3000, settings=_QUICK | {"width": 0.167, "batch_size": 32, "halve_every": 60}),
            "op-stackgan-2": Effort(1200, settings=_QUICK | {"width": 0.125, "batch_size": 8}),
            "op-attngan": Effort(1500, settings=_QUICK | {"width": 0.167, "batch_size": 8, "damsm_weight": 0.05}),
            "gawwn-box": Effort(4000, settings=_SHORT_GAWWN),
            "gawwn-keypoints": Effort(6500, settings=_SHORT_GAWWN | _COMPLETION),
            "gawwn-pose": Effort(6500, settings=_SHORT_GAWWN | _COMPLETION | {"halve_every": 100}),
            "characters": Effort(1500, settings=_UNUSED_IMAGES | {"text_width": 0.25, "text_learning_rate": 1e-3}),
            "damsm": Effort(
                600, settings=_UNUSED_IMAGES | {"vision": "mobilenetv3_small_100.lamb_in1k", "vision_size": 128}
            ),
            "compact digits": Effort(minutes=2),
            "compact shapes": Effort(3000),
            "compact coco": Effort(3500),
            "compact poses": Effort(5000),
        },
        most_minutes=15,
        digit_images=50_000,
        shape_images=5_000,
        judged=5_001,
        repeats=1,
        samples=1_000,
        detected=60,
    ),
    "paper": Scale(
        "Paper scale: the papers' networks and schedules.",
        {
            "characters": Effort(settings=_UNUSED_IMAGES),
            "damsm": Effort(settings=_UNUSED_IMAGES),
            "compact coco": Effort(minutes=60),
            "compact poses": Effort(minutes=60),
        },
        most_minutes=None,
        digit_images=50_000,
        shape_images=25_000,
        judged=15_000,
        repeats=3,
        samples=30_000,
        detected=50_000,
    ),
}
