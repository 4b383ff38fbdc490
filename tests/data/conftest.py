"""Tiny data sets, written into a temporary folder."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest
from PIL import Image

from whatwhere.data.dataset import Dataset
from whatwhere.data.reading import read_dataset

Boxes = Sequence[tuple[Any, ...]]
"""Each is a label and then x0, y0, x1, y1 in pixels."""

CAT: Boxes = (("cat", 10, 10, 30, 40),)


class Files:
    """Writes files under `root`. Images are 100x50 unless told otherwise."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, name: str) -> Path:
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def text(self, name: str, text: str | bytes) -> Path:
        (path := self.path(name)).write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def images(self, *names: str, size: tuple[int, int] = (100, 50), mode: str = "RGB") -> None:
        for name in names:
            Image.new(mode, size, "grey").save(self.path(name))

    def json(self, name: str, /, **document: Any) -> Path:
        return self.text(name, json.dumps(document, ensure_ascii=False))

    def coco(self, name: str, images: dict[str, Boxes], size: tuple[int, int] = (100, 50)) -> Path:
        labels = sorted({box[0] for boxes in images.values() for box in boxes})
        flat = [(index, *box) for index, boxes in enumerate(images.values()) for box in boxes]
        return self.json(
            name,
            images=[{"id": i, "file_name": n, "width": size[0], "height": size[1]} for i, n in enumerate(images)],
            categories=[{"id": i, "name": label} for i, label in enumerate(labels)],
            annotations=[
                {"id": i, "image_id": image, "category_id": labels.index(label), "bbox": [x0, y0, x1 - x0, y1 - y0]}
                for i, (image, label, x0, y0, x1, y1) in enumerate(flat)
            ],
        )

    def voc(self, name: str, image: str, boxes: Boxes = CAT, size: tuple[Any, Any] = (100, 50)) -> Path:
        """Box number n, from 0, is on line n + 3."""
        lines = [
            f"<annotation><filename>{image}</filename>",
            f"<size><width>{size[0]}</width><height>{size[1]}</height></size>",
            *(
                f"<object><name>{label.replace('<', '&lt;')}</name><bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin>"
                f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
                for label, x0, y0, x1, y1 in boxes
            ),
            "</annotation>",
        ]
        return self.text(name, "\n".join(lines))

    def annotate(self, form: str, images: dict[str, Boxes], size: tuple[int, int] = (100, 50)) -> None:
        """Annotations in any format for files in `images/`, which this does not write."""
        if form == "coco":
            self.coco("annotations.json", images, size)
            return
        labels = sorted({box[0] for boxes in images.values() for box in boxes})
        for name, boxes in images.items():
            if form == "voc":
                self.voc(f"Annotations/{Path(name).stem}.xml", name, boxes, size)
                continue
            rows = [
                f"{labels.index(label)} {(x0 + x1) / 2 / size[0]} {(y0 + y1) / 2 / size[1]} "
                f"{(x1 - x0) / size[0]} {(y1 - y0) / size[1]}\n"
                for label, x0, y0, x1, y1 in boxes
            ]
            self.text(f"labels/{Path(name).stem}.txt", "".join(rows))
            self.text("classes.txt", "\n".join(labels))

    def read(self, *names: str) -> Dataset:
        return read_dataset(*(self.root / name for name in names or ["."]))

    def boxes(self, *names: str) -> dict[str, list[tuple[Any, ...]]]:
        """What is read, by image, in the form that the writers above take."""
        found = {}
        for sample in self.read(*names):
            (width, height), boxes = sample.size, []
            for obj in sample.scene.objects:
                x, y, w, h = obj.box
                corners = x * width, y * height, (x + w) * width, (y + h) * height
                boxes.append((obj.label, *(round(value, 4) for value in corners)))
            found[sample.path.relative_to(self.root).as_posix()] = boxes
        return found

    def points(self, *names: str) -> list[dict[str, Any] | None]:
        """The keypoints of every object, in pixels of its sample."""
        return [
            obj.keypoints
            and {k: p and (round(p[0] * s.size[0], 4), round(p[1] * s.size[1], 4)) for k, p in obj.keypoints.items()}
            for s in self.read(*names)
            for obj in s.scene.objects
        ]

    def splits(self, *names: str) -> dict[str, str | None]:
        return {sample.path.stem: sample.split for sample in self.read(*names)}

    def faults(self, *names: str) -> list[str]:
        return [problem.kind for problem in self.read(*names).problems]


@pytest.fixture
def files(tmp_path: Path) -> Files:
    return Files(tmp_path.resolve() / "pets")


@pytest.fixture(scope="session")
def new_files(tmp_path_factory: pytest.TempPathFactory):
    """Makes an empty folder for each example of a property-based test."""
    return lambda: Files(tmp_path_factory.mktemp("pets"))


@pytest.fixture(params=["coco", "voc", "yolo"], scope="session")
def form(request: pytest.FixtureRequest) -> str:
    return request.param
