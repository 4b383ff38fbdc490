"""Multi-MNIST: three handwritten digits on a black 64x64 canvas, as in Hinz et al. 2019, section 4.1."""

import gzip
import hashlib
import http.client
import urllib.request
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from whatwhere.data.writers.coco import write_coco
from whatwhere.errors import WhatwhereError
from whatwhere.files import atomic_file, cache_folder
from whatwhere.scene import Scene, suggest

SIZE = 64
DIGITS_PER_IMAGE = 3
TOP, BOTTOM, ANYWHERE = (0, SIZE // 2), (SIZE // 2, SIZE), (0, SIZE)
VARIANTS = {"normal": [ANYWHERE] * 10, "split-digits": [TOP] * 5 + [BOTTOM] * 5, "top-half": [TOP] * 10}
"""For each variant, the rows within which each digit may lie."""

MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_MD5 = {
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}
"""Of the uncompressed files."""
_TRIES = 100

_PREFIXES = {"train": "train", "test": "t10k"}


def _download(name: str, folder: Path) -> None:
    try:
        with urllib.request.urlopen(f"{MNIST_URL}{name}.gz", timeout=20) as response:
            packed = response.read()
        if hashlib.md5(gzip.decompress(packed), usedforsecurity=False).hexdigest() != _MD5[name]:
            raise OSError("the file that arrived is not MNIST's")
    except (OSError, EOFError, zlib.error, http.client.HTTPException) as error:
        raise WhatwhereError(
            f"Could not download MNIST from {MNIST_URL} ({error}). "
            "If you are offline, put its four IDX files in a folder and pass that with --mnist DIR."
        ) from error
    with atomic_file(folder / f"{name}.gz") as file:
        file.write(packed)


def _read_idx(folder: Path, name: str, rank: int) -> NDArray[np.uint8]:
    # Archives name the files both `...images-idx3-ubyte` and `...images.idx3-ubyte`, packed or not.
    found = [path for path in sorted(folder.rglob(name.replace("-idx", "?idx") + "*")) if path.is_file()]
    if not found:
        raise WhatwhereError(f"There is no {name} or {name}.gz in {folder}. Point --mnist at MNIST's IDX files.")
    path = found[0]
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">u4", count=rank, offset=4).tolist()
        return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape)
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise WhatwhereError(f"{path} is damaged or is not an IDX file ({error}). Download it again.") from error


def read_mnist(folder: str | Path | None = None, part: str = "train") -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """MNIST's images and labels, from `folder` or else from a download that is kept in the user's cache folder."""
    if (prefix := _PREFIXES.get(part)) is None:
        raise WhatwhereError(f"MNIST has no part {part!r}. {suggest(part, _PREFIXES)}")
    names = f"{prefix}-images-idx3-ubyte", f"{prefix}-labels-idx1-ubyte"
    if folder is None:
        folder = cache_folder("mnist")
        for name in names:
            if not (folder / f"{name}.gz").exists():
                _download(name, folder)
    images, labels = _read_idx(Path(folder), names[0], 3), _read_idx(Path(folder), names[1], 1)
    if images.shape[1:] != (28, 28) or not 0 < len(images) == len(labels) or labels.max() > 9:
        raise WhatwhereError(f"The files in {folder} are not MNIST: it has one label from 0 to 9 for each 28x28 image.")
    return images, labels


def trim(digit: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The smallest rectangle that holds all the ink."""
    rows, columns = np.flatnonzero(digit.any(1)), np.flatnonzero(digit.any(0))
    return digit[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) else digit


def scatter(sizes: NDArray[np.int64], rows: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64] | None:
    """Top-left corners for boxes of `sizes` (width, height), uniform within their `rows` and not overlapping.

    `None` if some box found no room.
    """
    corners = np.zeros_like(sizes)
    for i, (size, (top, bottom)) in enumerate(zip(sizes, rows, strict=True)):
        options = (rng.random((_TRIES, 1, 2)) * (np.array([SIZE, bottom - top]) - size + 1)).astype(int)
        options[:, :, 1] += top
        free = ((options + size <= corners[:i]) | (options >= corners[:i] + sizes[:i])).any(2).all(1)
        if not free.any():
            return None
        corners[i] = options[free.argmax(), 0]
    return corners


def composed(
    digits: Sequence[NDArray[np.uint8]], labels: Iterable[int], corners: NDArray[np.int64]
) -> tuple[Image.Image, Scene]:
    """The picture of these digits at their top-left corners, and its scene."""
    canvas, objects = np.zeros((SIZE, SIZE), np.uint8), []
    for digit, label, (x, y) in zip(digits, labels, corners.tolist(), strict=True):
        height, width = digit.shape
        canvas[y : y + height, x : x + width] = digit
        objects.append({"label": str(label), "box": [side / SIZE for side in (x, y, width, height)]})
    return Image.fromarray(canvas), Scene.model_validate({"objects": objects})


def multi_mnist(
    images: NDArray[np.uint8], labels: NDArray[np.uint8], count: int, variant: str = "normal", seed: int = 0
) -> Iterator[tuple[Image.Image, Scene]]:
    """`count` pictures with their scenes. A box is the digit's ink, and boxes never overlap."""
    rows = np.array(VARIANTS[variant], np.int64)
    rng = np.random.default_rng(seed)
    made = 0
    while made < count:
        chosen = rng.integers(len(images), size=DIGITS_PER_IMAGE)
        digits = [trim(images[i]) for i in chosen]
        sizes = np.array([digit.shape[::-1] for digit in digits], np.int64)
        if (corners := scatter(sizes, rows[labels[chosen]], rng)) is None:
            continue
        yield composed(digits, labels[chosen], corners)
        made += 1


def make_multi_mnist(
    out: str | Path,
    count: int,
    *,
    variant: str = "normal",
    mnist: str | Path | None = None,
    part: str = "train",
    seed: int = 0,
) -> None:
    """Write `count` images as a COCO folder, with digits from the `part` of MNIST."""
    if variant not in VARIANTS:
        raise WhatwhereError(f"Multi-MNIST has no variant {variant!r}. {suggest(variant, VARIANTS)}")
    items = multi_mnist(*read_mnist(mnist, part), count, variant, seed)
    description = f"Multi-MNIST ({variant}), from the {part} digits of MNIST by LeCun, Cortes and Burges"
    write_coco(items, Path(out), list("0123456789"), description)
