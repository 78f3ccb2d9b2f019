"""Reads a session's events as turns."""

from __future__ import annotations

import os
from collections.abc import Iterator

from activecli._providers import diffs, told
from activecli._providers.acp import frames, refusals
from activecli._providers.acp.copilot.folders import anchor_of, data_of
from activecli._providers.acp.copilot.tools import patched_paths
from activecli.adapter import TOOL_SERVER, Json, as_object, as_objects, as_text
from activecli.results import ToolCall, ToolKind
from activecli.sessions import StoredTurn

_LONGEST_OUTPUT = 4000
_TOOLS: dict[ToolKind, str] = {
    "execute": "bash powershell",
    "edit": "create edit apply_patch",
    "read": "view",
    "search": "glob grep rg web_search",
    "fetch": "web_fetch",
}
_KINDS = {name: kind for kind, names in _TOOLS.items() for name in names.split()}


def read_turns(events: list[Json], folder: str) -> Iterator[StoredTurn]:
    for turn in _grouped(events):
        earlier, message = told.unfolded(as_text(data_of(turn[0]).get("content")).removeprefix(frames.WORD_JOINER))
        yield from earlier
        replies = _all("assistant.message", turn)
        results = {as_text(each.get("toolCallId")): each for each in _all("tool.execution_complete", turn)}
        yield StoredTurn(
            message=message,
            text=as_text(replies[-1].get("content")) if replies and not replies[-1].get("toolRequests") else "",
            tool_calls=[
                _call(call, results.get(as_text(call.get("toolCallId"))), folder)
                for reply in replies
                for call in as_objects(reply.get("toolRequests"))
            ],
            _anchors=tuple(filter(None, map(anchor_of, turn))),
        )


def _grouped(events: list[Json]) -> Iterator[list[Json]]:
    """The main agent's events, by turn. A message with a `source` is the CLI's own, such as the text of a skill."""
    turn: list[Json] = []
    for event in (each for each in events if not each.get("agentId")):
        data = data_of(event)
        is_users = event.get("type") == "user.message" and data.get("source") in (None, "user")
        if is_users and not as_text(data.get("content")).startswith(refusals.OPENING):
            if turn:
                yield turn
            turn = [event]
        elif turn:
            turn.append(event)
    if turn:
        yield turn


def _all(kind: str, events: list[Json]) -> list[Json]:
    return [data_of(event) for event in events if event.get("type") == kind]


def _call(call: Json, result: Json | None, folder: str) -> ToolCall:
    name, fields = as_text(call.get("name")), {"rawInput": call.get("arguments")}
    kind, given, ended = _KINDS.get(name, "other"), frames.raw_input(fields), result or {}
    output = as_text(as_object(ended.get("result")).get("content") or as_object(ended.get("error")).get("message"))
    path = as_text(given.get("path")) if kind in ("read", "edit") else ""
    paths = [os.path.normpath(os.path.join(folder, path))] if path else []
    created = name == "create" and paths and ended.get("success")
    return ToolCall(
        id=as_text(call.get("toolCallId")),
        name=name.removeprefix(f"{TOOL_SERVER}-"),
        kind=kind,
        input=given,
        command=(as_text(given.get("command")) or None) if kind == "execute" else None,
        paths=tuple(patched_paths(fields, folder) if name == "apply_patch" else paths),
        output=None if result is None else output[:_LONGEST_OUTPUT],
        is_error=ended.get("success") is False or bool(as_object(ended.get("shellExecution")).get("exitCode")),
        diff=(diffs.unified(folder, paths[0], None, as_text(given.get("file_text"))) or None) if created else None,
    )
