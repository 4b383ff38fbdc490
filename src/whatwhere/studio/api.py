"""The HTTP API. One thread does all the work in turn, so that memory stays flat and no picture affects another."""

import asyncio
import io
import json
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from PIL import Image
from pydantic import BaseModel

from whatwhere.errors import UnreadText
from whatwhere.files import write_png
from whatwhere.models.family import Pathway
from whatwhere.models.model import Model, explained
from whatwhere.models.photo import Photo
from whatwhere.scene import Scene, suggest
from whatwhere.scene_files import parse_scene
from whatwhere.showcase import opening_scene
from whatwhere.studio.photos import Album
from whatwhere.studio.shelf import Entry, Facts
from whatwhere.studio.snippets import Snippets, snippets

MOST_SCENE_BYTES, MOST_PHOTO_BYTES = 2_000_000, 50_000_000
_MOST_NOTES = 3
_GONE = 499  # By custom, for a client that has left.

Off = Annotated[Pathway | None, Query(description="Switches this pathway off.")]
Background = Annotated[str | None, Query(description="The `id` of a photo from `/api/photos`, to draw onto.")]


class Refusal(BaseModel):
    detail: str
    """Names the field at fault, such as `objects[1].box`."""


class Kept(BaseModel):
    id: str
    size: tuple[int, int]


def _body(kind: str, schema: dict[str, str]) -> dict[str, Any]:
    """Bodies are read by hand, for the sake of their size and of the library's own error messages."""
    return {"requestBody": {"required": True, "content": {kind: {"schema": schema}}}}


_BINARY = {"type": "string", "format": "binary"}
_TAKES_SCENE = _body("application/json", {"$ref": "#/components/schemas/Scene"})
_GIVES_PNG: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"image/png": {"schema": _BINARY}}}},
}


async def _read(request: Request, most: int) -> bytes:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if max(len(data), int(request.headers.get("content-length", 0))) > most:
            raise HTTPException(413, f"body: the limit is {most:,} bytes.")
    return bytes(data)


def _png(image: Image.Image, headers: dict[str, str] | None = None) -> Response:
    write_png(image, file := io.BytesIO())
    return Response(file.getvalue(), headers=headers, media_type="image/png")


def _json(scene: Scene) -> Response:
    return Response(scene.to_json(), media_type="application/json")


class Desk:
    """What the routes share."""

    def __init__(self, entries: dict[str, Entry]) -> None:
        self.entries, self.album = entries, Album()
        self._turn, self._thread = asyncio.Lock(), ThreadPoolExecutor(1, "studio")

    async def do[Result](self, request: Request, work: Callable[[], Result]) -> Result:
        """A request whose client has left while it waited is dropped."""
        async with self._turn:
            if await request.is_disconnected():
                raise HTTPException(_GONE, "The client has left.")
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def with_scene[Result](
        self, request: Request, name: str, work: Callable[[Model, dict[str, Any]], Result]
    ) -> Result:
        body = await _read(request, MOST_SCENE_BYTES)
        return await self.do(request, lambda: work(self.model(name), parse_scene(body, "body")))

    def model(self, name: str) -> Model:
        if name not in self.entries:
            raise HTTPException(404, f"name: there is no model {name!r}. {suggest(name, self.entries)}")
        if (model := self.entries[name].current()) is None:
            raise HTTPException(404, f"name: the run {name!r} has saved no model yet. Try again later.")
        return model

    def photo(self, name: str, field: str = "background") -> Photo:
        if (photo := self.album.get(name)) is None:
            raise HTTPException(410, f"{field}: this photo is not kept. Post it to /api/photos again.")
        return photo

    def ground(self, model: Model, background: str | None, off: Pathway | None = None) -> Photo | None:
        """The photo to draw onto, if the model can honour both options."""
        with explained("off"):
            model.check_off(off, background is not None)
        if background is None:
            return None
        with explained("background"):
            model.onto.require_layers()
        return self.photo(background)

    def keep(self, file: bytes, longest: int | None) -> Kept:
        with explained("body"):
            name, photo = self.album.add(file, longest)
        return Kept(id=name, size=photo.image.size)


