"""What an experiment is and gives, and the page that it is written as."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from PIL import Image

from whatwhere.experiments.lab import Lab, Plan, with_needs, write_json
from whatwhere.files import atomic_file
from whatwhere.models.header import read_model
from whatwhere.pictures import save_png
from whatwhere.tables import Table, as_text


class Figure(NamedTuple):
    caption: str
    image: Image.Image


class Result(NamedTuple):
    figures: dict[str, Any]
    """The numbers, as plain data."""
    tables: Sequence[Table]
    pictures: Mapping[str, Figure]


class Experiment[Study](NamedTuple):
    title: str
    plans: Callable[[Study], Sequence[Plan]]
    run: Callable[[Study], Result]
    check: Callable[[Study], object] = lambda study: None
    """Raises whatever would stop `run`, before anything is trained."""


def _trained(lab: Lab, plan: Plan) -> dict[str, Any]:
    facts = read_model(lab.run(plan).model)[0].provenance
    figures = {"preset": plan.preset, "settings": lab.settings(plan), "planned_steps": lab.effort(plan).steps}
    return figures | facts.model_dump(include={"images", "steps", "seconds", "device", "precision"})


def _models_table(models: Mapping[str, Mapping[str, Any]]) -> Table:
    rows = [
        [
            name,
            *(f"{facts[key]:,}" for key in ("images", "steps")),
            f"{facts['seconds'] / 60:.1f}",
            "{device}, {precision}".format(**facts),
            " ".join([facts["preset"], *(f"{key}={value}" for key, value in facts["settings"].items())]),
        ]
        for name, facts in models.items()
    ]
    return Table("The models", ["Run", "Images", "Steps", "Minutes", "Device", "Preset and settings"], rows)


def publish(lab: Lab, name: str, title: str, plans: Sequence[Plan], result: Result) -> dict[str, Any]:
    """Write NAME.md, NAME.json and the pictures, and return what is in the JSON."""
    models = {plan.name: _trained(lab, plan) for plan in with_needs(plans).values()}
    scale, page = lab.scale.statement.format(minutes=lab.scale.most_minutes), lab.folder / f"{name}.md"
    if cut := [run for run, facts in models.items() if facts["steps"] < (facts["planned_steps"] or 0)]:
        scale += f" The time limit left fewer steps than planned for {', '.join(cut)}, so the models are not equals."
    parts = [f"# {title}", scale, *(f"## {table.title}\n\n{table.markdown()}" for table in result.tables)]
    for key, (caption, image) in result.pictures.items():
        save_png(image, lab.folder / "figures" / f"{name}-{key}.png")
        parts += [as_text(caption), f"![{key}](figures/{name}-{key}.png)"]
    trained = _models_table(models)
    with atomic_file(page) as file:
        file.write("\n\n".join([*parts, f"## {trained.title}", trained.markdown() + "\n"]).encode(errors="replace"))
    tables = [table._asdict() for table in result.tables]
    record = {"title": title, "scale": scale, "figures": result.figures, "tables": tables, "models": models}
    write_json(page.with_suffix(".json"), record)
    return record | {"page": str(page)}
