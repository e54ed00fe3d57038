"""How far an experiment has got towards a plan."""

import numpy as np

from allocator.core.errors import Unavailable
from allocator.core.experiment import Experiment
from allocator.service import clock
from allocator.service.node import Node
from allocator.service.results.evidence import layout_of, users_a_variant, users_due
from allocator.service.results.freshness import wait_for_sums
from allocator.service.results.weights import WeightHistory


async def users_towards_plan(node: Node, experiment: Experiment) -> float:
    """In the live phase, by sums that are fresh."""
    await wait_for_sums(node)
    progress = (await node.sums.counter()).progress
    progress.check_counted(experiment, "live")
    if clock.now() - progress.as_of > progress.stale_after_ms:
        raise Unavailable("planned_users cannot change while the counts are behind: retry.", "not_counted")
    counts = await node.sums.read((experiment.generation, experiment.phases["live"].id))
    users = layout_of(experiment, "live", counts, kept_since=0).compared().users
    weights = await WeightHistory(node.catalog).of(experiment, "live")
    # A variant that has just been added sets the plan back, but the others' data have been seen.
    best_compared = float(np.sort(users_due(users, weights))[-2])
    return max(users_a_variant(experiment, users, weights), best_compared)
