"""Reads the values of OpenCode 2 into the library's, and writes its requests. Pure functions."""

from __future__ import annotations

import os
import re
from binascii import b2a_base64
from collections.abc import Collection, Mapping
from typing import Any

from activecli._providers import failures
from activecli._providers.acp.opencode import endings
from activecli._providers.acp.opencode.profile import PROFILE
from activecli.adapter import TOOL_SERVER, Json, Prompt, as_int, as_object, as_objects, as_text
from activecli.errors import TurnFailedError
from activecli.results import ToolKind

KINDS: dict[str, ToolKind] = {
    "shell": "execute",
    "read": "read",
    "webfetch": "fetch",
    **dict.fromkeys(("edit", "write", "patch"), "edit"),
    **dict.fromkeys(("grep", "glob"), "search"),
}
_PATCHED = r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): *(.+?)\s*$"
# With `None`, the API's status and code decide.
_CAUSES: dict[str, failures.Cause | None] = {
    "provider.rate-limit": None,
    **dict.fromkeys(("provider.transport", "provider.timeout", "provider.invalid-output"), "outage"),
    **dict.fromkeys(
        (f"provider.{name}" for name in ("quota", "free-limit", "go-limit", "chatgpt-limit", "budget-limit")),
        "usage-limit",
    ),
    "provider.model-budget-limit": "usage-limit",
    "provider.content-filter": "other",
}
_WITHOUT_STATUS: dict[str, failures.Cause] = {
    "provider.auth": "auth",
    "provider.rate-limit": "rate-limit",
    "provider.internal": "outage",
}


def call_fields(tool: str, given: Json, folder: str, python_tools: Collection[str] = ()) -> dict[str, Any]:
    """The fields that a tool call and a request for it have in common."""
    kind, own = KINDS.get(tool, "other"), tool.removeprefix(f"{TOOL_SERVER}_")
    paths = re.findall(_PATCHED, as_text(given.get("patchText"))) if tool == "patch" else [as_text(given.get("path"))]
    paths = [os.path.join(folder, path) for path in paths if path and kind in ("read", "edit", "search")]
    return {
        "name": own if own in python_tools else tool,
        "kind": kind,
        "input": dict(given),
        "command": as_text(given.get("command")) or None if kind == "execute" else None,
        "paths": tuple(dict.fromkeys(paths)),
    }


def outcome(state: Json) -> tuple[str, bool]:
    """What a call gave, and whether it failed."""
    texts = [as_text(each.get("text")) for each in as_objects(state.get("content")) if each.get("type") == "text"]
    error, details = as_object(state.get("error")), as_object(state.get("metadata"))
    failed = error or details.get("exit") or details.get("signal") or details.get("timeout") is True
    return "\n".join(filter(None, (*texts, as_text(error.get("message"))))), bool(failed)


def is_commentary(text: Json) -> bool:
    native = as_object(text.get("native"))
    return any(as_object(each).get("phase") == "commentary" for each in (native, *native.values()))


def model_name(reference: object, *, variant: bool = True) -> str:
    model = as_object(reference)
    ending = f"#{model['variant']}" if variant and model.get("variant") not in (None, "default") else ""
    return f"{as_text(model.get('providerID'))}/{as_text(model.get('id'))}{ending}" if model else ""


def model_reference(name: str, models: Mapping[str, Json]) -> Json | None:
    """`None` if OpenCode lists no such model. A variant follows a `#`, or as in OpenCode 1 a `/`."""
    for plain, _, variant in (name, "", ""), name.rpartition("#"), name.rpartition("/"):
        variants = [each.get("id") for each in as_objects(models.get(plain, {}).get("variants"))]
        if plain in models and (not variant or variant in variants):
            provider, _, model = plain.partition("/")
            return {"providerID": provider, "id": model, **({"variant": variant} if variant else {})}
    return None


def has_prices(model: Json) -> bool:
    return bool(model.get("cost"))


def breaks_off(error: Json) -> bool:
    """Whether a reply's text stopped by accident, and so is no part of an answer."""
    return as_text(error.get("type")).startswith("provider.") and error["type"] != "provider.content-filter"


def failure(error: Json) -> TurnFailedError:
    kind, status, wait = as_text(error.get("type")), as_int(error.get("status")), as_int(error.get("retryAfterMs"))
    said = as_text(error.get("message"))
    if kind == "provider.content-filter":
        said = f"the reply was stopped by the API's content filter ({said})"
    details = {
        "message": said,
        "statusCode": status,
        "responseBody": as_object(error.get("response")).get("body"),
        "responseHeaders": {} if wait is None else {"retry-after-ms": str(wait)},
    }
    cause = _CAUSES.get(kind) or (None if (status or 0) >= 400 else _WITHOUT_STATUS.get(kind))
    return endings.failure({"name": "APIError", "data": details}, PROFILE, cause)


def files(prompt: Prompt) -> list[Json]:
    return [
        {"uri": f"data:{each.media_type};base64,{b2a_base64(each.data, newline=False).decode()}"}
        for each in prompt.attachments
    ]


def mcp_config(server: Mapping[str, Any]) -> Json:
    """The model calls its tools as it does OpenCode's own, and not from a script, so each call has its own events."""
    if "url" in server:
        return {"type": "remote", "url": server["url"], "headers": dict(server.get("headers", {})), "codemode": False}
    command = [server["command"], *server.get("args", ())]
    return {"type": "local", "command": command, "environment": dict(server.get("env", {})), "codemode": False}


def anchor_of(message: Json) -> str:
    """The end of a turn goes by its time. Unlike its id, that is the same in a copy."""
    created = as_int(as_object(message.get("time")).get("created"))
    return str(created) if created and message.get("type") == "idle" else ""
