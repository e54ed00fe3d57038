"""Batches of facts, as they travel through the journal and the log's stream."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, Literal, Protocol, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from allocator.core.events import Event
from allocator.core.experiment import Experiment
from allocator.core.outcome import Entry
from allocator.store.disk.journal import Frame

# `carried` is what an upgrade took over from format 1, which had kept totals and not the events behind them.
Kind = Literal["assignments", "carried", "events", "definitions", "epochs"]

NO_ROWS = msgspec.msgpack.encode([])  # a batch of definitions or epochs

_FRAME = np.dtype([("time", "<i8"), ("serial", "<i8"), ("answers", "<u4")])
_decode_entry = msgspec.msgpack.Decoder(Entry).decode
_decode_frame = msgspec.msgpack.Decoder(Frame).decode


class Lines(msgspec.Struct, array_like=True):
    """Compressed. A batch is too short for a dictionary to pay, yet its lines are much alike."""

    size: int
    lz4: bytes

    @classmethod
    def of(cls, text: bytes) -> Self:
        import pyarrow as pa  # slow to load, and a drainer that meets no dimensions does without it

        return cls(len(text), pa.compress(text, "lz4_raw", asbytes=True))


class Answers(msgspec.Struct, array_like=True):
    """A stretch of one journal, by columns."""

    writer: str
    entries: list[Entry]
    frames: bytes
    codes: bytes  # each answer's place in `entries`
    lengths: bytes  # of each user id
    users: bytes
    tickets: dict[int, str]
    ids_name_generation: bool = False
    attributes: Lines | None = None  # a line for each answer, unless none has any

    @classmethod
    def of(cls, writer: str, bodies: Sequence[bytes]) -> Self:
        frames = [_decode_frame(body) for body in bodies]
        records = list(chain.from_iterable(frame.records for frame in frames))
        users = list(chain.from_iterable(frame.users for frame in frames))
        places = {record: place for place, record in enumerate(dict.fromkeys(records))}
        tickets, before = {}, 0
        for frame in frames:
            if frame.tickets:
                tickets.update({before + at: ticket for at, ticket in frame.tickets.items()})
            before += len(frame.users)
        return cls(
            writer=writer,
            entries=[_decode_entry(record) for record in places],
            frames=np.array(
                [(frame.time, frame.serial, len(frame.users)) for frame in frames], _FRAME
            ).tobytes(),
            codes=np.fromiter(map(places.__getitem__, records), "<u2", len(records)).tobytes(),
            lengths=np.fromiter(map(len, users), "<u2", len(users)).tobytes(),
            users=b"".join(users),
            tickets=tickets,
            ids_name_generation=frames[0].ids_name_generation,
            attributes=_attributes(frames),
        )

    def places(self) -> NDArray[np.uint16]:
        return np.frombuffer(self.codes, "<u2")

    def times(self) -> NDArray[np.int64]:
        frames = np.frombuffer(self.frames, _FRAME)
        return np.repeat(frames["time"], frames["answers"])

    def serials(self) -> NDArray[np.int64]:
        frames = np.frombuffer(self.frames, _FRAME)
        answers = frames["answers"].astype(np.int64)
        firsts = np.repeat(frames["serial"] - (np.cumsum(answers) - answers), answers)
        serials: NDArray[np.int64] = firsts + np.arange(len(firsts))
        return serials

    def digests(self) -> NDArray[np.uint64]:
        """Of each answer's user."""
        ends = np.cumsum(np.frombuffer(self.lengths, "<u2")).tolist()
        users = self.users
        return digests_of([users[start:end] for start, end in zip([0, *ends], ends, strict=False)])


def _attributes(frames: Sequence[Frame]) -> Lines | None:
    if not any(frame.attributes for frame in frames):
        return None
    return Lines.of(
        b"\n".join([b"\n".join(frame.attributes or [b""] * len(frame.users)) for frame in frames])
    )


class Events(msgspec.Struct, array_like=True):
    """A frame of a journal, too."""

    received_at: int
    events: Sequence[Event]


class DefinitionRow(msgspec.Struct):
    timestamp: int
    experiment: str
    generation: str
    version: int
    state: str  # or `deleted`
    document: str  # the stored experiment, as JSON
    change: str | None  # its entry in the history, as JSON


class EpochRow(msgspec.Struct):
    timestamp: int
    experiment: str
    generation: str
    epoch: int
    variants: list[str]
    weights: list[float]
    drawn: list[int]


class Changes(msgspec.Struct, array_like=True):
    """A frame of a journal: what one save of an experiment added to the log."""

    saved_at: int
    store: str  # a node can be moved to another, and must not bring its experiments
    batches: list[tuple[Kind, bytes]]


class Weighted(Protocol):
    @property
    def number(self) -> int: ...
    @property
    def opened_at(self) -> int: ...
    @property
    def weights(self) -> list[float]: ...
    @property
    def drawn(self) -> list[int]: ...


def definition_batch(
    experiment: Experiment, now: int, change: dict[str, Any] | None, deleted: bool = False
) -> bytes:
    row = DefinitionRow(
        timestamp=now,
        experiment=experiment.key,
        generation=experiment.generation,
        version=experiment.version,
        state="deleted" if deleted else experiment.state,
        document=experiment.model_dump_json(),
        change=msgspec.json.encode(change).decode() if change else None,
    )
    return msgspec.msgpack.encode([row])


def epochs_batch(experiment: Experiment, epochs: Iterable[Weighted]) -> bytes:
    variants = [slot.key for slot in experiment.slots]
    rows = [
        EpochRow(
            timestamp=epoch.opened_at,
            experiment=experiment.key,
            generation=experiment.generation,
            epoch=epoch.number,
            variants=variants[: len(epoch.weights)],
            weights=epoch.weights,
            drawn=epoch.drawn,
        )
        for epoch in epochs
    ]
    return msgspec.msgpack.encode(rows)


def digests_of(ids: Iterable[bytes]) -> NDArray[np.uint64]:
    return np.frombuffer(b"".join(map(xxh3_64_digest, ids)), ">u8").astype(np.uint64)
