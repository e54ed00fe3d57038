"""OpenFeature's remote evaluation protocol, over the same assigner."""

from typing import Any

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from xxhash import xxh3_64_hexdigest

from allocator.core.errors import Invalid, NotFound, Refusal
from allocator.core.ids import id_bytes, id_text
from allocator.core.outcome import Outcome
from allocator.service.assigner import Ask
from allocator.web import asks
from allocator.web.assign import NO_STORE
from allocator.web.bodies import parse_json, read_body
from allocator.web.context import Here, Holder
from allocator.web.errors import Json, error_response

FLAGS = "/ofrep/v1/evaluate/flags"

router = APIRouter(tags=["OpenFeature"], dependencies=[Depends(Holder("assign"))])

_REASONS = {
    **dict.fromkeys(("split", "ramp", "bandit", "random", "holdout", "holdback", "fallback"), "SPLIT"),
    "override": "TARGETING_MATCH",
}


def ask_of(key: str, body: Any, peek: bool = False) -> Ask:
    context = body.get("context") if type(body) is dict else None
    if type(context) is not dict:
        raise Invalid("context is required, as an object.")
    user = context.pop("targetingKey", None)
    if user is None:
        raise Invalid("context.targetingKey is required.", "no_targeting_key")
    return key, id_text(user, "context.targetingKey"), asks.as_attributes(context), peek


def evaluation(outcome: Outcome, _: str, assignment_id: str | None) -> bytes:
    entry = outcome.entry
    metadata: dict[str, Any] = {"reason": entry.reason, "enrolled": entry.enrolled}
    if entry.propensity is not None:
        metadata["propensity"], metadata["epoch"] = entry.propensity, entry.epoch
    if assignment_id:
        metadata["assignment_id"] = assignment_id
    return msgspec.json.encode(
        {
            "key": entry.experiment,
            "value": entry.variant if outcome.payload is None else outcome.payload,
            "variant": entry.variant,
            "reason": _REASONS.get(entry.reason, "STATIC"),
            "metadata": metadata,
        }
    )


@router.post(FLAGS + "/{key}")
async def evaluate_flag(key: str, request: Request, here: Here) -> Response:
    """Assign the user named by `targetingKey`. The value is the payload, or else the variant's key."""
    try:
        ask = ask_of(key, parse_json(await read_body(request, asks.BODY_BYTES)))
        return Json(evaluation(*await here.assigner.assign(ask)), headers=NO_STORE)
    except Refusal as refusal:
        return _failure(refusal, {"key": key})


@router.post(FLAGS)
async def evaluate_flags(request: Request, here: Here) -> Response:
    """Every experiment's answer for one user. It covers flags they may never see, so it enrols nobody."""
    try:
        _, user, attributes, _ = ask_of("", parse_json(await read_body(request, asks.BODY_BYTES)))
        id_bytes(user, "context.targetingKey")
        here.node.snapshot.check_ready()
    except Refusal as refusal:
        return _failure(refusal, {})
    keys = sorted(here.node.snapshot.stored)
    answers = await here.assigner.assign_many([(key, user, attributes, True) for key in keys])
    flags = b",".join(evaluation(*answer) for answer in answers if not isinstance(answer, Refusal))
    headers = {"ETag": f'"{xxh3_64_hexdigest(flags)}"', **NO_STORE}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Json(b'{"flags":[%s]}' % flags, headers=headers)


def _failure(refusal: Refusal, about: dict[str, str]) -> Response:
    codes = {
        "invalid_json": "PARSE_ERROR",
        "no_targeting_key": "TARGETING_KEY_MISSING",
        "invalid": "INVALID_CONTEXT",
    }
    code = "FLAG_NOT_FOUND" if isinstance(refusal, NotFound) else codes.get(refusal.code, "GENERAL")
    body = {**about, "errorCode": code, "errorDetails": refusal.detail}
    return error_response(refusal, body, 400 if isinstance(refusal, Invalid) else None)
