"""The ways in which Qwen Code's last model call can end, which ACP does not tell apart. Unlisted ones are failures."""

from __future__ import annotations

from activecli._providers import failures
from activecli.adapter import AcpProfile, Json, as_float, as_int, as_text
from activecli.errors import TurnFailedError

_LONGEST_WAIT = 60  # Seconds, as in `qwen-reports.cjs`.
_FILTERED = "a safety filter stopped the reply"
FINISH_REASONS: dict[str, str | None] = {
    "STOP": None,
    "MAX_TOKENS": "the reply was cut off at the limit on output tokens",
    **dict.fromkeys(("SAFETY", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"), _FILTERED),
    "RECITATION": "the reply was stopped for reciting its sources",
}


def reply_failure(call: Json, label: str) -> TurnFailedError | None:
    """The error for a turn whose last model call this was."""
    reason = as_text(call.get("finishReason"))
    if not reason:
        return TurnFailedError(f"{label} did not finish the turn: the model's stream broke off.", retryable=True)
    if reason not in FINISH_REASONS:
        return failures.unknown_ending(label, f"the finish reason {reason}")
    words = FINISH_REASONS[reason]
    return TurnFailedError(f"{label} did not finish the turn: {words} ({reason}).") if words else None


def api_failure(error: Json, profile: AcpProfile) -> TurnFailedError:
    """The error for a model call that failed. One with no status got no answer, or only a part of one."""
    words, status, code = as_text(error.get("message")), as_int(error.get("status")), as_text(error.get("code"))
    wait, cause = as_float(error.get("retryAfter")), failures.cause_of(words, status, code)
    if cause == "other" and status is None:
        cause = "outage"
    elif cause == "rate-limit" and (wait or 0) > _LONGEST_WAIT:
        cause = "usage-limit"
    advice = profile.login_advice
    return failures.failure(profile.label, words, status=status, cause=cause, retry_after=wait, login_advice=advice)
