"""Objects that are a change of texture, such as a scuff or a smooth patch. Their frame is too coarse to draw it.

So they say by how much the grain beneath them is stronger or weaker.
"""

from torch import Tensor
from torch.nn import functional as F

from whatwhere.models.compact.smoothing import COARSE, coarse, continued
from whatwhere.nn.grain import softened

_FAINTEST = 0.004  # Grain below about half a level of 255 counts as none.
_BLACK = 0.1


def _streaks(light: Tensor) -> Tensor:
    """A coarse map of the steps from column to column. Those that keep up along a column count most."""
    runs = F.pad(light, (1, 1, 0, -light.shape[2] % COARSE), "replicate").unflatten(2, (-1, COARSE)).mean(3)
    return F.avg_pool2d(softened(runs[..., 2:] - runs[..., :-2]).abs(), (1, COARSE), ceil_mode=True)


def roughness(real: Tensor, bare: Tensor) -> Tensor:
    """A coarse map of the log of how much rougher each place is than the `bare` ones around it."""
    light = (real.mean(1, keepdim=True).clamp(min=-1) + 1 + _BLACK).log()
    logs = (softened(_streaks(light).maximum(_streaks(light.mT).mT)) + _FAINTEST).log()
    known = coarse(bare)
    return logs - continued(logs, known)
