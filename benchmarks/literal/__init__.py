"""The five systems of Hinz et al. 2019 in plain eager PyTorch, doing the work that the authors' code does.

This is the yardstick for speed, the oracle for the fast implementation and the fixture for importing checkpoints: every
state dict has the authors' keys and shapes. So it imports nothing from `whatwhere`, and must not be optimised.

`benchmarks.literal.gawwn` is the same for the three systems of Reed et al. 2016, which have no checkpoints to import.
"""

from benchmarks.literal.damsm import ImageEncoder
from benchmarks.literal.inputs import PRESETS, Fakes, Inputs, example_inputs
from benchmarks.literal.steps import Losses, System, step_flops

__all__ = ["PRESETS", "Fakes", "ImageEncoder", "Inputs", "Losses", "System", "example_inputs", "step_flops"]
