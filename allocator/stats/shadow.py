"""The zero bucket's A/A test: everyone was served the control, so any difference is a fault."""

import numpy as np

from allocator.stats.contest import differ_at_any_time
from allocator.stats.effects import against_control
from allocator.stats.health import MIN_USERS
from allocator.stats.results import Soundness, Verdict, VerdictStatus
from allocator.stats.summary import MISMATCH, withholding
from allocator.stats.sums import Evidence
from allocator.stats.verdict import margin_of
from allocator.stats.wording import names


def soundness(evidence: Evidence, alarm: bool) -> tuple[Soundness, Verdict]:
    samples = {metric.key: evidence.cells.sample(metric) for metric in evidence.metrics}
    effects = {key: against_control(sample) for key, sample in samples.items()}
    alpha = evidence.alpha / len(samples)
    uneven = [key for key, pairs in effects.items() if differ_at_any_time(pairs, alpha).any()]
    silent = [key for key, sample in samples.items() if not sample.nonzero.any()]
    users = evidence.cells.users.sum(axis=0)
    enough = users.sum() >= MIN_USERS * evidence.active.sum()
    split = False if alarm else True if enough else None
    withheld = next((metric for metric in evidence.metrics if metric.withheld), None)
    events = False if uneven or withheld else True if enough and not silent else None
    checks = Soundness(split, events)

    if alarm:
        return checks, _verdict(evidence, "invalid", MISMATCH)
    if withheld:
        return checks, _verdict(evidence, "invalid", withholding(evidence, withheld))
    if uneven:
        summary = (
            f"Do not start yet: groups that were all served {evidence.variants[0]} differ on "
            f"{names(uneven)}, so look for a fault in the event pipeline."
        )
        return checks, _verdict(evidence, "invalid", summary)
    if not enough:
        summary = f"Keep collecting: checking the split and the events takes {MIN_USERS} users a variant."
        return checks, _verdict(evidence, "collecting", summary)
    if silent:
        summary = f"The split is sound, but no event has counted for {names(silent)}, so check the pipeline."
        return checks, _verdict(evidence, "collecting", summary)

    primary = evidence.metrics[0].key
    pairs = effects[primary]
    compared = ~np.isnan(pairs.estimate)
    radius = pairs.radius(evidence.alpha)
    reach = np.abs(pairs.estimate) + radius
    close = compared.any() and np.all(reach[compared] <= margin_of(evidence, samples[primary]))
    summary = (
        f"The split and the event pipeline look sound after {users.sum():,.0f} users: the groups are in "
        "proportion, every metric has events and none differs, so the experiment can start."
    )
    return checks, _verdict(evidence, "no_difference" if close else "collecting", summary)


def _verdict(evidence: Evidence, status: VerdictStatus, summary: str) -> Verdict:
    return Verdict(
        status,
        winners=[],
        beaten=[],
        unproven=[],
        worse=[],
        users=int(evidence.cells.users.sum()),
        final_from=None,
        method="sequential",
        summary=summary,
    )
