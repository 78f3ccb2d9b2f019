"""Every way in which Claude Code ends a turn, and the error that each stands for.

A `result` frame has three marks, and the CLI's own `is_error` misses some failures. A turn has completed only if each
mark that it has is listed here as a normal end.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

import msgspec

from activecli._providers import failures
from activecli._providers.claude import credentials
from activecli._providers.claude.settings import SettingsFile
from activecli._providers.failures import Cause
from activecli.adapter import Json, as_float, as_int, as_object, as_text
from activecli.errors import ActiveCliError, BudgetExceededError, MaxTurnsError, TurnFailedError

LABEL = "Claude Code"
_NORMAL = ""
_CUT_OFF = "the reply was cut off at the limit on output tokens"
_TOO_LONG = "the conversation does not fit the model's context"
_MAX_TURNS, _MAX_BUDGET = "it reached max_turns", "it reached max_budget_usd"
_NO_TYPED_ANSWER = "the model gave no answer that fits the schema"

# Each value says why the turn has failed.
SUBTYPES = {
    "success": _NORMAL,
    "error_during_execution": "an error stopped it",
    "error_max_turns": _MAX_TURNS,
    "error_max_budget_usd": _MAX_BUDGET,
    "error_max_structured_output_retries": _NO_TYPED_ANSWER,
}
INTERRUPTS = "aborted_streaming", "aborted_tools"
TERMINAL_REASONS = {
    "completed": _NORMAL,
    **dict.fromkeys(INTERRUPTS, "it was interrupted"),
    "api_error": "the model's API returned an error",
    "model_error": "the call of the model failed",
    "image_error": "an image could not be sent",
    "blocking_limit": _TOO_LONG,
    "prompt_too_long": _TOO_LONG,
    "rapid_refill_breaker": "the context filled up again after each compaction",
    "malformed_tool_use_exhausted": "the model's tool calls could not be parsed",
    "hook_stopped": "a hook stopped it",
    "stop_hook_prevented": "a Stop hook stopped it",
    "tool_deferred": "a hook deferred a tool call",
    "tool_deferred_unavailable": "the tool of a deferred call is no longer there",
    "background_requested": "it was moved to the background before it had an answer",
    "conversation_ended": "the conversation has been ended",
    "turn_setup_failed": "it could not be set up",
    "max_turns": _MAX_TURNS,
    "budget_exhausted": _MAX_BUDGET,
    "structured_output_retry_exhausted": _NO_TYPED_ANSWER,
}
CUTS = "max_tokens", "model_context_window_exceeded"
STOP_REASONS = {  # These are the API's, of the last reply.
    "end_turn": _NORMAL,
    "stop_sequence": _NORMAL,
    "tool_use": _NORMAL,  # A typed answer is a tool call.
    **dict.fromkeys(CUTS, _CUT_OFF),
    "refusal": "the API's safety filter stopped the reply",
    **dict.fromkeys(("pause_turn", "compaction"), "the API paused the reply, and the CLI did not go on with it"),
}
_MARKS = {"terminal_reason": TERMINAL_REASONS, "subtype": SUBTYPES, "stop_reason": STOP_REASONS}
DROPPED = "cancelled", "discarded", "refused"
"""The states of a message that will get no turn, if it has not had one."""
COMMAND_OUTCOMES = {"unavailable_headless": True, "unknown": True, "failed": True, "restart_required": False}
"""Whether a slash command with this outcome has failed."""

ERROR_KINDS: dict[str, Cause | None] = {
    **dict.fromkeys(("authentication_failed", "oauth_org_not_allowed", "cloud_credential_error"), "auth"),
    **dict.fromkeys(("account_on_hold", "verification_required"), "auth"),
    "billing_error": "usage-limit",
    "rate_limit": "rate-limit",
    **dict.fromkeys(("overloaded", "server_error"), "outage"),
    **dict.fromkeys(("invalid_request", "model_not_found", "max_output_tokens"), "other"),
    "unknown": None,
}
"""The CLI's coarse names for an error of the API. With `None`, the status decides."""
_ERROR_CODES: dict[str, Cause] = {  # Its finer names. The many others say no more than the kind does.
    **dict.fromkeys(("no_credential", "provider_credentials", "stored_login_refused"), "auth"),
    **dict.fromkeys(("gateway_signin_required", "gateway_session_expired", "invalid_credential_header"), "auth"),
    **dict.fromkeys(("api_key_auth_disabled", "org_disabled_credential"), "auth"),
    **dict.fromkeys(("usage_limit_reached", "model_requires_usage_credits"), "usage-limit"),
    "long_context_credits_required": "usage-limit",
    **dict.fromkeys(("connection_failed", "no_response", "stream_idle_timeout", "computer_slept"), "outage"),
    **dict.fromkeys(("tls_untrusted_ca", "tls_cert_signature_failure", "gateway_content_type"), "other"),
    **dict.fromkeys(("request_forbidden", "network_edge_blocked", "dlp_request_denied", "hook_denied"), "other"),
    **dict.fromkeys(("safety_monitor_blocked", "empty_completion"), "other"),
}
# The CLI passes on none of the headers that come with an API key's limit, so these words are all that tell its end.
_REGAINS_ACCESS = r"regain access on (\d{4}-\d\d-\d\d) at (\d\d:\d\d) UTC"


