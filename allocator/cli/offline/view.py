"""Plans, simulations and evaluations, as tables for people."""

from allocator.cli.offline.text import Json, between, decimal, percent, plain_console, print_notes, table


def print_plan(plan: Json) -> None:
    console = plain_console()
    sizes = [
        [name, f"{size['users_per_variant']:,}", "-" if size["days"] is None else f"{size['days']:,}"]
        for name, size in (("Made once, at planned_users", plan), ("Read at any time", plan["sequential"]))
    ]
    console.print(table(["A split's verdict", "Users a variant", "Days"], sizes))
    console.print(f"\nFor a verdict made once, paste into the experiment:\n  {plan['paste']}\n")
    costs = [
        [
            f"{cost['regret']:,.0f}",
            percent(cost["power"], 0),
            percent(cost["sequential_power"], 0),
            percent(cost["best_ahead_rate"], 1),
            _points(cost["estimate_sd"]),
        ]
        for cost in (plan["split"], plan["bandit"])
    ]
    measures = [
        "Conversions lost to worse variants",
        "Power, made once",
        "Power, read at any time",
        "Best variant ends ahead",
        "Error of the estimate (points)",
    ]
    heading = f"With {plan['users']:,} users ({plan['split']['runs']:,} simulated runs)"
    console.print(table([heading, "Split", "Bandit"], zip(measures, *costs, strict=True)))
    console.print()
    print_notes(console, plan["notes"])
    console.print(f"\n{plan['summary']}", soft_wrap=True)


def print_simulation(result: Json) -> None:
    console = plain_console()
    console.print(
        f"{result['runs']:,} runs of a {result['strategy']} with {result['users']:,} users; "
        f"the true effect is {_points(result['true_effect'])} points\n",
        style="bold",
    )
    tests = {"naive": "Naive (pooled)", "reported": "Reported (fixed horizon)", "sequential": "Always valid"}
    rows = [
        [
            name,
            percent(result[key]["rejection_rate"], 1),
            _points(result[key].get("mean_estimate")),
            _points(result[key].get("estimate_sd")),
            percent(result[key].get("coverage"), 1),
        ]
        for key, name in tests.items()
    ]
    console.print(table(["Test", "Finds a winner", "Mean estimate", "Its spread", "Coverage"], rows))
    console.print(f"\nRegret: {result['regret']:,.1f} conversions lost to worse variants.")


def print_policy(value: Json) -> None:
    console = plain_console()
    console.print(
        f"Target {value['target']}, {value['actions']:,} actions, {value['rows']:,} rows\n", style="bold"
    )
    names = {"logged": "Logging policy", "ips": "Target, IPS", "snips": "Target, self-normalised IPS"}
    rows = [
        [name, decimal(value[key], 5), between(value[f"{key}_interval"], decimal)]
        for key, name in names.items()
    ]
    console.print(table(["Mean reward", "Estimate", "95% interval"], rows))
    effective, largest = decimal(value["effective_rows"], 1), decimal(value["max_weight"], 3)
    console.print(f"\nEffective rows: {effective}. Largest weight: {largest}.")
    print_notes(console, value["notes"])


def print_model(quality: Json) -> None:
    console = plain_console()
    rows = [
        [
            part.get("key", "(all)"),
            f"{part['rows']:,}",
            f"{part['positives']:,}",
            percent(part["rig"], 2),
            decimal(part["calibration"]),
            decimal(part["auc"]),
            between(part["auc_interval"], lambda end: f"{end:.3f}"),
        ]
        for part in (quality, *(quality["by"] or ()))
    ]
    console.print(
        table(["Group", "Rows", "Positives", "RIG", "Calibration", "AUC", "AUC's 95% interval"], rows)
    )
    print_notes(console, quality["notes"])


def _points(difference: float | None) -> str:
    return "-" if difference is None else decimal(100 * difference, 3)
