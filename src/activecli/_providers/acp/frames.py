"""Reads ACP frames into the library's values. Pure functions, which accept any field missing or mistyped."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from activecli._providers.acp.profile import Profile
from activecli._providers.jsonrpc import RpcError
from activecli.adapter import Json, as_int, as_object, as_objects, as_text
from activecli.errors import ActiveCliError, AuthError, MaxTurnsError, RateLimitError, TurnFailedError
from activecli.results import Model, ToolKind, Usage

AUTH_REQUIRED = -32000

_KINDS: dict[str, ToolKind] = {
    "read": "read",
    "edit": "edit",
    "delete": "edit",
    "move": "edit",
    "execute": "execute",
    "search": "search",
    "fetch": "fetch",
}
_CUT_SHORT = {
    "max_tokens": "it ran out of tokens or of context",
    "refusal": "the model refused to go on",
}


def kind(call: Json) -> ToolKind:
    return _KINDS.get(as_text(call.get("kind")), "other")


def diffs(call: Json) -> list[Json]:
    return [item for item in as_objects(call.get("content")) if item.get("type") == "diff"]


def call_fields(name: str, call: Json, profile: Profile) -> dict[str, Any]:
    """The fields that a tool call and a request for it have in common."""
    its_kind, title = kind(call), as_text(call.get("title"))
    arguments: Json = msgspec.to_builtins(as_object(call.get("rawInput")))
    command = profile.command(call) if its_kind == "execute" else None
    paths: tuple[str, ...] = ()
    # A command's location is its folder. An MCP tool's can mean anything, and `remember` would take it for the call.
    if its_kind not in ("execute", "other"):
        places = [*as_objects(call.get("locations")), *diffs(call)]
        paths = tuple(dict.fromkeys(filter(None, (as_text(place.get("path")) for place in places))))
    if "rawInput" not in call:  # What is shown to a person is then all that is known of the input.
        shown = {"command": command} if command else {"title": title}
        for diff in diffs(call)[:1]:
            shown = {key: as_text(diff.get(key)) for key in ("path", "oldText", "newText")}
        arguments = {**shown, "description": text} if (text := content_text(call)) else shown
    return {"name": name, "kind": its_kind, "input": arguments, "command": command or None, "paths": paths}


def content_text(call: Json) -> str:
    blocks = (as_object(item.get("content")) for item in as_objects(call.get("content")))
    return "\n".join(as_text(block.get("text")) for block in blocks if block.get("type") == "text")


def option(options: list[Json], wanted: str) -> Json:
    """The outcome that picks the option of one kind. The ids differ from agent to agent."""
    for each in options:
        if each.get("kind") == wanted:
            return {"outcome": "selected", "optionId": each.get("optionId")}
    return {"outcome": "cancelled"}


def mcp_server(name: str, server: Mapping[str, Any]) -> Json:
    def pairs(key: str) -> list[Json]:
        return [{"name": name, "value": value} for name, value in server.get(key, {}).items()]

    if "url" in server:
        return {"type": server.get("type", "http"), "name": name, "url": server["url"], "headers": pairs("headers")}
    return {"name": name, "command": server["command"], "args": server.get("args", ()), "env": pairs("env")}


def models(session: Json) -> list[Model]:
    listed = as_objects(as_object(session.get("models")).get("availableModels"))
    for option in as_objects(session.get("configOptions")):
        if option.get("category") == "model":  # Its entries may be groups of entries.
            listed = [
                one
                for entry in as_objects(option.get("options"))
                for one in as_objects(entry.get("options")) or [entry]
            ]
    return [
        Model(id=name, name=as_text(one.get("name")) or name, description=as_text(one.get("description")))
        for one in listed
        if (name := as_text(one.get("modelId") or one.get("value")))
    ]


def usage(result: Json, profile: Profile) -> Usage:
    counts = {name: as_int(value) for name, value in as_object(result.get("usage")).items()}
    if not counts:  # Gemini CLI's own field, which is older than the protocol's.
        quota = as_object(as_object(as_object(result.get("_meta")).get("quota")).get("token_count"))
        return Usage(input_tokens=as_int(quota.get("input_tokens")), output_tokens=as_int(quota.get("output_tokens")))
    fresh, cached = counts.get("inputTokens"), counts.get("cachedReadTokens")
    output, thought = counts.get("outputTokens"), counts.get("thoughtTokens")
    if fresh and cached and profile.input_includes_cache:
        fresh = max(fresh - cached, 0)
    return Usage(
        input_tokens=fresh,
        cache_read_tokens=cached,
        cache_write_tokens=counts.get("cachedWriteTokens"),
        output_tokens=None if output is None else output + (thought or 0),  # ACP counts the two apart.
        reasoning_tokens=thought,
    )


def complaint(error: RpcError) -> str:
    details = as_text(error.data) or as_text(as_object(error.data).get("details"))
    return f"{error.message}: {details}" if details and details not in error.message else error.message


def failure(error: RpcError, profile: Profile, doing: str = "failed the turn") -> ActiveCliError:
    words = complaint(error)
    status = profile.status(error.code, words)
    # Google's API refuses a wrong key with 400.
    if error.code == AUTH_REQUIRED or status == 401 or re.search("API_KEY_INVALID|API key not valid", words):
        message = f"{profile.label} could not authenticate: {words}\n  {profile.login_advice}"
        return AuthError(message, status=status, kind="not-logged-in" if error.code == AUTH_REQUIRED else "invalid")
    if status == 429:
        return RateLimitError(f"{profile.label} hit a rate or usage limit: {words}", status=status)
    passing = status == 408 or (status or 0) >= 500
    return TurnFailedError(f"{profile.label} {doing}: {words}", status=status, retryable=passing)


def stop_failure(reason: str, profile: Profile) -> ActiveCliError | None:
    """The error for a turn that the agent itself cut short."""
    if reason == "max_turn_requests":
        return MaxTurnsError(f"{profile.label} stopped at its own limit on model calls, or took the turn for a loop.")
    if reason in _CUT_SHORT:
        return TurnFailedError(f"{profile.label} did not finish the turn: {_CUT_SHORT[reason]}.")
    return None
