"""Which of a file's variants is the control, their order, and the weights that they were served at."""

import math
import re
import unicodedata

import numpy as np

from allocator.core.errors import Invalid
from allocator.offline.table_cells import Labels
from allocator.stats.arrays import Floats

MAX_VARIANTS = 100

_CONTROLS = ("control", "ctrl", "baseline", "original")


def natural(name: str) -> list[str | int]:
    """Sorts v2 before v10."""
    parts = re.split(r"([0-9]{1,30})", name.casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def one_spelling(found: Labels, notes: list[str]) -> Labels:
    """Joins names that differ only in case, width or a final full stop, under the commonest spelling."""
    folded = [unicodedata.normalize("NFKC", name).casefold().removesuffix(".") for name in found.names]
    places = {name: at for at, name in enumerate(dict.fromkeys(folded))}
    if len(places) == len(folded):
        return found
    commonest: dict[str, str] = {}
    for at in np.argsort(-np.bincount(found.codes), kind="stable"):
        commonest.setdefault(folded[at], found.names[at])
    odd = next(at for at, name in enumerate(folded) if commonest[name] != found.names[at])
    notes.append(f"Spellings such as {found.names[odd]!r} were read as {commonest[folded[odd]]!r}.")
    codes = np.array([places[name] for name in folded], dtype=np.int32)
    return Labels([commonest[name] for name in places], codes[found.codes])


def control_first(found: Labels, column: str, control: str | None, sort: bool, notes: list[str]) -> Labels:
    """`sort` is for a row per user, where the order of appearance is chance."""
    if len(found.names) > MAX_VARIANTS:
        raise Invalid(
            f"Column {column!r} has {len(found.names):,} different values, and a test may have at most "
            f"{MAX_VARIANTS} variants: check --variant."
        )
    if len(found.names) < 2:
        raise Invalid(f"Column {column!r} holds only {found.names[0]!r}, so there is nothing to compare.")
    names = sorted(sorted(found.names), key=natural) if sort else found.names
    if control is not None:
        first = _named(control, names, "--control")
    elif not (first := next((name for name in names if name.casefold() in _CONTROLS), "")):
        first = names[0]
        notes.append(f"{first} was taken as the control; --control names another.")
    names = [first, *(name for name in names if name != first)]
    return Labels(names, np.array([names.index(name) for name in found.names], dtype=np.int32)[found.codes])


def shares(weights: str, names: list[str], notes: list[str]) -> Floats:
    """From `90,10`, in the report's order, or from `green=90,orange=10`."""
    parts = [part.rpartition("=") for part in weights.split(",")]
    try:
        values = [float(value.strip().removesuffix("%")) for _, _, value in parts]
    except ValueError:
        raise Invalid(f"--weights must be numbers such as 50,50 or a=90,b=10, not {weights!r}.") from None
    if not (min(values) >= 0 and 0 < sum(values) < math.inf):
        raise Invalid("--weights must be finite, none negative and not all 0.")
    if any(name for name, _, _ in parts):
        given = dict(zip((_named(name, names, "--weights") for name, _, _ in parts), values, strict=True))
        if absent := [name for name in names if name not in given]:
            raise Invalid(f"--weights gives no weight for {absent[0]!r}.")
        values = [given[name] for name in names]
    elif len(values) != len(names):
        raise Invalid(f"--weights has {len(values)} values, but the file's variants are {', '.join(names)}.")
    elif len(set(values)) > 1:
        pairs = ",".join(f"{name}={value:g}" for name, value in zip(names, values, strict=True))
        notes.append(f"The weights were read as {pairs}.")
    return np.array([value / sum(values) for value in values])


def _named(wanted: str, names: list[str], option: str) -> str:
    alike = [name for name in names if name.casefold() == wanted.strip().casefold()]
    if wanted not in names and len(alike) != 1:
        raise Invalid(f"{option} names {wanted!r}, but the file's variants are {', '.join(names)}.")
    return wanted if wanted in names else alike[0]
