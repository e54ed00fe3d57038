"""What each call takes, gives and refuses, by the name of its route."""

import csv
import io
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from allocator.core import limits
from allocator.service.control.documents import Epoch, ExperimentDocument
from allocator.service.control.status import EventHealth, Status
from allocator.stats.results import Report, SegmentedReport
from allocator.web.api import admin, operations
from allocator.web.openapi import admin_shapes, examples, shapes

JSON, NDJSON = "application/json", "application/x-ndjson"


class Body(NamedTuple):
    shape: Any
    example: Any
    media_type: str = JSON


class Reply(NamedTuple):
    description: str
    bodies: tuple[Body, ...] = ()
    headers: tuple[str, ...] = ()


class Parameter(NamedTuple):
    name: str
    shape: Any
    description: str
    example: Any = None
    required: bool = False
    place: str = "query"


@dataclass
class Call:
    """`refusals` are the statuses beyond those that follow from a token, a body or a path parameter."""

    summary: str
    replies: dict[int, Reply]
    takes: tuple[Body, ...] = ()
    body_is_optional: bool = False
    parameters: tuple[Parameter, ...] = ()
    refusals: tuple[int, ...] = (503,)
    security: list[str] = field(default_factory=list)  # where the route checks the token itself
    flag_errors: bool = False


def _gives(description: str, shape: Any, example: Any, *headers: str) -> dict[int, Reply]:
    return {200: Reply(description, (Body(shape, example),), headers)}


def _rows(shape: Any, example: dict[str, Any], *headers: str) -> dict[int, Reply]:
    table = io.StringIO()
    csv.writer(table).writerows([example, example.values()])
    bodies = Body(shape, example, NDJSON), Body(str, table.getvalue(), "text/csv")
    return {200: Reply("A row a line.", bodies, headers)}


_EXPERIMENT = (Body(ExperimentDocument, examples.EXPERIMENT),)
_SHOWN = {200: Reply("The experiment as it now is.", _EXPERIMENT, ("ETag",))}
_DEFINITION = (Body(admin_shapes.NotedDefinition, examples.DEFINITION),)
_NOTE = {"note": "Design approved"}


def _step(summary: str, options: type[admin.Noted], example: Any, replies: dict[int, Reply] = _SHOWN) -> Call:
    optional = not any(one.is_required() for one in options.model_fields.values())
    return Call(summary, replies, (Body(options, example),), optional, refusals=(409, 422, 503))


def _segment(summary: str, body: Body) -> Call:
    replies = _gives("Taken, even if calls were rejected.", shapes.SegmentReceipt, examples.SEGMENT_RECEIPT)
    return Call(summary, replies, (body,), security=["write_key", "events_token"])


def _ofrep(summary: str, replies: dict[int, Reply], *parameters: Parameter) -> Call:
    takes, security = (Body(shapes.FlagRequest, examples.CONTEXT),), ["assign_token", "api_key"]
    return Call(summary, replies, takes, parameters=parameters, security=security, flag_errors=True)


_PEEK = Parameter("peek", bool, "Answer without enrolling or logging.")
_ANSWER = _gives("The user's variant.", shapes.Answer, examples.ANSWER)
_EVENTS = Annotated[list[shapes.Event], Field(max_length=limits.EVENTS)]
_LINES = Annotated[str, Field(description="An event on each line.")]
_NAMELESS = "event is required, as text."
_ALL_REJECTED = {
    "error": "invalid", "detail": _NAMELESS, "accepted": 0, "ignored": {},
    "rejected": [{"index": 0, "detail": _NAMELESS}],
}  # fmt: skip

