"""The layer of the adapter that reads what is said and done in a turn: words, tool calls and their results."""

from __future__ import annotations

import re
from typing import Literal

import msgspec

from activecli import _wire
from activecli._providers.claude import endings, frames
from activecli._providers.claude.answers import TEXT, THINKING, AnswerLayer
from activecli.adapter import TOOL_SERVER, Json, Line, Setup, as_object, as_objects, as_text
from activecli.events import TextDeltaEvent, ToolCallEvent, ToolResultEvent

_SILENT_BLOCKS = ("redacted_thinking",)
_BOUNDARIES = ("message_start", "content_block_start", "message_stop")
_SILENT_EVENTS = ("content_block_stop", "ping")
_NO_MODEL = "<synthetic>"  # As the model of a message that the CLI wrote itself.
# What the CLI puts around a summary, for the model.
_BEFORE_SUMMARY = (
    r"(?s)\AThis session is being continued[^\n]*\s*(?:<system-reminder>.*?</system-reminder>\s*)?(?:Summary:\n)?"
)
_AFTER_SUMMARY = r"\n+(?:If you need specific details from before compaction|Continue the conversation from where)"


class _Delta(msgspec.Struct, gc=False):
    text: str = ""
    thinking: str = ""


class _DeltaEvent(msgspec.Struct, gc=False):
    type: Literal["content_block_delta"]
    delta: _Delta


class _DeltaFrame(msgspec.Struct, gc=False):
    """A delta of the main agent. Any other line fails to decode as this, mostly at its first key."""

    type: Literal["stream_event"]
    event: _DeltaEvent
    parent_tool_use_id: None = None


_decode_delta = msgspec.json.Decoder(_DeltaFrame).decode


