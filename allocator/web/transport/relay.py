"""A worker's event loop is for `/assign`. Whatever could hold it up goes on to the back office's process."""

import asyncio
import logging
from collections.abc import AsyncIterator

import httpx
from fastapi import Request
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from allocator.core.errors import Refusal, Unavailable
from allocator.core.limits import BODY_SECONDS, TURN_SECONDS
from allocator.web.api.errors import error_response

_OWN = ("/assign", "/ofrep/", "/healthz", "/readyz")
# Parsing a body holds the event loop, for about 8 ms a megabyte.
_OWN_IF_SMALL = {"/events": 256 << 10, "/v1/": 256 << 10, "/assign/batch": 1 << 20}
_PATIENCE_SECONDS = BODY_SECONDS + 20
_PER_CONNECTION = (b"connection", b"keep-alive", b"expect", b"upgrade")
_SET_HERE = (b"connection", b"transfer-encoding", b"date")
_log = logging.getLogger(__name__)


class Relay:
    def __init__(self, app: ASGIApp, socket: str) -> None:
        self._app = app
        # A connection each: a kept one could belong to a process that has since died.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._transport = httpx.AsyncHTTPTransport(uds=socket, limits=limits, verify=False)
        self._failing = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or _is_light(scope):
            await self._app(scope, receive, send)
            return
        query = scope["query_string"]
        request = httpx.Request(
            scope["method"],
            "http://localhost",
            headers=[header for header in scope["headers"] if header[0] not in _PER_CONNECTION],
            stream=_Body(Request(scope, receive)),
            extensions={
                "target": scope["raw_path"] + (b"?" + query if query else b""),
                "timeout": {"connect": 5},
            },
        )
        request.headers.setdefault("host", "localhost")
        request.headers.setdefault("x-forwarded-proto", scope["scheme"])
        try:
            async with asyncio.timeout(_patience(scope["path"])):
                response = await self._transport.handle_async_request(request)
        except ClientDisconnect:
            return
        except httpx.LocalProtocolError:
            await error_response(Refusal("The request is not valid HTTP.", "invalid_http"))(
                scope, receive, send
            )
            return
        except (httpx.TransportError, TimeoutError) as error:
            self._note_failure(error)
            await error_response(Unavailable("The back office is restarting or stuck: retry."))(
                scope, receive, send
            )
            return
        self._note_success()
        try:
            reply = StreamingResponse(response.aiter_raw(), response.status_code)
            reply.raw_headers = [
                header for header in response.headers.raw if header[0].lower() not in _SET_HERE
            ]
            await reply(scope, receive, send)
        finally:
            await response.aclose()

    def _note_failure(self, error: Exception) -> None:
        if not self._failing:
            _log.error("The back office does not answer, so its calls get 503: %r", error)
        self._failing = True

    def _note_success(self) -> None:
        if self._failing:
            _log.warning("The back office answers again.")
        self._failing = False


class _Body(httpx.AsyncByteStream):
    def __init__(self, request: Request) -> None:
        self._request = request

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._request.stream()


def _patience(path: str) -> int:
    takes_turns = path.startswith(tuple(_OWN_IF_SMALL))
    return _PATIENCE_SECONDS + TURN_SECONDS if takes_turns else _PATIENCE_SECONDS


def _is_light(scope: Scope) -> bool:
    path: str = scope["path"]
    most = next((size for start, size in _OWN_IF_SMALL.items() if path.startswith(start)), None)
    if most is None:
        return path.startswith(_OWN)
    headers = dict(scope["headers"])
    plain = b"content-encoding" not in headers and b"transfer-encoding" not in headers
    return plain and int(headers.get(b"content-length", 0)) <= most