class Signs(msgspec.Struct):
    """What the frames before a result have shown of how the turn will end."""

    complaint: Json = {}
    """The `assistant` frame in which the CLI reported an error, if no reply has come since."""
    failed_command: str = ""
    """The output of a slash command that failed."""
    compaction_failed: bool = False
    blocked_prompt: str | None = None
    """The reason of the hook that kept the prompt from the model."""
    stop_reason: str = ""
    """The reason that a hook gave for stopping the turn."""
    unfinished: bool = False
    """Whether the model was asked to go on with a reply that was cut off, and has not."""
    retries_left: bool | None = None
    """Whether the CLI would have tried its latest request once more, if it has tried that again at all."""


def is_interrupt(result: Json, signs: Signs, asked: bool) -> bool:
    """An interrupted turn looks like a failed one in all but `terminal_reason`."""
    if asked and signs.compaction_failed and result.get("local_command") == "compact":
        return True
    if reason := result.get("terminal_reason"):
        return reason in INTERRUPTS
    return asked and result.get("subtype") == "error_during_execution"


def error_of(result: Json, signs: Signs, account: Json, quota: Json) -> ActiveCliError | None:
    """The error that a result stands for, if any. `quota` is the CLI's last word on a subscription's limits."""
    subtype, words = as_text(result.get("subtype")), complaint(result)
    if subtype == "error_max_turns" or result.get("terminal_reason") == "max_turns":
        return MaxTurnsError(f"{LABEL} stopped at max_turns: {words}")
    if subtype == "error_max_budget_usd":
        return BudgetExceededError(f"{LABEL} stopped at max_budget_usd: {words}", option="max_budget_usd")
    if is_blocked(result, signs):
        return _stopped(f"a hook blocked the prompt: {signs.blocked_prompt or 'see your UserPromptSubmit hooks'}")
    if result.get("local_command") == "compact" and (signs.compaction_failed or words.startswith("Error")):
        return _api_failure({"api_error_status": status_in(words)}, words, Signs(), account, quota)
    marks = [(name, table, as_text(result[name])) for name, table in _MARKS.items() if result.get(name) is not None]
    if result.get("is_error") is True or subtype.startswith("error"):
        reason = next(filter(None, (table.get(value) for _, table, value in marks)), subtype)
        return _api_failure(result, words or reason, signs, account, quota)
    for name, table, value in marks:
        if value not in table:
            return failures.unknown_ending(LABEL, f"its {name} was {result[name]!r:.100}")
        if reason := table[value]:
            return _stopped(f"{reason}: {signs.stop_reason}" if signs.stop_reason and "hook" in value else reason)
    if signs.failed_command:
        return _stopped(signs.failed_command)
    return _stopped("the reply was cut off, and the model did not go on with it") if signs.unfinished else None


