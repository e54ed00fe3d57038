"""The limits that uvicorn lacks: on a request's size and time, and on how many may wait on one connection.

This and the fast lane lean on uvicorn's internals, which is why its version is bounded.
"""

import asyncio
from types import SimpleNamespace
from typing import Any

import httptools
import msgspec
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from allocator.core import limits

_MOST_HEADERS = 200
_MOST_BYTES = limits.BODY_BYTES + (1 << 20)  # the rest is for the head and for chunks' sizes
_LINGER_SECONDS = 2
_BODY_TOO_LARGE = (413, "too_large", f"The body is larger than the limit of {limits.BODY_BYTES} bytes.")
_HEAD_TOO_LARGE = (
    431,
    "head_too_large",
    f"The URL and headers exceed the limit of {limits.HEAD_BYTES} bytes or {_MOST_HEADERS} headers.",
)


class GuardedProtocol(HttpToolsProtocol):
    """It gathers a request's head cheaply, and gives it to uvicorn only in `dispatch`. One sweep a second
    over all connections stands in for uvicorn's timer on every request."""

    # With these in its dictionary too, the object would have too many attributes for Python's fast lookups.
    __slots__ = (
        "_dispatched", "_running", "begun", "closing", "fields", "idle_seconds", "in_body", "last_words",
        "owed", "reading_seconds", "received", "target",
    )  # fmt: skip

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.target = b""
        self.fields: list[tuple[bytes, bytes]] = []
        self.begun = self.in_body = False  # the request being read
        self.received = 0  # bytes of the request being read
        self.owed = 0  # responses
        self.closing = False
        self.idle_seconds = 0
        self.reading_seconds = 0
        self.last_words: bytes | None = None  # a refusal, to send once nothing else is owed
        self._dispatched = False
        self._running: RequestResponseCycle | None = None

    def data_received(self, data: bytes) -> None:
        if self.last_words is not None:
            return
        while data:
            self.received += len(data)
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError:
                self.refuse(
                    400, "invalid_http", "The request is not valid HTTP; escape what is not ASCII in a URL."
                )
                break
        if self.received > limits.HEAD_BYTES:
            if not self.in_body or len(self.fields) > 2 * _MOST_HEADERS:
                self.refuse(*_HEAD_TOO_LARGE)
            elif self.received > _MOST_BYTES:
                self.refuse(*_BODY_TOO_LARGE)

    def on_message_begin(self) -> None:
        self.begun = True

    def on_url(self, url: bytes) -> None:
        self.target += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.fields.append((name, value))

    def on_headers_complete(self) -> None:
        self.in_body = True
        if not self.parser.should_upgrade():
            self.dispatch()

    def on_body(self, body: bytes) -> None:
        if self._dispatched:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        if self._dispatched:
            super().on_message_complete()
        self.target, self.fields = b"", []
        self.begun = self.in_body = self._dispatched = False
        self.received = self.reading_seconds = 0

    def dispatch(self) -> None:
        """Give the head that has been read to uvicorn, and so to the application."""
        size = len(self.target) + sum(len(name) + len(value) for name, value in self.fields)
        if size > limits.HEAD_BYTES or len(self.fields) > _MOST_HEADERS:
            self.refuse(*_HEAD_TOO_LARGE)
        elif any(
            name.lower() == b"content-length" and int(value) > limits.BODY_BYTES
            for name, value in self.fields
        ):
            self.refuse(*_BODY_TOO_LARGE)
        elif self.owed >= limits.PIPELINE:
            self.refuse(
                429, "pipeline_too_deep", f"More than {limits.PIPELINE} requests wait on this connection."
            )
        if self.last_words is not None:
            raise httptools.HttpParserError  # stops the parser
        super().on_message_begin()
        self.url = self.target
        for name, value in self.fields:
            super().on_header(name, value)
        # uvicorn queues a request behind an unfinished cycle, and the fast lane's answers have none.
        before = self.cycle
        self.cycle = SimpleNamespace(response_complete=not self.owed)  # type: ignore[assignment]
        try:
            super().on_headers_complete()
        except Exception:
            self.cycle = before
            raise
        self.cycle.keep_alive = self.cycle.keep_alive and not self.closing
        self.owed += 1
        self._dispatched = True

    def on_response_complete(self) -> None:
        self.owed -= 1
        self.idle_seconds = 0
        if self.pipeline:
            if not self.transport.is_closing():
                self._start_asgi_task(*self.pipeline.pop())
        elif self.last_words is not None:
            self._say_last_words()
        # Only the newest request can still be arriving, so until its turn there is no need to read.
        if self.flow.read_paused and not self.pipeline:
            self.flow.resume_reading()

    def refuse(self, status: int, code: str, detail: str) -> None:
        """Read no more: answer what is owed, then say why, and close."""
        if self.last_words is not None:
            return
        body = msgspec.json.encode({"error": code, "detail": detail})
        head = b"content-type: application/json\r\nconnection: close\r\ncontent-length: %d\r\n\r\n" % len(
            body
        )
        self.last_words = STATUS_LINE[status] + head + body
        if self._dispatched and self.cycle.response_started:
            self.last_words = b""
        elif self._dispatched:
            # The application would wait for ever for the rest of this body.
            if self.pipeline:
                self.pipeline.popleft()
            _disconnect(self.cycle)
            self.owed -= 1
        if not self.owed:
            self._say_last_words()

    def sweep(self) -> None:
        """Called once a second."""
        self.idle_seconds += 1
        self.reading_seconds += self.begun and not self.pipeline
        if self.last_words is not None and not self.owed:
            if self.idle_seconds > _LINGER_SECONDS:
                self.transport.abort()
        elif self.flow.write_paused:
            if self.idle_seconds > limits.BODY_SECONDS:
                self.transport.abort()
        elif self.reading_seconds > (seconds := limits.BODY_SECONDS if self.in_body else limits.HEAD_SECONDS):
            self.refuse(408, "too_slow", f"The request did not arrive within {seconds} seconds.")
        elif not self.owed and not self.begun and self.idle_seconds > self.timeout_keep_alive:
            # Closing would wait for ever on a client that does not read.
            self.transport.abort() if self.transport.get_write_buffer_size() else self.transport.close()

    def resume_writing(self) -> None:
        self.idle_seconds = 0
        super().resume_writing()

    def pause_writing(self) -> None:
        self.idle_seconds = 0
        super().pause_writing()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.closing = self.server_state.lame_duck

    def connection_lost(self, exc: Exception | None) -> None:
        if self._running:
            _disconnect(self._running)
        super().connection_lost(exc)

    def retire(self, within: float) -> None:
        self.closing = True
        super().retire(within)

    def shutdown(self) -> None:
        self.closing = True
        if not self.owed and not self.begun:
            self.transport.close()
        elif self.cycle:
            self.cycle.keep_alive = False

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def _say_last_words(self) -> None:
        if self.transport.is_closing():
            return
        # Closing with input unread would reset the connection, and the client could lose the refusal.
        self.transport.write(self.last_words or b"")
        self.transport.write_eof()
        self.flow.resume_reading()
        self.idle_seconds = 0

    def _without_upgrade(self, rest: bytes) -> bytes:
        """Java's client offers HTTP/2 with every request, and the parser then skips the body. So read the
        request again without the offer."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self.refuse(405, "method_not_allowed", "This is not a proxy.")
            return b""
        lines = [b"%s: %s\r\n" % field for field in self.fields if field[0].lower() != b"upgrade"]
        request = b"%s %s HTTP/%s\r\n%s\r\n%s" % (method, self.target, version, b"".join(lines), rest)
        self.target, self.fields, self.in_body, self.received = b"", [], False, 0
        self.parser = httptools.HttpRequestParser(self)
        return request


def _disconnect(cycle: RequestResponseCycle) -> None:
    if not cycle.response_complete:
        cycle.disconnected = True
        cycle.message_event.set()
