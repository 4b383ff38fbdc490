"""The global pathway draws the background. The object pathway draws each object in its own frame, with an opacity.

An object changes no pixel outside its frame: its box, stretched to hold its keypoints and grown by the margin.
"""

import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from whatwhere.data.feeding.batches import Layout
from whatwhere.data.keypoints import VISIBLE
from whatwhere.data.spec import DataSpec
from whatwhere.errors import UnreadText
from whatwhere.models.compact.background import Background
from whatwhere.models.compact.camera import MOST_SLIP, SLIP, Slipped, measure_slips
from whatwhere.models.compact.figures import FigureDecoder
from whatwhere.models.compact.hints import Hints
from whatwhere.models.compact.losses import bare_map
from whatwhere.models.compact.poses import PosePrior
from whatwhere.models.compact.prior import CodePrior, Hint, most_components
from whatwhere.models.compact.skeleton import Figure
from whatwhere.models.compact.sprites import SpriteDecoder, Sprites
from whatwhere.models.family import Generator, Layers, Pose, Request
from whatwhere.models.layouts.camera import STILL, Camera
from whatwhere.nn.composite import composite
from whatwhere.nn.grain import grain_of
from whatwhere.nn.noise import Seeds, seeded_noise
from whatwhere.nn.warp import grow, quick_crop
from whatwhere.scene import Scene, SceneObject
from whatwhere.text.words import Vocabulary

if TYPE_CHECKING:
    from whatwhere.models.compact.config import CompactConfig

GEOMETRY = 8
"""How many numbers describe a box."""
SHAPE, CUT_OFF = slice(0, 2), slice(4, 8)
"""Which of them give its size and shape, and which the edges that cut it off."""
LABEL_SIZE = 32
_SPRITE_VALUES = 2**24  # When drawing, objects go in chunks of about this many values, to bound memory.
_SCENE_DOUBT, _MOST_DOUBT = 5, 3  # A scene's code gets so many times the noise of a box.
_WAY = 0.95  # Clutter is cleared this far from a box's centre, where 1 is its side. Further would leave a halo.
_GRAIN_STREAM = 0x9FB21C651E98DF25


class LabelVectors(nn.Module):
    """A label's vector is the sum of its attributes', so that a combination that was never seen has one too."""

    parts: Tensor

    def __init__(self, spec: DataSpec) -> None:
        super().__init__()
        *starts, values = 0, *itertools.accumulate(map(len, spec.groups))
        self.weight = nn.Parameter(torch.randn(values, LABEL_SIZE) / math.sqrt(len(spec.groups)))
        self.register_buffer("parts", torch.tensor(spec.label_parts()) + torch.tensor(starts), persistent=False)

    def forward(self, labels: Tensor) -> Tensor:
        return F.embedding(self.parts.index_select(0, labels), self.weight).sum(1)


class _Objects(NamedTuple):
    layout: Layout
    seeds: Seeds
    shifts: Tensor | None
    """How far the captions move their codes."""

    def take(self, rows: Tensor | slice) -> _Objects:
        seeds = self.seeds[rows.numpy() if isinstance(rows, Tensor) else rows]
        return _Objects(self.layout.take(rows), seeds, None if self.shifts is None else self.shifts[rows])


