"""Reads ACP frames into the library's values. Pure functions, which accept any field missing or mistyped."""

from __future__ import annotations

from binascii import b2a_base64
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from activecli._providers.acp.profile import AcpProfile
from activecli._providers.jsonrpc import RpcError
from activecli.adapter import Json, Prompt, as_object, as_objects, as_text
from activecli.results import Model, ToolKind

CANCELLED = {"outcome": {"outcome": "cancelled"}}
WORD_JOINER = "\u2060"  # Agents trim spaces before they look for a command, but not this.
_OUTPUT_FIELDS = "output", "content", "text", "error", "message"
_KINDS: dict[str, ToolKind] = {
    "read": "read",
    "edit": "edit",
    "delete": "edit",
    "move": "edit",
    "execute": "execute",
    "search": "search",
    "fetch": "fetch",
}


def kind(call: Json) -> ToolKind:
    return _KINDS.get(as_text(call.get("kind")), "other")


def diffs(call: Json) -> list[Json]:
    return [item for item in as_objects(call.get("content")) if item.get("type") == "diff"]


def call_fields(name: str, call: Json, profile: AcpProfile) -> dict[str, Any]:
    """The fields that a tool call and a request for it have in common."""
    its_kind, title = kind(call), as_text(call.get("title"))
    arguments: Json = msgspec.to_builtins(raw_input(call))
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


def raw_input(call: Json) -> Json:
    """A call's arguments. The protocol allows any value, and one that is no object goes under `input`."""
    given = call.get("rawInput")
    return as_object(given) if given is None or isinstance(given, dict) else {"input": given}


def content_text(call: Json) -> str:
    blocks = (as_object(item.get("content")) for item in as_objects(call.get("content")))
    texts = (as_object(block.get("resource") or block).get("text") for block in blocks)
    return "\n".join(text for text in texts if isinstance(text, str))


def chunk_text(update: Json) -> str | None:
    """What a chunk of a message says, with a link as Markdown. It is `None` for a picture, a sound or other data."""
    block = as_object(update.get("content"))
    if block.get("type") == "resource_link" and (uri := as_text(block.get("uri"))):
        return f"[{as_text(block.get('name')) or uri}]({uri})"
    text = as_object(block.get("resource") or block).get("text")
    return text if isinstance(text, str) else None


def has_output(call: Json) -> bool:
    return bool(call.get("content")) or call.get("rawOutput") is not None


def output_text(call: Json) -> str:
    """What a call gave: its content, or else its `rawOutput`, as JSON unless one plain field holds the text."""
    raw = call.get("rawOutput")
    if (text := content_text(call)) or isinstance(raw, str) or not raw:
        return text or as_text(raw)
    texts = [value for name in _OUTPUT_FIELDS if isinstance(value := as_object(raw).get(name), str)]
    return next(filter(None, texts), "") if texts or diffs(call) else msgspec.json.encode(raw).decode()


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


def config_option(session: Json, category: str) -> Json:
    """The first of a frame's `configOptions` in a category such as `model` or `mode`. It is empty if there is none.

    A category is optional, so an option that has none goes by its id.
    """
    options = [each for each in as_objects(session.get("configOptions")) if each.get("type") != "boolean"]
    found = [each for each in options if each.get("category") == category]
    found += [each for each in options if not each.get("category") and each.get("id") == category]
    return found[0] if found else {}


def current(session: Json, category: str) -> str | None:
    """The value of that option."""
    return as_text(config_option(session, category).get("currentValue")) or None


def _choices(option: Json) -> list[Json]:
    """The entries of a config option, which may be in groups."""
    return [one for entry in as_objects(option.get("options")) for one in as_objects(entry.get("options")) or [entry]]


def models(session: Json) -> list[Model]:
    listed = _choices(config_option(session, "model")) or as_objects(
        as_object(session.get("models")).get("availableModels")
    )
    return [
        Model(id=name, name=as_text(one.get("name")) or name, description=as_text(one.get("description")))
        for one in listed
        if (name := as_text(one.get("modelId") or one.get("value")))
    ]


def modes(session: Json) -> dict[str, str]:
    """The names of a session's modes, by id."""
    listed = as_objects(as_object(session.get("modes")).get("availableModes")) or _choices(
        config_option(session, "mode")
    )
    return {mode: as_text(one.get("name")) for one in listed if (mode := as_text(one.get("id") or one.get("value")))}


def complaint(error: RpcError) -> str:
    details = as_text(error.data) or as_text(as_object(error.data).get("details"))
    return f"{error.message}: {details}" if details and details not in error.message else error.message


def is_command(prompt: Prompt) -> bool:
    """Whether the agent may act on this itself, so that the model never sees it."""
    return prompt.expand and _looks_like_command(prompt.text)


def content_blocks(prompt: Prompt, instructions: str | None, inert: Callable[[str], str] = str) -> list[Json]:
    """`inert` changes the text so that the agent acts on nothing within it."""
    text = prompt.text_with_missed()
    if instructions:
        text = f"Follow these for the whole conversation:\n<instructions>\n{instructions}\n</instructions>\n\n{text}"
    if not prompt.expand:
        text = WORD_JOINER * _looks_like_command(text) + inert(text)
    blocks: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
    for image in prompt.attachments:
        data = b2a_base64(image.data, newline=False).decode("ascii")
        blocks.append({"type": "image", "mimeType": image.media_type, "data": data})
    return blocks


def _looks_like_command(text: str) -> bool:
    # To JavaScript a byte order mark is white space.
    return text.replace("\ufeff", "").lstrip().startswith(("/", "$"))