def dropped(state: str) -> TurnFailedError | None:
    """The error for a message that got no turn. Only an interrupt cancels one."""
    return None if state == "cancelled" else _stopped(f"it {state} a message, which the model did not see")


def retry_cause(frame: Json, account: Json) -> TurnFailedError:
    """The error behind an `api_retry` frame. With no status, the connection has failed."""
    kind, status = as_text(frame.get("error")) or "unknown", as_int(frame.get("error_status"))
    if kind == "authentication_failed":
        return credentials.refusal("the API refused its credentials.", status, account)
    return failures.failure(LABEL, kind, status=status, cause=ERROR_KINDS.get(kind) or (None if status else "outage"))


def complaint(result: Json) -> str:
    """The CLI's own words for a failure."""
    errors = result.get("errors")
    listed = "; ".join(filter(None, map(as_text, errors))) if isinstance(errors, list) else ""
    return listed or as_text(result.get("result"))


def status_in(words: str) -> int | None:
    """The HTTP status in the CLI's message about an error of the API."""
    found = re.search(r"(?i)API Error:? (?:[\w ]+\()?([45]\d\d)\b", words)
    return int(found[1]) if found else None


def limit_end(words: str) -> float | None:
    """When an API key's usage limit ends, in Unix seconds, if the API's message is about one."""
    from datetime import datetime

    found = re.search(_REGAINS_ACCESS, words)
    try:
        return datetime.fromisoformat(f"{found[1]}T{found[2]}Z").timestamp() if found else None
    except ValueError:
        return None


def is_blocked(result: Json, signs: Signs) -> bool:
    """Whether a hook kept the prompt from the model."""
    return signs.blocked_prompt is not None or bool(result.get("prompt_ending"))


def retries(environ: Mapping[str, str], files: Iterable[SettingsFile]) -> bool:
    """Whether the CLI tries a failed request again by itself."""
    places = environ, *(as_object(file.data.get("env")) for file in files)
    return all(str(place.get("CLAUDE_CODE_MAX_RETRIES")).strip() != "0" for place in places)


def _stopped(reason: str) -> TurnFailedError:
    return failures.failure(LABEL, reason, cause="other")


def _api_failure(result: Json, words: str, signs: Signs, account: Json, quota: Json) -> TurnFailedError:
    status, kind = as_int(result.get("api_error_status")), as_text(signs.complaint.get("error"))
    code = as_text(result.get("api_error") or signs.complaint.get("api_error"))
    api_code = as_text(result.get("api_error_type")) or None
    cause = _ERROR_CODES.get(code) or ERROR_KINDS.get(kind) or failures.cause_of(words, status, api_code)
    if cause == "auth" and status == 403 and not code and not re.search(r"(?i)revoked|expired|organization", words):
        cause = "other"  # Older versions call every 403 a failure to authenticate.
    if cause == "auth":
        return credentials.refusal(words, status, account, missing=code == "no_credential")
    resets_at = limit_end(words)
    limit = as_object(as_object(signs.complaint.get("api_error_params")).get("rate_limit_info")) or quota
    if cause in ("rate-limit", "usage-limit") and limit.get("status") == "rejected" and not limit.get("isUsingOverage"):
        cause, resets_at = "usage-limit", as_float(limit.get("resetsAt"))
    elif resets_at is not None:
        cause = "usage-limit"
    error = failures.failure(LABEL, words, status=status, cause=cause, resets_at=resets_at)
    if cause == "rate-limit" and api_code and signs.retries_left and not credentials.is_subscription(account):
        error.retryable = False  # The CLI gives up early only if the API says to wait for over a minute.
    return error
