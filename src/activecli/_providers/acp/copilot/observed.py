"""The lower layer of Copilot CLI's adapter: who speaks, and a turn's ending, usage and model, from the CLI's events.

Over ACP alone a failure ends as a success, and notices and the words of subagents all look like the model's answer.
An event that is over 32 KiB comes without its data.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from activecli import _wire
from activecli._providers import failures
from activecli._providers.acp import frames
from activecli._providers.acp.copilot.profile import EXTENSION
from activecli.adapter import (
    AcpAdapter,
    AcpProfile,
    Alarm,
    Json,
    Line,
    Prompt,
    Reply,
    Setup,
    Spent,
    TurnEnded,
    as_float,
    as_int,
    as_object,
    as_text,
)
from activecli.errors import ActiveCliError, TurnFailedError
from activecli.events import RetryEvent
from activecli.results import Usage

_EVENT_PATIENCE = 3  # Seconds.
_CANCELS_HELD = 2  # They are half a second apart. A hook or an MCP server can hold up the start of a turn.
_SHOWN_OTHERWISE = "file_created", "cancellation", "model_retry"
_CAUSES: dict[str, failures.Cause] = {"authentication": "auth", "quota": "usage-limit"}
_UNFINISHED = {
    "length": "the reply was cut off at the limit on output tokens",
    "content_filter": "a safety filter stopped the reply",
}


class _Turn:
    """What has been observed since the prompt."""

    def __init__(self) -> None:
        self.only_compacts = self.compacted = False
        self.compaction_id: str | None = None
        self.ending: Callable[[], object] | None = None
        """Ends a turn whose reply has overtaken its last events, as that to a compaction or a cancel can."""
        self.busy = False
        """Whether the CLI has begun on the prompt, and has not yet told of its end."""
        self.cancels = 0
        self.used = Usage()
        self.unreported = Usage()
        """The part of that since the CLI last answered a prompt."""
        self.retries = 0
        self.reply: Json | None = None
        """The main agent's last model call that was answered."""
        self.failed_call: Json = {}
        """The one after that."""
        self.error: TurnFailedError | None = None
        self.anchor: str | None = None


