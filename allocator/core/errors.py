"""Refusals: what a caller did wrong, or what cannot be done just now."""


class Refusal(Exception):
    """`code` is for programs; `detail` is one sentence that names the cause and the field."""

    code = "refused"

    def __init__(self, detail: str, code: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code or self.code


class Invalid(Refusal):
    code = "invalid"


class Unauthorized(Refusal):
    code = "unauthorized"


class Forbidden(Refusal):
    code = "forbidden"


class NotFound(Refusal):
    code = "not_found"


class Conflict(Refusal):
    code = "conflict"


class Stale(Refusal):
    code = "stale_etag"


class Unconditional(Refusal):
    code = "etag_required"


class TooLarge(Refusal):
    code = "too_large"


class Unavailable(Refusal):
    """Nothing was acknowledged, and the same call may work later."""

    code = "unavailable"
