"""Reads a session's records as turns."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from activecli._providers import diffs, told
from activecli.adapter import TOOL_SERVER, Json, as_object, as_objects, as_text
from activecli.results import ToolCall, ToolKind
from activecli.sessions import StoredTurn

_LONGEST_OUTPUT = 4000
_HOOKS_WORDS = "<qwen:user-prompt-submit-context>"
_TOOLS: dict[ToolKind, str] = {
    "execute": "run_shell_command",
    "edit": "write_file edit notebook_edit",
    "read": "read_file read_mcp_resource zoom_image",
    "search": "list_directory glob grep_search web_search",
    "fetch": "web_fetch",
}
_KINDS = {name: kind for kind, names in _TOOLS.items() for name in names.split()}


def read_turns(records: list[Json]) -> Iterator[StoredTurn]:
    for prompt, *rest in _grouped(records):
        earlier, message = told.unfolded(_text(prompt).removeprefix("\u2060"))
        yield from earlier
        replies = [each for each in rest if each.get("type") == "assistant"]
        results = {
            as_text(response.get("id")): (response, each)
            for each in rest
            for response in _all("functionResponse", each)
        }
        yield StoredTurn(
            message=message,
            text=_text(replies[-1]) if replies and not _all("functionCall", replies[-1]) else "",
            tool_calls=[
                _call(call, as_text(each.get("cwd")), *results.get(as_text(call.get("id")), ({}, {})))
                for each in replies
                for call in _all("functionCall", each)
            ],
            _anchors=tuple(each["uuid"] for each in (prompt, *rest)),
        )


def _grouped(records: list[Json]) -> Iterator[list[Json]]:
    turn: list[Json] = []
    for record in records:
        is_prompt = record.get("type") == "user" and not record.get("subtype")
        if is_prompt and not re.match(r"/compress(\s|\Z)", _text(record)):
            if turn:
                yield turn
            turn = [record]
        elif turn:
            turn.append(record)
    if turn:
        yield turn


def _parts(record: Json) -> list[Json]:
    return as_objects(as_object(record.get("message")).get("parts"))


def _text(record: Json) -> str:
    texts = (as_text(part.get("text")) for part in _parts(record) if not part.get("thought"))
    return "".join(text for text in texts if not text.startswith(_HOOKS_WORDS))


def _all(kind: str, record: Json) -> list[Json]:
    return [as_object(part[kind]) for part in _parts(record) if kind in part]


def _call(call: Json, folder: str, response: Json, record: Json) -> ToolCall:
    name, given = as_text(call.get("name")), as_object(call.get("args"))
    if name == "tool_call":  # The tool through which it calls those that it has not shown its model.
        name, given = as_text(given.get("name")), as_object(given.get("arguments"))
    kind, diff = _KINDS.get(name, "other"), None
    said, shown = (
        as_object(response.get("response")),
        as_object(as_object(record.get("toolCallResult")).get("resultDisplay")),
    )
    error = as_text(said.get("error"))
    output = as_text(shown["text"]) if kind == "execute" and "text" in shown else error or as_text(said.get("output"))
    path = as_text(given.get("file_path") or given.get("notebook_path")) if kind in ("read", "edit") else ""
    if path and isinstance(after := shown.get("newContent"), str) and not shown.get("truncatedForSession"):
        diff = diffs.unified(folder, path, as_text(shown.get("originalContent")) or None, after) or None
    return ToolCall(
        id=as_text(call.get("id")),
        name=name.removeprefix(f"mcp__{TOOL_SERVER}__"),
        kind=kind,
        input=given,
        command=(as_text(given.get("command")) or None) if kind == "execute" else None,
        paths=(os.path.normpath(os.path.join(folder, path)),) if path else (),
        output=output[:_LONGEST_OUTPUT] if response else None,
        is_error=bool(error),
        diff=diff,
    )
