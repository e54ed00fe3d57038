"""A stretch of one journal, by columns: the unit in which answers travel through the log's stream."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Self

import msgspec
import numpy as np
from xxhash import xxh3_64_digest

from allocator.core.outcome import Entry
from allocator.store.disk.journal import Frame
from allocator.store.redis.ledger import ENROLMENT, NO_CELL, Rows

_FRAME = np.dtype([("time", "<i8"), ("serial", "<i8"), ("answers", "<u4")])
_decode_entry = msgspec.msgpack.Decoder(Entry).decode


class Answers(msgspec.Struct, array_like=True):
    writer: str
    entries: list[Entry]
    frames: bytes
    codes: bytes  # each answer's place in `entries`
    lengths: bytes  # of each user id
    users: bytes
    tickets: dict[int, str]

    @classmethod
    def of(cls, writer: str, frames: Sequence[Frame]) -> tuple[Self, Rows]:
        """The batch, and its users' digests."""
        records = list(chain.from_iterable(frame.records for frame in frames))
        users = list(chain.from_iterable(frame.users for frame in frames))
        places = {record: place for place, record in enumerate(dict.fromkeys(records))}
        tickets, before = {}, 0
        for frame in frames:
            if frame.tickets:
                tickets.update({before + at: ticket for at, ticket in frame.tickets.items()})
            before += len(frame.users)
        batch = cls(
            writer=writer,
            entries=[_decode_entry(record) for record in places],
            frames=np.array(
                [(frame.time, frame.serial, len(frame.users)) for frame in frames], _FRAME
            ).tobytes(),
            codes=np.fromiter(map(places.__getitem__, records), "<u2", len(records)).tobytes(),
            lengths=np.fromiter(map(len, users), "<u2", len(users)).tobytes(),
            users=b"".join(users),
            tickets=tickets,
        )
        return batch, digests_of(users)

    def places(self) -> Rows:
        return np.frombuffer(self.codes, "<u2")

    def times(self) -> Rows:
        frames = np.frombuffer(self.frames, _FRAME)
        return np.repeat(frames["time"], frames["answers"])

    def serials(self) -> Rows:
        frames = np.frombuffer(self.frames, _FRAME)
        answers = frames["answers"].astype(np.int64)
        serials: Rows = np.repeat(frames["serial"] - (np.cumsum(answers) - answers), answers)
        return serials + np.arange(len(serials))

    def enrolments(self, digests: Rows) -> Iterator[tuple[Entry, Rows]]:
        """Each entry that enrols, with its answers as the ledger takes them."""
        places, times = self.places(), self.times()
        rows = np.empty(len(places), ENROLMENT)
        rows["digest"], rows["time_high"], rows["time_low"] = digests, times >> 32, times & 0xFFFFFFFF
        rows["cell"] = np.array([entry.cell or NO_CELL for entry in self.entries], "V5")[places]
        # In order of shard, a call opens few tables. As plain bytes, rows move whole, not field by field.
        rows = rows.view(f"V{ENROLMENT.itemsize}")[
            np.argsort(places.astype(np.uint64) * 16 + digests % 16, kind="stable")
        ].view(ENROLMENT)
        start = 0
        for entry, count in zip(self.entries, np.bincount(places).tolist(), strict=True):
            if entry.enrolled:
                yield entry, rows[start : start + count]
            start += count


def digests_of(users: Sequence[bytes]) -> Rows:
    return np.frombuffer(b"".join(map(xxh3_64_digest, users)), ">u8")
