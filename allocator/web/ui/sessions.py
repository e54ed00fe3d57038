"""Sessions and sign-in links. Both are signed from an admin token, so any node can check them with no store,
and withdrawing a token ends them."""

import hashlib
import hmac
import secrets
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from allocator.service import clock
from allocator.service.settings import Settings
from allocator.service.tokens import Tokens, named_secrets

SESSION_SECONDS = 12 * 3_600
_STRETCH = 100_000


class Session(NamedTuple):
    name: str  # the token's holder
    cookie_name: str
    form_token: str


class Signer:
    def __init__(self, token: bytes) -> None:
        self._key = _stretched(token)
        # Browsers share cookies among a host's ports, where unrelated servers would sign each other out.
        self.cookie_name = f"allocator_{self.signature('cookie', '')[:8]}"

    def signature(self, purpose: str, text: str) -> str:
        return hmac.new(self._key, f"{purpose}:{text}".encode(), "sha256").hexdigest()[:32]

    def issue(self, purpose: str, seconds: int) -> str:
        claim = f"{clock.now() // 1000 + seconds:x}-{secrets.token_hex(4)}"
        return f"{claim}-{self.signature(purpose, claim)}"

    def issued(self, purpose: str, text: str) -> bool:
        claim, _, signature = text.rpartition("-")
        if not text.isascii() or not hmac.compare_digest(signature, self.signature(purpose, claim)):
            return False
        return int(claim.partition("-")[0], 16) > clock.now() // 1000


def session_in(cookies: Mapping[str, str], settings: Settings, tokens: Tokens) -> Session | None:
    for token in _admin_tokens(settings):
        signer = Signer(token)
        if signer.issued("session", cookie := cookies.get(signer.cookie_name, "")):
            return Session(tokens.admit("admin", token), signer.cookie_name, signer.signature("form", cookie))
    return None


def sign_in_link(url: str, token: str, seconds: int) -> str:
    return f"{url}/ui/enter/{Signer(token.encode()).issue('link', seconds)}"


def signer_of_link(ticket: str, settings: Settings) -> Signer | None:
    signers = map(Signer, _admin_tokens(settings))
    return next((signer for signer in signers if signer.issued("link", ticket)), None)


def _admin_tokens(settings: Settings) -> Iterator[bytes]:
    variable = settings.admin_token.get_secret_value() if settings.admin_token else ""
    return (secret.encode() for _, secret in named_secrets(variable))


@cache
def _stretched(token: bytes) -> bytes:
    """Slow on purpose: a stolen cookie must not make a weak token quick to guess."""
    return hashlib.pbkdf2_hmac("sha256", token, b"allocator dashboard", _STRETCH)
