"""Image files as a viewer shows them."""

import base64
import hashlib
import io
import json
import struct
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from whatwhere.data.limits import TooLarge, read_bytes
from whatwhere.errors import WhatwhereError

SUFFIXES = frozenset({"jpg", "jpeg", "jfif", "png", "webp", "avif", "bmp", "tif", "tiff", "gif", "pgm", "ppm"})
"""The endings by which image files are known."""

UNREAD_SUFFIXES = (".heic", ".heif", ".jp2", ".jxl", ".dng", ".dcm")
"""Those of images that other tools annotate, and that we do not read."""

_DECODERS = ("PNG", "JPEG", "WEBP", "AVIF", "BMP", "TIFF", "GIF", "PPM")
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


Crop = tuple[int, int, int, int]
"""The left, top, right and bottom of a part of the upright image, in pixels."""


class ImageInfo(NamedTuple):
    """What is known of an image file that decodes."""

    size: tuple[int, int]
    """Width and height of the upright image."""
    orientation: int
    """The EXIF orientation, 1 to 8. From 5 on, the stored pixels have width and height exchanged."""
    grey: bool
    digest: str


def image_bytes(path: Path) -> bytes:
    """The encoded image: the file itself, or the copy that a LabelMe file holds."""
    data = read_bytes(path)
    return base64.b64decode(json.loads(data)["imageData"]) if path.name.lower().endswith(".json") else data


def _opened(encoded: bytes) -> Image.Image:
    # Pillow warns from half of the limit on, which a 100-megapixel photo passes.
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(io.BytesIO(encoded), formats=_DECODERS)


def load_image(
    source: Path | bytes, grey: bool | None, at_least: tuple[int, int] | None = None, crop: Crop | None = None
) -> Image.Image:
    """Decode an image: upright, 8-bit, `L` or `RGB`, on white where it is transparent.

    `source` is a file or its contents. With `grey=None`, it is grey if the file is.
    With `at_least`, an upright width and height, a large JPEG may come back reduced, but never below that size.
    """
    try:
        with _opened(image_bytes(source) if isinstance(source, Path) else source) as image:
            grey = _is_grey(image) if grey is None else grey
            reduced = None
            if at_least and not crop and isinstance(image, JpegImageFile):
                reduced = image.draft(None, at_least[::-1] if _orientation(image) >= 5 else at_least)
            image.load()
            plain = on_white(_eight_bit(image)).convert("L" if grey else "RGB")
            if reduced and reduced[1][2:] != plain.size:  # Its last row and column reach past the photo.
                plain = plain.resize(plain.size, Image.Resampling.LANCZOS, reduced[1])
            plain = upright(plain, image)
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        name = source if isinstance(source, Path) else "The file"
        _refuse_too_large(name, error)
        raise WhatwhereError(f"{name} cannot be read as an image: {_cause(error)}. Replace or remove it.") from error
    return plain.crop(crop) if crop else plain


def load_resized(
    path: Path, size: tuple[int, int], grey: bool, crop: Crop | None, resample: int = Image.Resampling.LANCZOS
) -> Image.Image:
    """`load_image` at this width and height. A large JPEG is decoded no finer than that needs."""
    return load_image(path, grey, size, crop).resize(size, resample)


def upright(pixels: Image.Image, source: Image.Image) -> Image.Image:
    """`pixels`, turned as the EXIF data of `source` asks. Pillow turns a TIFF itself on loading, and drops its tag."""
    turn = _TO_UPRIGHT.get(_orientation(source))
    pixels.info = {}  # A leftover orientation or colour profile would be applied again to a saved copy.
    return pixels if turn is None else pixels.transpose(turn)


def stored_as(encoded: bytes) -> tuple[str, bool]:
    """A sound image's format, and whether it is stored as `load_image` gives it."""
    with _opened(encoded) as image:
        plain = image.mode in ("L", "RGB") and not image.has_transparency_data
        return image.format or "", plain and _orientation(image) == 1


def inspect_image(path: Path) -> ImageInfo | str:
    """Check that a file decodes. Gives its facts, or else the cause."""
    try:
        data = image_bytes(path)
        with Image.open(io.BytesIO(data), formats=_DECODERS) as image:
            size, grey = image.size, _is_grey(image)
            image.draft("L", (1, 1))
            # Pillow gives a TIFF's size upright from the start, and drops its tag on loading.
            tiff_orientation = _orientation(image) if image.format == "TIFF" else None
            image.load()
            orientation = tiff_orientation or _orientation(image)
            if orientation >= 5 and not tiff_orientation:
                size = size[::-1]
    except Exception as error:  # As in `load_image`.
        _refuse_too_large(path, error)
        return _cause(error)
    return ImageInfo(size, orientation, grey, hashlib.sha256(data).hexdigest()[:16])


def _refuse_too_large(name: Path | str, error: Exception) -> None:
    if isinstance(error, TooLarge):
        raise error
    if isinstance(error, Image.DecompressionBombError):
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise TooLarge(f"{name} is too large: the limit is {limit:,} pixels. Scale it down or tile it.") from error


def _cause(error: Exception) -> str:
    return "not a known image format" if isinstance(error, UnidentifiedImageError) else str(error).rstrip(".")


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
    except SyntaxError, ValueError, struct.error:  # Viewers ignore damaged EXIF data.
        return 1
    return int(value) if value in _TO_UPRIGHT else 1


def _is_grey(image: Image.Image) -> bool:
    if image.mode in ("P", "PA"):
        palette = image.getpalette() or []
        return palette[0::3] == palette[1::3] == palette[2::3]
    return Image.getmodebase(image.mode) == "L"


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey images, which `convert` would clip to white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values, tags = np.nan_to_num(np.asarray(image, dtype=np.float32)), getattr(image, "tag_v2", {})
    white = 2 ** min(tags.get(ExifTags.Base.BitsPerSample, [16])[0], 16) - 1
    if image.mode == "F":  # A filter or a calibration may leave some values above white.
        white = 1 if values.max() < 2 else 255 if values.max() < 512 else white
    levels = (values * (255 / white)).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(255 - levels if tags.get(ExifTags.Base.PhotometricInterpretation) == 0 else levels)


def on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image.convert("RGB") if image.mode == "LAB" else image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
