"""The admin calls' bodies that have no type elsewhere: they are streamed, or passed on as they are stored."""

from typing import Any

from pydantic import Field

from allocator.core.definition import READ_ONLY, Definition
from allocator.core.experiment import PhaseName, State
from allocator.stats.plain import Time
from allocator.web.api.admin import Noted
from allocator.web.openapi.shapes import Reason, Shape, absent


def _takes_read_only(schema: dict[str, Any]) -> None:
    schema["patternProperties"] = {f"^({'|'.join(READ_ONLY)})$": {}}


class NotedDefinition(Noted, Definition):
    """The fields that GET adds to a definition are ignored, so its answer can be edited and sent back."""

    model_config = Definition.model_config | {"json_schema_extra": _takes_read_only}


class FieldChange(Shape):
    before: Any = Field(alias="from")
    to: Any


class HistoryEntry(Shape):
    time: Time
    by: str
    """The token's name, or `updater`."""
    action: str
    detail: str
    note: str | None
    version: int = absent()
    state: State = absent()
    epoch: int = absent()
    percent: float = absent()
    changes: dict[str, FieldChange] = absent("For an edit, by field.")


class LoggedAnswer(Shape):
    """One line of the log. It also has a field for each dimension: text, or null if the call gave none."""

    model_config = Shape.model_config | {"extra": "allow"}

    timestamp: Time
    experiment: str
    user_id: str
    variant: str
    reason: Reason
    enrolled: bool
    propensity: float | None
    epoch: int | None
    assignment_id: str
    shadow_variant: str | None
    phase: PhaseName | None


class ExportedUnit(Shape):
    """One line of the export. It also has a field for each metric."""

    model_config = Shape.model_config | {"extra": "allow"}

    user_id: str
    variant: str
    reason: Reason
    epoch: int
    propensity: float
    enrolled_at: Time
