"""Each way in which OpenCode can end a turn: how its last message finished, or that message's error.

ACP says `end_turn` for most of these, and gives no status. What is not listed is never a success.
"""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from activecli import _wire
from activecli._providers import failures
from activecli._providers.acp.profile import AcpProfile
from activecli.adapter import Json, as_float, as_int, as_object, as_text
from activecli.errors import TurnFailedError


class Ending(NamedTuple):
    words: str = ""
    """What happened. Without any, the error's own are enough."""
    cause: failures.Cause | None = "other"
    """With `None`, the API's status and code decide."""
    breaks_off: bool = False
    """Whether the message's text stopped by accident, and so is no part of an answer."""


_CUT_OFF = Ending("the reply was cut off at the limit on output tokens")
_FILTERED = Ending("the reply was stopped by the API's content filter")

FINISH_REASONS: dict[str, Ending | None] = {
    "stop": None,
    "length": _CUT_OFF,
    "content-filter": _FILTERED,
    "tool-calls": Ending("it stopped at a tool call, without an answer, as it does after a denial if it is set to"),
    "error": Ending("the model's API ended the reply with an error", "outage", breaks_off=True),
    "unknown": Ending("the model's API ended its reply without a finish reason", "outage", breaks_off=True),
}
ERRORS: dict[str, Ending] = {
    "APIError": Ending(cause=None, breaks_off=True),
    "UnknownError": Ending(cause=None, breaks_off=True),
    "ProviderAuthError": Ending(cause="auth"),
    "ContextOverflowError": Ending("the conversation does not fit the model's context"),
    "ContentFilterError": _FILTERED,
    "MessageOutputLengthError": _CUT_OFF,
    "MessageAbortedError": Ending("the reply was aborted"),
    "StructuredOutputError": Ending("the model gave no structured answer"),
}


def breaks_off(finish: str, error: Json) -> bool:
    ending = ERRORS.get(as_text(error.get("name"))) if error else FINISH_REASONS.get(finish)
    return ending is not None and ending.breaks_off


def finish_failure(finish: str, profile: AcpProfile) -> TurnFailedError | None:
    """The error for a turn whose last message has no error of its own."""
    if finish not in FINISH_REASONS:
        what = f"the finish reason {finish[:100]!r}" if finish else "a reply that never finished"
        return failures.unknown_ending(profile.label, what)
    ending = FINISH_REASONS[finish]
    return None if ending is None else failures.failure(profile.label, ending.words, cause=ending.cause)


def failure(error: Json, profile: AcpProfile, cause: failures.Cause | None = None) -> TurnFailedError:
    """The error for one of OpenCode's, which has a `name` and `data`. Pass `cause` if OpenCode has settled it."""
    name, data = as_text(error.get("name")), as_object(error.get("data"))
    said = as_text(data.get("message"))
    if name not in ERRORS:
        return failures.unknown_ending(profile.label, f"the error {name[:100]!r} ({said[:1000]})")
    # An error within a stream has no response, and its message is the API's JSON.
    body = _api_error(as_text(data.get("responseBody"))) or _api_error(said)
    if said.startswith("{"):
        said = as_text(body.get("message")) or said
    ending, status = ERRORS[name], as_int(data.get("statusCode"))
    if (
        status is None or status < 400
    ):  # A stream that breaks has the status 200, and a gateway's error one as its code.
        status = code if 400 <= (code := as_int(body.get("code")) or 0) <= 599 else None
    names = [as_text(body.get(key)) for key in ("code", "type", "status")]
    known = next((each for each in names if failures.cause_of("", code=each) != "other"), None)
    cause = cause or ending.cause
    if as_text(body.get("type")).endswith("UsageLimitError"):  # From OpenCode's own gateway.
        cause = "usage-limit"
    elif cause is None and status is None and data.get("isRetryable"):
        cause = "outage" if (found := failures.cause_of(said, code=known)) == "other" else found
    return failures.failure(
        profile.label,
        f"{ending.words} ({said})" if ending.words and said else ending.words or said,
        status=status,
        code=known,
        cause=cause,
        resets_at=as_float(body.get("resets_at")),
        retry_after=as_float(body.get("resets_in_seconds")) or _wait(data),
        login_advice=profile.login_advice,
        auth_kind="not-logged-in" if name == "ProviderAuthError" else "invalid",
    )


def retry_cause(words: str, response: Json, profile: AcpProfile) -> TurnFailedError:
    """The error behind a retry. `response` is what the guard script saw, in the fields of an `APIError`."""
    return failure({"name": "APIError", "data": {**response, "message": words, "isRetryable": True}}, profile)


def _api_error(text: str) -> Json:
    body = _wire.loads(text.encode(errors="replace")) if text else None
    if isinstance(body, list) and body:  # As Google's API sends it.
        body = body[0]
    return as_object(as_object(body).get("error")) or as_object(body)


def _wait(data: Json) -> float | None:
    """The seconds after which the API said to try again."""
    headers = as_object(data.get("responseHeaders"))
    for name, per_second in ("retry-after-ms", 1000), ("retry-after", 1):
        with suppress(ValueError):
            return float(as_text(headers.get(name))) / per_second
    return as_float(data.get("delay")) if "retry-after" in headers else None  # It is a date, which OpenCode has read.
