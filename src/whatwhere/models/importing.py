"""Turning a checkpoint of Hinz et al.'s code into a model file."""

import json
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor, nn

from whatwhere.data.formats.hinz import read_vocabulary
from whatwhere.errors import WhatwhereError
from whatwhere.files import new_folder
from whatwhere.models.captions import TextSettings
from whatwhere.models.gawwn.config import GawwnConfig
from whatwhere.models.header import Header, Provenance, part_of
from whatwhere.models.model import Model
from whatwhere.models.op.authors import copy_weights, generator_names
from whatwhere.models.op.config import AttnGanConfig, OpConfig, StackGanConfig
from whatwhere.models.presets import PRESETS, configure, find_preset
from whatwhere.models.storage import read_weights
from whatwhere.text.characters import CharEncoder
from whatwhere.text.damsm import WordEncoder

_CREDIT = "Weights for the networks of Hinz, Heinrich and Wermter, ICLR 2019"
_PROJECTIONS = ("emb_features.", "emb_cnn_code.")


def _beside(checkpoint: Path, given: str | Path | None, pattern: str, option: str) -> Path:
    if given is not None:
        return Path(given).expanduser()
    if len(found := list(checkpoint.parent.glob(pattern))) != 1:
        raise WhatwhereError(f"AttnGAN needs its {pattern} too. Put one beside the checkpoint, or give {option}.")
    return found[0]


def _load(module: nn.Module, weights: Mapping[str, Tensor], fault: str) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError:
        raise WhatwhereError(f"{fault} Give the files that this checkpoint was trained with.") from None


def import_checkpoint(
    checkpoint: str | Path,
    out: str | Path,
    *,
    preset: str,
    text_encoder: str | Path | None = None,
    vocabulary: str | Path | None = None,
    image_encoder: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
) -> Model:
    """Write the generator of one of the authors' checkpoints as the model file `out`, and return the model.

    AttnGAN also needs DAMSM's `text_encoder` and the `vocabulary` (captions.pickle), which are sought beside the
    checkpoint. Its `image_encoder` serves only to train new models, and its backbone goes in a folder beside `out`.
    `settings` describes a checkpoint whose networks differ from the preset's.
    """
    checkpoint, out = Path(checkpoint).expanduser(), Path(out).expanduser()
    defaults, spec, _ = find_preset(preset)
    if not isinstance(defaults, OpConfig):
        known = ", ".join(name for name, other in PRESETS.items() if isinstance(other.config, OpConfig))
        if isinstance(defaults, GawwnConfig):
            raise WhatwhereError(
                f"The checkpoints of {preset} are whole Torch7 networks, which cannot be imported. "
                f"Train it with `whatwhere train`, or choose from {known}."
            )
        raise WhatwhereError(f"The authors have no checkpoint of {preset}. Choose from {known}.")
    if out.exists():
        raise WhatwhereError(f"{out} already exists. Choose a new file.")
    chosen: dict[str, object] = {"size": defaults.SIZE, "align_corners": True}
    backbone = out.with_name(f"{out.stem}-vision").resolve()
    if isinstance(defaults, AttnGanConfig):
        text_encoder = _beside(checkpoint, text_encoder, "text_encoder*.pth", "--text-encoder")
        vocabulary = _beside(checkpoint, vocabulary, "captions.pickle", "--vocabulary")
        spec = spec.model_copy(update={"vocabulary": read_vocabulary(vocabulary)})
        chosen["text_size"] = WordEncoder.size
        if image_encoder is not None:
            chosen |= {"vision": str(backbone), "vision_size": 299, "vision_channels": (768, 2048)}
    elif text_encoder or vocabulary or image_encoder:
        raise WhatwhereError(f"Only op-attngan comes with DAMSM's files. Leave them out for {preset}.")
    elif isinstance(defaults, StackGanConfig):
        chosen |= {"text_encoder": "vectors", "text_size": CharEncoder.size}
    if fixed := [key for key in settings or {} if key in TextSettings.model_fields or key.startswith("stage_one")]:
        raise WhatwhereError(
            f"{fixed[0]} cannot be set: an imported model reads text as its authors' did. Leave it out."
        )
    config = configure(preset, {**chosen, **(settings or {})})
    assert isinstance(config, OpConfig)

    weights = read_weights(checkpoint, "netG")
    if preset == "op-stackgan-1":  # Stage II's checkpoint holds Stage I too.
        weights = part_of(weights, "STAGE1_G") or weights
    with torch.random.fork_rng(devices=[]):
        generator = config.generator(spec)
    try:
        unused = weights.keys() - copy_weights(generator_names(generator.stages), weights)
        # Their Multi-MNIST generator has a label network that it never runs.
        if unused := {key for key in unused if config.label_size or not key.startswith("label.")}:
            raise ValueError(f"{min(unused)} has no place in it")
    except ValueError as error:
        raise WhatwhereError(
            f"{checkpoint} does not fit {preset}: {error}. Choose its preset, and give any other sizes with --set."
        ) from None

    if (reader := generator.reader) is not None and reader.encoder is not None and text_encoder is not None:
        _load(reader.encoder, read_weights(Path(text_encoder)), f"{text_encoder} does not fit {vocabulary}.")
        if reader.projection is not None and image_encoder is not None:
            seen = read_weights(Path(image_encoder).expanduser())
            projections = {key: seen.pop(key) for key in list(seen) if key.startswith(_PROJECTIONS)}
            _load(reader.projection, projections, f"{image_encoder} is not DAMSM's image encoder.")
            # Their Inception went on updating its batch statistics, so ImageNet's weights cannot stand in for it.
            with new_folder(backbone) as folder:
                (folder / "config.json").write_text(json.dumps({"architecture": "inception_v3", "num_classes": 0}))
                (folder / "model.safetensors").write_bytes(save({key: w.contiguous() for key, w in seen.items()}))

    provenance = Provenance(
        data=f"imported from {checkpoint.name}", images=0, objects=0, credit=_CREDIT, image_hashes=[]
    )
    header = Header(
        preset=preset,
        config=config.model_dump(mode="json"),
        spec=spec,
        parameters=config.parameter_counts(spec),
        provenance=provenance,
    )
    model = Model(generator, header)
    model.save(out)
    return model
