"""Every way in which Codex can end a turn, from the schema of its app-server. What is not here is never a success."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from activecli import _wire
from activecli._providers import failures
from activecli._providers.failures import Cause
from activecli.adapter import Json, as_int, as_object, as_text
from activecli.errors import AuthFailure, TurnFailedError

STATUSES = "completed", "interrupted", "failed"
"""Of a turn that has ended. Even a `completed` one may have been ended by a hook, or have lost its reply."""

ERRORS: dict[str, tuple[Cause | None, int | None]] = {
    "unauthorized": ("auth", None),
    "rateLimitExceeded": ("rate-limit", None),
    "usageLimitExceeded": ("usage-limit", 429),
    "apiKeySpendLimitExceeded": ("usage-limit", None),
    "projectSpendLimitExceeded": ("usage-limit", None),
    "organizationSpendLimitExceeded": ("usage-limit", None),
    "internalServerError": ("outage", 500),
    "serverOverloaded": ("outage", None),
    "flexUnavailable": ("outage", None),
    "policyCapacityUnavailable": ("outage", None),
    "httpConnectionFailed": ("outage", None),
    "responseStreamConnectionFailed": ("outage", None),
    "responseStreamDisconnected": ("outage", None),
    "responseTooManyFailedAttempts": ("outage", None),
    "contextWindowExceeded": ("other", None),
    "sessionBudgetExceeded": ("other", None),
    "modelNotFound": ("other", None),
    "badRequest": ("other", None),
    "cyberPolicy": ("other", None),
    "bioPolicy": ("other", None),
    "misalignmentPolicyViolation": ("other", None),
    "inferenceHookDenied": ("other", None),
    "tooManyDenials": ("other", None),
    "sandboxError": ("other", None),
    "threadRollbackFailed": ("other", None),
    "activeTurnNotSteerable": ("other", None),
    "other": (None, None),
}
"""For each `codexErrorInfo`: its cause unless it comes with an HTTP status, and the status that it stands for."""

HOOKS: dict[str, Literal["withholds the prompt", "ends the turn", "goes on"]] = {
    "sessionStart": "withholds the prompt",
    "userPromptSubmit": "withholds the prompt",
    "preModelRequest": "ends the turn",
    "postModelRequest": "ends the turn",
    "preCompact": "ends the turn",
    "postCompact": "ends the turn",
    "stop": "ends the turn",
    "preToolUse": "goes on",
    "permissionRequest": "goes on",
    "postToolUse": "goes on",
    "subagentStart": "goes on",
    "subagentStop": "goes on",
    "interrupt": "goes on",
    "sessionEnd": "goes on",
}
"""What Codex does when a hook blocks or stops, unless the model is heard from again. It reports no error for any."""

CUT_OFF, FILTERED = "max_output_tokens", "content_filter"
_INCOMPLETE = {CUT_OFF: "the reply was cut off at the limit on output tokens", FILTERED: "a content filter stopped it"}
_LOGIN_ADVICE = "Run `codex login`, or set CODEX_API_KEY. Codex does not read OPENAI_API_KEY."
# Codex reports these as `other`, or as a disconnection, so that only the wording of its own messages tells them apart.
_PREFIXES: dict[str, Cause] = {
    "rate limit exceeded": "rate-limit",
    "stream disconnected before completion": "outage",
    "Missing environment variable": "auth",
}


def auth_error(words: str, kind: AuthFailure) -> TurnFailedError:
    return failures.failure("Codex", words, cause="auth", login_advice=_LOGIN_ADVICE, auth_kind=kind)


def stopped(reason: str) -> TurnFailedError:
    """The error for a turn that would end in the same way if it were repeated."""
    return failures.failure("Codex", reason, cause="other")


def unknown(status: object) -> TurnFailedError:
    return failures.unknown_ending("Codex", f"the status {status!r}")


def outlasting(limit: TurnFailedError) -> TurnFailedError:
    """The error for a rate limit that Codex is still waiting out after a minute."""
    error = failures.failure(
        "Codex", "the API told it to wait for over a minute.", status=limit.status, cause="rate-limit"
    )
    error.retryable = False
    return error


def retried(status: int | None, delay: float) -> TurnFailedError:
    """The error of a request of which only the status is known, and the seconds until Codex repeats it."""
    words = f"the API answered with status {status}" if status else "the API could not be reached"
    words += f", and the next try is in {delay:,.0f} s." if delay >= 1 else "."
    cause: Cause | None = None if status else "outage"
    return failures.failure("Codex", words, status=status, cause=cause, retry_after=delay, login_advice=_LOGIN_ADVICE)


def words_of(error: Json) -> str:
    explanation = as_object(error.get("misalignment")).get("detailedExplanation")
    return " ".join(filter(None, map(as_text, (error.get("message"), error.get("additionalDetails"), explanation))))


def why_incomplete(words: str) -> str | None:
    """The API's reason, if it stopped a reply before the model had finished."""
    found = re.search(r"Incomplete response returned, reason: (\w+)", words)
    return found[1] if found else None


