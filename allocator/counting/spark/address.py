"""A Spark Connect server's URL. This file is read without the extra."""

import re
from typing import NamedTuple
from urllib.parse import unquote

_URL = re.compile(
    r"sc://(?P<host>[\w.-]+|\[[0-9a-fA-F:.]+\])(?::(?P<port>[0-9]{1,5}))?(?:/(?P<options>(?:;[\w.-]+=[^;=\s#?/]+)*))?"
)
_DEFAULT_PORT = 15002
_NOT_SECRET = ("use_ssl", "user_id", "user_agent", "grpc_")


class Address(NamedTuple):
    url: str
    server: str  # host and port, which may be shown
    secrets: list[str]

    def __repr__(self) -> str:
        return self.server

    def without_secrets(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


def parse_address(url: str) -> Address:
    """Its `ValueError`s never repeat the URL, which may hold a token."""
    match = _URL.fullmatch(url)
    port = int(match["port"] or _DEFAULT_PORT) if match else 0
    if not match or not 0 < port < 1 << 16:
        raise ValueError(
            "must be duckdb, or a Spark Connect URL like sc://host:15002 or sc://host/;token=TOKEN"
        )
    options = dict(option.split("=") for option in (match["options"] or "").split(";")[1:])
    if "session_id" in options:
        raise ValueError("must not name a session_id: the counter opens a new session after each failure")
    secrets = [value for name, value in options.items() if not name.startswith(_NOT_SECRET)]
    return Address(url, f"{match['host']}:{port}", [*secrets, *map(unquote, secrets)])
