"""What every page shares: its templates, its headers, its static files and how it shows a refusal."""

import hashlib
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined

from allocator.core.errors import NotFound, Refusal, Unauthorized
from allocator.stats import captions, shown
from allocator.web.api.errors import status_of
from allocator.web.ui import figures

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_STATIC = {
    path.name: (path.read_bytes(), _MEDIA_TYPES[path.suffix])
    for path in Path(__file__).with_name("static").iterdir()
    if path.suffix in _MEDIA_TYPES
}
_VERSIONS = {name: hashlib.sha256(content).hexdigest()[:10] for name, (content, _) in _STATIC.items()}

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(figures.FILTERS)
_templates.globals["differences"] = figures.differences
_templates.globals["captions"] = captions
_templates.globals["showing"] = shown
_templates.globals["static"] = lambda name: f"/ui/static/{name}?v={_VERSIONS[name]}"


def render(request: Request, template: str, code: int = 200, **values: Any) -> Response:
    shared = {"session": getattr(request.state, "session", None), "query": request.query_params}
    page = _templates.get_template(f"{template}.html").render({"status": None} | shared | values)
    return HTMLResponse(page, code)


def go_to(path: str, **query: str) -> Response:
    return RedirectResponse(f"{path}?{urlencode(query)}" if query else path, 303)


class Page(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                response = await handle(request)
            except Unauthorized:
                response = go_to("/ui/sign-in", next=_asked_for(request))
            except Refusal as refusal:
                response = render(request, "error", status_of(refusal), refusal=refusal)
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return answer


def _asked_for(request: Request) -> str:
    query = request.scope["query_string"].decode("latin-1")
    return str(request.scope["path"]) + (f"?{query}" if query else "")


def page_router() -> APIRouter:
    return APIRouter(prefix="/ui", route_class=Page)


router = page_router()


@router.get("/static/{name}")
async def static_file(name: str, v: str = "") -> Response:
    if name not in _STATIC:
        raise NotFound("The dashboard has no such file.")
    content, media_type = _STATIC[name]
    # During an upgrade, a page from a new node may ask an old one for its files.
    caching = "max-age=31536000, immutable" if v == _VERSIONS[name] else "no-store"
    return Response(content, media_type=media_type, headers={"Cache-Control": caching})


@router.get("/{rest:path}")
async def elsewhere(rest: str) -> Response:
    if rest in ("", "experiments"):
        return go_to("/ui")
    raise NotFound("The dashboard has no such page.")
