"""Reading a stored experiment in which a newer release has put values that this one does not understand."""

import json
from contextlib import suppress
from itertools import takewhile
from typing import Any, Literal

from pydantic import Field, SerializationInfo, SerializerFunctionWrapHandler, model_serializer

from allocator.core import limits
from allocator.core.definition import Definition
from allocator.core.errors import Invalid, Unavailable
from allocator.core.experiment import Change, Experiment
from allocator.core.unknown_fields import Document

# Answers do not depend on these, for the weights and the stage that they lead to are stored apart.
_NOT_IN_ANSWERS = {"description", "metrics", "dimensions", "analysis", "bandit", "ramp"}
_NOT_IN_COUNTS = _NOT_IN_ANSWERS | {"targeting", "overrides", "layer", "traffic", "variants"}

# A rule that ties fields together raises `Invalid`; pydantic's and JSON's errors are `ValueError`s.
_UNREADABLE = (ValueError, Invalid)

Serving = Literal["exactly", "as_known", "control"]


class PartlyRead(Experiment):
    """Its fields are the best understanding. It is written out as it was read, so no copy loses anything.

    Its metrics are only those that can be counted rightly, and may be none.
    """

    unread: tuple[str, ...] = Field(exclude=True)  # for people: what was not understood
    written: Document = Field(exclude=True)  # the stored fields in whose place others stand
    serves: Serving = Field(exclude=True)

    @property
    def can_be_halted(self) -> bool:
        """A pause or a stop leaves the definition alone, but saving one also claims the layer's range."""
        return self.written.keys() == {"definition"} and "layer" not in self.unread

    @property
    def problem(self) -> str:
        return (
            f"{self.key} was saved by a newer release, whose {', '.join(self.unread)} this node cannot read"
        )

    @model_serializer(mode="wrap")
    def _as_written(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> Document:
        written = {name: value for name, value in self.written.items() if name not in (info.exclude or ())}
        return {**dump(self), **written}


class _FieldByField(Definition):
    def check_together(self) -> None:
        """A newer release may allow what this one would not."""


def read_stored(document: bytes, known: Experiment | None) -> Experiment | None:
    """`known` is what this process last had under the key. None if there is nothing to go by."""
    with suppress(*_UNREADABLE):
        return Experiment.model_validate_json(document)
    written = _as_object(document)
    if known and written.get("generation", known.generation) != known.generation:
        known = None
    if isinstance(written.get("definition"), dict):
        with suppress(*_UNREADABLE):
            return _with_definition_in_part(written, known)
    return known and _as_last_known(written, known)


def check_understood(experiment: Experiment) -> None:
    if isinstance(experiment, PartlyRead):
        raise Unavailable(f"{experiment.problem}: upgrade allocator, or ask a newer node.", "newer_format")


def check_can_save(change: Change) -> None:
    experiment = change.experiment
    halts = change.action in ("pause", "stop")
    if not (halts and isinstance(experiment, PartlyRead) and experiment.can_be_halted):
        check_understood(experiment)


def _as_object(document: bytes) -> Document:
    with suppress(ValueError):
        if isinstance(found := json.loads(document), dict):
            return found
    return {}


def _with_definition_in_part(written: Document, known: Experiment | None) -> PartlyRead:
    """Raises unless all but the definition is understood."""
    rest = Experiment.model_validate(written | {"definition": _FieldByField(variants=[])})
    stored: Document = written["definition"]
    unread = [name for name, value in stored.items() if not _is_understood(name, value)]
    serves = _serving(unread, known)

    fields = {name: value for name, value in stored.items() if name not in unread}
    if known and serves == "as_known":
        fields = known.definition.model_dump(include=set(unread) - {"metrics"}) | fields
    if "variants" not in stored or "variants" in unread:
        fields["variants"] = [{"key": slot.key} for slot in rest.slots if not slot.removed_by]
    metrics = _leading_metrics(stored.get("metrics")) if set(unread) <= _NOT_IN_COUNTS else []
    definition = _FieldByField.model_validate(fields | {"metrics": metrics} if metrics else fields)

    return PartlyRead(
        **dict(rest.but(definition=definition if metrics else definition.model_copy(update={"metrics": []}))),
        unread=tuple(unread) or ("definition",),
        written={"definition": stored},
        serves=serves,
    )


def _is_understood(name: str, value: Any) -> bool:
    try:
        _FieldByField.model_validate({"variants": [], name: value})
    except _UNREADABLE:
        return False
    return True


def _leading_metrics(metrics: Any) -> list[Any]:
    """Sums know a metric by its position, so none after the first that is not understood can be counted."""
    listed = metrics[: limits.METRICS] if isinstance(metrics, list) else []
    return list(takewhile(lambda metric: _is_understood("metrics", [metric]), listed))


def _serving(unread: list[str], known: Experiment | None) -> Serving:
    if set(unread) <= _NOT_IN_ANSWERS:
        return "exactly"
    # Before the start, anything may have changed since.
    if known is None or not known.started:
        return "control"
    return "control" if isinstance(known, PartlyRead) and known.serves == "control" else "as_known"


def _as_last_known(written: Document, known: Experiment) -> PartlyRead:
    """Only the state is heeded. Any change of it leads to the control, as a pause or a stop asks."""
    state = known.state
    if written.get("state", state) != state:
        state = "stopped" if written["state"] == "stopped" else "paused"
    serves = known.serves if isinstance(known, PartlyRead) else "exactly"
    fields = dict(known) | {"state": state, "unread": ("format",), "written": written, "serves": serves}
    return PartlyRead.model_validate(fields)
