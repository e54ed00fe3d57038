"""A plan, as tables for people."""

from rich.console import Console

from allocator.cli.offline.text import decimal, percent, plain_console, print_notes, table
from allocator.stats.plan import Cost, Plan, Size


def print_plan(plan: Plan) -> None:
    console = plain_console()
    sizes = {
        "One look, as in analyze": Size(plan.users_per_variant, plan.days),
        "With planned_users, at most": Size(plan.planned_users, plan.planned_days),
        "With no plan": plan.sequential,
    }
    rows = [
        [name, f"{size.users_per_variant:,}", "-" if size.days is None else f"{size.days:,}"]
        for name, size in sizes.items()
    ]
    console.print(table(["A split's verdict", "Users a variant", "Days"], rows))
    console.print(f"\nFor a verdict at planned_users or sooner, paste into the experiment:\n  {plan.paste}\n")
    if plan.split and plan.bandit:
        _print_costs(console, plan.users, plan.split, plan.bandit)
    if plan.notes:
        print_notes(console, plan.notes)
        console.print()
    console.print(plan.summary, soft_wrap=True)


def _print_costs(console: Console, users: int, split: Cost, bandit: Cost) -> None:
    measures = [
        "Conversions lost to worse variants",
        "Power, with one look",
        "Power, with no plan",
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
