"""Simulations and evaluations, as tables for people."""

from allocator.cli.offline.text import Json, between, decimal, percent, plain_console, print_notes, table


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
