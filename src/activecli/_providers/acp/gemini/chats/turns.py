"""Reads a session's messages as turns."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from activecli._providers import diffs, told
from activecli._providers.acp.gemini.chats.log import COPY_OF, Log, is_for_the_model, is_prompt, parts, text_of
from activecli._wire import Json, as_object, as_objects, as_text
from activecli.adapter import TOOL_SERVER
from activecli.results import ToolCall, ToolKind
from activecli.sessions import StoredTurn

_LONGEST_OUTPUT = 4000
_INSTRUCTIONS = r"(?s)\AFollow these for the whole conversation:\n<instructions>\n.*?\n</instructions>\n\n"
_STAND_IN = "[The previous response was interrupted before it completed.]"
_LOOP_WARNING = "System: Potential loop detected."
_TOOLS: dict[ToolKind, str] = {
    "execute": "run_shell_command",
    "edit": "write_file replace tracker_create_task tracker_update_task tracker_add_dependency",
    "read": "read_file read_many_files read_mcp_resource list_background_processes read_background_output "
    "tracker_get_task tracker_visualize",
    "search": "list_directory glob grep_search google_web_search list_mcp_resources tracker_list_tasks",
    "fetch": "web_fetch",
}
_KINDS = {name: kind for kind, names in _TOOLS.items() for name in names.split()}


def read_turns(log: Log, working_dir: str) -> Iterator[StoredTurn]:
    """`working_dir` is the folder to which the session's relative paths refer."""
    for prompt, *rest in _grouped(list(log.messages.values())):
        stored = text_of(prompt.get("displayContent") or prompt.get("content"))
        earlier, message = told.unfolded(re.sub(_INSTRUCTIONS, "", stored).removeprefix("\u2060"))
        yield from earlier
        originals = [each for each in rest if COPY_OF not in each]
        replies = [each for each in originals if each.get("type") == "gemini"]
        answer = text_of(replies[-1].get("content")) if replies and not replies[-1].get("toolCalls") else ""
        responses = _responses([each.get("content") for each in originals])
        calls = (_call(call, responses, working_dir) for each in replies for call in as_objects(each.get("toolCalls")))
        yield StoredTurn(
            message=message,
            text="" if answer == _STAND_IN else answer,
            tool_calls=list(filter(None, calls)),
            _anchors=tuple(each["id"] for each in (prompt, *rest)),
        )


def _grouped(messages: list[Json]) -> Iterator[list[Json]]:
    turn: list[Json] = []
    for at, message in enumerate(messages):
        answered = any(each.get("type") == "gemini" for each in messages[at + 1 : at + 2])
        sent = is_prompt(message) and (answered or is_for_the_model(message))
        if sent and not text_of(message.get("content")).startswith((_LOOP_WARNING, "<session_context>\nThis is the")):
            if turn:
                yield turn
            turn = [message]
        elif turn:
            turn.append(message)
    if turn:
        yield turn


def _responses(contents: list[object]) -> dict[str, Json]:
    found = (as_object(part.get("functionResponse")) for content in contents for part in parts(content))
    return {as_text(each.get("id")): as_object(each.get("response")) for each in found if each}


def _call(call: Json, responses: dict[str, Json], working_dir: str) -> ToolCall | None:
    """`None` for a tool that does not exist, of which a running turn shows nothing either."""
    call_id, name, given = as_text(call.get("id")), as_text(call.get("name")), as_object(call.get("args"))
    response = responses.get(call_id) or _responses([call.get("result")]).get(call_id, {})
    error, shown = as_text(response.get("error")), as_object(call.get("resultDisplay"))
    if error.startswith(f'Tool "{name}" not found'):
        return None
    kind, diff = _KINDS.get(name, "other"), None
    output = error or as_text(response.get("output"))
    output = output.removeprefix("<untrusted_context>\n").removesuffix("\n</untrusted_context>")
    if kind == "execute":
        output = re.sub(r"\AOutput: (?:\(empty\)$)?|\nProcess Group PGID: \d+\Z", "", output, flags=re.MULTILINE)
    path = as_text(shown.get("filePath") or given.get("file_path")) if kind in ("read", "edit") else ""
    if path and isinstance(after := shown.get("newContent"), str):
        before = None if shown.get("isNewFile") else as_text(shown.get("originalContent"))
        diff = diffs.unified(working_dir, path, before, after) or None
    return ToolCall(
        id=call_id,
        name=name.removeprefix(f"mcp_{TOOL_SERVER}_"),
        kind=kind,
        input=given,
        command=(as_text(given.get("command")) or None) if kind == "execute" else None,
        paths=(os.path.normpath(os.path.join(working_dir, path)),) if path else (),
        output=output[:_LONGEST_OUTPUT] if response else None,
        is_error=bool(error) or call.get("status") == "error",
        diff=diff,
    )
