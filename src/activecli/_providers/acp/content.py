"""The first layer of the adapter: `session/update`, as text, reasoning, tool calls and their results.

ACP has no end of a block. One ends when something else begins: the other kind, a new message, a tool call.
The events of a call wait for those of its frames that are missing, and the event of an edit for its diff.
Before the first turn nothing is put out, as a session that is loaded replays its history as ordinary updates.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from itertools import islice, takewhile

import msgspec

from activecli import _wire
from activecli._providers.acp import changes, frames, reports
from activecli._providers.acp.calls import Call as Call
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.jsonrpc import JsonRpcAdapter
from activecli.adapter import TOOL_SERVER, Alarm, Json, Line, Setup, as_float, as_int, as_object, as_text
from activecli.events import (
    BlockDiscardedEvent,
    ContextEvent,
    RetryEvent,
    TextDeltaEvent,
    TodoEvent,
    ToolCallEvent,
    ToolOutputEvent,
    ToolResultEvent,
)
from activecli.results import SlashCommand

TEXT, THINKING = "agent_message_chunk", "agent_thought_chunk"
_SILENT = {"user_message_chunk", "session_info_update"}
_ONLY_CONTENT = {"sessionUpdate", "toolCallId", "content"}
_TEXT_KEY, _CLOSING = b'"text":', b"}}}}\n"

_decode_text = msgspec.json.Decoder(str).decode


class ContentLayer(JsonRpcAdapter):
    delta_mark = b'_chunk"'

    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup)
        self.profile = profile
        self.in_turn = self.prompted = False
        self.mode: str | None = None
        """The agent's own mode, as last heard."""
        self.spent: float | None = None
        """What the session has cost, as last heard."""
        self.priced = False
        """Whether that was heard in this turn."""
        self.calls: dict[str, Call] = {}
        self.inputs: dict[str, list[Json]] = {}
        """By Python tool, the arguments of calls that have not been announced."""
        self.plans: dict[str, str] = {}
        """What was written in the plan mode, by file name."""
        self.said: list[str] = []
        """The finished blocks of the last message, unless a tool call has begun since."""
        self.may_hide_calls = False
        """Whether a tool of this turn may have called a model itself, as a subagent does."""
        self.rounds = self.characters = 0
        """In this turn, the rounds of tool calls, and the length of the prompt and of the tools' results."""
        self.context: int | None = None
        """The tokens in the context, if that was heard in this turn."""
        self.least_context: int | None = None
        """The fewest that this process has told of."""
        self.commands: list[SlashCommand] | None = None
        self.on_commands: list[Callable[[], object]] = []
        """What waits for the first list of commands."""
        self.held: dict[Call, Line | None] = {}
        """The edits whose events wait for their diffs."""
        self.tool_servers = [TOOL_SERVER]
        """The names under which the agent was given the server of the Python tools."""
        self._incomplete: dict[Call, None] = {}  # Those whose events wait for further frames.
        self._left_running: set[str] = set()  # The ids of calls that outlived their turns.
        self._message_id: str | None = None
        self._said_id: str | None = None  # The id of the message that `said` is of.
        self._said_blocks: list[str] = []  # The ids of the blocks in `said`, if it has any.
        self._retrying = False
        self._marks = tuple(filter(None, (profile.mode_notice, *profile.marks)))
        self._opening = b""  # What stood before the text in the last chunk, if nothing but `_CLOSING` stood after it.

    def receive(self, lines: list[Line]) -> None:
        # Nearly every line is a chunk of text, and the chunks of a block differ in nothing else. So a line that opens
        # as the last one did has only its string decoded, with `delta()` inlined.
        blocks, emit, marks = self.blocks, self.output.append, self._marks
        opening = self._opening
        for line in lines:
            if opening and line.startswith(opening) and (block := blocks.get(TEXT)) is not None:
                try:
                    text = _decode_text(line[len(opening) : -5])
                except _wire.REJECTED:
                    text = ""
                if text and not text.startswith(marks):
                    block.parts.append(text)
                    emit(TextDeltaEvent(block_id=block.id, text=text, _line=line))
                    continue
            self.receive_line(line)
            opening = self._opening

    def leave_fast_path(self) -> None:
        """Have the next line go through `receive_line()`, even if it only continues a block of text."""
        self._opening = b""

    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        if method != "session/update":
            return False
        if self.session_id and params.get("sessionId") != self.session_id:
            return not self.in_turn  # Another session's, such as a subagent's: no part of this turn's answer.
        update = as_object(params.get("update"))
        return self.on_update(as_text(update.get("sessionUpdate")), update, line)

    def on_update(self, kind: str, update: Json, line: Line) -> bool:
        """Take a `session/update` of this session. Return `False` if it is not recognised."""
        if kind == "usage_update":
            self.on_usage(update, line)
        elif kind == "available_commands_update":
            self.take_commands(reports.commands(update.get("availableCommands")))
        elif kind == "plan" and self.prompted and isinstance(update.get("entries"), list):
            self.output.append(TodoEvent(items=reports.todos(update["entries"]), _line=line))
        elif kind == "current_mode_update":
            self.mode = as_text(update.get("currentModeId"))
        elif not self.in_turn:
            return not self.prompted or kind in _SILENT or self._on_late(kind, update, line)
        elif kind in (TEXT, THINKING):
            return self.on_chunk(kind, update, line)
        elif kind in ("tool_call", "tool_call_update"):
            return self.on_call(update, line)
        else:
            return kind in _SILENT
        return True

    def on_usage(self, update: Json, line: Line) -> None:
        self.context, cost = as_int(update.get("used")), as_object(update.get("cost"))
        self.least_context = min(filter(None, (self.least_context, self.context)), default=None)
        if cost.get("currency") == "USD":
            self.spent, self.priced = as_float(cost.get("amount")), True
        if self.prompted:
            self.output.append(ContextEvent(used=self.context, window=as_int(update.get("size")) or None, _line=line))

    def take_commands(self, commands: list[SlashCommand]) -> None:
        self.commands, waiting, self.on_commands = commands, self.on_commands, []
        for then in waiting:
            then()

    def call(self, fields: Json, *, begins: bool = False) -> Call:
        """The call that a frame is about. Some models use an id again, so a frame that `begins` one is never about
        a call that has ended.
        """
        call_id, name = as_text(fields.get("toolCallId")) or self.new_id(), self.profile.true_name(fields)
        call = self.calls.get(call_id)
        if call and begins and call.ending:
            self._catch_up(call)
        if call is None or (begins and call.ended):
            self._keep_order()
            self.finish_blocks()
            self.said.clear()
            self.rounds += all(each.ended or each.ending for each in islice(reversed(self.calls.values()), 1))
            call = self.calls[call_id] = Call(call_id, self.profile.tool_name(fields))
            if self.profile.titles_are_names:
                name = call.name
        elif self.profile.frames_patience and not (call.announced or call.python):
            first = fields.get("sessionUpdate") == "tool_call" and not call.opened
            if name or (first and not self.profile.true_name(call.fields)):
                call.name = self.profile.tool_name(fields)
        for server in self.tool_servers if name else ():
            own = re.fullmatch(rf"(?:mcp__{server}__|(?:mcp_)?{server}[-_.])(.+)", name)
            if own and own[1] in self.setup.tools:
                call.name, call.python = own[1], True
        return call

    def finish_blocks(self) -> None:
        if (block := self.blocks.get(TEXT)) is not None:
            if not self.said:
                self._said_blocks.clear()
            self.said.append(block.text())
            self._said_blocks.append(block.id)
        super().finish_blocks()

    def final_answer(self) -> str:
        """The last message after the last tool call. Reasoning in the middle of it leaves no gap."""
        block = self.blocks.get(TEXT)
        return "".join(self.said if block is None else [*self.said, block.text()])

    def withdraw(self) -> None:
        """Take back the message that is under way, also the blocks of it that have ended."""
        self.discard_blocks()
        if self.said:
            self.output += (BlockDiscardedEvent(block_id=block_id) for block_id in self._said_blocks)
        self.said.clear()

    def on_retry(self, retry: RetryEvent) -> None:
        """The agent has said that it calls the model again."""
        self.withdraw()
        if retry.delay or not self._retrying:  # A retry's wait and its start may each be announced.
            self.output.append(retry)
        self._retrying = bool(retry.delay)

    def note_tool_call(self, name: str, arguments: Json) -> None:
        if self.profile.hides_input:
            self.inputs.setdefault(name, []).append(arguments)
            for call in self.calls.values():
                if call.python and not call.ended:
                    self.announce(call, None)

    def start_call(self, call: Call, line: Line | None) -> None:
        """Announce a call whose input is whole, unless it is an edit whose diff may still come."""
        if call.announced or call.diff or frames.kind(call.fields) != "edit":
            self.announce(call, line)
        elif not call.started:
            call.started, self.held[call] = True, line
            if self.profile.diff_patience:
                self.output.append(Alarm(self.profile.diff_patience, partial(self._release, call)))

    def release_edits(self) -> None:
        for call in list(self.held):
            self._release(call)

    def _keep_order(self) -> None:
        """Something else is about to be told. Only a diff that is sure to come is worth being overtaken for."""
        if self.profile.diff_patience:
            self.release_edits()

    def _release(self, call: Call) -> None:
        if call in self.held:
            self.announce(call, None)

    def announce(self, call: Call, line: Line | None, *, ended: bool = False) -> None:
        if call.python and self.profile.hides_input and not call.announced:
            # The arguments come over the bridge, before or after the frame.
            if inputs := self.inputs.get(call.name):
                call.fields["rawInput"] = inputs.pop(0)
            elif not ended:
                return
        if not call.announced:
            call.started = call.announced = True
            line = self.held.pop(call, None) or line
            self.finish_blocks()
            fields = frames.call_fields(call.name, call.fields, self.profile)
            self.may_hide_calls |= fields["kind"] in ("other", "fetch") and not call.python
            call.subject = (fields["command"] or ", ".join(fields["paths"]))[:300]
            self.output.append(ToolCallEvent(id=call.id, diff=call.diff, agent_id=call.agent_id, _line=line, **fields))
            backlog, call.backlog = call.backlog, []
            for printed in backlog:
                self._on_output(call, *printed)

    def stated_diff(self, call: Call, update: Json) -> str | None:
        """The diff that a frame about a call gives, which may come before or after the edit is made."""
        stated = changes.stated({**update, "kind": call.fields.get("kind")})
        return changes.diff((changes.placed(change, self.setup) for change in stated), self.setup)

    def end_call(self, call: Call, text: str, line: Line, *, failed: bool) -> None:
        self.output.append(ToolResultEvent(id=call.id, text=text, is_error=failed, agent_id=call.agent_id, _line=line))
        call.ended, call.fields, call.diff, call.printed = True, {}, None, ""
        call.ending, call.shown, call.line = None, {}, None

    def end_open_calls(self, line: Line) -> None:
        """The agent has stopped, so the calls of which it has told no end have failed."""
        self.catch_up()
        for call in self.calls.values():
            if call.started and not call.ended:
                self.announce(call, line, ended=True)
                self.end_call(call, "", line, failed=True)

    def forget_calls(self) -> None:
        """The turn is over. Frames may still come about a call that has not ended, such as one in the background."""
        if self.profile.frames_patience:
            self._left_running.update(call.id for call in self.calls.values() if not call.ended)
        self.calls.clear()
        self.inputs.clear()

    def announce_pending(self) -> None:
        """Announce the calls that never left `pending`, as an agent need not send any update about a call."""
        for call in self.calls.values() if self.profile.frames_patience else ():
            if call.opened and not call.announced:
                self.announce(call, None, ended=True)

    def on_marked_text(self, text: str, line: Line) -> bool:
        """Take a chunk that begins with one of the profile's `marks`. Return `False` if it is the model's."""
        return False

    def on_chunk(self, kind: str, update: Json, line: Line) -> bool:
        """Take a chunk of text or of reasoning. One that only continues a block of text may pass it by, for speed."""
        text, profile = frames.chunk_text(update), self.profile
        if text is None:
            return False
        if kind == THINKING:
            thought = profile.thought(text, update, line)
            if isinstance(thought, RetryEvent):
                self.on_retry(thought)
                return True
            text = thought
        elif profile.mode_notice and text.startswith(profile.mode_notice):
            mode = text.removeprefix(profile.mode_notice)
            if mode.isalpha():
                self.mode = mode
                return True
        elif text.startswith(profile.marks) and self.on_marked_text(text, line):
            return True
        if text:
            self.catch_up()
            self._keep_order()
            self._retrying = False
            message_id = as_text(update.get("messageId")) or None
            if kind not in self.blocks or message_id != self._message_id:
                self.finish_blocks()
            self._message_id = message_id
            if kind == TEXT and message_id != self._said_id:
                self._said_id, self.said = message_id, []
            self._opening = _opening(line, text) if kind == TEXT else b""
            self.delta(kind, text, line, thinking=kind == THINKING)
            if kind == THINKING and profile.whole_thoughts:
                self.finish_blocks()
        return True

    def _on_late(self, kind: str, update: Json, line: Line) -> bool:
        """Between turns a chunk is a block by itself, so that the next turn has no part of it."""
        known = kind in (TEXT, THINKING) and self.on_chunk(kind, update, line)
        self.finish_blocks()
        return known

    def on_call(self, update: Json, line: Line) -> bool:
        """Take a `tool_call` or a `tool_call_update` of this turn."""
        if not (call_id := as_text(update.get("toolCallId"))):
            return False
        patience, known = self.profile.frames_patience, self.calls.get(call_id)
        opening, ended = update.get("sessionUpdate") == "tool_call", update.get("status") in ("completed", "failed")
        if known is None and call_id in self._left_running:
            if not (opening or update.get("status") == "pending"):
                return False
            self._left_running.remove(call_id)
        overtaken = bool(patience and known and not known.opened)
        call = self.call(update, begins=opening and not ended and not overtaken)
        if call.ended:
            call.opened |= opening
            return True
        call.take(update)
        if not call.announced and frames.diffs(update):
            call.diff = self.stated_diff(call, update) or call.diff
        if not call.ending and self.profile.shows_output and frames.kind(call.fields) == "execute":
            if patience and call.described and not opening and update.keys() == _ONLY_CONTENT:
                self.catch_up(before=call)
                self.announce(call, line)  # Some agents leave it `pending` while it prints.
            if call.announced or opening or call not in self._incomplete:
                self._on_output(call, frames.content_text(update), line)
            else:
                call.backlog.append((frames.content_text(update), line))
        if not (call.ending or call.running):  # While a call is pending, its input may be incomplete.
            return True
        call.line = line
        if not patience:
            if call.ending or update.get("status") == "in_progress":
                self._go_on(call, line)
        elif call.ending or not call.started or (call in self.held and call.diff):
            is_new, self._incomplete[call] = call not in self._incomplete, None
            self._put_out_whole()
            if is_new and call in self._incomplete:
                self.output.append(Alarm(patience, partial(self._stop_waiting, call)))
        return True

    def _go_on(self, call: Call, line: Line) -> None:
        self._incomplete.pop(call, None)
        self._finish(call, line) if call.ending else self.start_call(call, line)

    def _put_out_whole(self) -> None:
        """Put out the events that wait for nothing more, in order."""
        while (call := next(iter(self._incomplete), None)) and call.whole and call.line:
            if not call.started:
                self._keep_order()
            self._go_on(call, call.line)

    def _stop_waiting(self, call: Call) -> None:
        self._catch_up(call)
        self._put_out_whole()

    def catch_up(self, before: Call | None = None) -> None:
        """Put out the events that wait for further frames about their calls, or those that are ahead of one call."""
        for call in list(takewhile(lambda each: each is not before, self._incomplete)):
            self._catch_up(call)

    def _catch_up(self, call: Call) -> None:
        if call in self._incomplete and call.line is not None:
            del self._incomplete[call]
            self._finish(call, call.line) if call.ending else self.announce(call, call.line)

    def _finish(self, call: Call, line: Line) -> None:
        self._incomplete.pop(call, None)
        ending = call.outcome() if self.profile.frames_patience else call.ending or {}
        self.announce(call, line, ended=True)
        text = frames.output_text(ending)
        failed = ending.get("status") == "failed" or self.profile.went_wrong(ending, text)
        self.end_call(call, text, line, failed=failed)
        self.characters += len(text)
        for diff in frames.diffs(ending) if self.mode == "plan" else ():
            self.plans[os.path.basename(as_text(diff.get("path")))] = as_text(diff.get("newText"))

    def _on_output(self, call: Call, content: str, line: Line) -> None:
        """Each frame replaces the content. What a call begins with describes it, and is no output."""
        earlier, call.printed = call.printed, content or call.printed
        text = content.removeprefix(earlier)
        if text and call.announced and (content.startswith(earlier) or not call.has_printed):
            call.has_printed = True
            self.output.append(ToolOutputEvent(id=call.id, text=text, _line=line))


def _opening(line: Line, text: str) -> bytes:
    ending = _TEXT_KEY + _wire.dumps(text) + _CLOSING
    return bytes(line[: len(line) - len(ending)]) + _TEXT_KEY if line.endswith(ending) else b""
