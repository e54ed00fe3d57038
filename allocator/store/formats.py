"""The version of the stored formats, and what is said of data in another."""

from allocator.core.errors import Unavailable

FORMAT = 2


def upgraded_id(store: str) -> str:
    """A store's id begins with the format of its data, and an upgrade changes only that."""
    return f"{FORMAT}{store[1:]}" if store.startswith("1:") else store


def newer_format(what: object) -> Unavailable:
    return Unavailable(f"{what} is in a newer format: upgrade allocator.", "newer_format")


def upgrading() -> Unavailable:
    return Unavailable("The stored data is being upgraded: retry.", "not_ready")
