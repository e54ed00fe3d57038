"""Sums and an experiment that were read at different moments raise no sample-ratio alarm."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import numpy as np
import pytest

from allocator.core import editing, lifecycle
from allocator.core.definition import Definition
from allocator.service.node import Node
from allocator.service.results.evidence import evidence_of, layout_of
from allocator.service.results.reports import Reports
from allocator.service.results.weights import present_weights
from allocator.service.settings import Settings
from allocator.stats.counts import EVERY_METRIC, ROW, Axis, Counts
from allocator.stats.report import report
from tests.harness.api import ids, variants
from tests.harness.waiting import eventually
from tests.rollout.crowd import generation, redis_of, visit

DEFINITION = Definition(variants=variants("a", "b", "c"))
RUNNING = lifecycle.start(editing.create("x", DEFINITION, 0, "00", "00").experiment, 0).experiment


def reported(experiment, *epochs, metrics=1):
    """Each epoch is its users by slot, a tenth of whom convert."""
    cells = [(slot, number, users) for number, row in enumerate(epochs, 1) for slot, users in enumerate(row)]
    rows = [(Axis.USERS, EVERY_METRIC, 0, slot, number, 0, 0, users, 0, 0) for slot, number, users in cells]
    for metric in range(metrics):
        rows += [
            (Axis.TOTALS, metric, 0, slot, number, 0, 0, *[users // 10] * 3) for slot, number, users in cells
        ]
    counts, weights = Counts(metrics, np.array(rows, ROW)), present_weights(experiment, "live")
    return report(evidence_of(experiment, "live", layout_of(experiment, "live", counts, 0), weights, 1_000))


def test_a_newer_epoch_variant_and_metric_are_left_out():
    assert reported(RUNNING, [1_000] * 3, [9_000, 0, 0, 5_000], metrics=2) == reported(RUNNING, [1_000] * 3)


def test_an_epoch_whose_weights_are_unknown_is_counted_but_not_checked():
    later = RUNNING.but(epoch=RUNNING.epoch.but(number=2))
    found = reported(later, [9_000, 500, 500], [1_000] * 3)
    assert (found.users, found.srm.alarm) == (13_000, False)
    assert reported(later, [1_000] * 3, [9_000, 500, 500]).srm.alarm


@pytest.mark.parametrize(("users", "alarm"), [([9_000, 9_000, 1_000], False), ([9_000, 8_000, 1_000], True)])
def test_beside_a_withdrawn_variant_the_others_are_still_checked(users, alarm):
    withdrawn = editing.edit(RUNNING, 1, Definition(variants=variants("a", "b"))).experiment
    assert reported(withdrawn, users).srm.alarm is alarm


def with_reports(node, use):
    """Reports of this process's own, whose experiment is the one that the test gives."""

    async def run():
        here = Node(Settings(data_dir=node.data_dir))
        async with aclosing(here.client):
            await here.snapshot.refresh()
            await use(Reports(here), here.snapshot)

    asyncio.run(run())


def test_a_removal_after_the_experiment_was_read(node):
    key = node.create(salt="late removal", variants=variants("a", "b", "c"))

    async def use(reports, snapshot):
        read = snapshot.experiment(key)
        with redis_of(node) as redis:
            redis.hset("allocator:{u0}:nodes", "dead", "0 0")
            try:
                node.try_edit(key, variants=variants("a", "b")).raise_for_status()
                enrolled = sum(one["enrolled"] for one in visit(node, key, ids(1_000)).values())
                eventually(lambda: node.total(key) == enrolled)
            finally:
                redis.hdel("allocator:{u0}:nodes", "dead")
        found = await reports.report(read)
        assert (found.users, found.srm.alarm) == (enrolled, False)

    with_reports(node, use)


def test_a_drafts_weights_are_not_taken_for_the_first_epochs(node):
    key = node.create(start=False, salt="draft", unit="request")
    assert node.results(key)["users"] == 0
    node.edit(key, variants=variants(a=9, b=1))
    node.do(key, "start")
    node.assign_all(key, ids(1_000))
    node.edit(key, variants=variants("a", "b"))
    eventually(lambda: node.total(key) == 1_000)
    assert node.results(key)["srm"]["p_value"] > 1e-6


def test_an_epoch_that_redis_has_lost_is_not_checked(node):
    key = node.create(salt="lost", variants=variants(a=9, b=1))
    node.assign_all(key, ids(1_000))
    node.edit(key, variants=variants("a", "b"))
    visit(node, key, ids(300, "later"))
    with redis_of(node) as redis:
        assert redis.hdel(f"allocator:{{u0}}:x:{generation(node, key)}:epochs", 1)
    eventually(lambda: node.total(key) == 1_300)
    assert node.results(key)["srm"]["alarm"] is False


def test_batches_that_land_while_the_report_is_read(node):
    key, seen = node.create(salt="landing"), {}

    def has_them_all():
        found = node.results(key)
        seen[found["users"]] = found["srm"]["alarm"]
        return found["users"] == 100_000

    with ThreadPoolExecutor(1) as pool:
        landing = pool.submit(node.assign_all, key, ids(100_000))
        eventually(has_them_all, 60)
        landing.result()
    assert not any(seen.values()), seen
