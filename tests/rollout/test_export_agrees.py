"""`allocator analyze` on the export gives the live report's effects."""

import pytest

from tests.harness.api import ids, variants
from tests.harness.cli import Cli
from tests.harness.waiting import eventually
from tests.rollout.crowd import acts, allocation, visit

RATES = {"old": 0.1, "new": 0.2, "also": 0.12}


@pytest.mark.parametrize("strategy", ["split", "ramp", "bandit"])
def test_analyze_gives_the_live_effects(node, event, tmp_path, strategy):
    key = node.create(
        strategy=strategy,
        variants=variants(*RATES),
        metrics=[{"key": "buy", "event": event}, {"key": "spend", "event": event, "type": "value"}],
        holdout=10,
        random_bucket=5,
        ramp={"stages": [40]},
        bandit={"update_every": "1s"},
    )
    buyers = 0
    for wave in (1, 2):
        answers = visit(node, key, ids(2_000, f"wave{wave}-"))
        # Rates rise between the waves, so that pooling the epochs would give other effects.
        paying = [user for user, one in answers.items() if acts(user, "buy", wave * RATES[one["variant"]])]
        node.send(
            [{"user_id": user, "event": event, "value": 1.5 + at % 40} for at, user in enumerate(paying)]
        )
        buyers += sum(answers[user]["reason"] == strategy for user in paying)
        if wave == 1 and strategy == "bandit":
            eventually(lambda: allocation(node, key)["epoch"] > 1)
        elif wave == 1:
            node.edit(key, variants=variants(old=1, new=3, also=2))
    eventually(lambda: [node.total(key, "conversions", metric) for metric in (0, 1)] == [buyers] * 2)
    node.do(key, "stop")

    cli, file = Cli(node), tmp_path / "export.csv"
    cli("export", key, "--output", file)
    offline = cli.json("analyze", file, "--variant", "variant", "--metric", "buy", "--metric", "spend")
    live = node.results(key)
    assert live["epochs"] == offline["epochs"] > 1
    for ours, theirs in zip(live["metrics"], offline["metrics"], strict=True):
        rows = {row["key"]: row for row in theirs["variants"]}
        assert ours["groups"]["holdout"]["users"] == theirs["groups"]["holdout"]["users"] > 0
        for row in ours["variants"]:
            assert (row["users"], row["conversions"]) == (
                rows[row["key"]]["users"],
                rows[row["key"]]["conversions"],
            )
            for figure in ("estimate", "relative", "interval", "p_value") if row["effect"] else ():
                assert row["effect"][figure] == pytest.approx(rows[row["key"]]["effect"][figure], rel=1e-6)
