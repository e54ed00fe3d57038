"""Each kind of fact as an Arrow table: the archive's columns, which are also what the counter loads."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allocator.core.cells import Cell
from allocator.core.events import Event
from allocator.core.ids import ticket_in
from allocator.store.batches import Answers, Events, Kind, digests_of
from allocator.store.formats import FORMAT
from allocator.store.redis.stream import Batch

TIME = pa.timestamp("ms", "UTC")
_LABEL = pa.dictionary(pa.int32(), pa.string())
_DIGEST = pa.int64()  # an xxh3-64. It is signed because several engines know no other kind


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema({**columns, "batch": pa.int64()}, metadata={"allocator.format": str(FORMAT)})


# In the order in which the counter loads them.
SCHEMAS: dict[Kind, pa.Schema] = {
    "assignments": _schema(
        timestamp=TIME,
        experiment=_LABEL,
        user_id=pa.string(),
        variant=_LABEL,
        reason=_LABEL,
        enrolled=pa.bool_(),
        propensity=pa.float64(),
        epoch=pa.int32(),
        assignment_id=pa.string(),
        shadow_variant=_LABEL,
        phase=_LABEL,
        period=pa.int64(),
        generation=_LABEL,
        phase_id=pa.int32(),
        grp=pa.int32(),
        slot=pa.int32(),
        unit=_DIGEST,
        attributes=_LABEL,
    ),
    "carried": _schema(
        part=pa.string(),
        generation=pa.string(),
        phase_id=pa.int32(),
        period=pa.int64(),
        metric=pa.int32(),
        event=pa.string(),
        unit=_DIGEST,
        other_unit=_DIGEST,
        token=_DIGEST,
        timestamp=TIME,
        grp=pa.int32(),
        slot=pa.int32(),
        axis=pa.int32(),
        key=pa.int64(),
        units=pa.float64(),
        total=pa.float64(),
        squares=pa.float64(),
    ),
    "events": _schema(
        timestamp=TIME,
        event=_LABEL,
        user_id=pa.string(),
        anonymous_id=pa.string(),
        event_id=pa.string(),
        value=pa.float64(),
        assignment_id=pa.string(),
        received_at=TIME,
        generation=_LABEL,
        user_digest=_DIGEST,
        anonymous_digest=_DIGEST,
        event_digest=_DIGEST,
        draw_digest=_DIGEST,
        position=pa.int32(),
        properties=_LABEL,
        currency=_LABEL,
    ),
    "definitions": _schema(
        timestamp=TIME,
        experiment=pa.string(),
        generation=pa.string(),
        version=pa.int64(),
        state=pa.string(),
        document=pa.string(),
        change=pa.string(),
    ),
    "epochs": _schema(
        timestamp=TIME,
        experiment=pa.string(),
        generation=pa.string(),
        epoch=pa.int32(),
        variants=pa.list_(pa.string()),
        weights=pa.list_(pa.float64()),
        drawn=pa.list_(pa.int32()),
    ),
}
_OF_ENTRY = (
    "experiment", "variant", "reason", "enrolled", "propensity", "epoch", "shadow_variant", "phase",
    "generation",
)  # fmt: skip
_decode_answers = msgspec.msgpack.Decoder(Answers).decode
_decode_events = msgspec.msgpack.Decoder(Events).decode


def tables_of(batches: Sequence[Batch]) -> Iterator[tuple[Kind, pa.Table]]:
    for kind in SCHEMAS:
        if some := [batch for batch in batches if batch.kind == kind]:
            yield kind, _table_of(kind, some)


def carried_batch(count: int, columns: Mapping[str, Any]) -> bytes:
    """An Arrow stream with some of the columns. A plain value stands for a whole column of it."""
    types = {name: SCHEMAS["carried"].field(name).type for name in columns}
    arrays = {
        name: pa.array(values.astype(values.dtype.newbyteorder("="))).cast(types[name])
        if isinstance(values, np.ndarray)
        else pa.repeat(pa.scalar(values, types[name]), count)
        for name, values in columns.items()
    }
    return packed(pa.table(arrays))


def packed(table: pa.Table) -> bytes:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def unpacked(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def from_format_1(answers: pa.Table) -> pa.Table:
    """Its files had no cells. A per-request draw's is in its id, and the rest come from the ledger."""
    ids = answers["assignment_id"].combine_chunks()
    is_draw = pc.starts_with(ids, "r")
    tickets = [ticket_in(text) for text in ids.filter(is_draw).to_pylist()]
    places = [(one.phase, *Cell.unpack(one.cell)[:2]) if one else (None, None, None) for one in tickets]
    columns = dict(zip(answers.column_names, answers.columns, strict=True))
    for at, name in enumerate(("phase_id", "grp", "slot")):
        of_draws = pa.array([place[at] for place in places], pa.int32())
        columns[name] = pc.replace_with_mask(pa.nulls(len(ids), pa.int32()), is_draw, of_draws)
    columns["unit"] = _digests(pc.if_else(is_draw, ids, answers["user_id"]))
    columns["attributes"] = pa.nulls(len(ids), _LABEL)
    return pa.table(columns, SCHEMAS["assignments"])


def _table_of(kind: Kind, batches: Sequence[Batch]) -> pa.Table:
    match kind:
        case "assignments":
            return pa.table(_assignments(batches), SCHEMAS[kind])
        case "events":
            return pa.table(_events(batches), SCHEMAS[kind])
        case "carried":
            return pa.concat_tables(_carried(batch) for batch in batches)
    rows = [row | {"batch": batch.number} for batch in batches for row in msgspec.msgpack.decode(batch.data)]
    return pa.Table.from_pylist(rows, SCHEMAS[kind])


