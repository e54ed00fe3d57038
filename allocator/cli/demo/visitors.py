"""The demo's experiments, and the simulated visitors who call the server as an app and a pipeline would."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from random import Random
from typing import Any, NamedTuple

import httpx

Json = dict[str, Any]
# From the variant served, the share of visitors served it just now, and luck, to the visitor's events.
Behaviour = Callable[[str, float, Random], Iterator[Json]]

_TICK_SECONDS = 0.5
_RUSH_SECONDS = 120
_TRICKLE = 0.05  # of the visitors, after the rush: a forgotten demo must not fill the disk
_WINDOW = "20s"
_OVERLOAD = 0.23


class Scenario(NamedTuple):
    key: str
    story: str
    visitors: int  # a tick
    definition: Json
    behaviour: Behaviour


def _shop(variant: str, share: float, luck: Random) -> Iterator[Json]:
    if luck.random() < (0.115 if variant == "one-page" else 0.08):
        yield {"event": "purchase", "value": round(luck.lognormvariate(3.6, 0.6), 2)}
    if luck.random() < (0.05 if variant == "one-page" else 0.06):
        yield {"event": "payment_error"}


def _search(variant: str, share: float, luck: Random) -> Iterator[Json]:
    neural = 0.32 if share > _OVERLOAD else 0.17
    if luck.random() < (neural if variant == "neural" else 0.2):
        yield {"event": "slow_search"}
    elif luck.random() < 0.3:
        yield {"event": "result_click"}


def _read(variant: str, share: float, luck: Random) -> Iterator[Json]:
    if luck.random() < {"free-trial": 0.09, "save-time": 0.055}.get(variant, 0.05):
        yield {"event": "sign_up"}


def _metric(key: str, **more: Any) -> Json:
    return {"key": key, "window": _WINDOW, **more}


EXPERIMENTS = (
    Scenario(
        "checkout-flow",
        "a split finds its winner",
        200,
        {
            "description": "Simulated visitors. Does a one-page checkout sell more than three steps?",
            "variants": [{"key": "three-steps"}, {"key": "one-page"}],
            "metrics": [
                _metric("purchase"),
                _metric("revenue", event="purchase", type="value"),
                _metric("payment_error", goal="lower", guardrail=True),
            ],
        },
        _shop,
    ),
    Scenario(
        "search-ranking",
        "a ramp steps up by itself, until a guardrail stops it",
        750,
        {
            "description": "Simulated visitors. A new ranking model, which is slow under load.",
            "strategy": "ramp",
            "variants": [{"key": "keyword"}, {"key": "neural"}],
            "metrics": [_metric("result_click"), _metric("slow_search", goal="lower", guardrail=True)],
            "ramp": {"stages": [5, 15, 30, 50], "hold": "10s"},
        },
        _search,
    ),
    Scenario(
        "home-headline",
        "a bandit moves traffic to the best headline",
        90,
        {
            "description": "Simulated visitors. Which headline gets the most sign-ups?",
            "strategy": "bandit",
            "variants": [
                {"key": "welcome", "payload": {"text": "Welcome"}},
                {"key": "free-trial", "payload": {"text": "Try it free for 30 days"}},
                {"key": "save-time", "payload": {"text": "Save an hour a day"}},
            ],
            "metrics": [_metric("sign_up")],
            # A firm prior spreads the learning over half a minute, where a newcomer can watch it.
            "bandit": {"update_every": "1s", "min_users": 200, "prior": [200, 2_800]},
        },
        _read,
    ),
)


def start_experiments(client: httpx.Client) -> None:
    for scenario in EXPERIMENTS:
        path = f"/admin/experiments/{scenario.key}"
        client.put(path, json=scenario.definition).raise_for_status()
        client.post(f"{path}/start").raise_for_status()


def send_visitors(client: httpx.Client) -> None:
    """For ever."""
    began, numbers = time.monotonic(), itertools.count(1)
    luck = {scenario.key: Random(scenario.key) for scenario in EXPERIMENTS}
    while True:
        now = time.monotonic()
        pace = 1 if now - began < _RUSH_SECONDS else _TRICKLE
        for scenario in EXPERIMENTS:
            users = [f"simulated-{next(numbers)}" for _ in range(round(pace * scenario.visitors))]
            # The server is shutting down, or one of its processes is starting again.
            with suppress(httpx.TransportError):
                _visit(client, scenario, users, luck[scenario.key])
        time.sleep(max(now + _TICK_SECONDS - time.monotonic(), 0))


def _visit(client: httpx.Client, scenario: Scenario, users: list[str], luck: Random) -> None:
    asks = [{"experiment": scenario.key, "user_id": user} for user in users]
    # An answer is an error once someone has deleted the experiment.
    answers = [answer for answer in _post(client, "/assign/batch", asks) or () if answer.get("enrolled")]
    variants = [answer["variant"] for answer in answers]
    shares = {variant: variants.count(variant) / len(users) for variant in set(variants)}
    events = [
        {"user_id": answer["user_id"], **event}
        for answer in answers
        for event in scenario.behaviour(answer["variant"], shares[answer["variant"]], luck)
    ]
    if events:
        _post(client, "/events", events)


def _post(client: httpx.Client, path: str, body: list[Json]) -> Any:
    response = client.post(path, json=body)
    return None if response.status_code == 503 else response.raise_for_status().json()
