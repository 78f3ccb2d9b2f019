"""Each way in which ACP can end a prompt: a stop reason or a JSON-RPC error. What is not listed is never a success."""

from __future__ import annotations

import re

from activecli._providers import failures
from activecli._providers.acp.frames import complaint
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.jsonrpc import RpcError
from activecli.adapter import as_int, as_object, as_text
from activecli.errors import MaxTurnsError, TurnFailedError

AUTH_REQUIRED = -32000

STOP_REASONS: dict[str, tuple[type[TurnFailedError], str] | None] = {
    "end_turn": None,
    "cancelled": None,
    "max_tokens": (TurnFailedError, "did not finish the turn: it ran out of tokens or of context"),
    "refusal": (TurnFailedError, "did not finish the turn: the model refused to go on"),
    "max_turn_requests": (MaxTurnsError, "stopped at its own limit on model calls, or took the turn for a loop"),
}
"""The error and its words, or `None` for a turn that completed or was interrupted."""

ERROR_CODES: dict[int, failures.Cause] = {
    AUTH_REQUIRED: "auth",
    -32002: "other",  # A resource was not found.
    -32600: "other",  # The request is invalid.
    -32601: "other",  # The method does not exist.
    -32602: "other",  # The parameters are invalid.
    -32700: "other",  # The line could not be parsed.
    -32800: "other",  # The request was cancelled.
}
"""The codes that settle the cause. Under any other, such as -32603, an agent passes on the model API's error."""

_NEWER_CODES: dict[int, failures.Cause] = {-32003: "usage-limit", -32004: "outage"}
"""Agents that are older than these use the same numbers for their own ends, so a status or clear words come first."""


def stop_failure(reason: object, profile: AcpProfile) -> TurnFailedError | None:
    """The error for a reply's `stopReason`, if the agent cut the turn short."""
    if not isinstance(reason, str) or reason not in STOP_REASONS:
        what = "a reply with no stop reason" if reason is None else f"the stop reason {str(reason)[:100]!r}"
        return failures.unknown_ending(profile.label, what)
    ending = STOP_REASONS[reason]
    return ending[0](f"{profile.label} {ending[1]}.") if ending else None


def failure(error: RpcError, profile: AcpProfile) -> TurnFailedError:
    """The error for a prompt that got an error as its reply."""
    words = complaint(error)
    status = profile.status(error.code, words) or _stated_status(error) or status_in(words)
    code = profile.api_code(words)
    unexplained = status is None and failures.cause_of(words, None, code) == "other"
    return failures.failure(
        profile.label,
        words,
        status=status,
        code=code,
        cause=ERROR_CODES.get(error.code) or (_NEWER_CODES.get(error.code) if unexplained else None),
        login_advice=profile.login_advice,
        auth_kind="not-logged-in" if error.code == AUTH_REQUIRED else "invalid",
    )


def start_failure(error: RpcError, profile: AcpProfile, doing: str) -> TurnFailedError:
    """The error for a step of the handshake. `doing` is as in `could not start`."""
    found = failure(error, profile)
    if type(found) is not TurnFailedError:
        return found
    words = f"{profile.label} {doing}: {complaint(error)}"
    return TurnFailedError(words, status=found.status, retryable=found.retryable)


def status_in(words: str) -> int | None:
    """An HTTP status that the words of an error call one, as in `Error: 401 ...` or `(HTTP 503)`."""
    found = re.search(r"(?i)(?:error|\bhttp|\bstatus|\bcode)\W{1,4}([45]\d\d)(?![\w.,]\d|\w)", words)
    return int(found[1]) if found else None


def _stated_status(error: RpcError) -> int | None:
    """An HTTP status in the error's data, or at the start of its details, where the model APIs' own SDKs put it."""
    data = as_object(error.data)
    opening = re.match(r"([45]\d\d) ", as_text(data.get("details")))
    status = as_int(data.get("status") or data.get("statusCode")) or (int(opening[1]) if opening else 0)
    return status if 400 <= status <= 599 else None
