"""The user's own numbering of the labels, so that the result fits the detector that they already have."""

from whatwhere.data.dataset import Dataset
from whatwhere.scene import SceneObject


def numbered(labels: list[str], data: Dataset) -> dict[int, str]:
    """The first table of `data` that has all its labels, and after it whichever of `labels` that lacks."""
    declared = {id(sample.classes): sample.classes for sample in data}.values()  # A file's samples share one.
    tables = ({key: str(SceneObject(label=name).label) for key, name in some if name.strip()} for some in declared)
    used = data.labels.keys()
    table = next((table for table in tables if table and used <= set(table.values())), {})
    missing = [label for label in dict.fromkeys([*labels, *used]) if label not in table.values()]
    return table | dict(enumerate(missing, max(table, default=0) + 1))
