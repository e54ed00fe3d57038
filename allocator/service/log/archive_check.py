"""Whether a node has been given the archive that holds the log, and can use it."""

import asyncio
from collections.abc import Awaitable, Callable

from allocator.core.errors import Unavailable
from allocator.service.node import Node
from allocator.store.archive.records import Records

_THE_ARCHIVES_FAULTS = ("wrong_archive", "archive_unavailable")


async def checked_archive(node: Node, records: Records) -> str | None:
    """The archive's id, if it is the one that holds the log's files so far."""
    expected = (await node.stream.state()).archive
    try:
        found = await asyncio.to_thread(records.id)
    except OSError as error:
        if expected is None:
            return None
        raise Unavailable(f"The archive cannot be read: {error}", "archive_unavailable") from error
    if expected is not None and found != expected:
        raise wrong_archive(f"is not the one that holds the log (id {expected} in archive.json)")
    return found


def wrong_archive(how: str) -> Unavailable:
    return Unavailable(f"This node's archive {how}: give every node the same --archive.", "wrong_archive")


def watched(node: Node, job: str, step: Callable[[], Awaitable[object]]) -> Callable[[], Awaitable[object]]:
    """`step`, with its trouble with the archive shown in the node's status for as long as that lasts."""

    def show(failing: bool, wrong: bool) -> None:
        node.meter.gauges.update({("archive_failing", job): int(failing), ("archive_wrong", job): int(wrong)})

    async def watched_step() -> object:
        try:
            result = await step()
        except Unavailable as error:
            if error.code in _THE_ARCHIVES_FAULTS:
                show(failing=True, wrong=error.code == "wrong_archive")
            raise
        except Exception:
            show(failing=True, wrong=False)
            raise
        show(failing=False, wrong=False)
        return result

    return watched_step
