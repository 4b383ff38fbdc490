"""What the bundled models can do: the demo sheet, and the scenes on which the studio opens."""

from PIL import Image

from whatwhere.models.header import BUNDLED
from whatwhere.models.model import Model, load
from whatwhere.models.samples import typical_scene
from whatwhere.pictures import enlarge, sheet, with_boxes
from whatwhere.scene import Scene, SceneObject

_TILE = 256  # Each picture is enlarged to this width.
_SEED = 16

Placed = tuple[str, float, float, float, float]

_YEAR: list[Placed] = [
    ("2", 0.05, 0.1, 0.26, 0.3),
    ("0", 0.34, 0.26, 0.23, 0.31),
    ("1", 0.61, 0.42, 0.08, 0.31),
    ("9", 0.74, 0.58, 0.21, 0.31),
]
_SIZES: list[Placed] = [
    ("8", 0.08, 0.2, 0.4, 0.6),
    ("4", 0.62, 0.08, 0.24, 0.31),
    ("7", 0.58, 0.62, 0.16, 0.22),
    ("5", 0.78, 0.62, 0.17, 0.22),
]
_ENDGAME: list[Placed] = [
    ("black-rook", 0.585, 0.06, 0.045, 0.115),
    ("black-king", 0.665, 0.17, 0.065, 0.2),
    ("white-queen", 0.315, 0.25, 0.06, 0.18),
    ("black-pawn", 0.595, 0.48, 0.045, 0.1),
    ("white-king", 0.205, 0.53, 0.075, 0.215),
    ("white-knight", 0.51, 0.71, 0.065, 0.15),
]
_PAWNS: list[Placed] = [
    (f"{side}-pawn", x + lean * rank, y, 0.042 + 0.0015 * rank, 0.092 + 0.002 * rank)
    for rank, y in enumerate((0.04, 0.115, 0.2, 0.29, 0.39, 0.5, 0.625, 0.76))
    for side, x, lean in (("white", 0.265, -0.008), ("black", 0.665, 0.014))
]
_APART: list[Placed] = [
    ("yellow cube", 0.12, 0.1, 0.26, 0.28),
    ("purple cylinder", 0.62, 0.25, 0.22, 0.28),
    ("cyan sphere", 0.22, 0.55, 0.31, 0.31),
]
_IN_A_ROW: list[Placed] = [
    ("green cylinder", 0.17, 0.1, 0.23, 0.29),
    ("red cube", 0.3, 0.26, 0.29, 0.31),
    ("blue sphere", 0.45, 0.45, 0.34, 0.34),
]
_FINCH = SceneObject(
    label="bird",
    caption="a small yellow bird with a black head",
    keypoints={"beak": (0.15, 0.25), "tail": (0.88, 0.72)},
)
_PAIR = [
    SceneObject(
        label="bird", caption="a red bird with black wings", keypoints={"beak": (0.5, 0.15), "tail": (0.05, 0.5)}
    ),
    SceneObject(
        label="bird", caption="a blue bird with a white belly", keypoints={"beak": (0.42, 0.55), "tail": (0.95, 0.85)}
    ),
]


def _boxes(*layouts: list[Placed]) -> list[list[SceneObject]]:
    return [[SceneObject(label=placed[0], box=placed[1:]) for placed in layout] for layout in layouts]


_LAYOUTS = {
    "digits": _boxes(_YEAR, _SIZES),
    "chess": _boxes(_ENDGAME, _PAWNS),
    "shapes": _boxes(_APART, _IN_A_ROW),
    "birds": [[_FINCH], _PAIR],
}


def _seeded(model: Model, objects: list[SceneObject], number: int) -> Scene:
    return Scene(objects=objects, seed=model.seed_for(Scene(objects=objects), _SEED + number))


def opening_scene(model: Model, name: str) -> Scene:
    """A good scene to start from. `name` is that of a bundled model only if `model` is that one."""
    if name not in _LAYOUTS:
        return typical_scene(model)
    scene = _seeded(model, [obj.model_copy() for obj in _LAYOUTS[name][0]], 0)
    if len(scene.objects) == 1:  # The scene's caption is the one that a newcomer finds.
        scene.caption, scene.objects[0].caption = scene.objects[0].caption, None
    return scene


def demo() -> Image.Image:
    """A sheet with a row for each bundled model. Each layout is drawn with its marks, and again with another seed."""
    rows = []
    for name, layouts in _LAYOUTS.items():
        model, row = load(BUNDLED[name]), []
        zoom = _TILE // model.size[0]
        for number, objects in enumerate(layouts):
            first, second = (_seeded(model, objects, 2 * number + n) for n in (0, 1))
            row += [with_boxes(model.draw(first), first, zoom), enlarge(model.draw(second), zoom)]
        rows.append(row)
    return sheet(rows)
