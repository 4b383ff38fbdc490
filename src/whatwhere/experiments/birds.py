"""Reed et al.'s Figures 4 to 9."""

from collections.abc import Callable, Sequence
from typing import Any

from whatwhere.data.spec import WHOLE
from whatwhere.errors import WhatwhereError
from whatwhere.experiments.changes import change
from whatwhere.experiments.lab import Lab, Plan
from whatwhere.experiments.plates import Row, plate, tile
from whatwhere.experiments.posed import Pictures, PosedStudy
from whatwhere.experiments.results import Experiment, Figure, Result
from whatwhere.models.model import Model
from whatwhere.scene import Box, SceneObject
from whatwhere.tables import Table, shown

_ENDS = ("beak", "tail")
_MOVES: dict[str, Sequence[Box]] = {
    "shrinking": [(0.5 - side / 2, 0.5 - side / 2, side, side) for side in (0.8, 0.6, 0.4)],
    "translation": [(x, 0.25, 0.5, 0.5) for x in (0.05, 0.25, 0.45)],
    "stretching": [(0.5 - width / 2, 0.25, width, 0.5) for width in (0.4, 0.65, 0.9)],
}
_BOXES = [box for boxes in _MOVES.values() for box in boxes]
_HEADINGS = [name if not step else "" for name, boxes in _MOVES.items() for step in range(len(boxes))]
_COLUMNS, _TEXTS = 8, 3


def birds(lab: Lab) -> PosedStudy:
    """A photo that is cropped to its bird has no place to follow, and is left out."""
    data = lab.data("CUB-200-2011, with its parts and Reed et al.'s captions")
    whole = [s for s in data if any(obj.box and min(obj.box[2:]) < WHOLE for obj in s.scene.objects)]
    if not whole:
        raise WhatwhereError(f"{data.name} has no photo that shows more than a bird's box. Give the whole photos.")
    study = PosedStudy(lab, "birds", data.with_samples(whole))
    if not (study.captioned and set(_ENDS) <= set(study.data.keypoints)):
        raise WhatwhereError(
            f"These experiments need captions, and the parts beak and tail, which {study.data.name} lacks. "
            "Give CUB-200-2011 with the captions in its folder text_c10."
        )
    return study


def people(lab: Lab) -> PosedStudy:
    return PosedStudy(lab, "poses", lab.data("people with keypoints, such as MPII, LSP or COCO"))


def _row(name: str, pictures: Pictures, marked: bool = False) -> Row:
    return name, [tile(image, scene if marked else None) for image, scene in pictures[:_COLUMNS]]


def _sheet(study: PosedStudy, caption: str, rows: Sequence[Row], marked: bool = True) -> Figure:
    texts = [next(iter(sample.scene.captions), "") for sample in study.samples[:_COLUMNS]]
    return Figure(caption, plate([_row("real", study.real, marked), *rows], texts))


def _in_box(box: Box) -> SceneObject:
    return SceneObject(box=box)


def _between_corners(box: Box) -> SceneObject:
    x, y, width, height = box
    return SceneObject(keypoints=dict(zip(_ENDS, [(x, y), (x + width, y + height)], strict=True)))


def _moves(study: PosedStudy, models: dict[str, Model], place: Callable[[Box], SceneObject], caption: str) -> Figure:
    """A row for each model and caption, with one noise."""
    rows = []
    for name, model in models.items():
        for number in range(_TEXTS):
            scenes = [study.asking(number, [place(box)]) for box in _BOXES]
            tiles = [tile(image, scene) for (image, _), scene in zip(study.draw(model, scenes), scenes, strict=True)]
            rows.append((f"{name}: {scenes[0].caption}", tiles))
    return Figure(caption, plate(rows, _HEADINGS))


def _models(study: PosedStudy, preset: str) -> dict[str, Model]:
    return {name: study.lab.model(study.plan(name)) for name in (preset, "compact")}


def _boxes(study: PosedStudy) -> Result:
    models, steadiness = _models(study, "gawwn-box"), {}
    figures: dict[str, Any] = {"real photos": study.measure(study.real, "boxes")}
    numbers, (left, _, right) = range(len(study.samples)), map(_in_box, _MOVES["translation"])
    for name, model in models.items():
        scenes = [study.asking(n, [SceneObject(box=o.box) for o in study.samples[n].scene.objects]) for n in numbers]
        figures[name] = study.measure(study.draw(model, scenes), "boxes")
        first, moved, renewed = (
            [image for image, _ in study.draw(model, [study.asking(n, [obj], n + shift) for n in numbers])]
            for obj, shift in ((left, 0), (right, 0), (left, len(numbers)))
        )
        steadiness[name] = {
            case: change((a, b, [left, right]) for a, b in zip(first, others, strict=True))["outside"]
            for case, others in (("moved", moved), ("other_noise", renewed))
        }
    rows = [[name, *(shown(gap, ".1f") for gap in row.values())] for name, row in steadiness.items()]
    note = "The mean change of a pixel outside both boxes, out of 255."
    steady = Table("The background", ["Model", "When the box moves", "With another noise"], rows, [note])
    pictures = {"moves": _moves(study, models, _in_box, "Figure 4.")}
    return Result(figures | {"background": steadiness}, [study.table("Given a box", figures), steady], pictures)


