"""The lower layer of Gemini CLI's adapter: a turn's answer, ending, usage and model, from what `observer.cjs` tells.

Over ACP a reply that was cut off, blocked or stopped by a hook ends as any other, and routing, compaction and subagents
use no tokens. The session file has no finish reasons, and the CLI's telemetry has one destination, which is the user's.
"""

from __future__ import annotations

import re

from activecli._providers.acp.adapter import AcpAdapter
from activecli._providers.acp.gemini import endings
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.jsonrpc import Reply
from activecli.adapter import (
    TOOL_SERVER,
    Json,
    Line,
    Prompt,
    Setup,
    Spent,
    TurnEnded,
    as_float,
    as_int,
    as_object,
    as_text,
)
from activecli.errors import ActiveCliError, TurnFailedError, UnsupportedError
from activecli.events import RetryEvent
from activecli.results import Usage

_COMPACTORS = "utility_compressor", "utility_state_snapshot_processor"


class _Turn:
    """What has been observed since the prompt."""

    def __init__(self) -> None:
        self.calls = 0
        """The main agent's model calls that were not done again."""
        self.began = self.replying = False
        """Whether the main agent has called the model, and whether it still waits for a whole reply."""
        self.reply: Json | None = None
        """Its last call."""
        self.model: str | None = None
        self.error: Json | None = None
        """Of the last model call, whoever made it."""
        self.invalid: str | None = None
        """Why the CLI gave up on a reply."""
        self.halt: str | None = None
        """The reason of a hook that ended the turn."""
        self.summary = ""
        self.held: set[str] = set()
        """The ids of the tool calls that a hook wants confirmed."""
        self.blocked: list[str] = []
        """The ids of those that a hook refused."""


