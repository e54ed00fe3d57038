"""A plan, as tables for people."""

from rich.console import Console

from allocator.cli.offline.text import decimal, percent, plain_console, print_notes, table
from allocator.stats.plan import Cost, Plan, Size


def print_plan(plan: Plan) -> None:
    console = plain_console()
    sizes = {
        "Made once, at planned_users": Size(plan.users_per_variant, plan.days),
        "Read at any time": plan.sequential,
    }
    rows = [
        [name, f"{size.users_per_variant:,}", "-" if size.days is None else f"{size.days:,}"]
        for name, size in sizes.items()
    ]
    console.print(table(["A split's verdict", "Users a variant", "Days"], rows))
    console.print(f"\nFor a verdict made once, paste into the experiment:\n  {plan.paste}\n")
    if plan.split and plan.bandit:
        _print_costs(console, plan.users, plan.split, plan.bandit)
    if plan.notes:
        print_notes(console, plan.notes)
        console.print()
    console.print(plan.summary, soft_wrap=True)


def _print_costs(console: Console, users: int, split: Cost, bandit: Cost) -> None:
    measures = [
        "Conversions lost to worse variants",
        "Power, made once",
        "Power, read at any time",
        "Best variant ends ahead",
        "Error of the estimate (points)",
    ]
    costs = [
        [
            f"{cost.regret:,.0f}",
            percent(cost.power, 0),
            percent(cost.sequential_power, 0),
            percent(cost.best_ahead_rate, 1),
            decimal(cost.estimate_sd and 100 * cost.estimate_sd, 3),
        ]
        for cost in (split, bandit)
    ]
    heading = f"With {users:,} users ({split.runs:,} simulated runs)"
    console.print(table([heading, "Split", "Bandit"], zip(measures, *costs, strict=True)))
    console.print()
