"""The kinds of value that definitions are made of."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, GetJsonSchemaHandler, ValidationError
from pydantic_core import CoreSchema

from allocator.core import limits
from allocator.core.errors import Invalid
from allocator.core.ids import quoted

KEY = re.compile(rf"[A-Za-z0-9][A-Za-z0-9_.-]{{0,{limits.NAME_CHARACTERS - 1}}}")
_BRANCH = "{branch}"
_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}
_DURATION = re.compile(r"([0-9]{1,9})([smhd])")
_LONGEST = 3_650 * _UNITS["d"]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Part(Strict):
    """Of a definition. A stored one keeps the fields that a newer release gave it; `parse` refuses them."""

    model_config = ConfigDict(extra="allow")

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        """The schema says what users may send."""
        described = handler(schema)
        if cls.model_config["extra"] == "allow":
            handler.resolve_ref_schema(described)["additionalProperties"] = False
        return described


def seconds(duration: str) -> int:
    return int(duration[:-1]) * _UNITS[duration[-1]]


def experiment_key(key: str) -> str:
    if not KEY.fullmatch(key):
        raise Invalid(
            f"key {quoted(key)} must be 1 to {limits.NAME_CHARACTERS} letters, digits, '_', '.' or '-', "
            "beginning with a letter or digit."
        )
    return key


def _duration(text: str) -> str:
    if not _DURATION.fullmatch(text) or not 0 < seconds(text) <= _LONGEST:
        raise ValueError("must be a duration from 1s to 3650d, such as 30s, 10m, 24h or 7d")
    return text


def _percent(value: float) -> float:
    if abs(value * 100 - round(value * 100)) > 1e-6:
        raise ValueError("must be in steps of 0.01")
    return round(value, 2)


def _printable(text: str) -> str:
    if not text.isprintable() or text != text.strip():
        raise ValueError("must be printable text with no space at either end")
    return text


def _unbraced(text: str) -> str:
    if "{" in text or "}" in text:
        raise ValueError("may not contain '{' or '}'")
    return text


def _payload(value: Any) -> Any:
    level = [value]
    for _ in range(limits.PAYLOAD_DEPTH + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
    if nested:
        raise ValueError(f"is nested more than {limits.PAYLOAD_DEPTH} deep")
    try:
        size = len(json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode())
    except (TypeError, ValueError):
        raise ValueError("must be JSON, with finite numbers and valid UTF-8 text") from None
    if size > limits.PAYLOAD_BYTES:
        raise ValueError(f"is {size} bytes long; the limit is {limits.PAYLOAD_BYTES}")
    return value


Duration = Annotated[str, AfterValidator(_duration), Field(examples=["30s", "10m", "24h", "7d"])]
Percent = Annotated[float, Field(ge=0, le=100), AfterValidator(_percent)]
Name = Annotated[
    str,
    Field(min_length=1, max_length=limits.NAME_CHARACTERS),
    AfterValidator(_printable),
    AfterValidator(_unbraced),
]
EventName = Annotated[
    str, Field(min_length=1, max_length=limits.EVENT_NAME_CHARACTERS), AfterValidator(_printable)
]
Prose = Annotated[str, Field(max_length=2_000)]
Payload = Annotated[Any, AfterValidator(_payload)]

Model = TypeVar("Model", bound=BaseModel)


def parse(model: type[Model], data: object) -> Model:
    try:
        return model.model_validate(data, extra="forbid")
    except ValidationError as error:
        raise refusal(error.errors()) from None


def refusal(errors: Sequence[Mapping[str, Any]]) -> Invalid:
    """The first of pydantic's errors, as one sentence that names its field."""
    error = errors[0]
    field = _field(error)
    message = error["msg"].removeprefix("Value error, ")
    match error["type"]:
        case "extra_forbidden":
            return Invalid(f"{field} is not a known field.")
        case "missing":
            misspelt = next((_field(one) for one in errors if one["type"] == "extra_forbidden"), None)
            hint = f", and {misspelt} is not a known field" if misspelt else ""
            return Invalid(f"{field} is required{hint}.")
        case "model_type":
            return Invalid(f"{field or 'The body'} must be an object.")
        case "value_error":
            return Invalid(f"{field} {message}.".lstrip())
    return Invalid(f"{field}: {message[0].lower()}{message[1:]}.")


def branch(name: str) -> str:
    """A tag for one form of a field that has several. Messages leave it out."""
    return f"{_BRANCH}{name}"


def _field(error: Mapping[str, Any]) -> str:
    parts = [part for part in error["loc"] if not str(part).startswith(_BRANCH)]
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)
    return field.lstrip(".")[:200].encode(errors="replace").decode()
