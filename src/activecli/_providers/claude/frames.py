"""Reads Claude Code's frames into the library's values. Pure functions, which accept any field missing or mistyped."""

from __future__ import annotations

from binascii import b2a_base64
from typing import Any

from activecli import _wire
from activecli._providers.claude import credentials, endings, settings
from activecli.adapter import TOOL_SERVER, Json, Line, Prompt, as_float, as_int, as_object, as_objects, as_text
from activecli.attachments import Attachment
from activecli.errors import ActiveCliError, ResumeError, TurnFailedError
from activecli.events import NoticeLevel, Question, RetryEvent, SessionEvent
from activecli.results import ToolKind, Usage

TOOL_KINDS: dict[str, ToolKind] = {
    **dict.fromkeys(["Read", "NotebookRead"], "read"),
    **dict.fromkeys(["Write", "Edit", "MultiEdit", "NotebookEdit"], "edit"),
    **dict.fromkeys(["Bash", "PowerShell", "Monitor"], "execute"),
    **dict.fromkeys(["Glob", "Grep", "LS"], "search"),
    **dict.fromkeys(["WebFetch", "WebSearch"], "fetch"),
}
_REPEATS_PROMPT = "\nOriginal prompt:"  # A hook may have blocked it for a secret, and a notice is logged.
_PATH_FIELDS = ("file_path", "notebook_path", "path")
_TOKEN_FIELDS = {  # ours: (in a model's entry, in `usage`)
    "input_tokens": ("inputTokens", "input_tokens"),
    "cache_read_tokens": ("cacheReadInputTokens", "cache_read_input_tokens"),
    "cache_write_tokens": ("cacheCreationInputTokens", "cache_creation_input_tokens"),
    "output_tokens": ("outputTokens", "output_tokens"),
    "reasoning_tokens": ("thinkingTokens", "thinking_tokens"),
}


def agent_id(frame: Json) -> str | None:
    parent = as_text(frame.get("parent_tool_use_id"))
    return (as_text(frame.get("agent_id")) or parent) if parent else None


def call_fields(name: str, arguments: Json) -> dict[str, Any]:
    """The fields that a tool call and a request for it have in common."""
    kind = TOOL_KINDS.get(name, "other")
    command = as_text(arguments.get("command")) if kind == "execute" else ""
    # An MCP tool's `path` can mean anything, and `remember` would take it for the whole of the call.
    paths = () if kind == "other" else tuple(filter(None, (as_text(arguments.get(key)) for key in _PATH_FIELDS)))
    return {"name": name, "kind": kind, "input": arguments, "command": command or None, "paths": paths}


def text_of(content: object) -> str:
    """The text in the content of a message or of a tool result."""
    if isinstance(content, str):
        return content
    return "\n".join(as_text(part.get("text")) for part in as_objects(content) if part.get("type") == "text")


def questions(arguments: Json) -> tuple[Question, ...]:
    return tuple(
        Question(
            text=as_text(question.get("question")),
            header=as_text(question.get("header")),
            options=tuple(as_text(option.get("label")) for option in as_objects(question.get("options"))),
            multiple=question.get("multiSelect") is True,
        )
        for question in as_objects(arguments.get("questions"))
    )


def _servers(init: Json, *, failed: bool) -> tuple[str, ...]:
    """The MCP servers that the CLI could not start, or all the others. The one for Python tools is not the user's."""
    listed = (server for server in as_objects(init.get("mcp_servers")) if server.get("name") != TOOL_SERVER)
    return tuple(as_text(server.get("name")) for server in listed if (server.get("status") == "failed") == failed)


def load_failures(init: Json) -> list[str]:
    """What the CLI was given and goes on without."""
    plugins = (as_text(error.get("message")) for error in as_objects(init.get("plugin_errors")))
    skipped = (as_text(error.get("message")) for error in as_objects(init.get("mcp_server_errors")))
    return [
        *(f"an MCP server ({why})" for why in skipped),
        *(f"the MCP server {name}" for name in _servers(init, failed=True)),
        *(f"a plugin ({why})" for why in plugins),
    ]


def session_event(init: Json, line: Line, account: Json) -> SessionEvent:
    return SessionEvent(
        session_id=as_text(init.get("session_id")) or None,
        model=as_text(init.get("model")) or None,
        mcp_servers=_servers(init, failed=False),
        credential=credentials.source(account or init),
        _line=line,
    )


def ends_task(frame: Json) -> bool:
    """Whether a `task_updated` or `task_notification` says that its task is over."""
    return (as_object(frame.get("patch")) or frame).get("status") in ("completed", "failed", "killed", "stopped")


def retry_event(frame: Json, line: Line, account: Json) -> RetryEvent:
    status, delay = as_int(frame.get("error_status")), as_float(frame.get("retry_delay_ms"))
    return RetryEvent(
        attempt=as_int(frame.get("attempt")) or 1,
        reason=(as_text(frame.get("error")) or "unknown") + (f" (HTTP {status})" if status else ""),
        delay=None if delay is None else delay / 1000,
        agent_id=agent_id(frame),
        _cause=endings.retry_cause(frame, account),
        _line=line,
    )


