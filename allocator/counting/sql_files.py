"""The text of the `.sql` files."""

from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable

_FOLDER = files("allocator.counting") / "sql"


@cache
def source(name: str) -> str:
    return (_FOLDER / f"{name}.sql").read_text()


def all_sources(folder: Traversable = _FOLDER) -> str:
    entries = sorted(folder.iterdir(), key=lambda entry: entry.name)
    return "".join(all_sources(entry) if entry.is_dir() else entry.read_text() for entry in entries)
