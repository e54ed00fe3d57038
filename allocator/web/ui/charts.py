"""Charts. matplotlib draws the data and chooses the ticks; the page sets the words and the colours.

So one drawing stretches to any screen with its text unstretched, follows dark mode, needs no inline style,
and never hands a user's text to matplotlib, which would read `$` as mathematics.
"""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC
from itertools import pairwise
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from markupsafe import Markup
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import special

from allocator.service.control.documents import Posterior
from allocator.web.ui import figures
from allocator.web.ui.palette import OTHERS
from allocator.web.ui.traffic import Mark, Traffic

_SVG = "{http://www.w3.org/2000/svg}"
_DAY = 86_400_000
_LABEL_WIDTH = 16  # percent of the plot, on a phone
_MOST_MARKS = 40
_READINGS = 40
_BINS = 240


class Tick(NamedTuple):
    at: float  # percent of the plot, from its left or its top
    label: str


class Flag(NamedTuple):
    at: float
    mark: Mark
    line: int | None  # of the labels above the plot; None where there is no room for it


class Reading(NamedTuple):
    at: float
    width: float
    text: str


@dataclass
class Chart:
    drawing: Markup
    across: list[Tick]
    down: list[Tick] = field(default_factory=list)
    flags: list[Flag] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)


def round_numbers(low: float, high: float, most: int) -> list[float]:
    ticks = MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high)
    return [float(f"{tick:.12g}") for tick in np.round(ticks, 14) if low <= tick <= high]


def traffic_chart(traffic: Traffic, colours: Mapping[str, str]) -> Chart:
    """`colours` is by variant, in slot order."""
    start, end = traffic.times[0], traffic.times[-1]
    by_variant = dict(zip(colours, np.array([*traffic.shares, traffic.shares[-1]]).T, strict=True))
    bands = [(key, colours[key], shares) for key, shares in by_variant.items() if colours[key] != OTHERS]
    if others := [shares for key, shares in by_variant.items() if colours[key] == OTHERS]:
        bands.append((f"{len(others)} others", OTHERS, np.sum(others, axis=0)))
    # With the control on top, the axis reads as the share that sees a treatment.
    bands = [*bands[1:], bands[0]]
    highest = float(np.sum([shares for _, _, shares in bands], axis=0).max())
    top = next((step for step in (0.001, 0.01, 0.05, 0.2) if 0 < highest <= step), 1.0)

    def across(time: float) -> float:
        return round(100 * (time - start) / (end - start), 2)

    axes = _axes(0, 100, top)
    places = [across(time) for time in traffic.times]
    areas = axes.stackplot(places, [shares for _, _, shares in bands], step="post")
    for area, (_, colour, _) in zip(areas, bands, strict=True):
        area.set_gid(f"band {colour}")

    readings = []
    for left, right in pairwise(np.linspace(start, end, _READINGS + 1)):
        middle = round((left + right) / 2)
        step = np.searchsorted(traffic.times, middle, "right") - 1
        lines = [f"{key}: {figures.share(shares[step])}" for key, _, shares in reversed(bands)]
        readings.append(Reading(across(left), 100 / _READINGS, "\n".join([figures.moment(middle), *lines])))
    return Chart(
        _drawn(axes),
        [Tick(across(time), label) for time, label in _round_times(start, end)],
        [Tick(100 - 100 * tick / top, f"{100 * tick:g}%") for tick in np.linspace(0, top, 5)],
        _flags([(across(mark.time), mark) for mark in traffic.marks[-_MOST_MARKS:]]),
        readings,
    )


