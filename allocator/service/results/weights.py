"""Every epoch's weights, which the sample ratio is held against."""

from collections.abc import AsyncIterator, Collection
from typing import NamedTuple

import numpy as np

from allocator.core.experiment import Epoch, Experiment, PhaseName
from allocator.service.results.evidence import compared_slots
from allocator.stats.arrays import Floats
from allocator.store.redis.catalog import Catalog, EpochWeights

# Redis runs one script at a time, so each is kept to about a millisecond: claims wait behind it.
_WEIGHTS_PER_CALL = 2_000


class _Known(NamedTuple):
    last: Epoch
    weights: Floats


class WeightHistory:
    """Only new epochs are fetched."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._known: dict[str, _Known] = {}

    async def of(self, experiment: Experiment, phase: PhaseName) -> Floats:
        """[epoch, slot], with a row of NaN for an epoch that Redis has lost."""
        current, known = experiment.epoch, self._known.get(experiment.generation)
        weights = present_weights(experiment, phase)
        if phase != "live":
            return weights
        first = 1
        if known and await self._leads_to(known.last, experiment):
            earlier = known.weights[:, : weights.shape[1]]
            weights[: len(earlier)] = 0.0
            weights[: len(earlier), : earlier.shape[1]] = earlier
            # One that Redis had lost may have been put back since.
            lost = np.flatnonzero(np.isnan(earlier[:, 0]))
            first = 1 + int(lost[0] if len(lost) else len(earlier))
        async for epoch in stored_epochs(self._catalog, experiment, range(first, current.number)):
            weights[epoch.number - 1] = 0.0
            weights[epoch.number - 1, : len(epoch.weights)] = epoch.weights
        self._known[experiment.generation] = _Known(current, weights)
        return weights

    def keep_only(self, generations: Collection[str]) -> None:
        self._known = {
            generation: known for generation, known in self._known.items() if generation in generations
        }

    async def _leads_to(self, epoch: Epoch, experiment: Experiment) -> bool:
        """A number can come round again: a draft's epoch is edited, and a reset takes a bandit back."""
        if epoch.number >= experiment.epoch.number:
            return epoch == experiment.epoch
        return await self._catalog.epochs(experiment.generation, [epoch.number]) == [epoch]


def present_weights(experiment: Experiment, phase: PhaseName) -> Floats:
    """[epoch, slot], as far as the experiment itself tells: earlier epochs are NaN."""
    weights = np.zeros((experiment.epoch.number if phase == "live" else 1, len(experiment.slots)))
    if phase == "holdback":
        weights[0, compared_slots(experiment, phase)] = 0.5
        return weights
    present = experiment.shadow_weights if phase == "shadow" else experiment.epoch.weights
    weights[:-1] = np.nan
    weights[-1, : len(present)] = present
    return weights


async def stored_epochs(
    catalog: Catalog, experiment: Experiment, numbers: range
) -> AsyncIterator[EpochWeights]:
    step = _WEIGHTS_PER_CALL // len(experiment.slots)
    for start in range(0, len(numbers), step):
        for epoch in await catalog.weights(experiment.generation, numbers[start : start + step]):
            yield epoch
