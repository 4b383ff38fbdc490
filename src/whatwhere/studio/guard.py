"""Keeping other web sites away from a server that trusts whoever is on this machine."""

import json
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOCAL = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)  # Any port, for the sake of tunnels.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def refusal(status: int, detail: str) -> Response:
    """In ASCII, since a detail may quote text that is no valid Unicode."""
    return Response(json.dumps({"detail": detail}), status, media_type="application/json")


class Guard:
    """A wrong Host is a site that has pointed its own name here. A wrong Origin is another site's page."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self.app
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            if not _LOCAL.fullmatch(host := headers.get("host", "")):
                app = refusal(403, "Host: the studio answers only as 127.0.0.1 or localhost.")
            elif headers.get("origin") not in (None, f"http://{host}"):
                app = refusal(403, "Origin: the studio answers only its own page, and programs that send no Origin.")
        await app(scope, receive, guarded)
