"""The first layer of the adapter: items, as text, reasoning, tool calls and their results.

Subagents share the pipe, each as a thread of its own, so all that is open is keyed by thread and item.
"""

from __future__ import annotations

from typing import Literal

import msgspec

from activecli import _wire
from activecli._providers.codex import frames, patches
from activecli._providers.jsonrpc import JsonRpcAdapter
from activecli.adapter import Json, Line, Setup, as_object, as_objects, as_text
from activecli.events import TextDeltaEvent, ThinkingDeltaEvent, ToolCallEvent, ToolOutputEvent, ToolResultEvent

_SILENT_ITEMS = {"userMessage", "hookPrompt", "functionCallOutput", "contextCompaction", "subAgentActivity", "plan"}
_BETWEEN_PARTS = "\n\n"


class _Delta(msgspec.Struct, gc=False, rename="camel"):
    thread_id: str
    item_id: str
    delta: str
    summary_index: int = 0


class _DeltaFrame(msgspec.Struct, gc=False):
    """A delta of text or reasoning. Any other line fails to decode as this, mostly at its first key."""

    method: Literal["item/agentMessage/delta", "item/reasoning/summaryTextDelta"]
    params: _Delta


_decode_delta = msgspec.json.Decoder(_DeltaFrame).decode


class ContentLayer(JsonRpcAdapter):
    versioned = False
    delta_mark = b'"delta":'

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.calls: dict[tuple[str, str], Json] = {}
        """The fields of each tool call that has had no result."""
        self._parts: dict[object, object] = {}  # The part that each open block of reasoning has come to.

    def receive(self, lines: list[Line]) -> None:
        # Nearly every line is a delta, so this loop has `delta()` inlined for a block that is already open.
        blocks, emit = self.blocks, self.output.append
        for line in lines:
            try:
                params = _decode_delta(line).params
            except _wire.REJECTED:
                self.receive_line(line)
                continue
            key, text = (params.thread_id, params.item_id), params.delta
            block = blocks.get(key)
            if block is None or not text:
                self.receive_line(line)
            elif block.delta_type is TextDeltaEvent:
                block.parts.append(text)
                emit(TextDeltaEvent(block_id=block.id, text=text, agent_id=block.agent_id, _line=line))
            elif self._parts.get(key) == params.summary_index:
                block.parts.append(text)
                emit(ThinkingDeltaEvent(block_id=block.id, text=text, agent_id=block.agent_id, _line=line))
            else:
                self.receive_line(line)

    def agent(self, thread: str) -> str | None:
        return thread if thread and thread != self.session_id else None

    def on_text_delta(self, thread: str, params: Json, line: Line) -> None:
        key = thread, as_text(params.get("itemId"))
        self.delta(key, as_text(params.get("delta")), line, agent_id=self.agent(thread))

    def on_reasoning_delta(self, thread: str, params: Json, line: Line) -> None:
        """A summary and the reasoning itself, which only some models show, are two blocks."""
        item, text, raw = as_text(params.get("itemId")), as_text(params.get("delta")), "contentIndex" in params
        key = (thread, item, "content") if raw else (thread, item)
        part = params.get("contentIndex" if raw else "summaryIndex", 0)
        if text:
            if key in self.blocks and self._parts.get(key) != part:
                text = _BETWEEN_PARTS + text
            self._parts[key] = part
            self.delta(key, text, line, thinking=True, agent_id=self.agent(thread))

    def on_output(self, thread: str, params: Json, line: Line) -> None:
        item, text = as_text(params.get("itemId")), as_text(params.get("delta"))
        if text and (thread, item) in self.calls:  # A command that was stopped can print after its result.
            self.output.append(ToolOutputEvent(id=item, text=text, agent_id=self.agent(thread), _line=line))

    def asks_about_patches(self) -> bool:
        """Whether Codex is sure to leave a patch's files alone until it has an answer."""
        return False

    def may_read(self, path: str) -> bool:
        """Whether the agent's sandbox lets it read a file."""
        raise NotImplementedError

    def take_item(self, thread: str, item: Json, line: Line, *, done: bool) -> bool:
        kind, agent = item.get("type"), self.agent(thread)
        key = thread, as_text(item.get("id"))
        if kind == "agentMessage":
            if done:
                text = item.get("text")
                self.finish_block(key, text if isinstance(text, str) else None, line, agent_id=agent)
        elif kind == "reasoning":
            if done:
                for block, parts in (key, item.get("summary")), ((*key, "content"), item.get("content")):
                    whole = _BETWEEN_PARTS.join(filter(None, map(as_text, parts or ())))
                    self.finish_block(block, whole or None, line, thinking=True, agent_id=agent)
                    self._parts.pop(block, None)
        elif fields := frames.call_fields(item):
            if key not in self.calls:
                if kind == "fileChange":
                    pending = not done and self.asks_about_patches()
                    changes = as_objects(item.get("changes"))
                    fields["diff"] = patches.diff(changes, self.setup, self.may_read, pending=pending)
                self.calls[key] = fields
                copy = {**fields, "input": msgspec.to_builtins(as_object(fields.get("input")))}
                self.output.append(ToolCallEvent(id=key[1], agent_id=agent, _line=line, **copy))
            if done:
                self.end_call(key, *frames.call_output(item), line)
        else:
            return kind in _SILENT_ITEMS
        return True

    def end_call(self, key: tuple[str, str], text: str, failed: bool, line: Line | None = None) -> None:
        del self.calls[key]
        self.output.append(
            ToolResultEvent(id=key[1], text=text, is_error=failed, agent_id=self.agent(key[0]), _line=line)
        )

    def end_blocks(self, thread: str, *, keep: bool) -> None:
        """Close what an interrupt, a failure or a retry cut short: Codex says no more of such an item."""
        agent = self.agent(thread)
        for key in [key for key, block in self.blocks.items() if block.agent_id == agent]:
            (self.finish_block if keep else self.discard_block)(key)
            self._parts.pop(key, None)
