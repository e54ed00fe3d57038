"""Signing in and out, and refusing forms that another site has sent."""

import asyncio
import hmac
import re
from importlib import import_module
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, Request, Response
from starlette.datastructures import QueryParams

from allocator.core import limits
from allocator.core.errors import Forbidden, Invalid, Unauthorized
from allocator.web.api.bodies import read_body
from allocator.web.api.context import Here
from allocator.web.ui.pages import go_to, page_router, render
from allocator.web.ui.sessions import SESSION_SECONDS, Session, Signer, session_in, signer_of_link

router = page_router()

_OWN_PAGE = re.compile(r"/ui(\?[!-~]*|/(experiments|new|lookup|events|status)[\w./-]*(\?[!-~]*)?)?", re.ASCII)
_FORM_BYTES = 4 * limits.DEFINITION_BYTES  # a form spells most punctuation in three bytes
_SIGN_IN_BYTES = 2 * limits.HEAD_BYTES
_MOST_FIELDS = 2_000


async def _session(request: Request, here: Here) -> Session:
    session = session_in(request.cookies, here.node.settings, here.tokens)
    if session is None:
        raise Unauthorized("Sign in first.")
    request.state.session = session
    return session


SignedIn = Annotated[Session, Depends(_session)]


async def _posted(request: Request, session: SignedIn) -> QueryParams:
    form = await _own_form(request, _FORM_BYTES)
    if not hmac.compare_digest(form.get("form_token", "").encode(), session.form_token.encode()):
        raise Forbidden("This form is not from your present session, so nothing was changed: open it again.")
    return form


Posted = Annotated[QueryParams, Depends(_posted)]


async def _own_form(request: Request, limit: int) -> QueryParams:
    # SameSite is not enough: to a cookie, a sibling domain or another port is the same site.
    headers = request.headers
    if "sec-fetch-site" in headers:
        own = headers["sec-fetch-site"] == "same-origin"
    else:  # browsers send that header only over HTTPS and to loopback
        own = "origin" not in headers or headers["origin"].partition("://")[2] == headers.get("host")
    if not own:
        raise Forbidden("This form was sent from another site, so nothing was changed.")
    body = await read_body(request, limit)
    try:
        fields = parse_qsl(body.decode(), True, errors="strict", max_num_fields=_MOST_FIELDS)
    except ValueError:
        raise Invalid(f"A form must be UTF-8 text, with at most {_MOST_FIELDS} fields.") from None
    return QueryParams([(name, value.replace("\r\n", "\n")) for name, value in fields])


def prepare_charts() -> None:
    """Import matplotlib while a person reads another page. A node that nobody looks at never pays for it."""
    asyncio.get_running_loop().run_in_executor(None, import_module, "allocator.web.ui.charts")


@router.get("/sign-in")
async def sign_in_page(request: Request, next: str = "") -> Response:
    prepare_charts()
    return render(request, "sign_in", next=next, error=None)


@router.post("/sign-in")
async def sign_in(request: Request, here: Here) -> Response:
    form = await _own_form(request, _SIGN_IN_BYTES)
    token, next = form.get("token", "").strip().encode(), form.get("next", "")
    try:
        here.tokens.admit("admin", token)
    except (Unauthorized, Forbidden):
        error = "That is not this server's admin token. Of a token written name:secret, give only the secret."
        return render(request, "sign_in", 403, next=next, error=error)
    return _admitted(request, Signer(token), next if _OWN_PAGE.fullmatch(next) else "/ui")


@router.get("/enter/{ticket}")
async def enter(ticket: str, request: Request, here: Here) -> Response:
    if signer := signer_of_link(ticket, here.node.settings):
        return _admitted(request, signer, "/ui")
    error = "That link has expired, or is another server's. Sign in with the admin token."
    return render(request, "sign_in", 403, next="", error=error)


@router.post("/sign-out")
async def sign_out(session: SignedIn, _: Posted) -> Response:
    response = go_to("/ui/sign-in")
    response.delete_cookie(session.cookie_name, path="/ui")
    return response


def _admitted(request: Request, signer: Signer, path: str) -> Response:
    headers = request.headers
    schemes = (request.scope["scheme"], headers.get("x-forwarded-proto", ""), headers.get("origin", ""))
    response = go_to(path)
    response.set_cookie(
        signer.cookie_name,
        signer.issue("session", SESSION_SECONDS),
        max_age=SESSION_SECONDS,
        path="/ui",
        secure=any(scheme.startswith("https") for scheme in schemes),
        httponly=True,
        samesite="lax",
    )
    return response