def _assignments(batches: Sequence[Batch]) -> dict[str, Any]:
    schema, decoded = SCHEMAS["assignments"], [_decode_answers(batch.data) for batch in batches]
    counts = [len(one.places()) for one in decoded]
    entries = [entry for one in decoded for entry in one.entries]
    firsts = np.cumsum([0, *(len(one.entries) for one in decoded[:-1])])
    places = pa.array(np.concatenate([one.places() for one in decoded]) + np.repeat(firsts, counts))
    of_entries = {name: [getattr(entry, name) for entry in entries] for name in _OF_ENTRY} | {
        "period": [entry.book.period if entry.book else None for entry in entries],
        "phase_id": [entry.book.phase if entry.book else None for entry in entries],
        "grp": [entry.cell[0] if entry.cell else None for entry in entries],
        "slot": [entry.cell[1] if entry.cell else None for entry in entries],
    }
    columns = {
        name: pa.array(values, schema.field(name).type).take(places) for name, values in of_entries.items()
    }

    lengths = np.frombuffer(b"".join(one.lengths for one in decoded), "<u2")
    users = _strings(b"".join(one.users for one in decoded), lengths)
    units = _digests(users)
    endings = [
        f"-{entry.generation}" if one.ids_name_generation else "" for one in decoded for entry in one.entries
    ]
    ids = pc.binary_join_element_wise(
        pa.array([f"{one.writer}-" for one in decoded for _ in one.entries]).take(places),
        pa.array(np.concatenate([one.serials() for one in decoded])).cast(pa.string()),
        "-",
        _strings(units.to_numpy().astype(">i8").tobytes().hex().encode(), np.full(len(units), 16)),
        pa.array(endings).take(places),
        "",
    )
    if any(one.tickets for one in decoded):
        by_batch = (map(one.tickets.get, range(count)) for one, count in zip(decoded, counts, strict=True))
        tickets = pa.array(chain.from_iterable(by_batch), pa.string())
        ids = pc.coalesce(tickets, ids)
        units = pc.replace_with_mask(units, tickets.is_valid(), _digests(tickets.drop_null()))
    return columns | {
        "timestamp": pa.array(np.concatenate([one.times() for one in decoded]), TIME),
        "user_id": users,
        "assignment_id": ids,
        "unit": units,
        "attributes": _attributes(decoded, counts),
        "batch": np.repeat([batch.number for batch in batches], counts),
    }


def _attributes(decoded: Sequence[Answers], counts: Sequence[int]) -> pa.Array:
    if not any(one.attributes for one in decoded):
        return pa.nulls(sum(counts), _LABEL)
    texts = [
        pa.decompress(lines.lz4, lines.size, "lz4_raw", asbytes=True)
        if (lines := one.attributes)
        else b"\n" * (count - 1)
        for one, count in zip(decoded, counts, strict=True)
    ]
    coded = (
        pc.split_pattern(pa.array(texts, pa.binary()), b"\n").flatten().view(pa.string()).dictionary_encode()
    )
    is_given = pc.not_equal(coded.indices, coded.dictionary.index("").as_py())
    return pa.DictionaryArray.from_arrays(pc.if_else(is_given, coded.indices, None), coded.dictionary)


def _events(batches: Sequence[Batch]) -> dict[str, Any]:
    decoded = [_decode_events(batch.data) for batch in batches]
    arrivals, counts = [one.received_at for one in decoded], np.array([len(one.events) for one in decoded])
    events, names = chain.from_iterable(one.events for one in decoded), Event.__struct_fields__
    values = list(chain.from_iterable(map(msgspec.structs.astuple, events)))  # row after row
    columns = {
        name: _column(values[at :: len(names)], SCHEMAS["events"].field(name).type)
        for at, name in enumerate(names)
    }
    return columns | {
        "received_at": pa.array(np.repeat(arrivals, counts), TIME),
        "position": (np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)).astype(np.int32),
        "batch": np.repeat([batch.number for batch in batches], counts),
    }


def _carried(batch: Batch) -> pa.Table:
    some = unpacked(batch.data)
    some = some.append_column("batch", pa.repeat(pa.scalar(batch.number, pa.int64()), len(some)))
    columns = [
        some[field.name] if field.name in some.column_names else pa.nulls(len(some), field.type)
        for field in SCHEMAS["carried"]
    ]
    return pa.table(columns, schema=SCHEMAS["carried"])


def _column(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if values and values[0] is None and values.count(None) == len(values):
        return pa.nulls(len(values), kind)  # most senders use few of the fields, and this is far quicker
    if kind == _DIGEST:
        return pa.array(values, pa.uint64()).view(kind)
    if kind == TIME:
        return pa.array(values, pa.int64()).view(kind)
    return pa.array(values, kind)


def _strings(data: bytes, lengths: Any) -> pa.Array:
    offsets = np.concatenate(([0], np.cumsum(lengths))).astype(np.int32)
    return pa.StringArray.from_buffers(len(lengths), pa.py_buffer(offsets), pa.py_buffer(data))


def _digests(ids: pa.Array) -> pa.Array:
    return pa.array(digests_of(ids.cast(pa.binary()).to_numpy(zero_copy_only=False)).view(np.int64))
