"""Running the `.sql` files. Whatever varies reaches them as a variable or a table, and never as text."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable

import duckdb
import pyarrow as pa

Connection = duckdb.DuckDBPyConnection

_FOLDER = files("allocator.counting") / "sql"


def connect(path: str = ":memory:", **settings: str) -> Connection:
    """On one core, and with nothing fetched from the network."""
    offline = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false"}
    connection = duckdb.connect(path, config={"threads": "1", **offline, **settings})
    connection.execute("SET enable_progress_bar = false")
    return connection


def run(connection: Connection, *names: str, **variables: int | bool) -> Connection:
    """The last statement's result can be fetched."""
    for variable, value in variables.items():
        connection.execute(f"SET VARIABLE {variable} = ?", [value])
    for name in names:
        connection.execute(_source(name))
    return connection


def query(connection: Connection, name: str) -> pa.Table:
    return connection.sql(_source(name)).to_arrow_table()


def number(result: Connection) -> int:
    ((value,),) = result.fetchall()
    return int(value or 0)


@contextmanager
def as_incoming(connection: Connection, table: pa.Table) -> Iterator[None]:
    """Lend the statements a table named `incoming`, with its times in milliseconds."""
    columns = [
        column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column for column in table.columns
    ]
    connection.register("incoming", pa.table(columns, table.column_names))
    yield
    connection.unregister("incoming")


def all_sources(folder: Traversable = _FOLDER) -> str:
    entries = sorted(folder.iterdir(), key=lambda entry: entry.name)
    return "".join(all_sources(entry) if entry.is_dir() else entry.read_text() for entry in entries)


@cache
def _source(name: str) -> str:
    return (_FOLDER / f"{name}.sql").read_text()
