"""Does a model put the right object in the right box? `python -m benchmarks.learning DATA MODEL... [--sheet FILE]`.

A small classifier learns the labels from the boxes of the real training images. It then reads the boxes of pictures
drawn for the held-out layouts.
"""

import argparse
import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

import whatwhere
from whatwhere import Scene
from whatwhere.data.dataset import attribute_values
from whatwhere.data.holdout import select, with_splits
from whatwhere.nn.devices import choose_device
from whatwhere.pictures import sheet, with_boxes

_SIDE, _STEPS, _BATCH, _TRAINING_IMAGES = 24, 1200, 128, 4000
_COLUMNS, _TILE = 10, 128


def crops(images: Sequence[Image.Image], scenes: Sequence[Scene]) -> Tensor:
    """Every box, from a copy of its image at 64x64, so that models of all sizes are judged alike."""
    cut = []
    for image, scene in zip(images, scenes, strict=True):
        small = image.convert("RGB").resize((64, 64), Image.Resampling.LANCZOS)
        for x, y, width, height in (64 * np.array(obj.box) for obj in scene.objects):
            box = x, y, min(x + width, 64), min(y + height, 64)
            cut.append(np.asarray(small.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, box)))
    return torch.from_numpy(np.stack(cut)).permute(0, 3, 1, 2) / 127.5 - 1


def classifier(pixels: Tensor, answers: Tensor) -> nn.Module:
    torch.manual_seed(0)
    layers = [nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU()) for a, b in ((3, 32), (32, 64))]
    head = nn.Linear(64 * (_SIDE // 4) ** 2, 128), nn.ReLU(), nn.Linear(128, int(answers.max()) + 1)
    network = nn.Sequential(*layers, nn.Flatten(), *head).to(pixels.device)
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=_STEPS)
    for batch in torch.randint(len(pixels), (_STEPS, _BATCH)):
        optimizer.zero_grad()
        F.cross_entropy(network(pixels[batch]), answers[batch]).backward()
        optimizer.step()
        schedule.step()
    return network.eval().requires_grad_(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--sheet", type=Path, help="the first held-out images, and below them a row for each model")
    args, device = parser.parse_args(), choose_device()
    data = with_splits(whatwhere.read_dataset(args.data))
    labels, training, held_out = list(data.labels), select(data, "train")[:_TRAINING_IMAGES], select(data, "val")

    def answers(scenes: Sequence[Scene]) -> Tensor:
        return torch.tensor([labels.index(obj.label) for scene in scenes for obj in scene.objects], device=device)

    seen = [sample.scene for sample in training]
    judge = classifier(crops([sample.image for sample in training], seen).to(device), answers(seen))
    groups = data.attributes
    names = np.array([[label, *(attribute_values(label, groups) or ())] for label in labels])
    scenes, rows = [sample.scene for sample in held_out], []

    def report(name: str, images: Sequence[Image.Image]) -> None:
        read, asked = judge(crops(images, scenes).to(device)).argmax(1).cpu().numpy(), answers(scenes).cpu().numpy()
        right = zip(["label", *groups], (names[read] == names[asked]).mean(0), strict=True)
        print(f"{name}, {len(read):,} boxes:", ", ".join(f"{kind} {share:.1%}" for kind, share in right), flush=True)
        rows.append([image.resize((_TILE, _TILE), Image.Resampling.BICUBIC) for image in images[:_COLUMNS]])

    report("real", [sample.image for sample in held_out])
    rows[0] = [with_boxes(image, scene) for image, scene in zip(rows[0], scenes, strict=False)]
    for name in args.models:
        model, asked = whatwhere.load(name).to(device.type), copy.deepcopy(scenes)
        for seed, scene in enumerate(asked):
            scene.seed, scene.caption = seed, scene.captions[0] if "caption" in model.generator.inputs else None
        facts = model.header.provenance
        report(f"{name} ({facts.steps:,} steps, {facts.seconds:.0f} s)", list(model.draw_many(asked)))
    if args.sheet:
        sheet(rows).save(args.sheet, quality=90)


if __name__ == "__main__":
    main()
