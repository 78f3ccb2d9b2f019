"""A conversation's records as turns: what the user wrote, the tools that were called, and the final answer."""

from __future__ import annotations

import re
from collections.abc import Iterable

from msgspec.structs import replace

from activecli._providers.claude import frames
from activecli._providers.claude.answers import ASKS_TO_RESUME
from activecli._providers.claude.edit_tools import diff_from_result
from activecli._providers.claude.home.ends import NOT_TYPED
from activecli._providers.claude.home.transcript import texts
from activecli._providers.told import unfolded
from activecli._wire import Json, as_object, as_objects, as_text, dumps
from activecli.adapter import TOOL_SERVER
from activecli.results import ToolCall
from activecli.sessions import StoredTurn

_OUTPUT_KEPT = 4000
_COMMAND = r"(?s)<command-name>(.*?)</command-name>(?:.*?<command-args>(.*)</command-args>)?"
_SHELL_LINE = r"(?s)<bash-input>(.*)</bash-input>"
_TYPED_ANSWER = "StructuredOutput"


class _Turn:
    def __init__(self, prompt: str, *, is_command: bool) -> None:
        self.told, self.message = unfolded(prompt)
        self.counts = not is_command
        """A slash command or a shell line is a turn only if the model replies to it."""
        self.anchors: list[str] = []
        self.calls: dict[str, ToolCall] = {}
        self.answer = ""
        self._reply = ""  # The id of the reply that the answer is from.
        self._tool_reply = ""
        self._resumes = False

    def take_reply(self, message: Json) -> None:
        self.counts, reply = True, as_text(message.get("id"))
        for block in as_objects(message.get("content")):
            if block.get("type") == "tool_use":
                self.answer, self._tool_reply = "", reply
                self._take_call(as_text(block.get("id")), as_text(block.get("name")), as_object(block.get("input")))
            elif (text := as_text(block.get("text"))) and not (reply and reply == self._tool_reply):
                goes_on = self._resumes or (reply and reply == self._reply)
                self.answer = self.answer + text if goes_on else text
                self._reply, self._resumes = reply, False

    def take_user(self, record: Json) -> None:
        """Results of tools, or the CLI's own words."""
        content = as_object(record.get("message")).get("content")
        self._resumes |= bool(re.match(ASKS_TO_RESUME, frames.text_of(content)))
        for block in as_objects(content):
            if call := self.calls.get(as_text(block.get("tool_use_id"))):
                output, failed = frames.text_of(block.get("content"))[:_OUTPUT_KEPT], block.get("is_error") is True
                diff = None
                if call.kind == "edit" and not failed:
                    result = as_object(record.get("toolUseResult"))
                    diff = diff_from_result(as_text(record.get("cwd")), call.name, call.input, result)
                self.calls[call.id] = replace(call, output=output, is_error=failed, diff=diff)

    def _take_call(self, call: str, name: str, arguments: Json) -> None:
        if name == _TYPED_ANSWER:
            self.answer = dumps(arguments).decode()
        else:
            fields = frames.call_fields(name, arguments)
            fields["name"] = name.removeprefix(f"mcp__{TOOL_SERVER}__")
            self.calls[call] = ToolCall(id=call, **fields)


def read_turns(records: Iterable[Json]) -> list[StoredTurn]:
    """What the agent did by itself, as when background work ended, belongs to the turn before it."""
    turns = [_Turn("", is_command=True)]
    for record in records:
        kind, message = record.get("type"), as_object(record.get("message"))
        if kind == "user" and (turn := _opened_by(record)):
            turns.append(turn)
        elif kind == "user":
            turns[-1].take_user(record)
        elif kind == "assistant" and not is_synthetic(record):
            turns[-1].take_reply(message)
        if kind in ("user", "assistant") or record.get("subtype") == "local_command":
            turns[-1].anchors.append(as_text(record.get("uuid")))
    stored: list[StoredTurn] = []
    for turn in turns[1:]:
        stored += turn.told
        anchors, calls = tuple(turn.anchors), list(turn.calls.values())
        if turn.counts:
            stored.append(StoredTurn(message=turn.message, text=turn.answer, tool_calls=calls, _anchors=anchors))
        elif stored:
            stored[-1] = replace(stored[-1], _anchors=stored[-1]._anchors + anchors)
    return stored


def is_synthetic(record: Json) -> bool:
    """Whether the CLI wrote a reply in the model's place, such as an error."""
    return as_object(record.get("message")).get("model") == "<synthetic>"


def _opened_by(record: Json) -> _Turn | None:
    message = as_object(record.get("message"))
    if record.get("isMeta") or record.get("isCompactSummary"):
        return None
    if as_object(record.get("origin")).get("kind") not in (None, "human"):
        return None
    if any(block.get("type") == "tool_result" for block in as_objects(message.get("content"))):
        return None
    if record.get("queueSkipSlashCommands"):  # It was sent as plain text, whatever it looks like.
        return _Turn("\n".join(texts(message)), is_command=False)
    typed = [text for text in texts(message) if not text.lstrip().startswith(NOT_TYPED)]
    if texts(message) and not typed:
        return None
    text = "\n".join(typed)
    if text.startswith("<command-") and (command := re.search(_COMMAND, text)):
        return _Turn(f"{command[1]} {command[2] or ''}".strip(), is_command=True)
    if shell := re.match(_SHELL_LINE, text):
        return _Turn(f"! {shell[1]}", is_command=True)
    return _Turn(text, is_command=False)
