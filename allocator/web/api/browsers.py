"""Which web pages may call the doors that apps use. No other door answers a page of another origin.

A door with a token answers any page: a browser never adds the token by itself, so a page that sends it was
given it. An open door answers only pages from this machine, or any site that a developer visited could read
their experiments and forge their events.
"""

import re

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from allocator.core.errors import Forbidden
from allocator.service.tokens import Role
from allocator.web.api.errors import error_response

_DOORS: dict[str, Role] = {"assign": "assign", "ofrep": "assign", "events": "events", "v1": "events"}
_LOCAL_PAGE = re.compile(rb"https?://(([a-z0-9-]+\.)*localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]+)?")
_PREFLIGHT_SECONDS = 7_200  # the longest that Chromium keeps one
_EXPOSED = ("ETag", "Retry-After")
# What the middleware adds to an answer when the request has an Origin, for the fast lane to add too.
SHARED_HEAD = (
    "access-control-allow-origin: *\r\n"
    f"access-control-expose-headers: {', '.join(_EXPOSED)}\r\n"
    "vary: Origin\r\n"
).encode()


class Browsers:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._shared = CORSMiddleware(
            app,
            allow_origins=["*"],
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=_EXPOSED,
            max_age=_PREFLIGHT_SECONDS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and (role := _DOORS.get(scope["path"][1:].partition("/")[0])):
            headers = dict(scope["headers"])
            if role in scope["state"]["context"].tokens.open and is_foreign(headers):
                detail = (
                    f"Only this machine's pages may call an open door: set ALLOCATOR_{role.upper()}_TOKEN."
                )
                app = error_response(Forbidden(detail, "foreign_origin"))
            elif b"origin" in headers:
                app = self._shared
        await app(scope, receive, send)


def is_foreign(headers: dict[bytes, bytes]) -> bool:
    """Whether another machine's page sent these headers, whose names are in lower case."""
    if b"origin" in headers:
        return not _LOCAL_PAGE.fullmatch(headers[b"origin"])
    # An image or a frame names no origin. A link that someone followed is their own request.
    return headers.get(b"sec-fetch-site") == b"cross-site" and headers.get(b"sec-fetch-dest") != b"document"
