"""A simulation's regret over time and the spread of its estimates, as a picture."""

from pathlib import Path

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from allocator.core.errors import Invalid
from allocator.stats.simulate import Outcome


def check_destination(path: Path) -> None:
    """Before the runs, so that none is wasted."""
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise Invalid(f"--plot must name a .png, .svg or .pdf file, not {path.name!r}.")
    if not path.parent.is_dir():
        raise Invalid(f"--plot names the folder {path.parent}, which does not exist.")


def plot(outcome: Outcome, path: Path) -> None:
    scenario = outcome.scenario
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    regret, spread = figure.subplots(1, 2)

    users = np.append(0, np.cumsum(scenario.sizes))
    regret.plot(users, np.append(0, outcome.regret_curve), label=scenario.strategy)
    if scenario.strategy == "bandit":
        even = users * (scenario.gains.max() - scenario.gains.mean())
        regret.plot(users, even, "--", color="grey", label="even split")
    regret.set(title="Regret over time", xlabel="Users", ylabel="Conversions lost, mean of the runs")

    estimates = {name: 100 * outcome.runs[f"{name} estimate"] for name in ("reported", "naive")}
    estimates = {name: values[~np.isnan(values)] for name, values in estimates.items()}
    bins = np.histogram_bin_edges(np.concatenate(list(estimates.values())), 60).tolist()
    for name, values in estimates.items():
        spread.hist(values, bins, alpha=0.55, label=name)
    spread.axvline(100 * scenario.effect, color="black", linewidth=1, label="true effect")
    spread.set(title="Estimates of the effect", xlabel="Points", ylabel="Runs")

    for axes in (regret, spread):
        axes.legend(frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    try:
        figure.savefig(path, dpi=130)
    except OSError as error:
        raise Invalid(f"Cannot write {path}: {error.strerror}.") from error
