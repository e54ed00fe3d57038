"""OpenFeature's remote evaluation protocol, over the same assigner."""

from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response
from xxhash import xxh3_64_hexdigest

from allocator.core.errors import Invalid, Refusal
from allocator.core.ids import id_bytes, id_text
from allocator.core.outcome import Outcome
from allocator.service.assign.assigner import Ask
from allocator.service.tokens import bearer
from allocator.web.api import asks
from allocator.web.api.assign import NO_STORE
from allocator.web.api.bodies import read_body
from allocator.web.api.context import Context, Here, authorization
from allocator.web.api.errors import Json, error_response
from allocator.web.api.parsing import parse_json

FLAGS = "/ofrep/v1/evaluate/flags"

router = APIRouter(tags=["OpenFeature"])

# The rest are draws, and so SPLIT. A pause is not DISABLED, on which some providers drop the control's value
# for the app's default.
_REASONS = {
    **dict.fromkeys(("override", "not_targeted"), "TARGETING_MATCH"),
    **dict.fromkeys(("draft", "shadow", "paused", "stopped", "shipped"), "STATIC"),
}
_ERROR_CODES = {
    "invalid_json": "PARSE_ERROR",
    "no_targeting_key": "TARGETING_KEY_MISSING",
    "invalid": "INVALID_CONTEXT",
    "unknown_experiment": "FLAG_NOT_FOUND",
}


def ask_of(key: str, body: Any, peek: bool = False) -> Ask:
    context = body.get("context", {}) if type(body) is dict else None
    if type(context) is not dict:
        raise Invalid("The body must be an object, and so must its context.")
    user = context.pop("targetingKey", None)
    if user is None or user == "":
        raise Invalid("context.targetingKey is required.", "no_targeting_key")
    return key, id_text(user, "context.targetingKey"), asks.as_attributes(context), peek


def evaluation(outcome: Outcome, _: str, assignment_id: str | None) -> bytes:
    entry = outcome.entry
    metadata: dict[str, Any] = {"reason": entry.reason, "enrolled": entry.enrolled}
    if entry.propensity is not None:
        metadata["propensity"], metadata["epoch"] = entry.propensity, entry.epoch
    if entry.shadow_variant is not None:
        metadata["shadow_variant"] = entry.shadow_variant
    if assignment_id:
        metadata["assignment_id"] = assignment_id
    return msgspec.json.encode(
        {
            "key": entry.experiment,
            "value": entry.variant if outcome.payload is None else outcome.payload,
            "variant": entry.variant,
            "reason": _REASONS.get(entry.reason, "SPLIT"),
            "metadata": metadata,
        }
    )


@router.post(FLAGS + "/{key:path}")
async def evaluate_flag(key: str, request: Request, here: Here) -> Response:
    """Assign the user named by `targetingKey`. The value is the payload, or else the variant's key."""
    try:
        ask = await _admitted_ask(request, here, key)
        return Json(evaluation(*await here.assigner.assign(ask)), headers=NO_STORE)
    except Refusal as refusal:
        return _failure(refusal, {"key": key})


@router.post(FLAGS)
async def evaluate_flags(request: Request, here: Here) -> Response:
    """Every experiment's answer for one user. It covers flags they may never see, so it enrols nobody."""
    try:
        _, user, attributes, _ = await _admitted_ask(request, here, "")
        here.node.snapshot.check_ready()
    except Refusal as refusal:
        return _failure(refusal, {})
    keys = sorted(here.node.snapshot.stored)
    answers = await here.assigner.assign_many([(key, user, attributes, True) for key in keys])
    flags = b",".join(evaluation(*answer) for answer in answers if not isinstance(answer, Refusal))
    headers = {"ETag": f'"{xxh3_64_hexdigest(flags)}"', **NO_STORE}
    # Not equality: a proxy that compresses answers makes the tag weak.
    if headers["ETag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Json(b'{"flags":[%s]}' % flags, headers=headers)


async def _admitted_ask(request: Request, here: Context, key: str) -> Ask:
    """Not a dependency, for a provider wants these refusals too in the protocol's shape."""
    secret = bearer(authorization(request)) or request.headers.get("x-api-key", "").encode("latin-1")
    here.tokens.admit("assign", secret)
    ask = ask_of(key, parse_json(await read_body(request, asks.BODY_BYTES)))
    id_bytes(ask[1], "context.targetingKey")
    return ask


def _failure(refusal: Refusal, about: dict[str, str]) -> Response:
    body = {**about, "errorCode": _ERROR_CODES.get(refusal.code, "GENERAL"), "errorDetails": refusal.detail}
    return error_response(refusal, body, 400 if isinstance(refusal, Invalid) else None)