def routes(desk: Desk) -> APIRouter:
    api = APIRouter(prefix="/api", responses={"4XX": {"model": Refusal, "description": "Bad input"}})

    @api.get("/models")
    async def models(request: Request) -> list[Facts]:
        """The model that was named on the command line comes first, once it has been saved."""
        return await desk.do(request, lambda: [facts for entry in desk.entries.values() if (facts := entry.facts())])

    @api.get("/models/{name}/sample", response_model=Scene)
    async def sample(request: Request, name: str) -> Response:
        """A scene that suits the model."""
        return await desk.do(request, lambda: _json(opening_scene(desk.model(name), name)))

    @api.post("/models/{name}/draw", openapi_extra=_TAKES_SCENE, **_GIVES_PNG)
    async def draw(request: Request, name: str, off: Off = None, background: Background = None) -> Response:
        """The picture of a scene. Its text chunk `scene` holds the completed scene.

        The header `Whatwhere-Notes` is a JSON list of sentences on text that was cut or not understood.
        """

        def work(model: Model, scene: dict[str, Any]) -> Response:
            with warnings.catch_warnings(record=True, action="always", category=UnreadText) as caught:
                image = model.draw(scene, off, desk.ground(model, background, off))
            notes = dict.fromkeys(str(note.message) for note in caught or () if note.category is UnreadText)
            return _png(image, {"Whatwhere-Notes": json.dumps(list(notes)[:_MOST_NOTES])})

        return await desk.with_scene(request, name, work)

    @api.post("/models/{name}/complete", openapi_extra=_TAKES_SCENE, response_model=Scene)
    async def complete(request: Request, name: str, background: Background = None) -> Response:
        """The scene with every seed, box and keypoint filled in, without its picture."""
        return await desk.with_scene(
            request, name, lambda model, scene: _json(model.complete(scene, photo=desk.ground(model, background)))
        )

    @api.get("/models/{name}/layout", response_model=Scene)
    async def layout(
        request: Request,
        name: str,
        seed: Annotated[int, Query(ge=0, lt=2**64)],
        caption: Annotated[str | None, Query(description="Decides the objects.")] = None,
        background: Background = None,
    ) -> Response:
        """A new scene like those of the training data."""

        def work() -> Response:
            model = desk.model(name)
            photo = desk.ground(model, background)
            return _json(model.invent(seed, caption=caption, camera=model.camera_in(photo.image) if photo else None))

        return await desk.do(request, work)

    @api.post("/models/{name}/code", openapi_extra=_TAKES_SCENE)
    async def code(request: Request, name: str, off: Off = None, background: Background = None) -> Snippets:
        """The command and the Python that draw the same picture."""

        def work(model: Model, given: dict[str, Any]) -> Snippets:
            completed = model.complete(given, photo=desk.ground(model, background, off))
            scene = model.read(given)
            settled = scene.seed is not None and "objects" in given and all(obj.label for obj in scene.objects)
            return snippets(desk.entries[name].source, scene if settled else completed, off, background is not None)

        return await desk.with_scene(request, name, work)

    @api.post("/photos", openapi_extra=_body("image/*", _BINARY))
    async def add_photo(
        request: Request,
        longest: Annotated[int | None, Query(ge=1, lt=2**16, description="Scales it down to this longer side.")] = None,
    ) -> Kept:
        """Keep an image file in memory, as a background."""
        body = await _read(request, MOST_PHOTO_BYTES)
        return await desk.do(request, lambda: desk.keep(body, longest))

    @api.get("/photos/{id}", **_GIVES_PNG)
    async def photo(request: Request, id: str) -> Response:
        """A photo as it is drawn onto."""
        return await desk.do(request, lambda: _png(desk.photo(id, "id").image))

    return api
