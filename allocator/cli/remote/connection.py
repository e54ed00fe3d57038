"""How a command finds a node and calls its admin API."""

import json as jsonlib
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote, urlencode, urlsplit

from typer import Option

from allocator.core.errors import Invalid, Refusal, Unavailable

if TYPE_CHECKING:
    from http.client import HTTPResponse

_DEFAULT_URL = "http://127.0.0.1:8000"
_PATIENCE_SECONDS = 120
_FINDING = "Finding the node"

Url = Annotated[
    str | None,
    Option(
        "--url",
        envvar="ALLOCATOR_URL",
        metavar="URL",
        help="The node to call.",
        show_default=f"the data directory's node, or {_DEFAULT_URL}",
        rich_help_panel=_FINDING,
    ),
]
DataDirOption = Annotated[
    Path | None,
    Option(
        "--data-dir",
        envvar="ALLOCATOR_DATA_DIR",
        metavar="DIR",
        help="Where a local node keeps its address and admin token.",
        show_default=".allocator",
        rich_help_panel=_FINDING,
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]

Query = Mapping[str, str | None]


class Connection:
    """It follows no redirect and uses no proxy, so the token goes to the address given and to no other."""

    def __init__(self, url: str | None = None, data_dir: Path | None = None) -> None:
        from allocator.store.disk.datadir import DataDir

        self.data = DataDir((data_dir or Path(".allocator")).expanduser())
        self.url = (url or _read(self.data.url) or _DEFAULT_URL).rstrip("/")
        try:
            self._address = urlsplit(self.url)
            self._host, self._port = self._address.hostname or "", self._address.port
            if self._address.scheme not in ("http", "https") or not self._host or self._address.username:
                raise ValueError
        except ValueError:
            raise Invalid(f"--url or ALLOCATOR_URL must look like {_DEFAULT_URL}.") from None
        self.token = self._find_token()

    def call(
        self,
        method: str,
        path: str,
        json: Any = None,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """The parsed answer, or None if it has no body."""
        with self.open(method, path, json, query, headers) as response:
            return self.parsed(response)

    def parsed(self, response: "HTTPResponse") -> Any:
        body = response.read()
        try:
            return jsonlib.loads(body) if body else None
        except ValueError:
            raise self._stranger(response) from None

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        json: Any = None,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator["HTTPResponse"]:
        """A successful answer, for its headers or to be read in pieces."""
        from http.client import HTTPConnection, HTTPException, HTTPSConnection

        given = urlencode({name: value for name, value in (query or {}).items() if value is not None})
        body = None if json is None else jsonlib.dumps(json).encode()
        sent = {"Content-Type": "application/json", **(headers or {})}
        kind = HTTPSConnection if self._address.scheme == "https" else HTTPConnection
        if self.token:
            # A header is written as Latin-1, and the server compares the token's UTF-8.
            sent["Authorization"] = f"Bearer {os.fsencode(self.token).decode('latin-1')}"
        with closing(kind(self._host, self._port or kind.default_port, timeout=_PATIENCE_SECONDS)) as link:
            try:
                link.request(method, self._address.path + path + "?" * bool(given) + given, body, sent)
                response = link.getresponse()
            except ConnectionRefusedError:
                raise Unavailable(
                    f"Nothing is listening at {self.url}: start a node with `allocator serve`, or give --url."
                ) from None
            except (OSError, HTTPException) as error:
                raise Unavailable(f"{self.url} did not answer ({error}).") from None
            try:
                if response.status >= 300:
                    raise self._refusal(response)
                yield response
            except (HTTPException, ConnectionResetError, TimeoutError):
                raise Unavailable(f"The answer from {self.url} was cut short.") from None

    def _find_token(self) -> str:
        if variable := os.environ.get("ALLOCATOR_ADMIN_TOKEN"):
            from allocator.service.tokens import named_secrets

            return next((secret for _, secret in named_secrets(variable)), "")
        return _read(self.data.admin_token) if _is_loopback(self._host) else ""

    def _refusal(self, response: "HTTPResponse") -> Refusal:
        if response.status == 401 and not os.environ.get("ALLOCATOR_ADMIN_TOKEN"):
            problem = (
                f"does not accept the token in {self.data.admin_token}" if self.token else "needs a token"
            )
            other = ", or give its --data-dir" if _is_loopback(self._host) else ""
            return Refusal(f"{self.url} {problem}: set ALLOCATOR_ADMIN_TOKEN{other}.", "unauthorized")
        match self.parsed(response):
            case {"error": str(code), "detail": str(detail)}:
                return Refusal(detail, code)
        return self._stranger(response)

    def _stranger(self, response: "HTTPResponse") -> Refusal:
        return Unavailable(f"{self.url} answered {response.status}, but not as allocator does: check --url.")


def experiment_path(key: str, verb: str = "") -> str:
    if not key.strip(".") or "/" in key or not key.isprintable():
        raise Invalid(f"{key!r} is not an experiment's key: `allocator list` shows them.")
    return f"/admin/experiments/{quote(key)}/{verb}".removesuffix("/")


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise Refusal(f"{path} cannot be read: {error.strerror}.") from None


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
