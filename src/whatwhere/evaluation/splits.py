"""Which held-out photos a model is measured on."""

from whatwhere.data.dataset import Dataset
from whatwhere.data.holdout import select
from whatwhere.data.reading.splits import split_mentioned
from whatwhere.errors import WhatwhereError


def held_out_split(data: Dataset, name: str | None) -> str:
    """The split that `name` stands for. Without one, `val` or else `test`."""
    present = [split for split in ("val", "test") if select(data, split)]
    if not present:
        raise WhatwhereError(
            f"{data.name} has no held-out images that the model was not trained on. Add some in a folder called val. "
            "Without splits, a tenth is held out, which takes at least 10 images."
        )
    split = present[0] if name is None else split_mentioned(name)
    if split not in present:
        raise WhatwhereError(f"{data.name} has no held-out split {name!r}. Use {' or '.join(present)}.")
    return split
