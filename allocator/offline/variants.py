"""Which of a file's variants is the control, their order, and the weights that they were served at."""

import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from allocator.core.errors import Invalid
from allocator.offline.labels import Labels, without_point
from allocator.stats.arrays import Floats

MAX_VARIANTS = 100

CONTROLS = ("control", "ctrl", "baseline", "original")


def natural(name: str) -> list[str | int]:
    """Sorts v2 before v10."""
    parts = re.split(r"([0-9]{1,30})", name.casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def one_spelling(found: Labels, notes: list[str]) -> Labels:
    """Joins names that differ only in case, width or a final "." or ".0", under the commonest spelling."""
    folded = [
        without_point(unicodedata.normalize("NFKC", name).casefold()).removesuffix(".")
        for name in found.names
    ]
    if len(set(folded)) == len(folded):
        return found
    commonest: dict[str, str] = {}
    for at in np.argsort(-np.bincount(found.codes), kind="stable"):
        commonest.setdefault(folded[at], found.names[at])
    odd = next(at for at, name in enumerate(folded) if commonest[name] != found.names[at])
    notes.append(f"Spellings such as {found.names[odd]!r} were read as {commonest[folded[odd]]!r}.")
    return found.renamed([commonest[name] for name in folded])


def named_by_file(paths: Sequence[Path]) -> list[str]:
    """Without the extensions, and by their folders if the files have one name."""
    stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
    for names in (stems, [path.absolute().parent.name for path in paths], list(map(str, paths))):
        if len({name.casefold() for name in names}) == len(paths):
            return names
    raise Invalid("The files' names differ only in case, so they cannot name the variants: rename one.")


def control_first(
    found: Labels, column: str | None, control: str | None, sort: bool, notes: list[str]
) -> Labels:
    """`sort` is for a column with a row per user, where the order of appearance is chance."""
    if len(found.names) > MAX_VARIANTS:
        count = f"{len(found.names):,}"
        many = f"Column {column!r} has {count} different values" if column else f"There are {count} files"
        raise Invalid(f"{many}, and a test may have at most {MAX_VARIANTS} variants: check --variant.")
    names = sorted(sorted(found.names), key=natural) if sort else found.names
    if control is not None:
        first = _named(control, names, "--control")
    elif len(names) == 1:
        first = names[0]
    elif not (first := next((name for name in names if name.casefold() in CONTROLS), "")):
        first = names[0]
        notes.append(f"{first} was taken as the control; --control names another.")
    return found.renamed(found.names, order=[first, *(name for name in names if name != first)])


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
