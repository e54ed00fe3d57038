"""The names of Redis keys. The scripts in `lua/` build on the same prefixes.

Each shard has a hash tag of its own. Whatever is not sharded (definitions, the log, the sums) lives with
shard 0, so that one script can change it together.
"""

from allocator.core.cells import Book
from allocator.store.formats import FORMAT

# One in the middle of each sixteenth of a Cluster's slots, so that shards spread evenly over its nodes.
TAGS = ("u0", "qp", "dj", "wz", "d2", "pv", "uh", "iy", "ly", "h9", "uv", "q6", "rz", "qn", "dt", "ha")
PREFIXES = tuple(f"allocator:{{{tag}}}:" for tag in TAGS)
SHARDS = len(TAGS)


def shared(name: str) -> str:
    return PREFIXES[0] + name


def without_prefix(key: bytes) -> bytes:
    return key[len(PREFIXES[0]) :]


def owned(generation: str, name: str) -> str:
    """The end of a key that belongs to one experiment, and goes when it is deleted."""
    return f"x:{generation}:{name}"


def sums(generation: str, phase: int) -> str:
    return owned(generation, f"{phase}:counted")


def backfilled(generation: str) -> str:
    """Set on every shard once the ledger holds all who were enrolled before the first weight edit."""
    return owned(generation, "backfilled")


def lease(name: str) -> str:
    """Named for the format, so that an upgrade can take the earlier format's leases for good."""
    return f"lease:{FORMAT}:{name}"


def book(book: Book) -> str:
    return owned(book.generation, f"{book.phase}:{book.period}:")
