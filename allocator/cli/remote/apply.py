"""`allocator apply`: make an experiment match its file, and undo nothing that a person did since."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from allocator.cli.remote.connection import Connection, experiment_path
from allocator.cli.remote.definition_file import read_definition
from allocator.core.definition import READ_ONLY, Definition
from allocator.core.editing import changed_fields, same_json, with_margin_kept
from allocator.core.errors import Conflict, Invalid, Refusal
from allocator.core.fields import experiment_key, parse
from allocator.core.unknown_fields import with_unknown_fields

Json = dict[str, Any]

_WEIGHTS_SECONDS = 10


class Wanted(NamedTuple):
    key: str
    definition: Definition
    note: str | None


class Options(NamedTuple):
    start: bool
    dry_run: bool
    resume_hold: bool


def read_wanted(file: Path, note: str | None) -> Wanted:
    try:
        content = read_definition(file)
        own_note = content.pop("note", None)
        key = experiment_key(str(content.get("key") or file.stem))
        return Wanted(key, parse(Definition, _editable(content)), note or own_note)
    except Invalid as problem:
        raise Invalid(f"{file}: {problem.detail}") from None


def apply(node: Connection, wanted: Wanted, options: Options) -> Json:
    """The experiment as it now stands, with what was done, or would be, under `applied`."""
    path, definition, notes = experiment_path(wanted.key), wanted.definition, []
    current, condition = _read(node, path)
    if current:
        # A newer node would take a field that is left out to mean its default.
        definition = with_unknown_fields(definition, _stored(current))
        definition = with_margin_kept(definition, _stored(current), "live" in current["allocation"]["phases"])
    if current and current["allocation"]["stepped_down"] and definition.ramp.hold and not options.resume_hold:
        by_hand = definition.ramp.model_copy(update={"hold": None})
        definition = definition.model_copy(update={"ramp": by_hand})
        notes.append(
            "hold stays off, because someone stepped this ramp down: --resume-hold turns it on again."
        )

    before = _stored(current).model_dump() if current else {}
    after = definition.model_dump(exclude_defaults=not current)
    changes = [{"field": field, "from": old, "to": new} for field, old, new in _differences(before, after)]
    action = "none" if not changes else "edit" if current else "create"
    if changes and options.dry_run:
        node.call("POST", f"{path}/check", after)
    elif changes:
        current = _save(node, path, definition, wanted.note, condition)

    state = current["state"] if current else "draft"
    started = options.start and state in ("draft", "shadow")
    if started and not options.dry_run:
        current = node.call("POST", f"{path}/start", {"note": wanted.note, "resume": False})
        state, started = current["state"], current["state"] == "running"
    if options.start and state == "paused":
        notes.append(f"It stays paused: only `allocator start {wanted.key}` resumes it.")

    applied = {
        "action": action,
        "changes": changes,
        "started": started,
        "dry_run": options.dry_run,
        "notes": notes,
    }
    return (current or {"key": wanted.key, "state": None}) | {"applied": applied}


def _editable(document: Json) -> Json:
    return {name: value for name, value in document.items() if name not in READ_ONLY}


def _stored(shown: Json) -> Definition:
    try:
        return Definition.model_validate(_editable(shown))
    except (ValueError, Invalid):
        raise Conflict(
            f"{shown['key']} was saved by a newer release, so nothing was applied: upgrade allocator."
        ) from None


def _read(node: Connection, path: str) -> tuple[Json | None, dict[str, str]]:
    """The experiment if there is one, and the header that makes an edit conditional on it."""
    try:
        with node.open("GET", path) as response:
            return node.parsed(response), {"If-Match": response.getheader("ETag", "")}
    except Refusal as refusal:
        if refusal.code != "unknown_experiment":
            raise
        return None, {}


def _save(node: Connection, path: str, definition: Definition, note: str | None, condition: Json) -> Json:
    try:
        saved: Json = node.call("PUT", path, definition.model_dump() | {"note": note}, headers=condition)
    except Refusal as refusal:
        if refusal.code not in ("stale_etag", "etag_required"):
            raise
        # Two runs of one pipeline want the same thing, and neither should fail.
        saved = node.call("GET", path)
        if changed_fields(_stored(saved), definition):
            raise Conflict(
                f"Someone else changed {saved['key']} just now, so nothing was applied: "
                "look at its history, and apply again."
            ) from None
    deadline = time.monotonic() + _WEIGHTS_SECONDS
    while saved["allocation"]["weights_pending"] and time.monotonic() < deadline:
        time.sleep(0.1)
        saved = node.call("GET", path)
    return saved


def _differences(old: Any, new: Any, field: str = "") -> Iterator[tuple[str, Any, Any]]:
    if same_json(old, new):
        return
    if field in ("variants", "metrics") and old:
        olds, news = ({item["key"]: item for item in items} for items in (old, new))
        if list(olds) != list(news):
            yield field, list(olds), list(news)
        for key, item in news.items():
            yield from _differences(olds.get(key), item, f"{field}[{key}]")
    elif isinstance(old, dict) and isinstance(new, dict) and not field.endswith("].payload"):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{field}.{name}" if field else name)
    else:
        yield field, old, new
