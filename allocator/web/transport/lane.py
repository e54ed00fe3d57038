"""The fast lane: single assignments, answered from the parser's callbacks with no ASGI in between.

It takes only a plain, authorised request on a connection that owes nothing. All else, errors included, goes
to FastAPI, whose routes call the same functions.
"""

import re
from collections.abc import Callable
from hmac import compare_digest
from typing import Any

from allocator.core import limits
from allocator.core.errors import Refusal
from allocator.core.fields import KEY
from allocator.core.outcome import Outcome
from allocator.service.assign.assigner import Ask
from allocator.service.tokens import bearer
from allocator.web.api import asks, browsers, ofrep
from allocator.web.api.context import Context
from allocator.web.api.parsing import parse_json
from allocator.web.transport.guard import GuardedProtocol

_FLAG = f"{ofrep.FLAGS}/".encode()
_GET = re.compile(rb"GET /assign\?([A-Za-z0-9_.~%&=+@:,;/!$'()*-]{1,2000}) HTTP/1\.1\r\n").match
_PATHS = (b"/assign", _FLAG)
_NEXT = b"%s%d\r\nconnection: keep-alive\r\n%s\r\n%s"
_LAST = b"%s%d\r\nconnection: close\r\n%s\r\n%s"
_FRAGMENT = ord("#")  # where uvicorn would end the query
_MOST_HEADERS = 100
_UNUSUAL = frozenset((b"transfer-encoding", b"content-encoding", b"expect", b"upgrade"))
_OF_BROWSERS = frozenset((b"origin", b"sec-fetch-site", b"sec-fetch-dest"))
# Most headers can be passed over by the length of their names, without folding their case.
_NOTABLE_LENGTHS = frozenset(map(len, (*_UNUSUAL, *_OF_BROWSERS, b"authorization", b"content-length")))


class FastLane(GuardedProtocol):
    __slots__ = (
        "_body",
        "_guarded",
        "_keep_alive",
        "_passed",
        "_render",
        "_sharing",
        "_submit",
        "_tokens",
        "_took",
    )

    head = b""  # of every answer, up to the length's value

    @classmethod
    def set_headers(cls, headers: list[tuple[bytes, bytes]]) -> None:
        fixed = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncache-control: no-store\r\n"
        cls.head = fixed + b"".join(b"%s: %s\r\n" % header for header in headers) + b"content-length: "

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        context: Context = self.app_state["context"]
        self._submit, self._tokens = context.assigner.submit, context.tokens
        self._guarded = "assign" not in context.tokens.open
        self._body: bytes | None = None  # None unless the request being read is the lane's
        self._render: Callable[[Outcome, str, str | None], bytes] = Outcome.json
        self._keep_alive = True
        self._took = False  # a request in the last read
        self._passed = b""  # all that followed its first line
        self._sharing = b""  # the headers that let a web page read the answer

    def data_received(self, data: bytes) -> None:
        """A client's headers seldom change from one GET to the next. Those that the parser and the lane have
        just passed on this connection need not be read again."""
        busy = self.owed or self.begun or self.closing or self.flow.write_paused
        line = None if busy or self.last_words is not None else _GET(data)
        if line and compare_digest(data[line.end() :], self._passed) and self._passed:
            try:
                self._submit(asks.from_query(line[1]), self._respond)
                self.owed = 1
                return
            except Refusal:
                pass
        self._passed, self._took = b"", False
        super().data_received(data)
        if line and self._took and self.owed == 1 and not self.begun:
            self._passed = data[line.end() :]

    def on_headers_complete(self) -> None:
        if (
            self.target.startswith(_PATHS)
            and not (self.owed or self.closing or self.flow.write_paused)
            and self.received <= limits.HEAD_BYTES
            and self._has_plain_headers()
        ):
            self.in_body, self._body = True, b""
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._body is None:
            super().on_body(body)
        else:
            self._body += body

    def on_message_complete(self) -> None:
        body, self._body = self._body, None
        if body is None:
            super().on_message_complete()
            return
        try:
            self._submit(self._ask(body), self._respond)
        except Refusal:
            self.dispatch()
            super().on_body(body)
            super().on_message_complete()
            return
        self._keep_alive = self.parser.should_keep_alive()
        self.owed, self._took = 1, True
        self.target, self.fields = b"", []
        self.begun = self.in_body = False
        self.received = self.reading_seconds = 0

    def _has_plain_headers(self) -> bool:
        secret, page = None, {}
        for name, value in self.fields:
            if len(name) in _NOTABLE_LENGTHS:
                name = name.lower()
                if name == b"authorization":
                    secret = bearer(value) if secret is None else b""
                elif name in _OF_BROWSERS:
                    page[name] = value.rstrip(b" \t")
                elif name in _UNUSUAL or (name == b"content-length" and int(value) > limits.HEAD_BYTES):
                    return False
        if self._guarded:
            try:
                self._tokens.admit("assign", secret or b"")
            except Refusal:
                return False
        elif page and browsers.is_foreign(page):
            return False
        self._sharing = browsers.SHARED_HEAD if b"origin" in page else b""
        return len(self.fields) <= _MOST_HEADERS

    def _ask(self, body: bytes) -> Ask:
        path, _, query = self.target.partition(b"?")
        method = self.parser.get_method()
        if path == b"/assign" and _FRAGMENT not in query:
            self._render = Outcome.json
            if method == b"GET":
                return asks.from_query(query)
            if method == b"POST":
                return asks.from_json(parse_json(body), asks.peek_in(query))
        elif method == b"POST" and KEY.fullmatch(key := path.removeprefix(_FLAG).decode("latin-1")):
            self._render = ofrep.evaluation
            return ofrep.ask_of(key, parse_json(body))
        raise Refusal("not for the lane")

    def _respond(self, outcome: Outcome, user: str, assignment_id: str | None) -> None:
        body, transport = self._render(outcome, user, assignment_id), self.transport
        if transport.is_closing():
            return
        last = not self._keep_alive or (self.closing and not self.pipeline)
        transport.write((_LAST if last else _NEXT) % (self.head, len(body), self._sharing, body))
        if last:
            transport.close()
        self.on_response_complete()