class CompactGenerator(Generator):
    needs_text = False
    layered = True
    posed: Tensor
    """For each label, its place among those that have keypoints, or -1."""
    radius: Tensor
    fade: Tensor
    canvas: Tensor
    geometry_range: Tensor
    doubts: Tensor
    """The training noise on each number that an object is told of its box and its scene."""

    def __init__(self, config: CompactConfig, spec: DataSpec) -> None:
        super().__init__()
        width, height = spec.size
        self.spec = spec
        self.frame, self.margin, self.channels = config.frame or 32, config.margin, spec.channels
        self.magnification = config.magnification or 1
        self.background, self.slips = Background(config, spec), bool(config.slip)
        labels, scene_code = len(spec.labels), self.background.code_size
        self.scene_prior = CodePrior(1, 0, scene_code, components=16)
        hinted: dict[str, tuple[int, ...]] = {"scene": (1, scene_code)}

        # Distance from the frame's centre, where 1 is the side of the box.
        reach = ((torch.arange(self.frame) + 0.5) / self.frame * 2 - 1).abs() * (1 + 2 * self.margin)
        fade = ((reach.max() - reach) / (reach.max() - 1)).clamp(0, 1)
        self.register_buffer("fade", fade[:, None] * fade, persistent=False)
        self.register_buffer("radius", reach[:, None].hypot(reach), persistent=False)
        self.register_buffer("canvas", torch.tensor([width, height], dtype=torch.float32), persistent=False)

        self.label, components = LabelVectors(spec), config.components or 1
        self._groups = {label: group for group, label in enumerate(spec.parts)}
        self.has_posed, self.has_boxed = bool(spec.parts), len(spec.parts) < labels
        self.register_buffer("posed", torch.tensor([self._groups.get(n, -1) for n in spec.labels]), persistent=False)
        self._regrains = self.has_boxed and bool(config.local)
        if self.has_boxed:
            inputs = LABEL_SIZE + config.object_code + GEOMETRY + scene_code
            self.object = SpriteDecoder(config, inputs, labels, spec.channels, self.radius, self.fade)
            code = config.object_code + self.object.stance
            self.object_prior = CodePrior(labels, GEOMETRY + scene_code, code, components)
            doubt = config.box_noise or 0
            doubts = torch.tensor([doubt] * GEOMETRY + [min(_SCENE_DOUBT * doubt, _MOST_DOUBT)] * scene_code)
            self.register_buffer("doubts", doubts, persistent=False)
            limits = torch.tensor([-10.0, 10.0])[None, :, None]
            self.register_buffer("geometry_range", limits.repeat(labels, 1, GEOMETRY))
            hinted["object"] = labels, code
        if self.has_posed:
            self.figure = FigureDecoder(spec, self.frame, LABEL_SIZE, config.object_code, config.width)
            code = self.figure.code_size
            self.figure_prior = CodePrior(len(spec.parts), 0, code, most_components(code, components))
            self.poses = PosePrior(spec)
            hinted["figure"] = len(spec.parts), code, self.figure.owners.shape[1], spec.channels
            hinted["pose"] = len(spec.parts), self.poses.size

        self._vocabulary, self._guidance = Vocabulary(spec.vocabulary), config.guidance
        self.inputs = frozenset({"objects", "object seeds"})
        self.hints = nn.ModuleDict()
        if spec.vocabulary:
            self.inputs |= {"caption", "object captions"}
            self.hints.update({name: Hints(self._vocabulary, *shape) for name, shape in hinted.items()})

    def geometry(self, boxes: Tensor) -> Tensor:
        """A box's size, shape and centre, and which edges of the image cut it off."""
        corner, extent = boxes.chunk(2, dim=1)
        logs = (extent * self.canvas).log()
        gaps = torch.cat([corner * self.canvas, (1 - corner - extent) * self.canvas], dim=1)
        size, shape = logs.amax(1, keepdim=True) - math.log(self.frame), logs.diff()
        return torch.cat([2 * size, 2 * shape, 2 * corner + extent - 1, (1.5 - gaps).clamp(0, 1)], dim=1)

    def _draw_backgrounds(self, scene_codes: Tensor, request: Request) -> Tensor:
        if request.off == "global":
            return scene_codes.new_zeros(len(scene_codes), self.channels, *self.spec.size[::-1])
        images = self.background.plain(scene_codes)
        if not self.background.cluttered:
            return images
        # Unlabelled things make way for the objects, as they do in the photos.
        room = torch.ones_like(images[:, :1])
        room = room if request.off == "object" else self.without(room, request.layout, reach=_WAY)
        return self.background.with_clutter(images, scene_codes, request.scene_seeds, room)

    def without(self, maps: Tensor, layout: Layout, also: Tensor | None = None, reach: float = 1.15) -> Tensor:
        """One-channel maps, set to 0 in the oval of each box, and as far as `also` covers each frame."""
        oval = ((reach - self.radius) / 0.1).clamp(0, 1) * self.fade.sign()
        taken = oval.expand(layout.labels.shape[0], 1, -1, -1) if also is None else also.maximum(oval)
        with torch.autocast(maps.device.type, enabled=False):
            return self.lay(maps, torch.cat([torch.zeros_like(taken), taken], dim=1), layout)

    def described(self, labels: Tensor, conditions: Tensor, codes: Tensor) -> Tensor:
        """All that is said of each object as a whole. Noisy conditions are scaled down, or they would drown it."""
        return torch.cat([self.label(labels), conditions / (1 + self.doubts.square()), codes], dim=1)

    def frames(self, layout: Layout) -> Tensor:
        boxes = layout.boxes
        if self.has_posed:
            start, places, visible = boxes[:, :2], layout.points[:, :, :2], layout.points[:, :, 2:] == VISIBLE
            end = places.where(visible, 0).amax(1).maximum(start + boxes[:, 2:])
            start = places.where(visible, 1).amin(1).minimum(start)
            boxes = torch.cat([start, end - start], dim=1)
        return grow(boxes, self.margin)

    def in_pixels(self, layout: Layout) -> Tensor:
        """The frames, on the canvas."""
        return self.frames(layout) * self.canvas.repeat(2)

    def crops(self, images: Tensor, layout: Layout) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            return quick_crop(images, self.frames(layout), layout.index, self.frame)

    def figures(self, layout: Layout) -> Figure:
        figure: Figure = self.figure.skeleton(layout.points, self.frames(layout), self.figure.side)
        return figure

    def lay(self, images: Tensor, sprites: Tensor, layout: Layout) -> Tensor:
        """The `sprites` are premultiplied."""
        return composite(images, sprites, self.frames(layout), layout.index)

    def hint(self, name: str) -> Hints:
        hints = self.hints[name]
        assert isinstance(hints, Hints)
        return hints

    def _read(self, name: str, captions: Sequence[Sequence[str]], groups: Tensor) -> list[Hint | None]:
        """Looks follow a caption more firmly than the data does. Backgrounds and poses only lean its way."""
        guidance = self._guidance if name in ("object", "figure") else 1
        return self.hint(name)(captions, groups, guidance) if name in self.hints else [None] * len(captions)

    def unread(self, caption: str) -> str:
        return self._vocabulary.unread(caption)

    def pose(self, scene: Scene, obj: SceneObject, points: NDArray[np.float32]) -> Pose:
        group = self._groups[str(obj.label)]
        (hint,) = self._read("pose", [obj.captions or scene.captions], self.posed.new_tensor([group]))
        pose: Pose = self.poses(group, obj.box, points, obj.seed or 0, hint)
        return pose

    def encoded(self, request: Request) -> dict[str, Tensor]:
        """How far the captions move the codes. They never move the camera, since a layout may precede its caption."""
        if not self.hints:
            return {}
        scenes, labels, seeds = request.scenes, request.layout.labels, request.object_seeds
        for label in {obj.label for scene in scenes for obj in scene.objects if obj.captions}:
            if not self.hint("figure" if label in self._groups else "object").fitted:
                unused = f"No {label!r} had a caption in training, so its own is not used."
                warnings.warn(unused, UnreadText, stacklevel=3)
        group = labels.new_zeros(len(scenes))
        hints = self._read("scene", [scene.captions for scene in scenes], group)
        of_scenes = self.scene_prior.shifts(group, request.scene_seeds, hints)
        if self.slips:
            of_scenes[:, -SLIP:] = 0
        captions = [obj.captions or scene.captions for scene in scenes for obj in scene.objects]
        posed = self.posed[labels]
        kinds = [("object", self.object_prior, labels, posed < 0)] if self.has_boxed else []
        kinds += [("figure", self.figure_prior, posed, posed >= 0)] if self.has_posed else []
        of_objects = of_scenes.new_zeros(len(labels), max(prior.size for _, prior, _, _ in kinds))
        for name, prior, groups, chosen in kinds:
            rows = chosen.nonzero()[:, 0].tolist()
            hints = self._read(name, [captions[row] for row in rows], groups[chosen])
            of_objects[chosen, : prior.size] = prior.shifts(groups[chosen], seeds[rows], hints)
        return {"scene_text": of_scenes, "object_text": of_objects}

    def sampled(self, labels: Tensor, conditions: Tensor, seeds: Seeds, shifts: Tensor | None = None) -> Sprites:
        described = self.described(labels, conditions, self.object_prior(labels, conditions, seeds, shifts))
        return self.object.sampled(described, seeds)

    def _with_grain(self, sprites: Tensor, gains: Tensor | None = None) -> Tensor:
        """As `Layers` has them."""
        if not self._regrains:
            return sprites
        colour, opacity = sprites.tensor_split([-1], dim=1)
        return torch.cat([colour, 0 * opacity if gains is None else gains.expm1() * (1 - opacity), opacity], dim=1)

    def _draw_boxed(self, objects: _Objects, scenes: Tensor) -> Tensor:
        layout, seeds, shifts = objects
        # A box unlike any seen with its label is drawn as the nearest that was, and stretched to fit.
        geometry = self.geometry(layout.boxes).clamp(*self.geometry_range.index_select(0, layout.labels).unbind(1))
        conditions = torch.cat([geometry, scenes.index_select(0, layout.index)], dim=1)
        sprites = self.sampled(layout.labels, conditions, seeds, shifts)
        return self._with_grain(self.object.focused(sprites.premultiplied(), layout.labels, seeds), sprites.grain)

    def _draw_posed(self, objects: _Objects) -> Tensor:
        layout, seeds, shifts = objects
        groups, side, figure = self.posed[layout.labels].clamp(min=0), self.figure.side, self.figures(layout)
        codes = self.figure.to_opponents(self.figure_prior(groups, layout.boxes[:, :0], seeds, shifts), back=True)
        grain = seeded_noise(seeds, side**2, _GRAIN_STREAM)[1].to(codes).view(-1, side, side, 1)
        colour, opacity, _ = self.figure(figure, self.figure.marks(figure), self.label(layout.labels), codes, grain)
        return self._with_grain(Sprites(colour, opacity * self.fade).premultiplied())

    def _draw_objects(self, objects: _Objects, scenes: Tensor) -> Tensor:
        if not (self.has_boxed and self.has_posed):
            return self._draw_posed(objects) if self.has_posed else self._draw_boxed(objects, scenes)
        posed = self.posed[objects.layout.labels] >= 0
        if torch.compiler.is_exporting():
            return self._draw_posed(objects).where(posed[:, None, None, None], self._draw_boxed(objects, scenes))
        sprites = scenes.new_empty(len(posed), self.channels + self._regrains + 1, self.frame, self.frame)
        if posed.any():
            sprites[posed] = self._draw_posed(objects.take(posed.cpu()))
        if not posed.all():
            sprites[~posed] = self._draw_boxed(objects.take(~posed.cpu()), scenes)
        return sprites

    def _scene_codes(self, seeds: Seeds, shifts: Tensor | None = None) -> Tensor:
        return self.scene_prior(self.posed.new_zeros(len(seeds)), self.canvas.new_zeros(len(seeds), 0), seeds, shifts)

    def cameras(self, seeds: Seeds) -> list[Camera]:
        return list(map(Slipped, self._scene_codes(seeds)[:, -SLIP:]))

    def camera_in(self, photo: Tensor, layout: Layout) -> Camera:
        setting, tint, slip = self.background.split(self.scene_prior.mean(0)[None])
        usual = self.background.plain(torch.cat([setting, tint, 0 * slip], dim=1))[0].mean(0, keepdim=True)
        (slip,) = measure_slips(usual, photo, bare_map(layout, self.margin, photo.shape[2:]))
        return Slipped(slip) if slip.abs().max() < MOST_SLIP else STILL

    def _chunks(self, objects: _Objects) -> Iterable[_Objects]:
        if torch.compiler.is_exporting():
            return [objects]
        count, depth = len(objects.seeds), 16 + (24 + objects.layout.points.shape[1] if self.has_posed else 0)
        chunk = _SPRITE_VALUES // max(self.channels * math.prod(self.spec.size), depth * self.frame**2)
        return (objects.take(slice(at, at + chunk)) if count > chunk else objects for at in range(0, count, chunk))

    def _begin(self, request: Request) -> tuple[Tensor, Iterator[tuple[Tensor, Layout]]]:
        """The backgrounds, and the objects in chunks that are drawn as they are asked for."""
        text = self.text_of(request)
        codes = self._scene_codes(request.scene_seeds, text.get("scene_text"))
        chunks = self._chunks(_Objects(request.layout, request.object_seeds, text.get("object_text")))
        return self._draw_backgrounds(codes, request), ((self._draw_objects(c, codes), c.layout) for c in chunks)

    def draw(self, request: Request) -> Tensor:
        images, chunks = self._begin(request)
        if request.off == "object":
            return images
        canvas = F.pad(images, (0, 0, 0, 0, 0, 1)) if self._regrains else images
        for sprites, layout in chunks:
            canvas = self.lay(canvas, sprites, layout)
        return canvas[:, :-1].addcmul(canvas[:, -1:], grain_of(images)) if self._regrains else canvas

    def layers(self, request: Request) -> Layers:
        images, chunks = self._begin(request)
        none = images.new_empty(0, self.channels + self._regrains + 1, self.frame, self.frame)
        return Layers(images, torch.cat([none, *(sprites for sprites, _ in chunks)]), self.frames(request.layout))

    def detail(self, label: int) -> tuple[float, float]:
        """No more than the box has in the frame, nor than such objects had in training."""
        in_frame = self.frame / (1 + 2 * self.margin)
        if (group := self._groups.get(self.spec.labels[label])) is not None:
            least = most = max(self.spec.size) * math.exp(self.poses.placing[group, :, 2].sum().item())
        else:
            least, most = (self.magnification * self.frame * (self.geometry_range[label, :, 0] / 2).exp()).tolist()
        return min(least, in_frame), min(most, in_frame)
