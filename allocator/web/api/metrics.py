"""`/metrics`: one node's counters, added up over its processes, and the store's state."""

from collections.abc import Iterable, Iterator
from itertools import accumulate

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from allocator.service.assign.recorder import LATENCY_BUCKETS, Served, generations
from allocator.service.control.documents import ALARMS
from allocator.service.control.status import EVENT_OUTCOMES, Status, status
from allocator.service.node import Node
from allocator.service.settings import Settings
from allocator.store.disk.meters import Reading, read_meters
from allocator.web.api.context import Here

router = APIRouter(tags=["operations"])

Samples = Iterable[tuple[Iterable[str], float]]


@router.get("/metrics", response_class=Response)
async def get_metrics(here: Here) -> Response:
    """Prometheus metrics."""
    scrape = _Scrape(here.node, await status(here.node))
    return Response(generate_latest(scrape), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Scrape(Collector):
    def __init__(self, node: Node, found: Status) -> None:
        self._node = node
        self._status = found

    def collect(self) -> Iterator[Metric]:
        reading = read_meters(self._node.data.run)
        yield _counter(
            "assignments", "Answers given.", self._answers(reading), "experiment", "variant", "reason"
        )
        yield from _counted(reading)
        yield from _store(self._status, self._node.settings)
        yield from self._experiments()

    def _answers(self, reading: Reading) -> Samples:
        """A dead worker's meter still has the experiments that were deleted since."""
        existing = self._node.snapshot.view(generations)
        for series, count in reading.counters.items():
            served = Served.of(series)
            if served and served.generation in existing:
                yield (served.experiment, served.variant, served.reason), count

    def _experiments(self) -> Iterator[Metric]:
        snapshot = self._node.snapshot
        experiments = [snapshot.experiment(key) for key in snapshot.stored]
        weights = (
            ((one.key, slot.key), one.epoch.weight(at))
            for one in experiments
            for at, slot in enumerate(one.slots)
            if not slot.removed_by
        )
        raised = (
            ((one.key, alarm), float(alarm in self._status.alarms.get(one.key, ())))
            for one in experiments
            for alarm in ALARMS
            if one.open_phase
        )
        states = (((one.key, one.state), 1.0) for one in experiments)
        stages = (((one.key,), one.percent) for one in experiments)
        yield _gauge("experiment_state", "1 for each experiment's state.", states, "experiment", "state")
        yield _gauge("weight", "A variant's share of new users.", weights, "experiment", "variant")
        yield _gauge("stage_percent", "A ramp's stage, or else traffic.", stages, "experiment")
        yield _gauge("alarm", "1 while an alarm is raised.", raised, "experiment", "alarm")


def _counted(reading: Reading) -> Iterator[Metric]:
    counters, gauges = reading.counters, reading.gauges
    events = (((outcome,), counters.get(("events", outcome), 0)) for outcome in EVENT_OUTCOMES)
    yield _counter("events", "Events, by what became of them.", events, "outcome")
    for name, text in (
        ("unlogged_answers", "Answers that a full journal or disk kept out of the log."),
        ("journal_damaged_records", "Torn or damaged journal records that were passed over."),
        ("rollbacks", "Times that Redis was found to have lost recent writes."),
    ):
        yield _counter(name, text, [((), counters.get((name,), 0))])
    for name, text in (
        ("journal_backlog_bytes", "Bytes of the journal that Redis does not have yet."),
        ("journal_held_answers", "Answers held in memory because the journal cannot be written."),
    ):
        yield _gauge(name, text, [((), gauges.get((name,), 0))])
    is_failing = any(value for (name, *_), value in gauges.items() if name == "archive_failing")
    yield _gauge("archive_failing", "1 while this node cannot use the archive.", [((), float(is_failing))])
    within = accumulate(counters.get(("assign_bucket", str(edge)), 0) for edge in LATENCY_BUCKETS)
    yield HistogramMetricFamily(
        "allocator_assign_duration_seconds",
        "Time to answer. Answers that share a journal write are all timed from the first.",
        buckets=list(zip(map(floatToGoString, LATENCY_BUCKETS), within, strict=True)),
        sum_value=counters.get(("assign_seconds",), 0),
    )


def _store(found: Status, settings: Settings) -> Iterator[Metric]:
    for name, text, value in (
        ("redis_up", "1 while Redis answers and takes writes.", found.redis_up),
        ("store_lost", "1 while Redis lacks this node's data.", found.store_lost),
        ("updater_age_seconds", "Time since the updater's last pass.", found.updater_age_seconds),
        ("report_age_seconds", "How old the sums behind the reports are.", found.counter_age_seconds),
        (
            "archive_age_seconds",
            "How long the oldest batch has waited for the archive.",
            found.archive_age_seconds,
        ),
        ("archive_overdue", "1 while the log is not reaching the archive.", found.archive_overdue),
        ("ledger_stuck", "1 while the ledger cannot be filled from the log.", found.ledger_stuck),
        ("stream_bytes", "Bytes of the log in Redis, waiting for the archive.", found.stream_bytes),
        ("inbox_events", "Events that wait to be counted, or for an enrolment.", found.inbox_events),
        ("stream_limit_bytes", "The most that the log may take in Redis.", settings.stream_limit),
        ("journal_limit_bytes", "The most that the journal may take.", settings.journal_limit),
        ("journal_spilling", "1 while the journal is in shared memory.", found.journal_spilling),
        ("local_pauses", "Experiments that only this node has paused.", len(found.local_pauses)),
    ):
        yield _gauge(name, text, [] if value is None else [((), float(value))])
    lags = (((node.id,), node.lag_seconds) for node in found.nodes)
    # Not `node`, which Kubernetes scrape configurations give to the machine.
    yield _gauge("node_lag_seconds", "How far Redis is behind a node's answers.", lags, "node_id")


def _gauge(name: str, text: str, samples: Samples, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"allocator_{name}", text, labels=labels), samples)


def _counter(name: str, text: str, samples: Samples, *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"allocator_{name}", text, labels=labels), samples)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
    for values, value in samples:
        family.add_metric(list(values), value)
    return family
