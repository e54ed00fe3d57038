"""Whether a node has been given the archive that holds the log."""

import asyncio

from allocator.core.errors import Unavailable
from allocator.service.node import Node
from allocator.store.archive.files import Archive


async def checked_archive(node: Node, archive: Archive) -> str | None:
    """The archive's id, if it is the one that holds the log's files so far."""
    expected = await node.stream.archive_id()
    try:
        found = await asyncio.to_thread(archive.id)
    except OSError as error:
        if expected is None:
            return None
        raise Unavailable(f"The archive cannot be read: {error}", "archive_unavailable") from error
    if expected is not None and found != expected:
        raise Unavailable(
            f"This node's archive is not the one that holds the log (id {expected} in archive.json): "
            "give every node the same --archive.",
            "wrong_archive",
        )
    return found
