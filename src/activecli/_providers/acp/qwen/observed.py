"""The lower layer of Qwen Code's adapter: a turn's answer, ending, usage and model, from what `qwen-reports.cjs` tells.

Over ACP a reply that was cut off ends as any other, retries are silent, and the CLI's remarks look like the model's.
"""

from __future__ import annotations

import re

from activecli._providers.acp.qwen import endings
from activecli._providers.jsonrpc import Reply
from activecli.adapter import (
    TOOL_SERVER,
    AcpAdapter,
    AcpProfile,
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
from activecli.events import ContextEvent, RetryEvent
from activecli.results import Usage

_BLOCKED_PROMPT = "\u2717 **UserPromptSubmit blocked**: "
_LONGEST_INSTRUCTIONS = 2000  # Characters. The CLI cuts off the rest.


class _Turn:
    """What has been observed since the prompt."""

    def __init__(self) -> None:
        self.only_compacts = self.compacted = False
        self.used = Usage()
        self.sent = self.redone = 0
        """How many messages the main agent has sent its model, and how many replies it has asked for again."""
        self.reply: Json | None = None
        """Its last call."""
        self.error: Json | None = None
        """Of the last model call, whoever made it."""
        self.blocked: str | None = None
        """The reason of a hook that refused the prompt."""
        self.denied: list[str] = []


class ObservedLayer(AcpAdapter):
    counts_calls = True

    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self.seen = _Turn()
        self.opening: Json = {}
        """The session's model, whether that takes images, and the state of the MCP servers."""
        self._last_stored: str | None = None  # The id of the last record in the session's file.

    def prompt(self, prompt: Prompt) -> None:
        self.model = as_text(self.opening.get("model")) or self.model
        self.seen = _Turn()
        if objection := self._objection(prompt):
            self.output.append(TurnEnded(error=UnsupportedError(objection)))
        else:
            super().prompt(prompt)

    def _objection(self, prompt: Prompt) -> str | None:
        """Why the CLI would not act on a message as it is meant."""
        if prompt.attachments and not self.opening.get("images"):
            return (
                f"Qwen Code would keep the images from its model {self.model}. Choose a model that takes them, or if "
                "this one does, say so in the model's generationConfig.modalities setting."
            )
        named = re.match(r"\s*/([\w:.-]+)(?!\S)", prompt.text) if prompt.expand else None
        if named and named[1] not in (command.name for command in self.commands or ()):
            return f"Qwen Code has no command /{named[1]} here. command.slash_commands() lists those that it has."
        return None

    def compact(self, instructions: str | None) -> None:
        if len(instructions or "") > _LONGEST_INSTRUCTIONS:
            words = f"Qwen Code takes at most {_LONGEST_INSTRUCTIONS:,} characters of instructions for a summary."
            self.output.append(TurnEnded(error=UnsupportedError(words)))
            return
        self.prompt(Prompt(text=f"/compress {instructions or ''}".rstrip(), expand=True))
        self.seen.only_compacts = self.compacting = self.in_turn

    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        seen = self.seen
        if not method.startswith("activecli/"):
            is_remark = as_object(as_object(params.get("update")).get("_meta")).get("source") == "slash_command"
            if method.startswith("qwen/notify/") or (is_remark and seen.only_compacts):
                return True
            return super().on_notification(method, params, line)
        match method.removeprefix("activecli/"):
            case "opened":
                self.opening = params
                for name, status in as_object(params.get("servers")).items():
                    if status == "failed" and name != TOOL_SERVER:
                        self.notice(f"Qwen Code runs without the MCP server {name}: it could not connect.", line)
            case "stored":
                self._last_stored = as_text(params.get("id")) or None
            case "notice" if self.in_turn:
                self._on_notice(as_text(params.get("text")), line)
            case "denied":
                seen.denied.append(as_text(params.get("id")))
            case "sending":
                self._on_sending()
            case "calling" if params.get("role") == "summary":
                self.compacting = self.in_turn
            case "compressed":
                seen.compacted, self.compacting = bool(params.get("done")), False
            case "called" if self.in_turn:
                self._on_called(params, line)
            case "retry" if self.in_turn:
                cause = endings.api_failure(as_object(params.get("error")), self.profile)
                self._tell_retry(as_int(params.get("attempt")) or 1, cause, as_float(params.get("delay")), line)
            case "redoing" if not params.get("continues"):
                self._on_redoing(line)
        return True

    def _on_notice(self, text: str, line: Line) -> None:
        if text.startswith(_BLOCKED_PROMPT):
            self.seen.blocked = text.removeprefix(_BLOCKED_PROMPT)
        elif not text.startswith("IMPORTANT: This conversation"):  # A compaction, which has events of its own.
            self.notice("Qwen Code: " + text.removeprefix("\u2717").replace("**", "").strip(), line)

    def _on_sending(self) -> None:
        """What was said before is no answer. The count is given only now, so that the last allowed call's tools run."""
        seen = self.seen
        self.finish_blocks()
        self.said.clear()
        if self.setup.max_turns and seen.sent >= self.setup.max_turns:
            self.output.append(Spent(usage=seen.used, goes_on=True, calls=seen.sent))
        seen.sent += 1

    def _on_called(self, call: Json, line: Line) -> None:
        seen, is_main, usage = self.seen, call.get("role") == "main", _usage(as_object(call.get("usage")))
        seen.used += usage
        seen.error = as_object(call.get("error")) or None
        if is_main:
            seen.reply = call
        if usage.total_tokens:
            goes_on = bool(call.get("wantsTools")) if is_main else not seen.only_compacts
            self.output.append(Spent(usage=seen.used, goes_on=goes_on, line=line))
        if is_main and (used := as_int(as_object(call.get("usage")).get("promptTokenCount"))):
            self.output.append(ContextEvent(used=used, window=as_int(call.get("window")), _line=line))

    def _on_redoing(self, line: Line) -> None:
        seen = self.seen
        self.withdraw()
        if seen.reply is not None:  # A second attempt is announced before its wait, and again at its start.
            seen.redone += 1
            cause = self._last_failure() or TurnFailedError("the model's reply was not valid", retryable=True)
            seen.reply = None
            self._tell_retry(seen.redone, cause, None, line)

    def _tell_retry(self, attempt: int, cause: TurnFailedError, delay: float | None, line: Line) -> None:
        reason = re.sub(r"\AQwen Code [^:]*: ", "", str(cause.args[0]))
        self.output.append(RetryEvent(attempt=attempt, reason=reason, delay=delay, _cause=cause, _line=line))

    def _last_failure(self) -> TurnFailedError | None:
        if self.seen.error:
            return endings.api_failure(self.seen.error, self.profile)
        return None if self.seen.reply is None else endings.reply_failure(self.seen.reply, self.profile.label)

    def turn_usage(self, reply: Reply) -> Usage:
        return self.seen.used

    def turn_error(self, reply: Reply) -> ActiveCliError | None:
        seen, label = self.seen, self.profile.label
        error: ActiveCliError | None
        if seen.blocked is not None:
            error = TurnFailedError(f"A hook ended {label}'s turn: {seen.blocked}")
        elif seen.only_compacts and not (seen.compacted or seen.error):
            error = TurnFailedError(f"{label} could not make the conversation shorter.")
        else:
            error = self._last_failure() or super().turn_error(reply)
        if isinstance(error, TurnFailedError) and error.retryable:
            self.withdraw()
        return error

    def on_ended(self, prompt: Prompt, instructions: str | None, spent_before: float | None, reply: Reply) -> None:
        super().on_ended(prompt, instructions, spent_before, reply)
        ended, seen = self.output[-1], self.seen
        assert isinstance(ended, TurnEnded)
        ended.denied, ended.anchor = tuple(filter(None, seen.denied)), self._last_stored
        ended.model = as_text(as_object(seen.reply).get("model")) or None
        ended.withheld = seen.blocked is not None and not seen.sent


def _usage(counts: Json) -> Usage:
    """The OpenAI API's output includes the reasoning, and the Gemini API's does not. The total shows which."""
    if not counts:
        return Usage()
    names = "prompt", "cachedContent", "candidates", "thoughts", "total"
    given, cached, output, thoughts, total = (as_int(counts.get(f"{name}TokenCount")) or 0 for name in names)
    return Usage(
        input_tokens=max(given - cached, 0),
        cache_read_tokens=cached or None,
        output_tokens=max(output, total - given) if given else output,
        reasoning_tokens=thoughts or None,
    )