class ObservedLayer(AcpAdapter):
    counts_calls = True

    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self.observing = False
        """It stays false only in an adapter that was given no launch, and has ACP alone to go by."""
        self.seen = _Turn()
        self._unobserved = "a launcher may have dropped NODE_OPTIONS"
        self._used = Usage()
        self._last_stored: str | None = None  # The id of the last message in the session's file.

    def on_initialized(self, reply: Reply) -> None:
        if self.observing or reply.error or not self.launch.findings:
            return super().on_initialized(reply)
        self.version = as_text(as_object(reply.result.get("agentInfo")).get("version")) or None
        self.give_up(
            UnsupportedError(
                "Gemini CLI did not load the script that shows how a turn ended and runs your hooks: "
                f"{self._unobserved}. Use a tested release from npm, and let a launcher pass on its environment."
            )
        )

    def prompt(self, prompt: Prompt) -> None:
        self.seen = _Turn()
        super().prompt(prompt)

    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        if not method.startswith("activecli/"):
            return super().on_notification(method, params, line)
        seen, role = self.seen, params.get("role")
        match method.removeprefix("activecli/"):
            case "observing":
                self.observing = True
            case "unobserved":
                self._unobserved = as_text(params.get("reason"))
            case "stored":
                self._last_stored = as_text(params.get("id")) or None
            case "warning":
                self.notice("Gemini CLI: " + as_text(params.get("message")).partition(" Press F12")[0].strip(), line)
            case "mcp_servers":
                self._on_servers(as_object(params.get("statuses")), params.get("complaints"), line)
            case "calling" if role == "main":
                self.compacting = False  # Nothing tells of a compaction that failed.
                seen.began, seen.replying, seen.invalid, seen.halt = True, True, None, None
                seen.model = seen.model or as_text(params.get("model")) or None
            case "calling" if role in _COMPACTORS:  # One compaction takes two calls.
                self.compacting = self.in_turn
            case "calling" if role == "subagent":
                self.compacting = False
            case "called":
                self._on_called(params, line)
            case "retry" if self.in_turn:
                self._on_retry(params, line)
            case "sending":
                self._check_max_turns()
            case "redoing":  # A hook has rejected the answer, or the CLI has taken it for a loop.
                self.withdraw()
                self._check_max_turns()
            case "chat_compressed":
                self.finish_blocks()
                self.finish_block("summary", seen.summary, line, thinking=True)
                self.compacting = False
            case "invalid_stream":
                seen.invalid = as_text(params.get("type"))
            case "agent_execution_stopped" | "agent_execution_blocked":
                seen.halt = as_text(params.get("reason"))
            case "hook_asks":
                seen.held.add(as_text(params.get("callId")))
            case "hook_blocked":  # The CLI's only frame about this call has no title.
                about = {"toolCallId": as_text(params.get("callId")), "title": params.get("title")}
                self.call(about).fields |= about
                seen.blocked.append(as_text(params.get("callId")))
        return True

    def on_retry(self, retry: RetryEvent) -> None:
        if not self.observing:  # The CLI's own word of a retry has no status, and stops after a fallback.
            super().on_retry(retry)

    def _on_servers(self, statuses: Json, complaints: object, line: Line) -> None:
        """A server with no status was not tried, which for one of the user's own is the user's choice."""
        given = {*self.setup.mcp_servers, *[TOOL_SERVER] * bool(self.bridge)}
        for name in sorted(given | {name for name, status in statuses.items() if status}):
            if statuses.get(name) != "connected":
                said = (as_text(text) for text in (complaints if isinstance(complaints, list) else ()))
                why = next((text.partition(f"'{name}': ")[2] for text in said if f"'{name}': " in text), "")
                why = why or ("it may need a login" if statuses.get(name) else "a setting turns it off")
                self.notice(f"Gemini CLI runs without the MCP server {name}: {why}", line)

    def _on_called(self, call: Json, line: Line) -> None:
        seen, role, usage = self.seen, call.get("role"), _usage(as_object(call.get("usage")))
        self._used += usage
        if role in _COMPACTORS:
            seen.summary = as_text(call.get("text")) or seen.summary
        if not self.in_turn:
            return
        seen.error = as_object(call.get("error")) or None
        goes_on = role != "main"
        if role == "main":
            seen.reply = call
            if usage.total_tokens or not seen.error:
                seen.model = as_text(call.get("model")) or seen.model
            if call.get("finishReason") and not seen.error:
                seen.calls, seen.replying, goes_on = seen.calls + 1, False, bool(call.get("wantsTools"))
            if goes_on:  # ACP shows nothing of a call of a tool that does not exist.
                self.finish_blocks()
                self.said.clear()
            elif call.get("finishReason") == "STOP":
                self.finish_blocks()
        if usage.total_tokens:
            model = seen.model or as_text(call.get("model")) or None
            goes_on = goes_on and not self.cancelling
            self.output.append(Spent(usage=self._used, goes_on=goes_on, model=model, line=line))

    def _check_max_turns(self) -> None:
        """Another model call is due. The count is not given sooner, so that the last allowed call's tools still run."""
        if self.setup.max_turns and self.seen.calls >= self.setup.max_turns:
            self.output.append(Spent(usage=self._used, goes_on=True, calls=self.seen.calls, model=self.seen.model))

    def _on_retry(self, retry: Json, line: Line) -> None:
        seen, reason, label = self.seen, as_text(retry.get("reason")), self.profile.label
        cause = endings.api_failure(seen.error, self.profile) if seen.error else None
        if retry.get("role") == "main":
            cause = cause or endings.reply_failure(as_object(seen.reply), reason, label)
            seen.calls, seen.replying = seen.calls - (not seen.replying), True
            self.withdraw()
        reason = re.sub(r"\AGemini CLI [^:]*: ", "", str(cause.args[0])) if cause else reason
        attempt, delay = as_int(retry.get("attempt")) or 1, as_float(retry.get("delay"))
        self.output.append(RetryEvent(attempt=attempt, reason=reason, delay=delay, _cause=cause, _line=line))

    def turn_usage(self, reply: Reply) -> Usage:
        used, self._used = self._used, Usage()
        return used if self.observing and used.total_tokens else super().turn_usage(reply)

    def turn_error(self, reply: Reply) -> ActiveCliError | None:
        seen, label, error = self.seen, self.profile.label, super().turn_error(reply)
        if reply.error and seen.error:
            error = endings.api_failure(seen.error, self.profile)
        elif reply.error and self.observing and reply.error.code == 500:  # The CLI's own fault, and not the API's.
            error = TurnFailedError(f"{label} failed the turn: {reply.error.message}")
        elif error is None and seen.halt is not None:
            error = TurnFailedError(f"A hook ended {label}'s turn: {seen.halt or 'it gave no reason'}")
        elif error is None and seen.reply is not None:
            error = endings.reply_failure(seen.reply, seen.invalid, label)
        if isinstance(error, TurnFailedError) and error.retryable:
            self.withdraw()
        return error

    def is_forgotten(self, *, interrupted: bool, failed: bool) -> bool:
        # A cancel during any model call takes the whole turn out of the history, with its tool calls.
        return (interrupted and self.seen.replying) or super().is_forgotten(interrupted=interrupted, failed=failed)

    def on_ended(self, prompt: Prompt, instructions: str | None, spent_before: float | None, reply: Reply) -> None:
        super().on_ended(prompt, instructions, spent_before, reply)
        ended, seen = self.output[-1], self.seen
        if isinstance(ended, TurnEnded):
            ended.model, ended.denied = seen.model, tuple(seen.blocked)
            ended.withheld = seen.halt is not None and not seen.began
            # Also after a turn that was not kept: nothing forks there, and any later turn is then known as another's.
            ended.anchor = self._last_stored


def _usage(counts: Json) -> Usage:
    if not counts:
        return Usage()
    names = "prompt", "toolUsePrompt", "cachedContent", "candidates", "thoughts"
    given, fetched, cached, output, thoughts = (as_int(counts.get(f"{name}TokenCount")) or 0 for name in names)
    return Usage(
        input_tokens=max(given - cached, 0) + fetched,
        cache_read_tokens=cached or None,
        output_tokens=output + thoughts,
        reasoning_tokens=thoughts or None,
    )
