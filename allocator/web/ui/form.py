"""A definition as a form's fields, and back. A field is named by its path, and a blank means the default."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from starlette.datastructures import QueryParams

from allocator.core import limits
from allocator.core.definition import Definition
from allocator.core.errors import Invalid, TooLarge
from allocator.core.fields import parse
from allocator.web.api.parsing import parse_json
from allocator.web.ui.figures import as_json


def number(text: str) -> int | float | str:
    """Text that is no number is left for the definition to refuse, which names the field."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _numbers(text: str) -> list[int | float | str]:
    return [number(part) for part in text.replace(",", " ").split()]


def _lines(text: str) -> list[str]:
    """Not by commas, which a name may hold."""
    return [line.strip() for line in text.splitlines() if line.strip()]


def _json(text: str) -> Any:
    return parse_json(text.encode())


Reader = Callable[[str], Any]

_FIELDS: dict[str, Reader] = {
    "description": str,
    "strategy": str,
    "dimensions": _lines,
    "traffic": number,
    "holdout": number,
    "holdout_group": str.strip,
    "random_bucket": number,
    "unit": str,
    "reshuffle_every": str.strip,
    "ramp.stages": _numbers,
    "ramp.hold": str.strip,
    "bandit.update_every": str.strip,
    "bandit.min_users": number,
    "bandit.floor": number,
    "bandit.prior": _numbers,
    "layer.key": str.strip,
    "layer.range": _numbers,
    "targeting": _json,
    "overrides": _json,
    "analysis.alpha": number,
    "analysis.margin": number,
    "analysis.planned_users": number,
    "salt": str,
}
_COLUMNS: dict[str, dict[str, Reader]] = {
    "variants": {"key": str.strip, "weight": number, "payload": _json},
    "metrics": {
        "key": str.strip,
        "event": str.strip,
        "type": str,
        "per": str.strip,
        "where": _json,
        "after": str.strip,
        "window": str.strip,
        "cap": number,
        "currency": str.strip,
        "goal": str,
        "guardrail": lambda text: text == "true",
        "tolerance": number,
    },
}


def fields_of(definition: Definition) -> QueryParams:
    whole, fields = definition.model_dump(), []
    for path, reader in _FIELDS.items():
        section, _, name = path.rpartition(".")
        value = (whole[section] or {} if section else whole).get(name)
        fields.append((path, _text(None if value == {} else value, reader)))
    for metric in whole["metrics"]:
        metric["tolerance"] = metric["tolerance"] or None  # the editor shows every field that is not blank
    for table, columns in _COLUMNS.items():
        for row in whole[table]:
            fields += [(f"{table}.{name}", _text(row[name], reader)) for name, reader in columns.items()]
    return QueryParams(fields)


def rows_of(form: QueryParams, table: str) -> list[dict[str, str]]:
    columns = [form.getlist(f"{table}.{name}") for name in _COLUMNS[table]]
    return [dict(zip(_COLUMNS[table], row, strict=True)) for row in zip(*columns, strict=False)]


def definition_in(form: QueryParams) -> Definition:
    whole: dict[str, Any] = {}
    for path, reader in _FIELDS.items():
        if text := form.get(path):
            section, _, name = path.rpartition(".")
            (whole.setdefault(section, {}) if section else whole)[name] = _read(text, reader, path)
    for table, columns in _COLUMNS.items():
        whole[table] = [
            {name: _read(text, columns[name], f"{table}[{at}].{name}") for name, text in row.items() if text}
            for at, row in enumerate(rows_of(form, table))
        ]
    if whole.get("strategy") == "ramp":
        whole.pop("traffic", None)  # hidden, and may still hold what was typed for another strategy
    definition = parse(Definition, whole)
    if len(definition.model_dump_json(exclude_defaults=True).encode()) > limits.DEFINITION_BYTES:
        raise TooLarge(f"The definition is larger than the limit of {limits.DEFINITION_BYTES} bytes.")
    return definition


def _read(text: str, reader: Reader, path: str) -> Any:
    try:
        return reader(text)
    except Invalid as invalid:
        raise Invalid(invalid.detail.replace("The body", path, 1)) from None


def _text(value: Any, reader: Reader) -> str:
    if value is None:
        return ""
    if reader is _json or isinstance(value, bool):
        return as_json(value)
    if reader is _lines:
        return "\n".join(value)
    if isinstance(value, list):
        return ", ".join(_text(item, reader) for item in value)
    return value if isinstance(value, str) else repr(value).removesuffix(".0")
