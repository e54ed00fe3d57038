"""Running the `.sql` files on Spark, as if it were a database."""

from itertools import count
from typing import NamedTuple, Self

import pyarrow as pa
from pyspark.sql import DataFrame

from allocator.counting.spark.dialect import Effect, Step, translate
from allocator.counting.spark.session import Session
from allocator.counting.sql_files import source

_BROADCAST_ROWS = 100_000
_frame_numbers = count()


class _Relation(NamedTuple):
    """A view is kept as text, for the server would analyse a frame again for each that is built on it."""

    query: str  # with a `{name}` for each frame that it reads
    frames: dict[str, DataFrame]  # and those behind them: what `spark.sql` returns keeps no checkpoint alive


class Workspace:
    """Names for relations. Those never change, so a copy is cheap, and nothing that follows touches it."""

    def __init__(self, session: Session) -> None:
        self.rows: dict[str, int] = {}  # of each table, when it was last kept
        self._session = session
        self._relations: dict[str, _Relation] = {}
        self._variables: dict[str, str] = {}

    def names(self) -> list[str]:
        return list(self._relations)

    def only(self, *names: str) -> Self:
        """A new workspace with these. Spark frees the rows that none refers to."""
        other = type(self)(self._session)
        other.take(self, *names)
        return other

    def copy(self) -> Self:
        return self.only(*self._relations)

    def put(self, name: str, frame: DataFrame) -> None:
        self._relations[name] = _relation_of(frame)

    def take(self, other: Self, *names: str) -> None:
        self._relations |= {name: other._relations[name] for name in names}

    def run(self, *names: str, **variables: int | bool) -> pa.Table:
        """Returns what the last statement gave, if it was a query."""
        for variable, value in variables.items():
            self._variables[variable] = str(value) if isinstance(value, bool) else f"({value:d}L)"
        result = None
        for name in names:
            result = self.query(source(name))
        return result

    def query(self, sql: str) -> pa.Table:
        """In DuckDB's dialect."""
        result = None
        for step in translate(sql):
            if step.effect is Effect.RESULT:
                with self._session.using():
                    result = self._frame(self._bound(step)).toArrow()
            else:
                self._store(step)
        return result

    def keep(self, *names: str) -> None:
        """Compute these now. Spark only guesses at sizes, and would shuffle a vast table to join it to an
        empty one, so it is told which are small."""
        for name in names:
            frame = self._session.checkpoint(self._frame(self._relations[name]))
            with self._session.using():
                rows = frame.count()
            if rows == 0:
                frame = frame.limit(0)
            elif rows < _BROADCAST_ROWS:
                frame = frame.hint("broadcast")
            self.put(name, frame)
            self.rows[name] = rows

    def _store(self, step: Step) -> None:
        new = self._bound(step)
        if step.effect in (Effect.APPEND, Effect.APPEND_BY_NAME):
            new = self._both(self._relations[step.target], new, step.effect)
        self._relations[step.target] = new
        if step.effect is Effect.TABLE:
            self.keep(step.target)

    def _both(self, old: _Relation, new: _Relation, effect: Effect) -> _Relation:
        frames = old.frames | new.frames
        if effect is Effect.APPEND:
            return _Relation(f"({old.query}) UNION ALL ({new.query})", frames)
        union = _relation_of(self._frame(old).unionByName(self._frame(new), allowMissingColumns=True))
        return _Relation(union.query, frames | union.frames)

    def _bound(self, step: Step) -> _Relation:
        read = {name: self._relations[name] for name in step.tables}
        subqueries = {name: f"({relation.query})" for name, relation in read.items()}
        frames = {alias: frame for relation in read.values() for alias, frame in relation.frames.items()}
        return _Relation(step.query.format(variables=self._variables, **subqueries), frames)

    def _frame(self, relation: _Relation) -> DataFrame:
        with self._session.using() as spark:
            return spark.sql(relation.query, None, **relation.frames)


def _relation_of(frame: DataFrame) -> _Relation:
    alias = f"frame_{next(_frame_numbers)}"
    return _Relation(f"SELECT * FROM {{{alias}}}", {alias: frame})