class ContentLayer(AnswerLayer):
    delta_mark = b'"content_block_delta"'

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.signs = endings.Signs()
        self.last_answer: object = None
        """The last typed answer that the model tried to give."""
        self._answers: set[str] = set()  # Calls of the CLI's tool for a typed answer. To a caller they are no tools.
        self._kept: list[object] = []  # The uuids of the messages that a compaction kept, and that may come again.
        self._summary_is_next = False
        self.backlog: list[Line] | None = None
        """While a result is held back: it, and the lines that have followed it."""

    def receive(self, lines: list[Line]) -> None:
        if self.backlog is not None:
            self._hold(lines)
            return
        # Nearly every line is a text delta, so this loop has `delta()` inlined for the block that is already open.
        output, block, rest = self.output, None, iter(lines)
        for line in rest:
            try:
                delta = _decode_delta(line).event.delta
            except _wire.REJECTED:
                self.receive_line(line)
                block = None
                if self.backlog is not None:
                    self._hold(list(rest))
                continue
            text = delta.text
            if text and block is not None:
                block.parts.append(text)
                output.append(TextDeltaEvent(block_id=block.id, text=text, _line=line))
            elif text:
                self.add_delta(TEXT, text, line, None)
                block = self.blocks[TEXT]
            elif delta.thinking:
                self.add_delta(THINKING, delta.thinking, line, None)

    def _hold(self, lines: list[Line]) -> None:
        """Only answers get past a result that is held back, since it waits for one of them."""
        for at, line in enumerate(lines):
            if self.backlog is None:
                self.receive(lines[at:])
                return
            if as_object(_wire.loads(line)).get("type") == "control_response":
                self.receive_line(line)
            else:
                self.backlog.append(line)

    def put_call(self, call: ToolCallEvent) -> None:
        self.output.append(call)

    def put_result(self, result: ToolResultEvent, frame: Json) -> None:
        self.output.append(result)

    def note_summary(self) -> None:
        """A compaction's summary has taken the place of the history."""

    def on_stream_event(self, frame: Json, line: Line) -> bool:
        event, agent = as_object(frame.get("event")), frames.agent_id(frame)
        kind = event.get("type")
        if kind == "content_block_delta":
            # `frame` has U+FFFD for half a pair, and the other half may be in the next delta.
            delta = as_object(_wire.loads_with_surrogates(line)["event"].get("delta"))
            for field in (TEXT, THINKING):
                if text := as_text(delta.get(field)):
                    self.add_delta(field, text, line, agent)
            return True
        if kind in _BOUNDARIES:
            self.note_boundary(event, agent)
        elif kind != "message_delta":
            return kind in _SILENT_EVENTS
        elif agent is None:
            self.note_stop_reason(as_object(event.get("delta")).get("stop_reason"))
        return True

    def note_compaction(self, frame: Json) -> None:
        kept = as_object(as_object(frame.get("compact_metadata")).get("preserved_messages")).get("uuids")
        self._kept, self._summary_is_next = kept if isinstance(kept, list) else [], True

    def on_assistant(self, frame: Json, line: Line) -> bool:
        if frame.get("uuid") in self._kept:
            return True
        message, agent = as_object(frame.get("message")), frames.agent_id(frame)
        if "supersedes" in frame:
            self.withdraw(frame["supersedes"])
        if frame.get("error") or frame.get("is_api_error_message"):  # Its text is the CLI's, and the result repeats it.
            if agent is None:
                self.signs.complaint = frame
            return True
        if not isinstance(content := message.get("content"), list):
            return False
        if message.get("model") != _NO_MODEL:
            if agent is None:
                self._note_reply(as_text(message.get("model")))
        elif endings.COMMAND_OUTCOMES.get(as_text(as_object(frame.get("local_command_outcome")).get("kind"))):
            self.signs.failed_command = frames.text_of(content) or "the slash command failed"
            return True
        elif "local_command_source" not in frame and (words := frames.text_of(content)):
            self.notice(words, line, level="info")  # It stands in for a reply that the model did not give.
            return True
        known = [self._take_block(frame, block, line, agent) for block in as_objects(content)]
        return all(known)

    def on_user(self, frame: Json, line: Line) -> bool:
        """Tool results, and what the CLI tells the model by itself."""
        if frame.get("uuid") in self._kept:
            return True
        content, agent = as_object(frame.get("message")).get("content"), frames.agent_id(frame)
        if "retracted_message_uuids" in frame:
            self.withdraw(frame["retracted_message_uuids"])
        if frame.get("isSynthetic") and agent is None:
            self._on_synthetic(frames.text_of(content), line)
        for block in as_objects(content):
            if block.get("type") == "tool_result" and (call := as_text(block.get("tool_use_id"))):
                if call in self._answers:
                    self._answers.remove(call)
                    continue
                text, failed = frames.text_of(block.get("content")), block.get("is_error") is True
                self.put_result(ToolResultEvent(id=call, text=text, is_error=failed, agent_id=agent, _line=line), frame)
        return True

    def on_tombstone(self, frame: Json, line: Line) -> bool:
        self.withdraw([as_object(frame.get("message")).get("uuid")])
        return True

    def python_tool(self, name: str) -> str | None:
        own = name.removeprefix(f"mcp__{TOOL_SERVER}__")
        return own if own != name and own in self.setup.tools else None

    def _note_reply(self, model: str) -> None:
        """The model has answered, so whatever went wrong before has not ended the turn."""
        signs, self.answered_by = self.signs, model or self.answered_by
        if words := frames.text_of(as_object(signs.complaint.get("message")).get("content")):
            self.notice(words)
        signs.complaint, signs.blocked_prompt, signs.retries_left = {}, None, None
        self._summary_is_next = False

    def _on_synthetic(self, words: str, line: Line) -> None:
        if self._summary_is_next:
            self._summary_is_next = False
            summary = re.split(_AFTER_SUMMARY, re.sub(_BEFORE_SUMMARY, "", words))[0]
            self.finish_block("summary", summary, line, thinking=True)
            self.note_summary()
        elif not words.startswith("[Request interrupted"):
            self.note_nudge(words)

    def _take_block(self, frame: Json, block: Json, line: Line, agent: str | None) -> bool:
        kind = as_text(block.get("type"))
        if kind in (TEXT, THINKING):
            text = block.get(kind)
            self.take_words(frame, kind, text if isinstance(text, str) else None, line, agent)
            return True
        call, name = as_text(block.get("id")), as_text(block.get("name"))
        if kind == "tool_use" and call and name:
            if agent is None:
                self.note_call(frame)
            if name == "StructuredOutput" and self.setup.output_schema:
                self._answers.add(call)
                self.last_answer = block.get("input")
                return True
            fields = frames.call_fields(name, as_object(block.get("input")))
            fields["name"] = self.python_tool(name) or name
            self.put_call(ToolCallEvent(id=call, agent_id=agent, _line=line, **fields))
            return True
        if kind == "server_tool_use" and agent is None:  # The API runs it, and the same reply goes on to the answer.
            self.start_again()
        return kind in _SILENT_BLOCKS
