"""Tiny data sets, written into a temporary folder."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.sax.saxutils import quoteattr

import pytest
from PIL import Image

from whatwhere.data.dataset import Dataset
from whatwhere.data.reading.api import read_dataset

Boxes = Sequence[tuple[Any, ...]]
"""Each is a label and then x0, y0, x1, y1 in pixels."""

CAT: Boxes = (("cat", 10, 10, 30, 40),)

FORMS = {
    "coco": "annotations.json",
    "voc": "Annotations/{}.xml",
    "yolo": "labels/{}.txt",
    "labelme": "labelme/{}.json",
    "cvat": "annotations.xml",
    "label_studio": "project.json",
    "csv": "annotations.csv",
}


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

    def labelme(self, images: dict[str, Boxes], size: tuple[int, int]) -> None:
        """Box number n, from 0, is on line n + 2."""
        for name, boxes in images.items():
            shapes = [{"label": b[0], "points": [b[1:3], b[3:5]], "shape_type": "rectangle"} for b in boxes]
            head = json.dumps({"imagePath": name, "imageData": None, "imageWidth": size[0], "imageHeight": size[1]})
            listed = ",\n".join(json.dumps(shape, ensure_ascii=False) for shape in shapes)
            stem = PureWindowsPath(name).stem
            self.text(f"labelme/{stem}.json", f'{head[:-1]}, "shapes": [\n{listed}\n]}}')

    def cvat(self, images: dict[str, Boxes], size: tuple[int, int]) -> None:
        """The first image's box number n, from 0, is on line n + 3."""
        lines = ["<annotations><version>1.1</version>"]
        for name, boxes in images.items():
            lines.append(f'<image name={quoteattr(name)} width="{size[0]}" height="{size[1]}">')
            lines += ['<box label={} xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(quoteattr(a), *b) for a, *b in boxes]
            lines.append("</image>")
        self.text("annotations.xml", "\n".join([*lines, "</annotations>"]))

    def label_studio(self, images: dict[str, Boxes], size: tuple[int, int]) -> None:
        """Task number n, from 0, is on line n + 2."""

        def result(label: str, x0: float, y0: float, x1: float, y1: float) -> dict[str, Any]:
            numbers = (100 * value / side for value, side in zip((x0, y0, x1 - x0, y1 - y0), size * 2, strict=True))
            value = dict(zip(("x", "y", "width", "height"), numbers, strict=True)) | {"rectanglelabels": [label]}
            return {"original_width": size[0], "original_height": size[1], "value": value}

        tasks = [
            {"data": {"image": name}, "annotations": [{"result": [result(*box) for box in boxes]}]}
            for name, boxes in images.items()
        ]
        self.text("project.json", "[\n" + ",\n".join(json.dumps(task, ensure_ascii=False) for task in tasks) + "\n]")

    def csv(self, images: dict[str, Boxes], size: tuple[int, int]) -> None:
        """Box number n, from 0, is on line n + 2."""
        text = io.StringIO()
        rows = [(name, *size, *box) for name, boxes in images.items() for box in boxes or [[""] * 5]]
        header = "filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"
        csv.writer(text, lineterminator="\n").writerows([header, *rows])
        self.text("annotations.csv", text.getvalue())

    def annotation_file(self, form: str, stem: str = "a") -> Path:
        """Where `annotate` puts the boxes of an image."""
        return self.root / FORMS[form].format(stem)

    def annotate(self, form: str, images: dict[str, Boxes], size: tuple[int, int] = (100, 50)) -> None:
        """Annotations in any format for files in `images/`, which this does not write."""
        if form == "coco":
            self.coco("annotations.json", images, size)
            return
        if form in ("labelme", "cvat", "label_studio", "csv"):
            getattr(self, form)(images, size)
            return
        labels = sorted({box[0] for boxes in images.values() for box in boxes})
        for name, boxes in images.items():
            if form == "voc":
                self.voc(f"Annotations/{PureWindowsPath(name).stem}.xml", name, boxes, size)
                continue
            rows = [
                f"{labels.index(label)} {(x0 + x1) / 2 / size[0]} {(y0 + y1) / 2 / size[1]} "
                f"{(x1 - x0) / size[0]} {(y1 - y0) / size[1]}\n"
                for label, x0, y0, x1, y1 in boxes
            ]
            self.text(f"labels/{PureWindowsPath(name).stem}.txt", "".join(rows))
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


@pytest.fixture(params=list(FORMS), scope="session")
def form(request: pytest.FixtureRequest) -> str:
    return request.param
