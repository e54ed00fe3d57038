"""Conditions on an event's properties, as a metric's `where` states them."""

import re
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Discriminator, Field, Tag, with_config
from typing_extensions import TypedDict

from allocator.core import limits
from allocator.core.fields import branch
from allocator.core.ids import attribute_text

_BOUND = re.compile(r"\s*(>=|<=|>|<|==?|)\s*(v?[0-9]{1,10}(?:\.[0-9]{1,10}){0,3})\s*")
_MOST_BOUNDS = 4


class VersionBound(NamedTuple):
    operator: str  # >, >=, <, <= or =
    version: str


def version_bounds(text: str) -> list[VersionBound]:
    bounds = []
    for part in text.split(",", _MOST_BOUNDS - 1):
        found = _BOUND.fullmatch(part)
        if not found:
            raise ValueError('must be a range of versions, such as ">=4.2, <5"')
        operator = "=" if found[1] in ("", "==") else found[1]
        bounds.append(VersionBound(operator, found[2]))
    return bounds


def _version_range(text: str) -> str:
    version_bounds(text)
    return text


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


AttributeValue = Annotated[
    str,
    Field(max_length=limits.ID_BYTES),
    BeforeValidator(attribute_text, json_schema_input_type=str | float | bool),
]
AttributeValues = Annotated[list[AttributeValue], Field(min_length=1, max_length=limits.ATTRIBUTE_VALUES)]
_Affixes = Annotated[
    list[AttributeValue], Field(min_length=1, max_length=limits.AFFIXES), BeforeValidator(_listed)
]

Tests = TypedDict(
    "Tests",
    {
        "not": Annotated[AttributeValues, BeforeValidator(_listed)],
        "gt": float,
        "gte": float,
        "lt": float,
        "lte": float,
        "version": Annotated[str, AfterValidator(_version_range)],
        "starts_with": _Affixes,
        "ends_with": _Affixes,
    },
    total=False,
)
with_config(ConfigDict(extra="forbid", strict=True, allow_inf_nan=False))(Tests)


def _can_be_met(tests: Tests) -> Tests:
    if not tests:
        raise ValueError(f"must be a list of values, or have one of {', '.join(Tests.__annotations__)}")
    above, below = tests.get("gt", -float("inf")), tests.get("lt", float("inf"))
    least, most = tests.get("gte", above), tests.get("lte", below)
    if above >= min(most, below) or least >= below or least > most:
        raise ValueError("can never be met: its lower bound is not below its upper one")
    return tests


def _form(condition: Any) -> str:
    return branch("tests" if isinstance(condition, dict) else "values")


Condition = Annotated[
    Annotated[AttributeValues, Tag(branch("values"))]
    | Annotated[Tests, AfterValidator(_can_be_met), Tag(branch("tests"))],
    Discriminator(_form),
]