class ObservedLayer(AcpAdapter):
    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self.seen = _Turn()
        self.agents: dict[str, str] = {}
        """By a subagent's id in the CLI, the id of the call that started it."""
        self._speaker: str | None = None  # Of the next chunk: a subagent, "" for the CLI, or None for the main agent.

    def prompt(self, prompt: Prompt) -> None:
        self.seen, self._speaker = _Turn(), None
        super().prompt(prompt)

    def on_going_on(self, usage: Usage) -> None:
        self.seen.ending = None

    def compact(self, instructions: str | None) -> None:
        self.prompt(Prompt(text=f"/compact {instructions or ''}".rstrip(), expand=True))
        self.seen.only_compacts = True

    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        if not method.lstrip("_").startswith(EXTENSION):
            return super().on_notification(method, params, line)
        agent = as_text(params.get("agentId"))
        self.on_event(as_text(params.get("type")), as_object(params.get("data")), self.agents.get(agent, agent), line)
        if params.get("type") == "subagent.started":
            self.agents[agent] = as_text(as_object(params.get("data")).get("toolCallId")) or agent
        return True

    def on_event(self, kind: str, data: Json, agent: str, line: Line) -> None:
        """Take one of the CLI's own events. `agent` is empty for the main agent."""
        seen, words = self.seen, as_text(data.get("message"))
        match kind:
            case "assistant.message_delta" | "assistant.reasoning_delta":
                self._expect(agent or None)
            case "assistant.intent":
                self._expect("")
            case "session.info" | "session.warning" | "session.error":
                self._expect("")
                if kind == "session.error" and self.in_turn and not agent:
                    seen.error = self._failure(data)
                elif words and data.get("infoType") not in _SHOWN_OTHERWISE:
                    self.notice(f"Copilot CLI: {words}", line, level="info" if kind == "session.info" else "warning")
            case _ if not self.in_turn:
                pass
            case "session.idle" if not agent:
                self._on_idle()
            case "assistant.turn_start" if not agent:
                self._on_busy()
                seen.anchor, seen.error = as_text(data.get("interactionId")) or seen.anchor, None
            case "assistant.usage":
                is_main = not agent and data.get("interactionType") in (None, "conversation-agent")
                if is_main:
                    seen.reply, seen.failed_call, seen.retries = data, {}, 0
                goes_on = bool(agent) or data.get("finishReason") in ("tool_calls", "length")
                self._spend(data, line, goes_on=goes_on)
            case "model.call_failure" if not agent:
                seen.failed_call = data
            case "assistant.turn_retry" if agent:
                for thinking in True, False:
                    self.discard_block((agent, thinking))
            case "assistant.turn_retry":
                seen.retries += 1
                self.withdraw()
                cause = self._failure({} if seen.failed_call else {"message": as_text(data.get("reason"))})
                reason = re.sub(r"\ACopilot CLI [^:]*: ", "", str(cause.args[0])).partition("\n")[0]
                self.output.append(RetryEvent(attempt=seen.retries, reason=reason, _cause=cause, _line=line))
            case "session.compaction_start" if not agent:
                self._on_busy()
                self.compacting, seen.compaction_id = True, as_text(data.get("compactionAttemptId"))
            case "session.compaction_complete":
                self._spend(as_object(data.get("compactionTokensUsed")), line, goes_on=False)
                if not agent:
                    self._on_compacted(data, line)

    def _on_compacted(self, data: Json, line: Line) -> None:
        seen, self.compacting = self.seen, False
        failed, why = data.get("success") is False, as_text(data.get("error"))
        if seen.only_compacts and data.get("trigger") in (None, "manual"):
            seen.compacted, seen.anchor = not failed, None if failed else seen.compaction_id or None
            seen.error = self._failure({**data, "message": why}) if failed else None
            self._on_idle()
        elif failed and data.get("outcome") != "cancelled":  # A new prompt cancels one that runs in the background.
            self.notice(f"Copilot CLI could not summarise the conversation: {why}", line)

    def _on_busy(self) -> None:
        self.seen.busy = True
        if self.cancelling and self.prompt_id:
            self.send_cancel()

    def _on_idle(self) -> None:
        self.seen.busy = False
        if self.seen.ending:
            self.seen.ending()

    def send_cancel(self) -> None:
        """One that comes just after the prompt stops nothing, and makes the CLI ignore all later ones of the turn."""
        self.seen.cancels += 1
        if self.seen.busy or self.seen.cancels > _CANCELS_HELD:
            super().send_cancel()

    def settle(self, then: Callable[[], object], waits: int = 0) -> None:
        seen = self.seen
        unheard = seen.only_compacts and not (seen.compacted or seen.error or self.cancelling)
        if self.in_turn and (seen.busy or unheard):
            seen.ending = then
            self.output.append(Alarm(_EVENT_PATIENCE, then))
        else:
            then()

    def _expect(self, speaker: str | None) -> None:
        self._speaker = speaker
        if speaker is not None:
            self.leave_fast_path()

    def on_update(self, kind: str, update: Json, line: Line) -> bool:
        if kind not in ("agent_message_chunk", "agent_thought_chunk"):
            # Its `plan` is empty whatever its to-do list holds.
            return kind == "plan" or super().on_update(kind, update, line)
        speaker, self._speaker = self._speaker, None
        if speaker and self.in_turn:
            thinking = kind == "agent_thought_chunk"
            self.finish_block((speaker, not thinking))
            self.delta((speaker, thinking), frames.chunk_text(update) or "", line, thinking=thinking, agent_id=speaker)
        return speaker is not None or self.seen.only_compacts or super().on_update(kind, update, line)

    def _spend(self, counts: Json, line: Line, *, goes_on: bool) -> None:
        names = "input", "cacheRead", "cacheWrite", "output", "reasoning"
        given, read, written, output, reasoning = (as_int(counts.get(f"{name}Tokens")) or 0 for name in names)
        if given or output:
            usage = Usage(
                input_tokens=max(given - read - written, 0),
                cache_read_tokens=read or None,
                cache_write_tokens=written or None,
                output_tokens=output,
                reasoning_tokens=reasoning or None,
            )
            self.seen.used += usage
            self.seen.unreported += usage
            model = as_text(counts.get("model")) or None
            self.output.append(Spent(usage=self.seen.used, goes_on=goes_on, model=model, line=line))

    def _failure(self, error: Json) -> TurnFailedError:
        """From an error of the CLI's, and the model call behind it. A call with no status got no whole answer."""
        call = self.seen.failed_call
        told = as_text(call.get("errorMessage"))
        decoded = _wire.loads(told.encode()) if told else None
        body = as_object(decoded)
        words = as_text(error.get("message") or body.get("message") or decoded) or told
        status = as_int(error.get("statusCode") or call.get("statusCode"))
        code = as_text(body.get("code") or body.get("type") or error.get("errorCode"))
        cause = _CAUSES.get(as_text(error.get("errorType"))) or failures.cause_of(words, status, code)
        return failures.failure(
            self.profile.label,
            words,
            status=status,
            cause="outage" if cause == "other" and call and status is None else cause,
            retry_after=as_float(body.get("resets_in_seconds")),
            login_advice=self.profile.login_advice,
        )

    def turn_usage(self, reply: Reply) -> Usage:
        usage, self.seen.unreported = self.seen.unreported, Usage()
        return usage

    def turn_error(self, reply: Reply) -> ActiveCliError | None:
        seen, last = self.seen, as_object(self.seen.reply)
        if seen.error:
            self.withdraw()
            return seen.error
        if error := super().turn_error(reply):
            return error
        if seen.only_compacts and not seen.compacted:
            return TurnFailedError("Copilot CLI could not make the conversation shorter.")
        reason = "content_filter" if last.get("contentFilterTriggered") else as_text(last.get("finishReason"))
        if reason in _UNFINISHED:
            return TurnFailedError(f"Copilot CLI did not finish the turn: {_UNFINISHED[reason]} ({reason}).")
        return None

    def on_ended(self, prompt: Prompt, instructions: str | None, spent_before: float | None, reply: Reply) -> None:
        super().on_ended(prompt, instructions, spent_before, reply)
        ended = self.output[-1]
        assert isinstance(ended, TurnEnded)
        ended.anchor, ended.model = self.seen.anchor, as_text(as_object(self.seen.reply).get("model")) or None
