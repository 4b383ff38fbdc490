"""The app, and the server that runs it on this machine alone."""

import contextlib
import mimetypes
import socket
import webbrowser
from importlib.metadata import version
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from whatwhere.errors import WhatwhereError
from whatwhere.studio.api import Desk, routes
from whatwhere.studio.guard import Guard, refusal
from whatwhere.studio.shelf import Entry, stock

HOST = "127.0.0.1"


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        return refusal(422, "\n".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors()))
    return refusal(422, str(error))


def make_app(entries: dict[str, Entry]) -> FastAPI:
    refused: list[Any] = [WhatwhereError, HTTPException, RequestValidationError, ClientDisconnect]
    app = FastAPI(
        title="whatwhere studio",
        version=version("whatwhere"),
        openapi_url="/api/openapi.json",
        docs_url=None,  # These two pages come from other hosts.
        redoc_url=None,
        exception_handlers=dict.fromkeys(refused, _refuse),
        generate_unique_id_function=lambda route: route.name,
    )
    app.include_router(routes(Desk(entries)))
    mimetypes.add_type("text/javascript", ".js")  # Windows may call it plain text, and a browser then refuses it.
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    app.add_middleware(Guard)
    return app


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise WhatwhereError(f"Cannot listen on port {port}: {error}. Give another port, or 0 for any.") from None
    # Connections inherit this. Without it, a small picture waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def make_server(entries: dict[str, Entry]) -> uvicorn.Server:
    return uvicorn.Server(uvicorn.Config(make_app(entries), log_level="warning", ws="none", timeout_keep_alive=120))


def serve(model: str | Path | None = None, port: int = 8642, browser: bool = False) -> None:
    """Run the studio on 127.0.0.1 until Ctrl+C, with the bundled models and `model`, which may be a run in progress."""
    with listen(port) as listener:
        entries = stock(model)
        address = f"http://{HOST}:{listener.getsockname()[1]}"
        for entry in entries.values():
            if entry.model is None:
                print(f"{entry.source} has saved no model yet. The page will show it as soon as it does.")
        print(f"The studio is at {address}. Press Ctrl+C to stop it.", flush=True)
        if browser:
            webbrowser.open(address)
        with contextlib.suppress(KeyboardInterrupt):
            make_server(entries).run([listener])
