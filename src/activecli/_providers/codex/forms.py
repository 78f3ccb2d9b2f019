"""An MCP server's forms, which share their method with Codex's own requests to approve a tool."""

from __future__ import annotations

import re

from activecli.adapter import Answer, Json, as_object, as_text

# Codex cancels such a form by itself, and says so only in its log.
_UNREADABLE = re.compile(r"failed to parse typed MCP elicitation schema error=(.*) server_name=\"(.*?)\" ")


def approves_a_tool(params: Json) -> bool:
    """A server can set `_meta` too. An approval has no fields, so no form that has any passes for one."""
    kind = as_object(params.get("_meta")).get("codex_approval_kind")
    return kind == "mcp_tool_call" and not as_object(params.get("requestedSchema")).get("properties")


def why_declined(params: Json) -> str | None:
    """The notice for a request that is no form of plain fields."""
    if params.get("mode") == "form":
        return None
    # The address is left out, as it may carry a token.
    wish = "to open a web page" if params.get("mode") == "url" else f"for input of the kind {params.get('mode')!r}"
    server = as_text(params.get("serverName"))
    return f"The MCP server {server!r} asked {wish}, which is not supported. It was declined."


def reply(answer: Answer) -> Json:
    if answer.outcome == "answered":
        return {"action": "accept", "content": answer.values or {}}
    return {"action": "cancel" if answer.outcome == "withdrawn" else "decline"}


def are_refused(approval_policy: object) -> bool:
    """Whether Codex declines every form by itself under this policy, without a word to its client."""
    granular = as_object(as_object(approval_policy).get("granular"))
    return approval_policy == "never" or granular.get("mcp_elicitations") is False


def cancelled_in(log_line: str) -> str | None:
    """The notice for a line of the log that tells of a form which Codex could not read."""
    found = _UNREADABLE.search(log_line)
    if found is None:
        return None
    return f"Codex cancelled a form from the MCP server {found[2]!r}, as it cannot read its schema: {found[1]}"