def _from_text(study: PosedStudy, model: Model) -> Pictures:
    objects = [SceneObject()] if "objects" in model.generator.inputs else []
    return study.draw(model, [study.asking(number, objects) for number in range(len(study.samples))])


def _from_ends(study: PosedStudy, model: Model) -> Pictures:
    known = ((sample.scene.objects[0].keypoints or {}) for sample in study.samples)
    objects = [SceneObject(keypoints={part: at[part] for part in _ENDS if at.get(part)}) for at in known]
    return study.draw(model, [study.asking(number, [obj]) for number, obj in enumerate(objects)])


def _keypoints(study: PosedStudy) -> Result:
    models, given, invented = _models(study, "gawwn-keypoints"), list[Row](), list[Row]()
    figures = {"real photos": study.measure(study.real, "keypoints")}
    for name, model in models.items():
        cases = {
            "all keypoints": study.as_annotated(model),
            "beak and tail": _from_ends(study, model),
            "text alone": _from_text(study, model),
        }
        figures |= {f"{name}, from {case}": study.measure(some, "keypoints") for case, some in cases.items()}
        given += [_row(f"{name}, noise {seed + 1}", study.as_annotated(model, seed, _COLUMNS)) for seed in range(3)]
        invented += [_row(f"{name}, its keypoints", cases["text alone"], True), _row(name, cases["text alone"])]
    pictures = {
        "given": _sheet(study, "Figure 5: the real keypoints, with three noises.", given),
        "moves": _moves(study, models, _between_corners, "Figure 6: only beak and tail are given."),
        "invented": _sheet(study, "Figure 7: keypoints and picture from the text alone.", invented, False),
    }
    table = study.table("Given keypoints, or completing them", figures)
    note = "Where keypoints were completed, the place is that of the completed ones."
    return Result(figures, [table._replace(notes=[*table.notes, note])], pictures)


def _compared(study: PosedStudy) -> list[Plan]:
    presets = ("gawwn-box", "gawwn-keypoints", "compact")
    return [study.plan("gawwn-keypoints", zeroed=True), *map(study.plan, presets)]


def _comparison(study: PosedStudy) -> Result:
    zeroed, box, keypoints, compact = map(study.lab.model, _compared(study))
    cases = {
        "text only: gawwn-keypoints, zeroed": (_from_text(study, zeroed), None),
        "gawwn-box": (study.as_annotated(box), "boxes"),
        "gawwn-keypoints, real keypoints": (study.as_annotated(keypoints), "keypoints"),
        "gawwn-keypoints, its own": (_from_text(study, keypoints), "keypoints"),
        "compact, real keypoints": (study.as_annotated(compact), "keypoints"),
        "compact, its own": (_from_text(study, compact), "keypoints"),
    }
    figures = {name: study.measure(*case) for name, case in {"real photos": (study.real, "keypoints"), **cases}.items()}
    sheet = _sheet(study, "Figure 8.", [_row(name, pictures) for name, (pictures, _) in cases.items()], False)
    return Result(figures, [study.table("With and without places", figures)], {"samples": sheet})


def _poses(study: PosedStudy) -> Result:
    figures, rows = {"real photos": study.measure(study.real, "keypoints")}, list[Row]()
    for name, model in _models(study, "gawwn-pose").items():
        cases = {"real keypoints": study.as_annotated(model), "its own": _from_text(study, model)}
        figures |= {f"{name}, {case}": study.measure(some, "keypoints") for case, some in cases.items()}
        rows += [_row(f"{name}, {case}", some) for case, some in cases.items()]
        rows.append(_row("those keypoints", cases["its own"], True))
    return Result(figures, [study.table("People", figures)], {"samples": _sheet(study, "Figure 9.", rows)})


def _beside_compact(preset: str) -> Callable[[PosedStudy], list[Plan]]:
    return lambda study: [study.plan(preset), study.plan("compact")]


BIRDS: dict[str, Experiment[PosedStudy]] = {
    "bird-boxes": Experiment("Birds in boxes", _beside_compact("gawwn-box"), _boxes),
    "bird-keypoints": Experiment("Birds on keypoints", _beside_compact("gawwn-keypoints"), _keypoints),
    "bird-comparison": Experiment("Places against text alone", _compared, _comparison),
}
PEOPLE: dict[str, Experiment[PosedStudy]] = {
    "poses": Experiment("People in poses", _beside_compact("gawwn-pose"), _poses)
}
