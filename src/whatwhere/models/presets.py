"""The named configurations that `train` starts from."""

from collections.abc import Mapping
from typing import NamedTuple

from pydantic import ValidationError

from whatwhere.data.coco_classes import COCO_LABELS
from whatwhere.data.formats.clevr import GROUPS
from whatwhere.data.formats.mpii import JOINTS
from whatwhere.data.keypoints import mirror_order
from whatwhere.data.spec import DataSpec
from whatwhere.errors import WhatwhereError
from whatwhere.models.compact.config import CompactConfig
from whatwhere.models.family import Config
from whatwhere.models.gawwn.config import GawwnConfig, KeypointConfig
from whatwhere.models.op.config import AttnGanConfig, OpConfig, StackGanConfig, StageTwoConfig
from whatwhere.models.paper_config import PaperConfig
from whatwhere.scene import explain, suggest


class Preset(NamedTuple):
    config: Config
    spec: DataSpec
    """The paper's data, for which `info` counts the parameters and `import` builds the networks."""
    paper: Mapping[str, object] = {}
    """What the setting `paper` changes."""


_DIGITS = DataSpec(labels=list("0123456789"), size=(64, 64), channels=1)
_SOLIDS = DataSpec.with_attributes(dict(GROUPS), size=(64, 64), channels=3)
_COCO_64, _COCO_256 = (DataSpec(labels=list(COCO_LABELS), size=(side, side), channels=3) for side in (64, 256))

_BIRDS = DataSpec(labels=["bird"], size=(128, 128), channels=3)
_BIRD_PARTS = (
    "back, beak, belly, breast, crown, forehead, left eye, left leg, left wing, nape, right eye, right leg, "
    "right wing, tail, throat"
)


def _posed(label: str, parts: list[str]) -> DataSpec:
    return _BIRDS.model_copy(
        update={
            "labels": [label],
            "keypoints": parts,
            "parts": {label: list(range(len(parts)))},
            "mirrored": mirror_order(parts),
        }
    )


_LABELS_PAPER = {"first_norm": True, "minimax": True, "wrong_pairs": "random"}
_CAPTIONS_PAPER = {
    "first_norm": True,
    "minimax": True,
    "wrong_pairs": "none",
    "unconditional": False,
    "kl_weight": 0,
    "labels_from": "embedding",
    "empty_class": False,
}
_BOX_PAPER = {"masked": True, "additive": True, "residual": False}
_KEYPOINTS_PAPER = _BOX_PAPER | {
    "plain_completion": True,
    "completion_keep": 0.1,
    "completion_fit": 0,
    "completion_rounded": False,
    "completion_learning_rate": 2e-4,
}

PRESETS = {
    "compact": Preset(CompactConfig(), _DIGITS),
    "op-mnist": Preset(OpConfig(), _DIGITS, _LABELS_PAPER),
    "op-clevr": Preset(
        OpConfig(
            features=48,
            discriminator_features=48,
            label_size=16,
            layout_widths=(8, 4, 2),
            empty_class=True,
            slots=4,
            flip=True,
            epochs=40,
        ),
        _SOLIDS,
        _LABELS_PAPER | {"label_size": 0, "layout_widths": (64, 32, 16), "slots": 0, "halve_every": 20},
    ),
    "op-stackgan-1": Preset(StackGanConfig(), _COCO_64, _CAPTIONS_PAPER),
    "op-stackgan-2": Preset(
        StageTwoConfig(), _COCO_256, _CAPTIONS_PAPER | {"residual_blocks": 4, "epochs": 110, "label_crops": False}
    ),
    "op-attngan": Preset(
        AttnGanConfig(), _COCO_256, _CAPTIONS_PAPER | {"gated": False, "features": 96, "damsm_weight": 0}
    ),
    "gawwn-box": Preset(GawwnConfig(), _BIRDS, _BOX_PAPER),
    "gawwn-keypoints": Preset(KeypointConfig(), _posed("bird", _BIRD_PARTS.split(", ")), _KEYPOINTS_PAPER),
    "gawwn-pose": Preset(
        KeypointConfig(
            zoom=140 / 128,
            local_residual=True,
            elu=True,
            dropout=0.2,
            rest_below=0.2,
            captions_averaged=2,
            epochs=200,
            halve_every=20,
        ),
        _posed("person", [*JOINTS, "head"]),
        _KEYPOINTS_PAPER
        | {"local_residual": False, "elu": False, "dropout": 0, "rest_below": 0, "captions_averaged": 4},
    ),
}


def find_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise WhatwhereError(f"There is no preset {name!r}. {suggest(name, PRESETS)}")
    return PRESETS[name]


def configure(preset: str, settings: Mapping[str, object]) -> Config:
    """The preset's configuration, with `settings` in place of its own. `auto` leaves one to the data."""
    defaults, _, paper = find_preset(preset)
    given = {name: None if value == "auto" else value for name, value in settings.items()}
    try:
        config = defaults.model_validate(defaults.model_dump() | given)
        if isinstance(config, PaperConfig) and config.paper:
            return defaults.model_validate({**defaults.model_dump(), **paper, **given})
        return config
    except ValidationError as error:
        raise WhatwhereError(f"Bad setting for {preset}: {explain(error)}") from None
