"""What the parts of our generators are called in the authors' checkpoints, and copying weights by those names."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from whatwhere.models.op.stages import AttentionStages, FirstStage, Refinement, SecondStage, Stages
from whatwhere.nn.blocks import Block, Residual, Stack
from whatwhere.nn.layers import Layer

Names = Iterator[tuple[nn.Module, str]]
"""Our layers and batch norms, each with its name there."""


def block_names(block: nn.Module, name: str, first: int = 0) -> Names:
    """A block that is the children `first` and `first + 1` of a Sequential."""
    assert isinstance(block, Block)
    yield block.layer, f"{name}.{first}"
    if block.norm is not None:
        yield block.norm, f"{name}.{first + 1}"


def stack_names(stack: Stack, name: str) -> Names:
    """Blocks that lie in one Sequential, with their activations between them."""
    first = 0
    for block in stack:
        yield from block_names(block, name, first)
        first += 2 if block.norm is None else 3


def _ups(stack: Stack | None, name: str, first: int = 1) -> Names:
    for number, block in enumerate(stack or (), first):
        yield from block_names(block, f"{name}{number}", 1)


def _residuals(blocks: nn.Sequential, name: str) -> Names:
    for number, block in enumerate(blocks):
        assert isinstance(block, Residual)
        yield from stack_names(Stack([block.first, block.second]), f"{name}.{number}.block")


def _pathways(stage: FirstStage | SecondStage, prefix: str) -> Names:
    if stage.label is not None and stage.label.embed is not None:
        yield from block_names(stage.label.embed, f"{prefix}label")
    yield from _ups(stage.scene, f"{prefix}upsample")
    yield from _ups(stage.joint, f"{prefix}upsample", 3)
    if isinstance(stage, SecondStage):
        yield from _ups(stage.objects, f"{prefix}local")
        return
    yield from _ups(stage.objects.ups if stage.objects else None, f"{prefix}local")
    yield from stack_names(stage.layout or Stack(), f"{prefix}bbox_net.encode")
    yield from block_names(stage.stem, f"{prefix}fc")


def generator_names(stages: Stages, prefix: str = "") -> Names:
    if isinstance(stages, AttentionStages):
        assert stages.first.augment is not None
        yield from [(stages.first.augment.dense, "ca_net.fc"), (stages.first.output, "img_net1.img.0")]
        yield from _pathways(stages.first, "h_net1.")
        for number, stage in enumerate(stages.later, 2):
            assert isinstance(stage, Refinement)
            yield from [(stage.words, f"h_net{number}.att.conv_context"), (stage.output, f"img_net{number}.img.0")]
            yield from _residuals(stage.residuals, f"h_net{number}.residual")
            yield from block_names(stage.up[0], f"h_net{number}.upsample", 1)
        return
    assert isinstance(stages, FirstStage | SecondStage)
    if isinstance(stages, SecondStage):
        yield from generator_names(stages.first, "STAGE1_G.")
        yield from stack_names(stages.encoder, "encoder")
        yield from stack_names(stages.fuse, "hr_joint")
        yield from _residuals(stages.residuals, "residual")
    if stages.augment is not None:
        yield stages.augment.dense, f"{prefix}ca_net.fc"
    yield from _pathways(stages, prefix)
    yield stages.output, f"{prefix}img.0"


def copy_weights(names: Names, theirs: Mapping[str, Tensor]) -> set[str]:
    """Returns the keys that were used. One that is missing, or of another shape, raises `ValueError`."""
    used = set()
    for module, name in names:
        ours = module.state_dict()
        shapes = {key: tuple(tensor.shape) for key, tensor in ours.items() if "." not in key}
        if isinstance(module, Layer):
            shapes["weight"] = module.shape
        for field, shape in shapes.items():
            if (given := theirs.get(key := f"{name}.{field}")) is None:
                raise ValueError(f"it has no {key}")
            if tuple(given.shape) not in (shape, (*shape, 1, 1)):
                raise ValueError(f"{key} has the shape {tuple(given.shape)}, not {shape}")
            with torch.no_grad():
                if isinstance(module, Layer) and field == "weight":
                    module.assign(given.reshape(shape))
                else:
                    ours[field].copy_(given)
            used.add(key)
    return used
