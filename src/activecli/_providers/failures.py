"""The one classification of the model API's errors, for every provider: by code, then by status, and by words last."""

from __future__ import annotations

import re
from typing import Literal, TypeAlias

from activecli.errors import _SHORT_WAIT, AuthError, AuthFailure, RateLimitError, TurnFailedError

Cause: TypeAlias = Literal["auth", "rate-limit", "usage-limit", "outage", "other"]
"""Waiting a moment can cure a `rate-limit` or an `outage`. A `usage-limit` is a quota, a plan's or a balance."""

_API_CODES: dict[str, Cause] = {
    **dict.fromkeys(("authentication_error", "invalid_api_key", "API_KEY_INVALID", "UNAUTHENTICATED"), "auth"),
    **dict.fromkeys(("rate_limit_error", "rate_limit_exceeded", "RESOURCE_EXHAUSTED"), "rate-limit"),
    **dict.fromkeys(("billing_error", "insufficient_quota", "usage_limit_reached"), "usage-limit"),
    **dict.fromkeys(("overloaded_error", "server_error", "server_is_overloaded", "UNAVAILABLE"), "outage"),
}
_STATUSES: dict[int, Cause] = {401: "auth", 402: "usage-limit", 408: "outage", 429: "rate-limit"}
_WORDS: dict[Cause, str] = {
    "usage-limit": r"usage limit|insufficient.quota|exceeded your current quota|credit balance is too low",
    "rate-limit": r"\b429\b|\brate.?limit|too many requests|resource.exhausted|\bquota\b",
    "auth": r"(invalid|incorrect|missing) api.?key|api.?key (is )?(not valid|invalid|missing)|unauthori[sz]ed"
    r"|authentication (failed|error|required)|credentials? (was|were) rejected|not (logged|signed) in",
    "outage": r"server (had an )?error|overloaded|service unavailable|bad gateway|timed out|cannot connect|ECONN",
}


def cause_of(words: str, status: int | None = None, code: str | None = None) -> Cause:
    """`code` is the API's own name for the error. The words count only if there is no status and no known code."""
    if code in _API_CODES:
        return _API_CODES[code]
    if status is not None:
        return _STATUSES.get(status, "outage" if status >= 500 else "other")
    return next((cause for cause, pattern in _WORDS.items() if re.search(pattern, words, re.IGNORECASE)), "other")


def failure(
    label: str,
    words: str,
    *,
    status: int | None = None,
    code: str | None = None,
    cause: Cause | None = None,
    resets_at: float | None = None,
    retry_after: float | None = None,
    login_advice: str = "",
    auth_kind: AuthFailure = "invalid",
) -> TurnFailedError:
    """The error for a failed turn. Pass `cause` where the CLI's own table of endings has settled it.

    `resets_at` is in Unix seconds, and `retry_after` in seconds from now.
    """
    cause, words = cause or cause_of(words, status, code), words or "it gave no reason"
    if cause == "auth":
        return AuthError(
            f"{label} could not authenticate: {words}\n  {login_advice}".rstrip(), status=status, kind=auth_kind
        )
    if cause in ("rate-limit", "usage-limit"):
        message = f"{label} hit a {cause.replace('-', ' ')}: {words}"
        error = RateLimitError(message, status=status, retryable=cause == "rate-limit")
        if cause == "usage-limit" and (retry_after or 0) <= _SHORT_WAIT:  # A gateway's stock advice, not a reset.
            retry_after = None
        return error._resetting(resets_at, retry_after)
    return TurnFailedError(f"{label} failed the turn: {words}", status=status, retryable=cause == "outage")


def unknown_ending(label: str, what: str) -> TurnFailedError:
    """The error for a way of ending a turn that is in no table, and so cannot be taken for a success."""
    return TurnFailedError(f"{label} ended the turn in an unknown way: {what}. Update activecli.")
