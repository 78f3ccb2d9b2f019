"""Each way in which Gemini CLI ends a turn and then tells ACP `end_turn`, and the errors of the Gemini API.

The values come from `observer.cjs`. What is not listed is never a success.
"""

from __future__ import annotations

import re

from activecli._providers import failures
from activecli._providers.acp.profile import AcpProfile
from activecli.adapter import Json, as_int, as_object, as_objects, as_text
from activecli.errors import TurnFailedError

_FILTERED = "a safety filter stopped the reply", False
_CUT_OFF = "the reply was cut off at the limit on output tokens", False
_RECITED = "the reply was stopped for reciting its sources", False
_STOPPED = "the API stopped the reply", False
_BAD_CALL = "the model's tool call was not valid", True
_BROKEN = "the model's stream broke off", True
_EMPTY = "the model gave no answer", False

FINISH_REASONS: dict[str, tuple[str, bool] | None] = {
    "STOP": None,
    "MAX_TOKENS": _CUT_OFF,
    **dict.fromkeys(("SAFETY", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"), _FILTERED),
    **dict.fromkeys(("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT"), _FILTERED),
    "RECITATION": _RECITED,
    "LANGUAGE": ("the reply was stopped for a language that is not supported", False),
    **dict.fromkeys(("OTHER", "NO_IMAGE", "FINISH_REASON_UNSPECIFIED"), _STOPPED),
    **dict.fromkeys(("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"), _BAD_CALL),
}
"""The API's reasons for the end of a reply: the words of the error and whether it is retryable, or `None`."""

INVALID_STREAMS: dict[str, tuple[str, bool]] = {
    "NO_FINISH_REASON": _BROKEN,
    **dict.fromkeys(("NO_RESPONSE_TEXT", "THINKING_ONLY_RESPONSE"), _EMPTY),
    **dict.fromkeys(("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"), _BAD_CALL),
    "MAX_TOKENS_EXCEEDED": _CUT_OFF,
    "SAFETY_BLOCKED": _FILTERED,
    "RECITATION_BLOCKED": _RECITED,
    "OTHER_BLOCKED": _STOPPED,
}
"""The CLI's reasons for giving up on a reply."""

_REASONS: dict[str, failures.Cause] = {
    "API_KEY_INVALID": "auth",  # It comes with a 400.
    "RATE_LIMIT_EXCEEDED": "rate-limit",
    "QUOTA_EXHAUSTED": "usage-limit",
    "INSUFFICIENT_G1_CREDITS_BALANCE": "usage-limit",
}
"""The reasons in an error's details that say more than its status."""

_USED_UP = r"(?i)\bspend(?:ing)? cap\b|limit: ?0(?!\.?\d)"  # The API marks these only in words.
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_NO_DAILY_RESET = 60  # Seconds. A daily quota can come with the wait of the quota per minute.


def reply_failure(call: Json, invalid: str | None, label: str) -> TurnFailedError | None:
    """The error for a turn whose last model call this was. `invalid` is why the CLI gave up on it, if it did."""
    reason = as_text(call.get("finishReason"))
    if blocked := as_text(call.get("blockReason")):
        reason, ending = blocked, ("a safety filter blocked the prompt", False)
    elif reason and reason not in FINISH_REASONS:
        return failures.unknown_ending(label, f"the finish reason {reason}")
    elif known := FINISH_REASONS.get(reason):
        ending = known
    elif invalid is not None or not reason:
        reason = "NO_FINISH_REASON" if invalid is None else invalid
        if reason not in INVALID_STREAMS:
            return failures.unknown_ending(label, f"the invalid stream {reason}")
        ending = INVALID_STREAMS[reason]
    else:
        return None
    words = f"{label} did not finish the turn: {ending[0]} ({reason}). {as_text(call.get('explanation'))}"
    return TurnFailedError(words.rstrip(), retryable=ending[1])


def api_failure(error: Json, profile: AcpProfile) -> TurnFailedError:
    """The error for a model call that failed. ACP has none of its details, and says 500 where there was no status."""
    words, status = as_text(error.get("message")), as_int(error.get("status"))
    details = {key: value for part in as_objects(error.get("details")) for key, value in part.items()}
    quotas = " ".join(as_text(violation.get("quotaId")) for violation in as_objects(details.get("violations")))
    delay = as_text(details.get("retryDelay") or as_object(details.get("metadata")).get("quotaResetDelay"))
    if not delay and (said := re.search(r"(?:retry in|reset after) ([\d.hms]+)", words)):
        delay = said[1]
    wait = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+(?:\.\d+)?)(ms|[hms])", delay)) or None
    cause = _REASONS.get(as_text(details.get("reason")))
    if re.search("PerDay|Daily", quotas) or (status in (400, 429) and re.search(_USED_UP, words)):
        cause, wait = "usage-limit", wait if wait and wait > _NO_DAILY_RESET else None
    elif status is None and error.get("network"):
        cause = "outage"
    return failures.failure(
        profile.label,
        words,
        status=status,
        code=profile.api_code(words),
        cause=cause,
        retry_after=wait,
        login_advice=profile.login_advice,
    )
