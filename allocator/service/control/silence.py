"""Giving up on a node that stays silent, so that nothing waits for its journal for ever.

Silence counts only while Redis could have heard the node: after an outage every node seems long gone.
"""

import logging
from collections.abc import Mapping

from allocator.service.node import ALIVE_SECONDS, alive
from allocator.store.redis.presence import HeardSilence, Member, Presence

FORGET_NODE_SECONDS = 15 * 60
# The updater counts about every second. After a longer gap, it cannot tell whether Redis was listening.
_LONGEST_GAP_SECONDS = 3.0
_log = logging.getLogger(__name__)


def count_silences(
    before: Mapping[str, HeardSilence], nodes: Mapping[str, Member]
) -> dict[str, HeardSilence]:
    """Of the nodes that are silent now."""
    return {
        name: _counted_on(before.get(name), node)
        for name, node in nodes.items()
        if node.silence >= ALIVE_SECONDS
    }


async def forget_silent_nodes(presence: Presence) -> None:
    """Each count is written, which a Redis that could take no beat would refuse too."""
    nodes = await presence.nodes.members()
    if len(alive(nodes)) == len(nodes):
        return  # a count that is left belongs to an earlier beat, and is passed over
    before = await presence.heard_silences()
    silences = count_silences(before, nodes)
    if silences != before:
        await presence.keep_heard_silences(silences)
    for name, silence in silences.items():
        if silence.heard >= FORGET_NODE_SECONDS:
            _log.error("Node %s has been silent too long: no longer waiting for its journal.", name)
            await presence.nodes.remove(name)


def _counted_on(before: HeardSilence | None, node: Member) -> HeardSilence:
    if before is None or before.beat_at != node.beat_at:
        return HeardSilence(node.beat_at, node.silence, heard=0.0)
    gap = node.silence - before.counted
    was_listening = 0 <= gap <= _LONGEST_GAP_SECONDS
    return HeardSilence(node.beat_at, node.silence, before.heard + gap if was_listening else before.heard)
