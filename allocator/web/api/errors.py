"""Every error is JSON of one shape: a code for programs and a sentence for people."""

from http import HTTPStatus
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match, Mount

from allocator.core import errors
from allocator.core.errors import Refusal
from allocator.core.fields import refusal as first_problem

_STATUSES = {
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Stale: 412,
    errors.TooLarge: 413,
    errors.Invalid: 422,
    errors.Unconditional: 428,
    errors.Unavailable: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_ENCODER = msgspec.json.Encoder(enc_hook=BaseModel.model_dump)


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return content if isinstance(content, bytes) else _ENCODER.encode(content)


def status_of(refusal: Refusal) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(refusal, kind)), 400)


def error_body(refusal: Refusal) -> dict[str, str]:
    return {"error": refusal.code, "detail": refusal.detail}


def error_response(refusal: Refusal, body: Any = None, status: int | None = None) -> Json:
    status = status or status_of(refusal)
    return Json(
        body or error_body(refusal), status, {"Cache-Control": "no-store", **_HEADERS.get(status, {})}
    )


def _allowed(request: Request) -> str:
    """The router names only the methods of the first route on the path. A mount holds only files."""
    routes = [route for route in request.app.routes if not isinstance(route, Mount)]

    def takes(method: str) -> bool:
        scope = {"type": "http", "method": method, "path": request.scope["path"], "headers": []}
        return any(route.matches(scope)[0] == Match.FULL for route in routes)

    return ", ".join(filter(takes, ("GET", "HEAD", "POST", "PUT", "DELETE"))) or "GET, HEAD"


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    async def refused(_: Request, refusal: Refusal) -> Response:
        return error_response(refusal)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        return error_response(first_problem([{**one, "loc": one["loc"][1:]} for one in error.errors()]))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        details = {
            404: "There is no such path: /docs lists them.",
            405: f"This path takes no {request.method}.",
        }
        body = {
            "error": HTTPStatus(error.status_code).name.lower(),
            "detail": details.get(error.status_code, error.detail),
        }
        headers = {"Allow": _allowed(request)} if error.status_code == 405 else error.headers
        return Json(body, error.status_code, headers)

    @app.exception_handler(ClientDisconnect)
    async def gone(_: Request, __: ClientDisconnect) -> Response:
        return error_response(Refusal("The request's body was cut short."))

    @app.exception_handler(Exception)
    async def broken(_: Request, __: Exception) -> Response:
        return Json({"error": "internal", "detail": "Something went wrong; the server's log has more."}, 500)
