"""The version of the stored formats, and what is said of data in another."""

from allocator.core.errors import Unavailable

FORMAT = 2


def upgraded_id(store: str) -> str:
    """A store's id begins with the format of its data, and an upgrade changes only that."""
    return f"{FORMAT}{store[1:]}" if store.startswith("1:") else store


def store_name(store: str) -> str:
    """The random part of its id, which an interim id has after its kind."""
    _, *parts = store.split(":")
    return parts[1] if len(parts) > 1 else "".join(parts)


def format_of(store: str) -> int:
    return int(store.partition(":")[0])


def in_format(store: str, data_format: int) -> str:
    return f"{data_format}:{store.partition(':')[2]}"


def newer_format(what: object) -> Unavailable:
    return Unavailable(f"{what} is in a newer format: upgrade allocator.", "newer_format")


def upgrading() -> Unavailable:
    return Unavailable("The stored data is being upgraded: retry.", "not_ready")