def posterior_chart(posteriors: Mapping[str, Posterior], colours: Mapping[str, str]) -> Chart:
    alpha = np.array([[one.alpha] for one in posteriors.values()])
    beta = np.array([[one.beta] for one in posteriors.values()])
    ends = special.betaincinv(alpha, beta, [0.0005, 0.9995])
    low, high = float(ends.min()), max(float(ends.max()), float(ends.min()) + 1e-9)
    edges = np.linspace(low, high, _BINS + 1).clip(0, 1)
    # The mass in each bin, for a density can be infinite at 0 or 1.
    masses = np.diff(special.betainc(alpha, beta, edges))
    middles = np.linspace(low, high, _BINS)
    axes = _axes(low, high, 1.06 * float(masses.max()) or 1.0)
    curves = zip((colours[key] for key in posteriors), masses, strict=True)
    for colour, mass in sorted(curves, key=lambda curve: curve[0] != OTHERS):
        if colour != OTHERS:
            axes.fill_between(middles, mass, gid=f"wash {colour}")
        axes.plot(middles, mass, gid=f"curve {colour}")
    ticks = round_numbers(low, high, 6)
    return Chart(_drawn(axes), [Tick(100 * (at - low) / (high - low), f"{100 * at:g}%") for at in ticks])


def _axes(left: float, right: float, top: float) -> Axes:
    axes = Figure(figsize=(10, 3)).add_axes((0, 0, 1, 1), xlim=(left, right), ylim=(0, top))
    axes.set_axis_off()
    return axes


def _drawn(axes: Axes) -> Markup:
    """The shapes that were given a gid, which becomes their class, without matplotlib's inline styles."""
    figure, file = axes.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    FigureCanvasSVG(figure).print_svg(file)  # type: ignore[no-untyped-call]
    drawn = ElementTree.fromstring(file.getvalue())
    names = {artist.get_gid() for artist in axes.get_children()}
    svg = ElementTree.Element("svg", viewBox=drawn.attrib["viewBox"], preserveAspectRatio="none")
    svg.set("aria-hidden", "true")
    for group in drawn.iter(f"{_SVG}g"):
        if (name := group.get("id")) and name in names:
            # A shape may be defined in one place and moved into position by a `use`.
            use = group.find(f".//{_SVG}use")
            moved = {} if use is None else {"transform": f"translate({use.get('x', 0)} {use.get('y', 0)})"}
            for path in group.iter(f"{_SVG}path"):
                outline = " ".join(path.get("d", "").split())
                ElementTree.SubElement(svg, "path", {"class": name, "d": outline, **moved})
    return Markup(ElementTree.tostring(svg, "unicode"))


def _round_times(start: int, end: int) -> list[tuple[float, str]]:
    locator = dates.AutoDateLocator(UTC, minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
    # Under a few seconds it would tick in microseconds.
    span = (dates.num2date(time / _DAY) for time in (start, max(end, start + 4_000)))  # type: ignore[no-untyped-call]
    days = [day for day in locator.tick_values(*span) if start <= day * _DAY <= end]  # type: ignore[no-untyped-call]
    gap = max(np.diff(days), default=(end - start) / _DAY)
    # Every other day would put the 31st beside the 1st.
    days = [day for day, following in pairwise([*days, np.inf]) if following - day > 0.7 * gap]
    form = "%H:%M:%S" if gap < 0.9 / 1_440 else "%H:%M" if gap < 0.9 else "%-d %b" if gap < 27 else "%b %Y"
    moments = dates.num2date(days)  # type: ignore[no-untyped-call]
    return [
        (day * _DAY, f"{moment:{'%-d %b' if form == '%H:%M' and not day % 1 else form}}")
        for day, moment in zip(days, moments, strict=True)
    ]


def _flags(marks: Sequence[tuple[float, Mark]]) -> list[Flag]:
    """The latest marks get the room for labels."""
    flags, free_until = [], [np.inf, np.inf]
    for at, mark in reversed(marks):
        width = _LABEL_WIDTH * max(len(mark.label), 4) / 7
        left = min(at, 100 - width)
        line = next((line for line, edge in enumerate(free_until) if left + width <= edge), None)
        if line is not None:
            free_until[line] = left
        flags.append(Flag(at, mark, line))
    return flags