def usage(result: Json) -> Usage:
    """A turn's tokens. The figures by model come first: `usage` leaves out subagents and an interrupted request."""
    if models := as_object(result.get("model_usage_since_last_result")):
        return sum((_tokens(as_object(entry), 0) for entry in models.values()), Usage())
    plain = as_object(result.get("usage"))
    return _tokens(plain | as_object(plain.get("output_tokens_details")), 1)


def _tokens(counts: Json, spelling: int) -> Usage:
    return Usage(**{ours: as_int(counts.get(theirs[spelling])) for ours, theirs in _TOKEN_FIELDS.items()})


def cost(result: Json, earlier_total: float | None) -> float | None:
    """A turn's own cost. `total_cost_usd` runs on through a session, so only its rise can stand in."""
    models = result.get("model_usage_since_last_result")
    if isinstance(models, dict):
        costs = [as_float(as_object(entry).get("costUSD")) for entry in models.values()]
        if None not in costs:
            return sum(filter(None, costs), 0.0)
    total = as_float(result.get("total_cost_usd"))
    if total is None or earlier_total is None:
        return None
    return total - earlier_total if total >= earlier_total else total


def rise(before: Json, after: Json) -> Json:
    """What running totals by model have grown by."""
    names = "costUSD", *(name for name, _ in _TOKEN_FIELDS.values())
    grown = {}
    for model, entry in after.items():
        now, then = as_object(entry), as_object(before.get(model))
        if now != then:
            known = (name for name in names if as_float(now.get(name)) is not None)
            grown[model] = {name: max(now[name] - (then.get(name) or 0), 0) for name in known}
    return grown


def added(one: float | None, other: float | None) -> float | None:
    """The sum of two costs, which is unknown if either is."""
    return None if one is None or other is None else one + other


def notice(frame: Json) -> tuple[str, NoticeLevel] | None:
    """What a `system` frame has to tell the user, if anything."""
    subtype, words = as_text(frame.get("subtype")), as_text(frame.get("content")) or as_text(frame.get("text"))
    words = words.partition(_REPEATS_PROMPT)[0].strip() if frame.get("prevent_continuation") else words
    if subtype == "hook_response" and frame.get("outcome") == "error":
        why = as_text(frame.get("stderr")).strip()[:500] or f"exit code {frame.get('exit_code')}"
        return f"Claude Code's hook {as_text(frame.get('hook_name'))} failed: {why}", "warning"
    if subtype in ("informational", "notification") and words:
        urgent = frame.get("level") in ("warning", "error") or frame.get("priority") in ("high", "immediate")
        return words, "warning" if urgent else "info"
    return (words, "warning") if words and subtype.startswith("model_") and subtype.endswith("fallback") else None


def stop_reason(hook_output: object) -> str:
    """The reason that a hook gives for ending the turn, if it ends it."""
    output = as_object(_wire.loads(hook_output.encode()) if isinstance(hook_output, str) else hook_output)
    return as_text(output.get("stopReason")) if output.get("continue") is False else ""


def command_names(listing: Json) -> frozenset[str]:
    """The slash commands in the CLI's list of them, under all their names."""
    commands = as_objects(listing.get("commands"))
    aliases = (alias for one in commands if isinstance(one.get("aliases"), list) for alias in one["aliases"])
    return frozenset(map(as_text, (*(one.get("name") for one in commands), *aliases)))


def resume_error(session_id: str | None, words: str) -> ResumeError:
    advice = "Check the id and CLAUDE_CONFIG_DIR, or open a command without `resume`."
    return ResumeError(f"Claude Code could not resume session {session_id}: {words}\n  {advice}", session_id=session_id)


def lacks_session(words: str) -> bool:
    signs = "No conversation found", "--resume requires a valid session", "No message found with message.uuid"
    return any(sign in words for sign in signs)


def startup_failure(result: Json, session_id: str | None) -> ActiveCliError:
    """The error for a result that came before the handshake was over."""
    words = endings.complaint(result) or as_text(result.get("subtype")) or "it gave no reason"
    if as_text(result.get("startup_failure_reason")).startswith("resume") or lacks_session(words):
        return resume_error(session_id, words)
    if "sandbox" in words.lower() and "unavailable" in words.lower():
        return settings.no_sandbox(words)
    return TurnFailedError(f"Claude Code could not start: {words}")


def user_frame(prompt: Prompt) -> Json:
    text = prompt.text_with_missed()
    content: str | list[Json] = text
    if prompt.attachments:
        content = [{"type": "text", "text": text}] if text.strip() else []
        content += map(_content_block, prompt.attachments)
    return {"type": "user", "message": {"role": "user", "content": content}}


def _content_block(attachment: Attachment) -> Json:
    if attachment.media_type.startswith("text/"):
        text = attachment.data.decode("utf-8", "replace")
        return {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": text}}
    data = b2a_base64(attachment.data, newline=False).decode("ascii")
    kind = "image" if attachment.media_type.startswith("image/") else "document"
    return {"type": kind, "source": {"type": "base64", "media_type": attachment.media_type, "data": data}}
