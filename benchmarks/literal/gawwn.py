"""The networks of Reed et al. 2016, layer by layer as their Torch7 code has them, and its training step.

By default a step does the authors' work: shared modules run once for each path that uses them, the real images pass
through D again with the wrong text, and G's gradient comes from D's pass over the fakes before D's update. With
`fixed`, the wrong text is the next image's and not a random one's, the box D pastes its text where the authors crop it,
cells are counted from the image's edge, and D runs again for G.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Z, TEXT, GRID, SIZE, BATCH = 100, 1024, 16, 128, 16
PARTS = {"gawwn-box": 0, "gawwn-keypoints": 15, "gawwn-pose": 17}


class Inputs(NamedTuple):
    """A batch with one object in each image."""

    images: Tensor
    text: Tensor
    boxes: Tensor
    """[B, 4] as x, y, width, height."""
    points: Tensor
    """[B, K, 3] as x, y, visible. A part that is not visible is all zeros."""
    z: Tensor

    def to(self, target: torch.device | torch.dtype | str) -> Inputs:
        return Inputs(*(part.to(target) for part in self))


def example_inputs(preset: str, batch: int, seed: int = 0) -> Inputs:
    rng = torch.Generator().manual_seed(seed)
    extents = 0.3 + 0.5 * torch.rand(batch, 2, generator=rng)
    corners = (1 - extents) * torch.rand(batch, 2, generator=rng)
    places = corners[:, None] + extents[:, None] * torch.rand(batch, PARTS[preset], 2, generator=rng)
    visible = torch.rand(batch, PARTS[preset], 1, generator=rng) < 0.8
    return Inputs(
        images=2 * torch.rand(batch, 3, SIZE, SIZE, generator=rng) - 1,
        text=torch.randn(batch, TEXT, generator=rng),
        boxes=torch.cat([corners, extents], 1),
        points=F.pad(places, (0, 1), value=1) * visible,
        z=torch.randn(batch, Z, generator=rng),
    )


def warp(maps: Tensor, boxes: Tensor, paste: bool) -> Tensor:
    scale, shift = boxes[:, 2:], 2 * boxes[:, :2] + boxes[:, 2:] - 1
    if paste:
        scale, shift = 1 / scale, -shift / scale
    grid = F.affine_grid(torch.cat([scale.diag_embed(), shift[:, :, None]], 2), list(maps.shape), align_corners=False)
    return F.grid_sample(maps, grid, align_corners=False)


def tile(vectors: Tensor, side: int) -> Tensor:
    return vectors[:, :, None, None].repeat(1, 1, side, side)


def keypoint_maps(points: Tensor, fixed: bool) -> Tensor:
    cells = (GRID * points[..., :2]).floor() if fixed else (GRID * points[..., :2]).round() - 1
    x, y = F.one_hot(cells.clamp(0, GRID - 1).long(), GRID).unbind(2)
    return y[..., :, None] * x[..., None, :] * points[..., 2, None, None]


class Layers:
    """Makes layers of the authors' sizes, times `width`. A count of channels in a tuple is a sum of such sizes, and a
    negative one stays as it is, without its sign."""

    def __init__(self, width: float, activation: type[nn.Module]) -> None:
        self.width, self.kind = width, activation

    def size(self, count: int | tuple[int, ...]) -> int:
        if isinstance(count, tuple):
            return sum(map(self.size, count))
        return -count if count <= 0 else max(round(count * self.width), 16)

    def activation(self) -> nn.Module:
        return nn.LeakyReLU(0.2, inplace=True) if self.kind is nn.LeakyReLU else self.kind(inplace=True)

    def _unit(self, layer: nn.Module, norm: nn.Module | None, active: bool) -> nn.Sequential:
        return nn.Sequential(layer, *([norm] if norm else []), *([self.activation()] if active else []))

    def fc(self, a: int | tuple[int, ...], b: int, norm: bool = True, active: bool = True) -> nn.Sequential:
        a, b = self.size(a), self.size(b)
        return self._unit(nn.Linear(a, b), nn.BatchNorm1d(b) if norm else None, active)

    def bare(self, a: int, b: int) -> nn.Sequential:
        return self.fc(a, b, norm=False, active=False)

    def conv(
        self, kind: str, a: int | tuple[int, ...], b: int, norm: bool = True, active: bool = True
    ) -> nn.Sequential:
        """`kind` is k1, k3, k4s2 or k4 (which is not padded), after a T if it is transposed."""
        shape = {"k1": (1, 1, 0), "k3": (3, 1, 1), "k4s2": (4, 2, 1), "k4": (4, 1, 0)}[kind.removeprefix("T")]
        layer = (nn.ConvTranspose2d if kind.startswith("T") else nn.Conv2d)(self.size(a), self.size(b), *shape)
        return self._unit(layer, nn.BatchNorm2d(self.size(b)) if norm else None, active)

    def picture(self, a: int) -> nn.Sequential:
        return self.conv("Tk4s2", a, -3, norm=False, active=False).append(nn.Tanh())


class Residual(nn.Module):
    def __init__(self, make: Layers, c: int, m: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(make.conv("k1", c, m), make.conv("k3", m, m), make.conv("k3", m, c, active=False))

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.branch(x), inplace=True)


class BoxGenerator(nn.Module):
    def __init__(self, width: float) -> None:
        super().__init__()
        make = Layers(width, nn.ReLU)
        conv = make.conv
        self.text = make.bare(-TEXT, 512)
        self.layout = nn.Sequential(conv("k4s2", 512, 512), conv("k4s2", 512, 512), conv("k4", 512, 512))
        self.global_noise = make.fc(-Z, 512, norm=False)
        self.global_path = nn.Sequential(
            conv("Tk4", (512, 512), 1024), conv("Tk4s2", 1024, 512), conv("Tk4s2", 512, 256)
        )
        self.local_noise = make.bare(-Z, 512)
        self.local_path = nn.Sequential(
            conv("Tk4", (512, 512), 1024, active=False),
            Residual(make, 1024, 256),
            conv("Tk4s2", 1024, 512, active=False),
            Residual(make, 512, 128),
            conv("Tk4s2", 512, 256, active=False),
        )
        self.output = nn.Sequential(
            conv("Tk3", (256, 256), 256), conv("Tk4s2", 256, 128), conv("Tk4s2", 128, 32), make.picture(32)
        )

    def forward(self, z: Tensor, text: Tensor, boxes: Tensor) -> Tensor:
        layout = self.layout(warp(tile(self.text(text), GRID), boxes, paste=True))
        whole = self.global_path(torch.cat([tile(self.global_noise(z), 1), layout], 1))
        local = self.local_path(tile(F.relu(torch.cat([self.local_noise(z), self.text(text)], 1)), 1))
        return self.output(torch.cat([whole, F.relu(warp(local, boxes, paste=True))], 1))


class KeypointGenerator(nn.Module):
    def __init__(self, width: float, parts: int, people: bool) -> None:
        super().__init__()
        make = Layers(width, nn.ReLU)
        conv = make.conv
        self.noise, self.text = make.bare(-Z, 512), make.bare(-TEXT, 512)
        self.global_code = make.fc((512, 512), 512)
        self.layout = nn.Sequential(conv("k4s2", -parts, 128), conv("k4s2", 128, 256), conv("k4", 256, 512))
        self.global_path = nn.Sequential(conv("Tk4", (512, 512), 512), conv("Tk4s2", 512, 256), conv("Tk4s2", 256, 128))
        self.local_code = make.fc((512, 512), 512, norm=not people, active=not people)
        self.local_path = nn.Sequential(conv("Tk3", 512, 512), *([Residual(make, 512, 128)] if people else []))
        self.output = nn.Sequential(
            conv("Tk3", (128, 512, -parts), 512),
            conv("Tk3", 512, 512, active=False),
            Residual(make, 512, 128),
            conv("Tk4s2", 512, 256),
            conv("Tk4s2", 256, 128),
            make.picture(128),
        )

    def forward(self, z: Tensor, text: Tensor, maps: Tensor) -> Tensor:
        def code() -> Tensor:
            return F.relu(torch.cat([self.noise(z), self.text(text)], 1))

        whole = self.global_path(torch.cat([tile(self.global_code(code()), 1), self.layout(maps)], 1))
        local = self.local_path(tile(self.local_code(code()), GRID) * maps.sum(1, keepdim=True).clamp(max=1))
        return self.output(torch.cat([whole, local, maps], 1))


class Discriminator(nn.Module):
    def __init__(self, width: float, parts: int, people: bool, fixed: bool) -> None:
        super().__init__()
        make = Layers(width, nn.ELU if people else nn.LeakyReLU)
        conv, self.fixed = make.conv, fixed
        self.trunk = nn.Sequential(
            conv("k4s2", -3, 128, norm=False),
            conv("k4s2", 128, 128, norm=False),
            conv("k4s2", 128, 256),
            conv("k3", 256, 256),
        )
        self.text = make.fc(-TEXT, 128, norm=False)
        self.local_start = conv("k3", (256, 128), 256)
        self.local_end = nn.Sequential(conv("k1", (256, -parts), 256), conv("k1", 256, 128, norm=False, active=False))
        self.activation = make.activation()
        self.global_start = nn.Sequential(conv("k4s2", 256, 512), conv("k4s2", 512, 1024))
        self.text_map = (
            None if parts else nn.Sequential(conv("k4s2", 128, 512), conv("k4s2", 512, 128, active=False), nn.ReLU())
        )
        self.global_end = nn.Sequential(conv("k1", (1024, 128), 512), conv("k4", 512, 128), nn.Flatten())
        self.dropout = nn.Dropout(0.2) if people else nn.Identity()
        self.head = nn.Sequential(make.fc((128, 128), 128), make.bare(128, -1))

    def forward(self, images: Tensor, text: Tensor, where: Tensor) -> Tensor:
        local = self.local_start(torch.cat([self.trunk(images), tile(self.text(text), GRID)], 1))
        if self.text_map is None:
            local = torch.cat([local * where.sum(1, keepdim=True).clamp(max=1), where], 1)
            told = tile(self.text(text), 4)
        else:
            local = warp(local, where, paste=False)
            told = self.text_map(warp(tile(self.text(text), GRID), where, paste=self.fixed))
        local = self.activation(self.local_end(local).mean((2, 3)))
        whole = self.dropout(self.global_end(torch.cat([self.global_start(self.trunk(images)), told], 1)))
        return self.head(torch.cat([local, whole], 1))[:, 0]


class CompletionGenerator(nn.Module):
    def __init__(self, parts: int, width: float = 1.0) -> None:
        super().__init__()
        make = Layers(width, nn.ReLU)
        self.noise, self.text = make.fc(-Z, 512, norm=False), make.fc(-TEXT, 512, norm=False)
        self.points = nn.Sequential(make.fc(-3 * parts, 512), make.fc(512, 256))
        self.body = nn.Sequential(
            make.fc((512, 512, 256), 1024), make.fc(1024, 512), make.fc(512, 256), make.bare(256, -3 * parts)
        )

    def forward(self, z: Tensor, text: Tensor, masked: Tensor) -> Tensor:
        made = self.body(torch.cat([self.noise(z), self.text(text), self.points(masked.flatten(1))], 1)).sigmoid()
        switches = masked[..., 2:]
        return switches * masked + (1 - switches) * made.view(masked.shape)


class CompletionDiscriminator(nn.Module):
    def __init__(self, parts: int, width: float = 1.0) -> None:
        super().__init__()
        make = Layers(width, nn.LeakyReLU)
        self.points = nn.Sequential(make.fc(-3 * parts, 512), make.fc(512, 256))
        self.text = nn.Sequential(make.fc(-TEXT, 512), make.fc(512, 256))
        self.head = nn.Sequential(make.fc((256, 256), 256), make.bare(256, -1))

    def forward(self, points: Tensor, text: Tensor) -> Tensor:
        return self.head(torch.cat([self.points(points.flatten(1)), self.text(text)], 1))[:, 0]


def bce(logits: Tensor, target: float) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, target))


class System(nn.Module):
    """One of `PARTS`. D steps at every batch, which the authors' MPII code does while D is not far ahead."""

    def __init__(self, preset: str, width: float = 1.0, fixed: bool = False) -> None:
        super().__init__()
        self.parts, self.fixed, people = PARTS[preset], fixed, preset == "gawwn-pose"
        self.generator = KeypointGenerator(width, self.parts, people) if self.parts else BoxGenerator(width)
        self.discriminator = Discriminator(width, self.parts, people, fixed)
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.normal_(module.weight, 0, 0.02)
                nn.init.zeros_(module.bias)
            elif isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                nn.init.normal_(module.weight, 1, 0.02)
        self.optimizers = [
            torch.optim.Adam(network.parameters(), 2e-4, (0.5, 0.999))
            for network in (self.discriminator, self.generator)
        ]

    def _where(self, inputs: Inputs) -> Tensor:
        return keypoint_maps(inputs.points, self.fixed) if self.parts else inputs.boxes

    def generate(self, inputs: Inputs) -> Tensor:
        return self.generator(inputs.z, inputs.text, self._where(inputs))

    def judge(self, inputs: Inputs, images: Tensor) -> Tensor:
        return self.discriminator(images, inputs.text, self._where(inputs))

    def discriminator_loss(self, inputs: Inputs, fake_logits: Tensor) -> Tensor:
        wrong = inputs.text.roll(-1, 0) if self.fixed else inputs.text[torch.randperm(len(inputs.text))]
        real, mismatched = self.judge(inputs, inputs.images), self.judge(inputs._replace(text=wrong), inputs.images)
        return bce(real, 1) + bce(mismatched, 0) / 2 + bce(fake_logits, 0) / 2

    def step(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The losses of D and G."""
        for_d, for_g = self.optimizers
        self.zero_grad()
        fakes = self.generate(inputs)
        shown = fakes.detach().requires_grad_()

        def to_fakes(logits: Tensor) -> tuple[Tensor, Tensor]:
            loss = bce(logits, 1)
            return loss, torch.autograd.grad(loss, shown, retain_graph=True)[0]

        logits = self.judge(inputs, shown)
        stale = None if self.fixed else to_fakes(logits)
        d_loss = self.discriminator_loss(inputs, logits)
        d_loss.backward(inputs=list(self.discriminator.parameters()))
        for_d.step()
        g_loss, gradient = stale or to_fakes(self.judge(inputs, shown))
        fakes.backward(gradient)
        for_g.step()
        return d_loss.detach(), g_loss.detach()
