"""A page of images with their annotations drawn: those with problems first, then some of every label."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageDraw, PngImagePlugin

from whatwhere.data.bulk import in_threads
from whatwhere.data.dataset import Dataset, Sample, printable
from whatwhere.data.reading.folder import SHEET_PREFIX
from whatwhere.errors import WhatwhereError
from whatwhere.files import atomic_file
from whatwhere.pictures import font_for, sheet, with_boxes

MOST_IMAGES = 20

_COLUMNS = 4
_SIDE = 400  # Of a tile, in pixels.
_LINE = 16
_MARK = "Software", "whatwhere check"  # A PNG with this text is a sheet, and may be replaced.


def chosen(data: Dataset, labels: dict[str, int]) -> list[tuple[Sample, str]]:
    """The images to show, each with the kind of its problem if it has one."""
    faults = {problem.image: problem.kind for problem in reversed(data.problems) if problem.image}
    samples = sorted(data, key=lambda sample: sample.digest)  # As good as random, and the same each time.
    by_fault = defaultdict(list)
    for sample in samples if faults else ():
        if sample.path in faults:
            by_fault[faults[sample.path]].append(sample)
    in_turn = (sample for row in itertools.zip_longest(*by_fault.values()) for sample in row if sample)
    picks = {sample.path: sample for sample in itertools.islice(in_turn, MOST_IMAGES // 2)}
    examples = {obj.label: sample for sample in reversed(samples) for obj in sample.scene.objects}
    seen = {obj.label for sample in picks.values() for obj in sample.scene.objects}
    for label in sorted(labels, key=labels.__getitem__):
        if label not in seen and label in examples and len(picks) < MOST_IMAGES:
            picks[examples[label].path] = examples[label]
            seen |= {obj.label for obj in examples[label].scene.objects}
    background = next((sample for sample in samples if not sample.scene.objects), samples[0])
    for sample in itertools.chain([background], samples):
        if len(picks) == MOST_IMAGES:
            break
        picks.setdefault(sample.path, sample)
    return [(sample, faults.get(sample.path, "")) for sample in picks.values()]


def _thumbnail(sample: Sample) -> Image.Image:
    width, height = (max(round(_SIDE * side / max(sample.size)), 1) for side in sample.size)
    return sample.resized((width, height))


def _tile(sample: Sample, fault: str, image: Image.Image, height: int) -> Image.Image:
    tile = Image.new("RGB", (_SIDE, height + 2 * _LINE + 4), "white")
    tile.paste(with_boxes(image, sample.scene), ((_SIDE - image.width) // 2, (height - image.height) // 2))
    pen = ImageDraw.Draw(tile)
    name = sample.path.name if len(sample.path.name) <= 44 else f"{sample.path.name[:28]}...{sample.path.name[-13:]}"
    labels = ", ".join(dict.fromkeys(obj.label or "" for obj in sample.scene.objects))
    below = fault or labels or "".join(sample.scene.captions[:1]) or "background"
    for row, (text, colour) in enumerate([(f"{name} ({sample.split})", "black"), (below, "#c00" if fault else "#555")]):
        font = font_for(text := printable(text[:200]), 12)
        while font.getlength(text) > _SIDE - 8:
            text = f"{text[:-4]}..."
        pen.text((4, height + 2 + row * _LINE), text, fill=colour, font=font)
    return tile


def _is_free(path: Path) -> bool:
    """Whether nothing is there, or only an earlier sheet."""
    if path.is_symlink() or not path.is_file():
        return not (path.is_symlink() or path.exists())
    with path.open("rb") as file:
        return "\0".join(_MARK).encode() in file.read(256)


def _default_paths(name: str) -> Iterator[Path]:
    stem = "-".join([SHEET_PREFIX, *re.findall(r"\w+", name[:60])])
    return (Path(f"{stem}-{number}.png" if number > 1 else f"{stem}.png") for number in itertools.count(1))


def _refuse_unsafe(out: Path, data: Dataset) -> None:
    if out.suffix.lower() != ".png":
        raise WhatwhereError(f"The sheet is a PNG file, so {out} will not do. Give a file name that ends in .png.")
    if not _is_free(out):
        raise WhatwhereError(f"{out} already exists and is not an earlier sheet. Choose another name.")
    if out.name.startswith(SHEET_PREFIX):
        return
    homes = {sample.root for sample in data if sample.root} | {sample.path.parent for sample in data}
    if any(out.resolve().is_relative_to(home.resolve()) for home in homes):
        raise WhatwhereError(
            f"{out} lies in the data set, where it could be read as one of its images. "
            f"Write it elsewhere, or give it a name that starts with {SHEET_PREFIX}."
        )


def save_sheet(data: Dataset, labels: dict[str, int], out: Path | None) -> Path:
    """Write the sheet where it replaces none of the user's files and will not be read as data."""
    out = out or next(filter(_is_free, _default_paths(data.name)))
    _refuse_unsafe(out, data)
    picks = chosen(data, labels)
    rows, images = [], in_threads(_thumbnail, (sample for sample, _ in picks))
    for row in itertools.batched(zip(picks, images, strict=True), _COLUMNS, strict=False):
        height = max(image.height for _, image in row)
        rows.append([_tile(*pick, image, height) for pick, image in row])
    mark = PngImagePlugin.PngInfo()
    mark.add_text(*_MARK)
    with atomic_file(out) as file:
        sheet(rows).save(file, "PNG", pnginfo=mark, compress_level=3)
    return out
