"""The first layer of the adapter: what is said and done in a turn, as text, reasoning, tool calls and their results.

`assistant` frames are the truth. Deltas only run ahead of them, and are void if their message ends without one.
"""

from __future__ import annotations

from typing import Literal

import msgspec

from activecli import _wire
from activecli._providers.claude import frames
from activecli.adapter import TOOL_SERVER, Adapter, Json, Line, Setup, as_object, as_objects, as_text
from activecli.events import TextDeltaEvent, ToolCallEvent, ToolResultEvent

_TEXT, _THINKING = "text", "thinking"
_SILENT_BLOCKS = ("redacted_thinking",)
_BOUNDARIES = ("message_start", "content_block_start", "message_stop")
_SILENT_EVENTS = ("content_block_stop", "message_delta", "ping")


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


class ContentLayer(Adapter):
    """An agent streams one block at a time, so a block's key is its kind, and for a subagent also the agent."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.api_error = ""
        """The kind of failure that the main agent's last message reported, if any."""
        self.last_answer: object = None
        """The last typed answer that the model tried to give."""
        self._answers: set[str] = set()  # Calls of the CLI's tool for a typed answer. To a caller they are no tools.
        self._kept: list[object] = []  # The uuids of the messages that a compaction kept, and that may come again.
        self._half = ""  # The first half of a surrogate pair that was cut between two deltas.

    def receive(self, lines: list[Line]) -> None:
        # Nearly every line is a text delta, so this loop has `delta()` inlined for the block that is already open.
        output, block = self.output, None
        for line in lines:
            try:
                delta = _decode_delta(line).event.delta
            except _wire.REJECTED:
                self.receive_line(line)
                block = None
                continue
            text = delta.text
            if text and block is not None:
                block.parts.append(text)
                output.append(TextDeltaEvent(block_id=block.id, text=text, _line=line))
            elif text:
                self._add(_TEXT, text, line, None)
                block = self.blocks[_TEXT]
            elif delta.thinking:
                self._add(_THINKING, delta.thinking, line, None)

    def on_stream_event(self, frame: Json, line: Line) -> bool:
        event, agent = as_object(frame.get("event")), frames.agent_id(frame)
        kind = event.get("type")
        if kind == "content_block_delta":
            # `frame` has U+FFFD for half a pair, and the other half may be in the next delta.
            delta = as_object(_wire.loads_with_surrogates(line)["event"].get("delta"))
            for field in (_TEXT, _THINKING):
                if text := as_text(delta.get(field)):
                    self._add(field, text, line, agent)
            return True
        if kind in _BOUNDARIES:
            self._half = ""
            for field in (_TEXT, _THINKING):
                self.discard_block(_key(field, agent))
            return True
        return kind in _SILENT_EVENTS

    def note_compaction(self, frame: Json) -> None:
        kept = as_object(as_object(frame.get("compact_metadata")).get("preserved_messages")).get("uuids")
        self._kept = kept if isinstance(kept, list) else []

    def on_assistant(self, frame: Json, line: Line) -> bool:
        if frame.get("uuid") in self._kept:
            return True
        content, agent = as_object(frame.get("message")).get("content"), frames.agent_id(frame)
        error = as_text(frame.get("error"))
        if agent is None:
            self.api_error, self._half = error, ""
        if error:  # Its text is the CLI's complaint, not an answer, and the result repeats it.
            return True
        if not isinstance(content, list):
            return False
        known = [self._take_block(block, line, agent) for block in as_objects(content)]
        return all(known)

    def on_user(self, frame: Json, line: Line) -> bool:
        """Only tool results count. The rest is what the CLI tells the model, such as that it was interrupted."""
        for block in as_objects(as_object(frame.get("message")).get("content")):
            if block.get("type") == "tool_result" and (call := as_text(block.get("tool_use_id"))):
                if call in self._answers:
                    self._answers.remove(call)
                    continue
                text, failed = frames.tool_output(block.get("content")), block.get("is_error") is True
                agent = frames.agent_id(frame)
                self.output.append(ToolResultEvent(id=call, text=text, is_error=failed, agent_id=agent, _line=line))
        return True

    def python_tool(self, name: str) -> str | None:
        own = name.removeprefix(f"mcp__{TOOL_SERVER}__")
        return own if own != name and own in self.setup.tools else None

    def end_content(self) -> None:
        self.last_answer = None
        self.api_error = self._half = ""
        self.finish_block(_THINKING)
        self.finish_block(_TEXT)

    def _take_block(self, block: Json, line: Line, agent: str | None) -> bool:
        kind = as_text(block.get("type"))
        if kind in (_TEXT, _THINKING):
            text = block.get(kind)
            whole = text if isinstance(text, str) else None
            self.finish_block(_key(kind, agent), whole, line, thinking=kind == _THINKING, agent_id=agent)
            return True
        call, name = as_text(block.get("id")), as_text(block.get("name"))
        if kind == "tool_use" and call and name:
            if name == "StructuredOutput" and self.setup.output_schema:
                self._answers.add(call)
                self.last_answer = block.get("input")
                return True
            fields = frames.call_fields(name, as_object(block.get("input")))
            fields["name"] = self.python_tool(name) or name
            self.output.append(ToolCallEvent(id=call, agent_id=agent, _line=line, **fields))
            return True
        return kind in _SILENT_BLOCKS

    def _add(self, kind: str, text: str, line: Line, agent: str | None) -> None:
        if agent is None:
            text, self._half = self._half + text, ""
            if "\ud800" <= text[-1] <= "\udbff":
                text, self._half = text[:-1], text[-1]
        self.delta(_key(kind, agent), _wire.scrub(text), line, thinking=kind == _THINKING, agent_id=agent)


def _key(kind: str, agent: str | None) -> object:
    return kind if agent is None else (kind, agent)
