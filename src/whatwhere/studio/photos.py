"""Background photos, kept in memory under a name that follows from their pixels."""

import hashlib
from collections import OrderedDict

from whatwhere.data.images import load_image
from whatwhere.errors import WhatwhereError
from whatwhere.models.photo import Photo

MOST_PIXELS = 50_000_000
"""Of all that are kept. Those that were used longest ago make way."""


class Album:
    def __init__(self) -> None:
        self._photos = OrderedDict[str, Photo]()

    def add(self, data: bytes, longest: int | None) -> tuple[str, Photo]:
        """Upright, and scaled down to a longer side of `longest` if that is given."""
        image = load_image(data, None, None if longest is None else (longest, longest))
        if longest is not None:
            image.thumbnail((longest, longest))
        if image.width * image.height > MOST_PIXELS:
            raise WhatwhereError(f"The photo has more than {MOST_PIXELS:,} pixels. Give `longest` to scale it down.")
        name = hashlib.sha256(f"{image.size}".encode() + image.tobytes()).hexdigest()[:16]
        self._photos.setdefault(name, Photo(image))
        self._photos.move_to_end(name)
        while sum(photo.image.width * photo.image.height for photo in self._photos.values()) > MOST_PIXELS:
            self._photos.popitem(last=False)
        return name, self._photos[name]

    def get(self, name: str) -> Photo | None:
        if name in self._photos:
            self._photos.move_to_end(name)
        return self._photos.get(name)
