"""One experiment, `checkout`, as each call would show it."""

from dataclasses import asdict
from typing import Any

import numpy as np

from allocator.core.definition import Definition
from allocator.stats.report import report
from allocator.stats.sums import Cells, Evidence, Metric, Sums

Json = dict[str, Any]

_TIME = "2027-01-02T10:00:00.000Z"
_ASSIGNMENT = "5f0c2a9e41d7-1-9c1185a5c5e9fc54"
_ENROLMENT: Json = {"reason": "split", "enrolled": True, "propensity": 0.5, "epoch": 1}
_WEIGHTS = {"green": 0.5, "orange": 0.5}
_ORANGE = {"colour": "#f80"}

ASK: Json = {"experiment": "checkout", "user_id": "u1", "attributes": {"country": "KR"}}
_ANSWERED: Json = {
    "experiment": "checkout", "user_id": "u1", "variant": "orange", **_ENROLMENT,
    "assignment_id": _ASSIGNMENT,
}  # fmt: skip
ANSWER: Json = {**_ANSWERED, "payload": _ORANGE}
LOGGED: Json = {"timestamp": _TIME, **_ANSWERED, "shadow_variant": None, "phase": "live"}
EXPORTED: Json = {
    "user_id": "u1", "variant": "orange", "reason": "split", "epoch": 1, "propensity": 0.5,
    "enrolled_at": _TIME, "purchase": 1,
}  # fmt: skip

EVENT: Json = {"user_id": "u1", "event": "purchase", "value": 59.9, "event_id": "order-81"}
RECEIPT: Json = {
    "accepted": 998,
    "ignored": {"purchse": 1},
    "rejected": [{"index": 7, "detail": "value must be a number, not text."}],
}
TRACK: Json = {
    "type": "track", "userId": "u1", "event": "purchase", "messageId": "order-81",
    "properties": {"revenue": 59.9},
}  # fmt: skip
SEGMENT_RECEIPT: Json = {"success": True, "accepted": 1, "ignored": {}, "rejected": [], "skipped": 0}

CONTEXT: Json = {"context": {"targetingKey": "u1", "country": "KR"}}
FLAG: Json = {
    "key": "checkout",
    "value": _ORANGE,
    "variant": "orange",
    "reason": "SPLIT",
    "metadata": _ENROLMENT,
}

DEFINITION: Json = {
    "description": "Checkout button colour",
    "variants": [{"key": "green", "payload": {"colour": "#0a0"}}, {"key": "orange", "payload": _ORANGE}],
    "metrics": [{"key": "purchase"}],
}
EXPERIMENT: Json = {
    "key": "checkout",
    **Definition.model_validate(DEFINITION).model_dump(),
    "state": "running", "version": 2, "created_at": _TIME, "updated_at": _TIME,
    "allocation": {
        "epoch": 1, "percent": 100, "weights": _WEIGHTS, "posteriors": {}, "weights_pending": False,
        "stepped_down": False, "next_stage": None, "waiting_for": [], "health_needs": None, "alarms": [],
        "alarm_causes": [], "paused_because": None, "shipped": None, "phases": ["live"],
    },
}  # fmt: skip
HISTORY: Json = {
    "time": _TIME, "by": "admin", "action": "start", "detail": "Started.", "note": "Design approved",
    "version": 2, "state": "running", "epoch": 1, "percent": 100,
}  # fmt: skip
EPOCH: Json = {"epoch": 1, "opened_at": _TIME, "weights": _WEIGHTS}

_USERS, _BUYERS = np.array([[11_166.0, 11_166.0]]), np.array([[447.0, 558.0]])
_EVIDENCE = Evidence(
    variants=tuple(_WEIGHTS),
    metrics=(Metric("purchase"),),
    cells=Cells(_USERS, {"purchase": Sums(_BUYERS, _BUYERS, _BUYERS)}),
    weights=np.array([list(_WEIGHTS.values())]),
)
REPORT: Json = asdict(report(_EVIDENCE, "checkout", _TIME))

NODE = "3fa91c07be52"
STATUS: Json = {
    "node": NODE, "redis_up": True, "store_lost": False, "problems": [],
    "nodes": [{"id": NODE, "silent_seconds": 0.04, "lag_seconds": 0.05}],
    "updater_age_seconds": 0.4, "counter_age_seconds": 0.9, "journal_backlog_bytes": 0,
    "stream_bytes": 52_113, "inbox_events": 0,
    "archive_age_seconds": 41.2,
    "archive_overdue": False,
    "ledger_stuck": False,
    "ledger_percent": None,
    "counter_percent": None,
    "journal_spilling": False, "local_pauses": [], "alarms": {},
}  # fmt: skip
_COUNTS: Json = {
    "accepted": 1000, "matched": 940, "unmatched": 50, "duplicate": 10, "ignored": 1, "rejected": 0,
    "unmatched_share": 0.05,
}  # fmt: skip
EVENT_HEALTH: Json = {
    "recent": _COUNTS,
    "day": _COUNTS,
    "refused": [
        {"time": _TIME, "outcome": "ignored", "event": "purchse", "detail": "No metric uses this event."}
    ],
}
