"""What training says of its data."""

from collections import Counter

from whatwhere.data.dataset import Dataset, printable
from whatwhere.data.holdout import select
from whatwhere.data.spec import DataSpec
from whatwhere.models.family import Config


def summary(data: Dataset) -> str:
    """What was read, and what was skipped."""
    splits = Counter(sample.split for sample in data)
    shares = ", ".join(f"{splits[name]:,} {name}" for name in ("train", "val", "test") if splits[name])
    labels = data.labels
    lines = [f"{data.name}: images {len(data):,} ({shares}), objects {sum(labels.values()):,}, labels {len(labels):,}"]
    training = select(data, "train")
    if empty := sum(not sample.scene.objects for sample in training):
        lines.append(f"  Training images with no boxes, which are learned as backgrounds: {empty:,}")
    kinds = Counter(problem.kind for problem in data.problems)
    first = {problem.kind: problem for problem in reversed(data.problems)}
    lines += [f"  {first[kind]}" + (f", and {count - 1:,} more" if count > 1 else "") for kind, count in kinds.items()]
    if len(data.problems) > len(kinds):
        lines.append("  `whatwhere check` lists them all.")
    return "\n".join(lines)


def left_out(data: Dataset, usable: Dataset, spec: DataSpec, config: Config) -> str:
    """What of the data this model does not learn."""
    lines, labels = [f"  {note}" for note in config.notes(data, usable)], data.labels
    if (kept := sum(usable.labels.values())) < sum(labels.values()):
        lines.append(f"  Objects that this preset uses: {kept:,}")
    # Where a preset gives all objects one label, its own notes say so.
    if spec.labels and len(usable.labels) > 1 and (missing := labels.keys() - spec.labels):
        names = printable(", ".join(sorted(missing)))
        lines.append(f"  Labels that no training image has, so they cannot be drawn: {names}")
    return "\n".join(lines)
