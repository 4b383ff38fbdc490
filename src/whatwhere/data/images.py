"""Image files as a viewer shows them."""

from pathlib import Path

from PIL import Image, ImageOps


def load_image(path: Path, grey: bool, at_least: tuple[int, int] | None = None) -> Image.Image:
    """Decode an image: upright, 8-bit, `L` or `RGB`. With `at_least`, a large JPEG may come back reduced."""
    with Image.open(path) as image:
        return ImageOps.exif_transpose(image).convert("L" if grey else "RGB")
