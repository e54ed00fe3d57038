"""The names of Redis keys. The scripts in `lua/` build on the same prefixes.

Each shard has a hash tag of its own. Whatever is not sharded (definitions, the log, the inbox) lives with
shard 0, so that one script can change it together.
"""

from allocator.core.cells import Book

FORMAT = 1

# One in the middle of each sixteenth of a Cluster's slots, so that shards spread evenly over its nodes.
TAGS = ("u0", "qp", "dj", "wz", "d2", "pv", "uh", "iy", "ly", "h9", "uv", "q6", "rz", "qn", "dt", "ha")
PREFIXES = tuple(f"allocator:{{{tag}}}:" for tag in TAGS)
SHARDS = len(TAGS)


def shared(name: str) -> str:
    return PREFIXES[0] + name


def owned(generation: str, name: str) -> str:
    """The end of a key that belongs to one experiment, and goes when it is deleted."""
    return f"x:{generation}:{name}"


def sums(generation: str, phase: int) -> str:
    return owned(generation, f"{phase}:sums")


def book(book: Book) -> str:
    return owned(book.generation, f"{book.phase}:{book.period}:")
