"""Exports on their way from the counter, which has the rows, to whichever node was asked for them."""

from typing import NamedTuple

import msgspec

from allocator.store.redis import keys
from allocator.store.redis.client import Client

_KEPT_SECONDS = 120


class Order(msgspec.Struct, frozen=True):
    id: str
    experiment: str
    generation: str
    phase: int
    batch: int  # that it must include


class Piece(msgspec.Struct, frozen=True):
    number: int  # from 0. A failover can lose a piece, or give one twice
    rows: bytes = b""  # an Arrow stream
    since: int = 0  # units enrolled before then are known only as sums
    last: bool = False
    failure: str | None = None


class Taken(NamedTuple):
    piece: Piece | None
    alive: bool  # whether the counter is at work on it


class Exports:
    """An order's pieces wait in a list. Its `reader` and `writer` keys last only while those are at work."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def order(self, order: Order) -> None:
        await self._client.atomically(
            ("SET", _key(order, "reader"), 1, "EX", _KEPT_SECONDS),
            ("RPUSH", keys.shared("exports"), msgspec.json.encode(order)),
        )

    async def next_order(self) -> Order | None:
        orders = keys.shared("exports")
        order, _ = await self._client.atomically(("LINDEX", orders, 0), ("LTRIM", orders, 1, -1))
        return msgspec.json.decode(order, type=Order) if order else None

    async def keep_alive(self, order: Order, seconds: int) -> None:
        await self._client.atomically(("SET", _key(order, "writer"), 1, "EX", seconds))

    async def put(self, order: Order, piece: Piece) -> None:
        pieces = _key(order, "pieces")
        await self._client.atomically(
            ("RPUSH", pieces, msgspec.msgpack.encode(piece)), ("EXPIRE", pieces, _KEPT_SECONDS)
        )

    async def unread(self, order: Order) -> int | None:
        """How many pieces wait, or None once the reader has gone."""
        reading, count = await self._client.atomically(
            ("EXISTS", _key(order, "reader")), ("LLEN", _key(order, "pieces"))
        )
        return count if reading else None

    async def take(self, order: Order) -> Taken:
        pieces = _key(order, "pieces")
        piece, _, alive, *_ = await self._client.atomically(
            ("LINDEX", pieces, 0),
            ("LTRIM", pieces, 1, -1),
            ("EXISTS", _key(order, "writer")),
            ("EXPIRE", _key(order, "reader"), _KEPT_SECONDS),
            ("EXPIRE", pieces, _KEPT_SECONDS),
        )
        return Taken(msgspec.msgpack.decode(piece, type=Piece) if piece else None, bool(alive))

    async def close(self, order: Order) -> None:
        await self._client.atomically(("DEL", _key(order, "reader"), _key(order, "pieces")))


def _key(order: Order, part: str) -> str:
    return keys.shared(f"export:{order.id}:{part}")