def wait_in(words: str) -> float | None:
    """The seconds that the API's message about a rate limit says to wait, as in `try again in 1m30s`."""
    found = re.search(r"(?i)try again in ((?:\d+(?:\.\d+)? ?(?:ms|[hms]))+)", words)
    parts = re.findall(r"([\d.]+) ?(ms|[hms])", found[1].lower()) if found else ()
    return sum(float(number) * {"h": 3600, "m": 60, "s": 1, "ms": 0.001}[unit] for number, unit in parts) or None


def reset_of(windows: Iterable[Json]) -> int | None:
    """When the last of the quota's windows that are used up begins again."""
    full = (window for window in windows if (as_int(window.get("usedPercent")) or 0) >= 100)
    return max(filter(None, (as_int(window.get("resetsAt")) for window in full)), default=None)


def reset_in(words: str, now: int | None) -> float | None:
    """The end of the minute that a message names in local time. The date is left out if it is that of `now`."""
    from datetime import datetime

    found = re.search(r"(?i)try again at (?:(\w{3}) (\d+)\w\w, (\d{4}) )?(\d+):(\d\d) ([AP])M", words)
    with suppress(ValueError, OverflowError, OSError):
        if found and (found[1] or now):
            day = datetime.fromtimestamp(now or 0)
            if found[1]:  # By position, since `strptime` would go by the program's locale.
                month = "JanFebMarAprMayJunJulAugSepOctNovDec".index(found[1]) // 3 + 1
                day = datetime(int(found[3]), month, int(found[2]))
            hour = int(found[4]) % 12 + 12 * (found[6].upper() == "P")
            return day.replace(hour=hour, minute=int(found[5]), second=59).timestamp() + 1
    return None


def failure(error: Json, resets_at: float | None = None) -> TurnFailedError:
    """A turn's error, or that of one try. Its `codexErrorInfo` is a kind, or an object whose one key is."""
    info, words = error.get("codexErrorInfo"), words_of(error)
    kind, detail = next(iter(as_object(info).items()), (as_text(info) or "other", None))
    if reason := why_incomplete(words):
        return stopped(f"{_INCOMPLETE.get(reason, 'the reply was left incomplete')} ({reason}).")
    cause, status = ERRORS.get(kind, ("other", None))
    if kind not in ERRORS:
        words = f"{words} ({kind})".lstrip()
    own, code = as_text(error.get("additionalDetails")) or words, None
    if given := as_int(as_object(detail).get("httpStatusCode")):
        cause, status = None, given
    elif kind in ("other", "badRequest") and (body := _api_error(words)):  # Codex passes on the body of a 400 alone.
        cause, status, code = None, 400, as_text(body.get("code"))
        words = as_text(body.get("message")) or words
    elif kind in ("other", "responseStreamDisconnected"):
        cause = next((meant for prefix, meant in _PREFIXES.items() if own.startswith(prefix)), cause)
    cause = cause or failures.cause_of(words, status, code)
    return failures.failure(
        "Codex",
        words,
        status=status,
        cause=cause,
        resets_at=resets_at if cause == "usage-limit" else None,
        retry_after=wait_in(words),
        login_advice=_LOGIN_ADVICE,
        auth_kind="not-logged-in" if own.startswith("Missing environment variable") else "invalid",
    )


def _api_error(words: str) -> Json:
    body = as_object(_wire.loads(words.encode())) if words.startswith("{") else {}
    return as_object(body.get("error")) or body
