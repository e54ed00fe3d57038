"""One experiment's data in format 1, as batches of the kind `carried`. Carrying any twice does no harm.

The counter's `rules/carried_*.sql` say what becomes of each part.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from allocator.core.cells import Book
from allocator.core.experiment import Experiment, PhaseName
from allocator.core.metric import Metric
from allocator.core.periods import Periods
from allocator.stats.counts import EVERY_METRIC, Axis
from allocator.store.archive.tables import carried_batch
from allocator.store.redis import format_1, keys
from allocator.store.redis.format_1 import OldStore, WaitingEvents

_ROWS_PER_BATCH = 20_000
_DAY = 86_400_000
_NEVER = 1 << 46


class CarriedPhase:
    def __init__(self, old: OldStore, experiment: Experiment, name: PhaseName, now: int) -> None:
        self._old = old
        self._generation, self._phase = experiment.generation, experiment.phases[name]
        self._metrics = experiment.definition.metrics
        self._per_request = experiment.definition.unit == "request"
        self._periods = experiment.periods(name)
        self._now = now

    async def counted(self) -> AsyncIterator[bytes]:
        """A total needs its enrolment before it."""
        for book in [] if self._per_request else self._books(self._periods):
            async for rows in self._table(book, "u", format_1.ENROLMENT):
                yield self._enrolments(book, rows)
        for position, metric in enumerate(self._metrics):
            for book in self._books(self._periods_of(metric)):
                async for rows in self._table(book, f"m{position}:", format_1.TOTAL):
                    yield self._totals(book, position, rows)
                async for rows in self._table(book, f"e{position}:", format_1.TOKEN):
                    yield self._batch(
                        "token", rows, metric=position, event=metric.event_name, token=rows["token"]
                    )
        if self._per_request or self._periods.length:
            sums = await self._old.sums(self._generation, self._phase.id)
            if len(sums):
                yield self._sums(sums)

    def uncounted(self, waiting: Sequence[WaitingEvents]) -> Iterator[bytes]:
        for position, metric in enumerate(self._metrics):
            yield from self._waiting_events(position, metric, waiting)

    def _periods_of(self, metric: Metric) -> Periods:
        """A draw's totals were kept by its day, until a week after its window."""
        if self._per_request:
            return self._periods._replace(length=_DAY, kept=metric.window_ms + 7 * _DAY)
        return self._periods

    def _books(self, periods: Periods) -> list[Book]:
        """Those that have not expired."""
        first, last = (
            periods.number(self._now - periods.kept),
            periods.number(self._phase.closed_at or self._now),
        )
        return [periods.book(number) for number in range(first, last + 1)]

    async def _table(self, book: Book, name: str, row: np.dtype[Any]) -> AsyncIterator[NDArray[Any]]:
        parts: list[bytes] = []
        size = 0
        async for rows in self._old.table(keys.book(book) + name, row):
            parts.append(rows.tobytes())
            size += len(rows)
            if size >= _ROWS_PER_BATCH:
                yield np.frombuffer(b"".join(parts), row)
                parts, size = [], 0
        if size:
            yield np.frombuffer(b"".join(parts), row)

    def _enrolments(self, book: Book, rows: NDArray[Any]) -> bytes:
        times = rows["time_high"].astype(np.int64) << 32 | rows["time_low"]
        rows, times = rows[times > 0], times[times > 0]  # the others are claims whose answers are not logged
        return self._batch(
            "enrolment",
            rows,
            period=book.period,
            unit=rows["unit"],
            timestamp=times,
            grp=rows["group"],
            slot=rows["slot"],
            key=rows["epoch_high"].astype(np.int64) << 16 | rows["epoch_low"],
        )

    def _totals(self, book: Book, metric: int, rows: NDArray[Any]) -> bytes:
        period_end = self._periods.end(book.period) or _NEVER
        return self._batch(
            "total",
            rows,
            period=0 if self._per_request else book.period,
            metric=metric,
            unit=rows["unit"],
            total=rows["total"],
            key=rows["delay"],
            timestamp=min(period_end - 1, self._phase.closed_at or _NEVER),  # the latest that an event can be
        )

    def _waiting_events(
        self, position: int, metric: Metric, waiting: Sequence[WaitingEvents]
    ) -> Iterator[bytes]:
        scope = f"{self._generation}\0{self._phase.id}" if self._per_request else "\0" + "0"
        channel = xxh3_64_intdigest(f"{metric.event_name}\0{scope}".encode())
        for some in waiting:
            rows = np.frombuffer(some.rows, format_1.WAITING_EVENT)
            mine = rows["channel"] == channel
            if some.wanted:
                bits = some.wanted.get(f"{self._generation}:{self._phase.id}:{position}", b"\0")
                mine &= np.unpackbits(np.frombuffer(bits, np.uint8), count=len(rows)).view(bool)
            if len(rows := rows[mine]):
                first_id = np.where(rows["user"] != 0, rows["user"], rows["anonymous"])
                yield self._batch(
                    "event",
                    rows,
                    metric=position,
                    event=metric.event_name,
                    unit=first_id,
                    other_unit=np.where(rows["anonymous"] != first_id, rows["anonymous"], 0),
                    token=rows["event_id"],
                    timestamp=rows["time"],
                    total=rows["value"],
                )

    def _sums(self, rows: NDArray[Any]) -> bytes:
        column, amounts = rows["column"], rows["amount"]
        is_conversion = np.array([metric.type == "conversion" for metric in self._metrics])[rows["metric"]]
        converters = (column == format_1.NONZERO) & is_conversion  # whose total and square are both 1
        axes = np.select(
            [column == format_1.USERS, column == format_1.DELAYS], [Axis.USERS, Axis.DELAYS], Axis.TOTALS
        )
        return self._batch(
            "sums",
            rows,
            axis=axes,
            metric=np.where(column == format_1.USERS, EVERY_METRIC, rows["metric"]),
            grp=rows["group"],
            slot=rows["slot"],
            key=rows["key"],
            units=amounts * np.isin(column, (format_1.USERS, format_1.NONZERO, format_1.DELAYS)),
            total=amounts * ((column == format_1.TOTALS) | converters),
            squares=amounts * (np.isin(column, (format_1.SQUARES, format_1.LARGE_SQUARES)) | converters),
            timestamp=max(self._kept_from()),
            period=min(self._kept_from()),
        )

    def _kept_from(self) -> Iterator[int]:
        """For each metric, when its earliest unit could have enrolled, with a margin for any that expires
        while it is being read. 0 if none has expired."""
        for periods in map(self._periods_of, self._metrics):
            first = periods.number(self._now + min(60_000, periods.kept // 2) - periods.kept)
            yield periods.end(first - 1) if first else 0

    def _batch(self, part: str, rows: NDArray[Any], **columns: Any) -> bytes:
        shared = {"part": part, "generation": self._generation, "phase_id": self._phase.id}
        return carried_batch(len(rows), shared | columns)
