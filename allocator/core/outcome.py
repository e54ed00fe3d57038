"""An answer without its user. Each is built once, with its JSON and its log record ready."""

from dataclasses import dataclass, field
from enum import IntEnum
from json.encoder import encode_basestring
from typing import Any

import msgspec

from allocator.core.cells import Book


class Needs(IntEnum):
    """What the ledger must do before an outcome can be answered."""

    NOTHING = 0
    LOOKUP = 1  # give the stored enrolment, if any
    CLAIM = 2  # the same, but store this one if there is none


class Entry(msgspec.Struct, array_like=True, frozen=True):
    """What the journal and the log keep of an outcome.

    Stored: add fields only at the end, with defaults. In format 1 two booleans follow, which are passed over.
    """

    experiment: str
    generation: str
    phase: str | None
    variant: str
    reason: str
    enrolled: bool
    propensity: float | None
    epoch: int | None
    shadow_variant: str | None
    book: Book | None  # with `cell`, where it is counted; None unless enrolled
    cell: bytes | None  # which is also what a claim offers the ledger


@dataclass(slots=True, eq=False)
class Outcome:
    entry: Entry
    payload: Any
    needs: Needs = Needs.NOTHING
    secret: bytes = b""  # signs the assignment ids of per-request draws
    record: bytes = field(init=False)
    _head: str = field(init=False)
    _tail: str = field(init=False)

    def __post_init__(self) -> None:
        entry = self.entry
        # The log counts whatever has a cell, and a claim may offer one that enrols nobody.
        logged = entry if entry.enrolled else msgspec.structs.replace(entry, cell=None)
        self.record = msgspec.msgpack.encode(logged)
        fields = {
            "variant": entry.variant,
            "payload": self.payload,
            "reason": entry.reason,
            "enrolled": entry.enrolled,
            "propensity": entry.propensity,
            "epoch": entry.epoch,
        }
        if entry.shadow_variant is not None:
            fields["shadow_variant"] = entry.shadow_variant
        self._head = f'{{"experiment":{encode_basestring(entry.experiment)},"user_id":'
        self._tail = f',{msgspec.json.encode(fields).decode()[1:-1]},"assignment_id":'

    def json(self, user: str, assignment_id: str | None) -> bytes:
        if assignment_id is None:
            return f"{self._head}{encode_basestring(user)}{self._tail}null}}".encode()
        return f'{self._head}{encode_basestring(user)}{self._tail}"{assignment_id}"}}'.encode()
