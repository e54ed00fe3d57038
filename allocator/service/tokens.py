"""Who may do what."""

from hmac import compare_digest
from typing import TYPE_CHECKING, Literal

from allocator.core.errors import Forbidden, Invalid, Unauthorized

if TYPE_CHECKING:  # every remote command imports this module, and pydantic is slow to load
    from pydantic import SecretStr

    from allocator.service.settings import Settings

Role = Literal["admin", "assign", "events"]


def named_secrets(variable: str) -> list[tuple[str, str]]:
    """`a,ops:b` holds two tokens, the second with a name for the history."""
    tokens = (token.strip() for token in variable.split(","))
    return [
        (token.partition(":")[0], token.partition(":")[2].strip()) if ":" in token else ("", token)
        for token in tokens
        if token
    ]


class Tokens:
    def __init__(self, settings: "Settings") -> None:
        own: dict[Role, list[tuple[str, bytes]]] = {
            "admin": _parsed("admin", settings.admin_token),
            "assign": _parsed("assign", settings.assign_token),
            "events": _parsed("events", settings.events_token),
        }
        self.open = frozenset(role for role, tokens in own.items() if not tokens and role != "admin")
        self._allowed = {role: tokens + own["admin"] * (role != "admin") for role, tokens in own.items()}
        self._all = [secret for tokens in own.values() for _, secret in tokens]

    def admit(self, role: Role, secret: bytes) -> str:
        """The holder's name."""
        if role in self.open:
            return role
        for name, known in self._allowed[role]:
            if compare_digest(secret, known):
                return name
        if any(compare_digest(secret, known) for known in self._all):
            raise Forbidden(f"This token belongs to another role: the call needs the {role} token.")
        problem = "The token is not valid" if secret else "No token was sent"
        raise Unauthorized(f"{problem}: send the {role} token as 'Authorization: Bearer TOKEN'.")


def bearer(authorization: bytes) -> bytes:
    return authorization[7:].strip() if authorization[:7].lower() == b"bearer " else b""


def _parsed(role: Role, variable: "SecretStr | None") -> list[tuple[str, bytes]]:
    if variable is None:
        return []
    tokens = [(name or role, secret.encode()) for name, secret in named_secrets(variable.get_secret_value())]
    if not tokens or not all(secret for _, secret in tokens):
        raise Invalid(f"ALLOCATOR_{role.upper()}_TOKEN holds an empty token.")
    return tokens
