"""Putting the OpenAPI document together."""

from types import GenericAlias
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from allocator.web.openapi import examples, shapes
from allocator.web.openapi.calls import CALLS, Body, Call, Parameter, Reply

Json = dict[str, Any]

_ABOUT = """Online traffic allocation: splits, staged ramps, holdouts and Thompson sampling.

Each role has a token, sent as `Authorization: Bearer TOKEN`; the admin's opens every door. On loopback, a
role with no token set is open. Percentages run from 0 to 100 in steps of 0.01. Any body may be gzipped, with
`Content-Encoding: gzip`."""
_TAGS = {
    "assign": "For apps: which variant a user gets.",
    "events": "For pipelines: what users did.",
    "OpenFeature": "The remote evaluation protocol, OFREP 0.3.0.",
    "Segment": "Segment's tracking API.",
    "admin": "Definitions and their states.",
    "results": "Reports, the log and exports.",
    "operations": "Health, metrics and recovery.",
}
_SCHEMES = {
    "write_key": {"type": "http", "scheme": "basic", "description": "The events token, with no password."},
    "api_key": {"type": "apiKey", "in": "header", "name": "X-API-Key", "description": "The assign token."},
}
_HEADERS = {
    "ETag": "Names this version of the answer.",
    "Retry-After": "Seconds to wait.",
    "Allocator-Since": "Sent if units enrolled before this time had expired before the upgrade from 0.1.0.",
}
_PATH_PARAMETERS = {
    "key": Parameter("key", shapes.Key, "The experiment's key.", "checkout", True, "path"),
    "node": Parameter("node", str, "A node's id, from the status.", examples.NODE, True, "path"),
}
# What each status means, and an example's code and detail.
_REFUSALS = {
    400: ("The request cannot be read.", "invalid_json", "The body is not JSON."),
    401: ("No valid token was sent.", "unauthorized", "No token was sent."),
    403: ("Another role's token, or another site's page at an open door.", "forbidden", "Wrong role."),
    404: ("It does not exist.", "unknown_experiment", "No experiment has the key 'chekout'."),
    409: ("The present state does not allow it.", "wrong_state", "checkout is running."),
    412: ("It has changed since the ETag was read.", "stale_etag", "Read it again and retry."),
    413: ("Past a limit on size.", "too_large", "The body is larger than the limit."),
    422: ("A field is missing or wrong.", "invalid", "user_id is required."),
    428: ("An edit needs If-Match.", "etag_required", "An edit needs the If-Match header, with its ETag."),
    503: ("Nothing was acknowledged: retry.", "unavailable", "Redis is not answering."),
}
_FLAG_CODES = {400: "PARSE_ERROR", 404: "FLAG_NOT_FOUND"}
_OTHER = Reply(
    "A request too slow (408), too deeply pipelined (429) or with too large a head (431), or a fault (500).",
    (Body(shapes.Error, {"error": "too_slow", "detail": "The request did not arrive within 10 seconds."}),),
)


def completed(outline: Json) -> Json:
    """FastAPI's outline has the paths, the routes' own words, their typed parameters and their tokens."""
    schemas = _Schemas()
    for methods in outline["paths"].values():
        for operation in methods.values():
            if call := CALLS.get(operation["operationId"]):
                _describe(operation, call, schemas)
    outline["info"]["description"] = _ABOUT
    outline["tags"] = [{"name": name, "description": text} for name, text in _TAGS.items()]
    outline["components"]["securitySchemes"] |= _SCHEMES
    outline["components"]["schemas"] = schemas.filled()
    return outline


def _describe(operation: Json, call: Call, schemas: "_Schemas") -> None:
    operation["summary"] = call.summary
    if call.security:
        operation["security"] = [{scheme: []} for scheme in call.security]
    typed = operation.get("parameters", [])
    in_path = [_PATH_PARAMETERS[one["name"]] for one in typed if one["in"] == "path"]
    operation["parameters"] = [
        *(_parameter(one, schemas) for one in (*in_path, *call.parameters)),
        *(one for one in typed if one["in"] != "path"),
    ]
    if call.takes:
        operation["requestBody"] = {
            "required": not call.body_is_optional,
            "content": schemas.content(call.takes),
        }

    refusals = set(call.refusals)
    for applies, statuses in (
        ("security" in operation, (401, 403)),
        (in_path, (404,)),
        (call.takes, (400, 413)),
    ):
        refusals.update(statuses if applies else ())
    replies = {status: _refusal(status, call) for status in refusals} | call.replies
    operation["responses"] = {str(status): _response(replies[status], schemas) for status in sorted(replies)}
    operation["responses"]["default"] = _response(_OTHER, schemas)


def _refusal(status: int, call: Call) -> Reply:
    meaning, code, detail = _REFUSALS[status]
    body = Body(shapes.Error, {"error": code, "detail": detail})
    if call.flag_errors:
        # The server's own limits and the rule on origins refuse before the route is reached.
        example = {"key": "checkout", "errorCode": _FLAG_CODES.get(status, "GENERAL"), "errorDetails": detail}
        body = Body(
            shapes.FlagError | shapes.Error if status in (400, 403, 413) else shapes.FlagError, example
        )
    return Reply(meaning, (body,), ("Retry-After",) if status == 503 else ())


def _response(reply: Reply, schemas: "_Schemas") -> Json:
    headers = {name: {"description": _HEADERS[name], "schema": {"type": "string"}} for name in reply.headers}
    parts = {"description": reply.description, "headers": headers, "content": schemas.content(reply.bodies)}
    return {name: part for name, part in parts.items() if part}


def _parameter(parameter: Parameter, schemas: "_Schemas") -> Json:
    return {
        "name": parameter.name,
        "in": parameter.place,
        "required": parameter.required,
        "description": parameter.description,
        "schema": schemas.of(parameter.shape),
        **_example(parameter.example),
    }


def _example(value: Any) -> Json:
    return {} if value is None else {"example": value}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def field_is_required(self, field: Any, total: bool) -> bool:
        # Dataclasses are only ever answers, which hold every field whether or not it has a default.
        return field["type"] == "dataclass-field" or super().field_is_required(field, total)

    def normalize_name(self, name: str) -> str:
        return super().normalize_name(name.replace("ExperimentDocument", "Experiment"))


class _Schemas:
    """Hands out empty schemas and fills them all at once, so that they share their definitions."""

    def __init__(self) -> None:
        self._wanted: list[tuple[Any, Json]] = []

    def of(self, shape: Any) -> Json:
        self._wanted.append((shape, {}))
        return self._wanted[-1][1]

    def content(self, bodies: tuple[Body, ...]) -> Json:
        return {body.media_type: {"schema": self.of(body.shape), **_example(body.example)} for body in bodies}

    def filled(self) -> Json:
        # Plain dataclasses take their configuration from the type that holds them.
        together: Any = GenericAlias(tuple, tuple(shape for shape, _ in self._wanted))
        adapter = TypeAdapter(together, config=ConfigDict(use_attribute_docstrings=True))
        made = adapter.json_schema(ref_template="#/components/schemas/{model}", schema_generator=_Generator)
        for (_, empty), schema in zip(self._wanted, made["prefixItems"], strict=True):
            empty.update(schema)
        return dict(made["$defs"])
