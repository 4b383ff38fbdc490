"""The literal baseline's inputs, in the form that our networks take."""

import torch

from benchmarks.literal import Inputs, gawwn
from whatwhere.data.feeding.batches import Batch, Layout
from whatwhere.models.op.generator import OpGenerator


def as_batch(inputs: Inputs, generator: OpGenerator) -> Batch:
    """The same images and objects, without the empty slots."""
    index, slot = (inputs.boxes[..., 2] > 0).nonzero(as_tuple=True)
    labels = (inputs.one_hots[index, slot] @ generator.table.T).argmax(1)
    count = len(inputs.images)
    layout = Layout(count, index, labels, inputs.boxes[index, slot], inputs.boxes.new_empty(len(index), 0, 3))
    return Batch(inputs.images, layout, torch.arange(count, device=index.device), text_vectors=inputs.sentences)


def as_gawwn_batch(inputs: gawwn.Inputs) -> Batch:
    index = torch.arange(len(inputs.images), device=inputs.images.device)
    layout = Layout(len(index), index, torch.zeros_like(index), inputs.boxes, inputs.points)
    return Batch(inputs.images, layout, index, text_vectors=inputs.text)
