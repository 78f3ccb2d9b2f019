"""The middle layer of Qwen Code's adapter: what its tool calls do, as diffs, running output and subagents."""

from __future__ import annotations

from activecli._providers.acp import changes
from activecli._providers.acp.calls import Call
from activecli._providers.acp.qwen.observed import ObservedLayer
from activecli.adapter import AcpProfile, Json, Line, Setup, as_object, as_objects, as_text
from activecli.events import ToolOutputEvent


class ToolLayer(ObservedLayer):
    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self._edits: list[Json] = []  # What the edits that have not been announced would do, oldest first.

    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        if method == "activecli/editing":
            self._edits.append(params)
        elif method == "activecli/printed":
            call = self.calls.get(as_text(params.get("id")))
            if call and call.announced and not call.ended:
                self.output.append(ToolOutputEvent(id=call.id, text=as_text(params.get("text")), _line=line))
        return super().on_notification(method, params, line)

    def on_chunk(self, kind: str, update: Json, line: Line) -> bool:
        if not (parent := _parent(update)):
            return super().on_chunk(kind, update, line)
        text, thinking = as_text(as_object(update.get("content")).get("text")), kind == "agent_thought_chunk"
        self.finish_block((parent, not thinking))
        self.delta((parent, thinking), text, line, thinking=thinking, agent_id=parent)
        return True

    def call(self, fields: Json, *, begins: bool = False) -> Call:
        call = super().call(fields, begins=begins)
        call.agent_id = call.agent_id or _parent(fields)
        if not (call.announced or call.diff) and (fields.get("status") != "pending" or "sessionUpdate" not in fields):
            paths = [place.get("path") for each in (call.fields, fields) for place in as_objects(each.get("locations"))]
            edit = next((each for each in self._edits if each.get("path") in paths), None)
            if edit and "edit" in (call.fields.get("kind"), fields.get("kind")):
                self._edits.remove(edit)
                call.diff = changes.diff([changes.written(edit)], self.setup)
        return call

    def stated_diff(self, call: Call, update: Json) -> str | None:
        return None  # A frame has neither the file's line endings nor its byte order mark.

    def asked_diff(self, call: Call, about: Json) -> str | None:
        return None

    def on_call(self, update: Json, line: Line) -> bool:
        known = super().on_call(update, line)
        call = self.calls.get(as_text(update.get("toolCallId")))
        if call and call.name == "agent" and call.running and not call.ended:
            self.start_subagent(call.id, as_text(as_object(call.fields.get("rawInput")).get("description")), line)
        return known

    def end_call(self, call: Call, text: str, line: Line, *, failed: bool) -> None:
        for thinking in True, False:
            self.finish_block((call.id, thinking))
        self.end_subagent(call.id, line)
        super().end_call(call, text, line, failed=failed)

    def put_out_the_rest(self) -> None:
        super().put_out_the_rest()
        self._edits.clear()


def _parent(frame: Json) -> str | None:
    """The call that started the subagent to which a frame belongs."""
    return as_text(as_object(frame.get("_meta")).get("parentToolCallId")) or None
