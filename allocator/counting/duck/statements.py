"""Running the `.sql` files. Whatever varies reaches them as a variable or a table, and never as text."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from allocator.counting.sql_files import source

Connection = duckdb.DuckDBPyConnection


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
        connection.execute(source(name))
    return connection


def query(connection: Connection, name: str) -> pa.Table:
    return connection.sql(source(name)).to_arrow_table()


def number(result: Connection) -> int:
    ((value,),) = result.fetchall()
    return int(value or 0)


@contextmanager
def lending(connection: Connection, table: pa.Table) -> Iterator[None]:
    """Lend the statements a table named `incoming`."""
    connection.register("incoming", table)
    yield
    connection.unregister("incoming")
