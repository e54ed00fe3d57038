"""A metric's `where` as the rows that rules/filters.sql tests events against."""

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from allocator.core.conditions import Condition, Tests, version_bounds
from allocator.core.metric import VALUE

CONDITION = pa.struct(
    {
        "clause": pa.int32(),
        "property": pa.string(),
        "test": pa.string(),
        "operand": pa.string(),
        "bound": pa.float64(),
    }
)
_FORBIDDEN = 0  # the clause whose rows no element may pass


class _Test(NamedTuple):
    test: str
    operand: str | None = None
    bound: float | None = None


class Filter(NamedTuple):
    key: int
    clauses: int
    conditions: list[dict[str, object]]


def filter_of(where: Mapping[str, Condition]) -> Filter:
    conditions: list[dict[str, object]] = []
    clauses = 0
    for name, condition in sorted(where.items()):
        for tests in _clauses(name, condition):
            clauses += 1
            conditions += [{"clause": clauses, "property": name, **test._asdict()} for test in tests]
        forbidden = _any_of(name, condition.get("not", [])) if isinstance(condition, dict) else []
        conditions += [{"clause": _FORBIDDEN, "property": name, **test._asdict()} for test in forbidden]
    return Filter(xxh3_64_intdigest(json.dumps(conditions).encode()) >> 1, clauses, conditions)


def _clauses(name: str, condition: Condition) -> Iterator[list[_Test]]:
    if isinstance(condition, list):
        yield _any_of(name, condition)
        return
    if "not" in condition:
        yield [_Test("present")]
    yield from ([test] for test in _comparisons(condition))
    if "starts_with" in condition:
        yield [_Test("starts_with", text) for text in condition["starts_with"]]
    if "ends_with" in condition:
        yield [_Test("ends_with", text) for text in condition["ends_with"]]


def _comparisons(tests: Tests) -> Iterator[_Test]:
    bounds = {">": tests.get("gt"), ">=": tests.get("gte"), "<": tests.get("lt"), "<=": tests.get("lte")}
    yield from (_Test(operator, bound=bound) for operator, bound in bounds.items() if bound is not None)
    if "version" in tests:
        yield from (_Test(f"version {one.operator}", one.version) for one in version_bounds(tests["version"]))


def _any_of(name: str, values: list[str]) -> list[_Test]:
    if name == "currency":
        values = sorted({*values, *map(str.upper, values)})  # an event's own is kept in upper case
    return [_Test("=", bound=float(text)) if name == VALUE else _Test("is", text) for text in values]
