"""The experiments in the release's data. Most share their users and their events."""

from tests.harness.api import variants

BOUGHT = {"key": "bought", "event": "purchase"}
REVENUE = {"key": "revenue", "event": "purchase", "type": "value"}
_SALES = {"metrics": [BOUGHT, REVENUE]}

DEFINITIONS = {
    "plain": _SALES | {"variants": variants(a=3, b=1), "holdout": 10, "random_bucket": 10},
    "ramp": _SALES | {"strategy": "ramp", "ramp": {"stages": [10, 30, 50]}},
    "reweighted": _SALES | {"variants": variants("a", "b", "c")},
    "bandit": _SALES
    | {
        "strategy": "bandit",
        "variants": variants("a", "b", "c"),
        "bandit": {"update_every": "1s", "min_users": 10},
    },
    "per-request": {
        "unit": "request",
        "metrics": [{"key": "click"}, {"key": "dwell", "event": "click", "type": "value"}],
    },
    "weekly": _SALES | {"reshuffle_every": "7d"},
    # Its units expire a minute after their period, so only its report and its log last.
    "fleeting": {"reshuffle_every": "2s", "metrics": [{"key": "glance"}]},
    "shadowed": _SALES,
    "shipped": _SALES,
    "stopped": _SALES,
    "late-metric": {"metrics": [BOUGHT]},
    "remade": _SALES,  # deleted, and made again under its key
}
DELETED = "deleted"

KEYS = list(DEFINITIONS)
PHASES = [*((key, "live") for key in KEYS), ("shadowed", "shadow"), ("shipped", "holdback")]
LASTING_PHASES = [(key, phase) for key, phase in PHASES if key != "fleeting"]
REPEATING = ["per-request", "fleeting"]  # a user has several units
# Those in which a user has one variant for as long as the tests run.
STICKY = [key for key in KEYS if key not in REPEATING]
