"""How long `whatwhere check` takes as a data set grows.

    python -m benchmarks.check [--images 10000 100000] [--formats coco yolo voc csv] [--keep DIR]

Each image is a different 64x48 JPEG with 1 to 9 objects of 20 labels, and a tenth of them are held out. The time is
that of the whole command, sheet included, with the files in the system's cache.
"""

import argparse
import io
import json
import random
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.clock import command

WIDTH, HEIGHT = 64, 48
LABELS = [f"class_{number}" for number in range(20)]

Box = tuple[int, int, int, int, int]
"""A label's number, then x, y, width and height."""
Scenes = dict[str, list[Box]]


def make_images(folder: Path, count: int) -> Scenes:
    rng, scenes = random.Random(0), {}
    for split in ("train", "val"):
        (folder / split).mkdir(parents=True)
    for number in range(count):
        name = f"{'train' if number % 10 else 'val'}/{number:07d}"
        places = rng.sample(range(40 * 24), rng.randint(1, 9))
        scenes[name] = [(rng.randrange(20), at % 40, at // 40, rng.randint(4, 24), rng.randint(4, 24)) for at in places]
        image, encoded = Image.new("RGB", (WIDTH, HEIGHT), tuple(rng.randbytes(3))), io.BytesIO()
        for _, x, y, width, height in scenes[name]:
            image.paste(tuple(rng.randbytes(3)), (x, y, x + width, y + height))
        image.save(encoded, "JPEG")
        (folder / f"{name}.jpg").write_bytes(encoded.getvalue())
    return scenes


def write_coco(root: Path, scenes: Scenes) -> None:
    images = [{"id": i, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT} for i, name in enumerate(scenes)]
    boxes = ((image, box) for image, boxes in enumerate(scenes.values()) for box in boxes)
    annotations = [
        {"id": i, "image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
        for i, (image, (label, *box)) in enumerate(boxes)
    ]
    categories = [{"id": i, "name": name} for i, name in enumerate(LABELS)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (root / "annotations.json").write_text(json.dumps(document))


def write_yolo(root: Path, scenes: Scenes) -> None:
    (root / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {LABELS}\n")
    for split in ("train", "val"):
        (root / "labels" / split).mkdir(parents=True)
    for name, boxes in scenes.items():
        rows = (
            f"{label} {(x + w / 2) / WIDTH:.6f} {(y + h / 2) / HEIGHT:.6f} {w / WIDTH:.6f} {h / HEIGHT:.6f}\n"
            for label, x, y, w, h in boxes
        )
        (root / "labels" / f"{name}.txt").write_text("".join(rows))


def write_voc(root: Path, scenes: Scenes) -> None:
    for split in ("train", "val"):
        (root / "Annotations" / split).mkdir(parents=True)
    for name, boxes in scenes.items():
        objects = (
            f"<object>\n<name>{LABELS[label]}</name>\n<pose>Unspecified</pose>\n<truncated>0</truncated>\n"
            f"<difficult>0</difficult>\n<bndbox>\n<xmin>{x}</xmin>\n<ymin>{y}</ymin>\n<xmax>{x + w}</xmax>\n"
            f"<ymax>{y + h}</ymax>\n</bndbox>\n</object>\n"
            for label, x, y, w, h in boxes
        )
        size = f"<size>\n<width>{WIDTH}</width>\n<height>{HEIGHT}</height>\n<depth>3</depth>\n</size>\n"
        text = f"<annotation>\n<filename>{Path(name).name}.jpg</filename>\n{size}{''.join(objects)}</annotation>\n"
        (root / "Annotations" / f"{name}.xml").write_text(text)


def write_csv(root: Path, scenes: Scenes) -> None:
    rows = (
        f"{name}.jpg,{WIDTH},{HEIGHT},{LABELS[label]},{x},{y},{x + w},{y + h}\n"
        for name, boxes in scenes.items()
        for label, x, y, w, h in boxes
    )
    (root / "annotations.csv").write_text("filename,width,height,class,xmin,ymin,xmax,ymax\n" + "".join(rows))


WRITERS = {"coco": write_coco, "yolo": write_yolo, "voc": write_voc, "csv": write_csv}


def measure(root: Path, images: int, objects: int) -> str:
    seconds, cpu, memory, output = command("check", root.name, "--json", folder=root.parent)
    report = json.loads(output)
    assert (report["images"], report["objects"], report["problems"]) == (images, objects, []), "the data was misread"
    return f"{seconds:.1f} s | {cpu:.1f} s | {1e6 * seconds / images:.0f} µs | {memory:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--formats", choices=WRITERS, nargs="+", default=list(WRITERS))
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the data sets")
    options = parser.parse_args()
    print("| Format | Images | Objects | Time | CPU time | Per image | Peak memory |\n|---|---|---|---|---|---|---|")
    for count in options.images:
        with tempfile.TemporaryDirectory() as temporary:
            home = (options.keep or Path(temporary)).resolve() / str(count)
            scenes = make_images(home / "images", count)
            objects = sum(map(len, scenes.values()))
            for form in options.formats:
                (home / form).mkdir()
                (home / form / "images").symlink_to(home / "images")
                WRITERS[form](home / form, scenes)
                print(f"| {form} | {count:,} | {objects:,} | {measure(home / form, count, objects)} |", flush=True)


if __name__ == "__main__":
    main()