CALLS = {
    "assign_by_query": Call(
        "Assign a user",
        _ANSWER,
        parameters=(
            Parameter("experiment", shapes.Key, "The experiment's key.", "checkout", required=True),
            Parameter("user_id", shapes.IdText, shapes.ID_RULES, "u1", required=True),
            _PEEK,
            Parameter(
                "attributes",
                dict[str, str],
                "For `targeting` and `dimensions`. A parameter each, named `attr.NAME`.",
                {"attr.country": "KR"},
            ),
        ),
        refusals=(404, 422, 503),
    ),
    "assign_by_body": Call(
        "Assign a user, by JSON", _ANSWER, (Body(shapes.Ask, examples.ASK),), False, (_PEEK,), (404, 422, 503)
    ),
    "assign_batch": Call(
        "Assign many users",
        _gives(
            "An answer or an error for each, in order.", list[shapes.Answer | shapes.Error], [examples.ANSWER]
        ),
        (Body(Annotated[list[shapes.Ask], Field(max_length=limits.BATCH)], [examples.ASK]),),
        parameters=(_PEEK,),
        refusals=(422, 503),
    ),
    "post_events": Call(
        "Send events",
        {
            **_gives("The accepted events are stored.", shapes.Receipt, examples.RECEIPT),
            422: Reply(
                "The body is not JSON, or every event was rejected.",
                (Body(shapes.AllRejected | shapes.Error, _ALL_REJECTED),),
            ),
        },
        (Body(shapes.Event | _EVENTS, examples.EVENT), Body(_LINES, None, NDJSON)),
        parameters=(
            Parameter("lenient", bool, "Answer 200 in place of 422, for senders that retry any refusal."),
        ),
    ),
    "segment_track": _segment("Send one Segment call", Body(shapes.SegmentTrack, examples.TRACK)),
    "segment_batch": _segment("Send a Segment batch", Body(shapes.SegmentBatch, {"batch": [examples.TRACK]})),
    "evaluate_flag": _ofrep("Evaluate one flag", _gives("The user's variant.", shapes.Flag, examples.FLAG)),
    "evaluate_flags": _ofrep(
        "Evaluate every flag",
        {
            **_gives("A flag for each experiment.", shapes.Flags, {"flags": [examples.FLAG]}, "ETag"),
            304: Reply("No answer has changed.", headers=("ETag",)),
        },
        Parameter("If-None-Match", str, "The ETag of the last answer.", place="header"),
    ),
    "list_experiments": Call(
        "List experiments", _gives("Sorted by key.", list[ExperimentDocument], [examples.EXPERIMENT])
    ),
    "get_experiment": Call("Show an experiment", _SHOWN),
    "put_experiment": Call(
        "Create or edit an experiment",
        {**_SHOWN, 201: Reply("The new draft.", _EXPERIMENT, ("ETag",))},
        _DEFINITION,
        refusals=(409, 412, 422, 428, 503),
    ),
    "check_experiment": Call(
        "Check a definition", {204: Reply("It would be taken.")}, _DEFINITION, refusals=(409, 422, 503)
    ),
    "delete_experiment": Call("Delete an experiment", {204: Reply("Deleted.")}, refusals=(409, 503)),
    "get_history": Call(
        "Read the history", _gives("Oldest first.", list[admin_shapes.HistoryEntry], [examples.HISTORY])
    ),
    "shadow": _step("Enter the zero bucket", admin.Noted, _NOTE),
    "start": _step("Start or resume", admin.Start, _NOTE),
    "pause": _step(
        "Pause",
        admin.Noted,
        _NOTE,
        {**_SHOWN, 202: Reply("Paused on this node alone, for now.", _EXPERIMENT)},
    ),
    "stop": _step("Stop", admin.Stop, _NOTE),
    "ramp": _step("Move a ramp", admin.Stage, {"percent": 30}),
    "ship": _step("Ship a variant", admin.Ship, {"variant": "orange", "holdback": 5}),
    "get_results": Call(
        "Read the report",
        _gives("The report.", Report | SegmentedReport, examples.REPORT),
        refusals=(422, 503),
    ),
    "get_epochs": Call("List the epochs", _gives("Oldest first.", list[Epoch], [examples.EPOCH])),
    "get_assignments": Call(
        "Stream the log", _rows(admin_shapes.LoggedAnswer, examples.LOGGED), refusals=(422, 503)
    ),
    "get_export": Call(
        "Export enrolled units",
        _rows(admin_shapes.ExportedUnit, examples.EXPORTED, "Allocator-Since"),
        refusals=(422, 503),
    ),
    "get_status": Call("Show the status", _gives("The status.", Status, examples.STATUS), refusals=()),
    "get_event_health": Call(
        "Show what became of events", _gives("Over all nodes.", EventHealth, examples.EVENT_HEALTH)
    ),
    "delete_node": Call("Forget a node", {204: Reply("Forgotten.")}, refusals=(409, 503)),
    "rebuild": _step(
        "Rebuild Redis from the archive",
        admin.Noted,
        {"note": "Redis was flushed"},
        _gives("What was done.", operations.Done, {"detail": "Redis has the experiments and the log again."}),
    ),
    "reset": _step(
        "Go on without the archive",
        operations.Reset,
        {"note": "The archive is lost too"},
        _gives("What was done.", operations.Done, {"detail": "Put back 3 experiments."}),
    ),
    "alive": Call("Liveness", _gives("Alive.", shapes.Probe, {"status": "ok"}), refusals=()),
    "ready": Call("Readiness", _gives("Ready.", shapes.Probe, {"status": "ready"})),
    "get_metrics": Call(
        "Prometheus metrics",
        {200: Reply("This node's series.", (Body(str, "allocator_redis_up 1.0\n", "text/plain"),))},
        refusals=(),
    ),
}
