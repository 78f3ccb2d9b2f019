"""Pure translations between Codex's objects and the library's."""

from __future__ import annotations

import re
from binascii import b2a_base64
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from activecli import _wire
from activecli._providers.codex import shell
from activecli.adapter import TOOL_SERVER, Exchange, Json, Prompt, Setup, as_int, as_object, as_objects, as_text
from activecli.events import Question
from activecli.results import Model, Usage

_COUNTS = "inputTokens", "cachedInputTokens", "cacheWriteInputTokens", "outputTokens", "reasoningOutputTokens"
HELLO = {"clientInfo": {"name": "activecli", "version": "1"}, "capabilities": {"experimentalApi": True}}
CARRY_OUT = "The plan is approved. Implement it."
_TOLD = re.compile(r"The last (\d{1,6}) of the turns above took place without you\. <!-- ")
_MENTION = re.compile(r"(?<=\[)[$@](?=[\w:-]+\]\s*\()|\$(?=([\w:-]+))", re.ASCII)


def counts(tokens: object) -> list[int]:
    return [as_int(as_object(tokens).get(name)) or 0 for name in _COUNTS]


def usage(spent: Iterable[int]) -> Usage:
    given, read, written, output, reasoning = (max(count, 0) for count in spent)
    return Usage(
        input_tokens=max(given - read - written, 0),  # Codex's count includes the cached tokens.
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=output,
        reasoning_tokens=reasoning,
    )


def command_fields(source: Json) -> Json:
    """The fields of a tool call, from a command's item or its request for approval."""
    wrapped = as_text(source.get("command"))
    command = shell.unwrap(wrapped) or wrapped
    arguments = {"command": command, "cwd": source.get("cwd")}
    return {"name": "exec_command", "kind": "execute", "input": arguments, "command": command or None}


def mcp_fields(server: object, tool: object, arguments: object) -> Json:
    return {"name": tool if server == TOOL_SERVER else f"mcp__{server}__{tool}", "input": as_object(arguments)}


def call_fields(item: Json) -> Json | None:
    """The fields of the tool call that an item stands for, or `None` if it is not one."""
    match item.get("type"):
        case "commandExecution":
            return command_fields(item)
        case "fileChange":
            changes = as_objects(item.get("changes"))
            ends = (end for one in changes for end in (one.get("path"), as_object(one.get("kind")).get("move_path")))
            paths = tuple(filter(None, map(as_text, ends)))
            return {"name": "apply_patch", "kind": "edit", "input": {"changes": changes}, "paths": paths}
        case "mcpToolCall":
            return mcp_fields(item.get("server"), item.get("tool"), item.get("arguments"))
        case "dynamicToolCall":
            return {"name": as_text(item.get("tool")), "input": as_object(item.get("arguments"))}
        case "collabAgentToolCall":
            return {"name": as_text(item.get("tool")), "input": _pick(item, "prompt", "receiverThreadIds")}
        case "webSearch":
            return {"name": "web_search", "kind": "fetch", "input": _pick(item, "query", "action")}
        case "imageView":
            path = as_text(item.get("path"))
            return {"name": "view_image", "kind": "read", "input": {"path": path}, "paths": (path,)}
        case "imageGeneration":
            return {"name": "image_generation"}
        case "sleep":
            return {"name": "sleep", "input": _pick(item, "durationMs")}
    return None


def _pick(item: Json, *names: str) -> Json:
    return {name: item[name] for name in names if item.get(name)}


def call_output(item: Json) -> tuple[str, bool]:
    """The text of a finished call, and whether it failed."""
    if failure := as_object(item.get("failure")):
        return as_text(failure.get("type")), True
    result = as_object(item.get("result"))
    parts, data = as_objects(result.get("content") or item.get("contentItems")), result.get("structuredContent")
    text = (
        as_text(item.get("aggregatedOutput"))
        or as_text(as_object(item.get("error")).get("message"))
        or "\n".join(filter(None, map(_part_text, parts)))
        or (as_text(item.get("savedPath")) if data is None else _wire.dumps(data).decode())
    )
    return text, item.get("status") in ("failed", "declined", "interrupted") or item.get("success") is False


def _part_text(part: Json) -> str:
    inner = as_object(part.get("resource")) or part
    return as_text(inner.get("text", inner.get("uri")))


def question(asked: Json) -> Question:
    labels = tuple(as_text(option.get("label")) for option in as_objects(asked.get("options")))
    return Question(text=as_text(asked.get("question")), header=as_text(asked.get("header")), options=labels)


def async_question(asked: Json) -> Question:
    """A question that the model does not wait for."""
    return Question(text=as_text(asked.get("title")), options=tuple(map(as_text, asked.get("options") or ())))


def reply_to_questions(answers: Mapping[str, Sequence[str]]) -> str:
    """The message that carries the answers to such questions."""
    return "\n\n".join(f"You asked: {text}\nMy answer: {', '.join(chosen)}" for text, chosen in answers.items())


def is_follow_up(text: str) -> bool:
    """Whether a message is one of the library's own, with which a turn goes on."""
    return text == CARRY_OUT or (text.startswith("You asked: ") and "\nMy answer: " in text)


def is_withheld(message: Json) -> bool:
    return bool(as_object(as_object(message.get("moderation")).get("display")).get("mode", "show") != "show")


def model(listed: Json) -> Model:
    name = as_text(listed.get("model"))
    return Model(
        id=name, name=as_text(listed.get("displayName")) or name, description=as_text(listed.get("description"))
    )


def tool_reply(content: list[Json], failed: bool) -> Json:
    """MCP's content as the answer to a dynamic tool's call."""
    items = [
        {"type": "inputText", "text": part["text"]}
        if part["type"] == "text"
        else {"type": "inputImage", "imageUrl": f"data:{part['mimeType']};base64,{part['data']}"}
        for part in content
    ]
    return {"success": not failed, "contentItems": items}


def message(role: str, text: str) -> Json:
    part = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
    return {"type": "message", "role": role, "content": [part]}


def history(missed: Iterable[Exchange]) -> list[Json]:
    return [item for turn in missed for item in (message("user", turn.message), message("assistant", turn.answer))]


def told_note(prompt: Prompt) -> Json:
    note = f"The last {len(prompt.missed)} of the turns above took place without you. <!-- {prompt.mark} -->"
    return message("developer", note)


def count_told(text: str) -> int:
    """How many turns a `told_note` speaks of. For any other text it is 0."""
    found = _TOLD.match(text)
    return int(found[1]) if found else 0


def mcp_server(server: Mapping[str, Any]) -> Json:
    """A server's table in Codex's configuration. Keys that are Codex's own pass through."""
    return {"http_headers" if key == "headers" else key: value for key, value in server.items() if key != "type"}


def may_mention(text: str) -> bool:
    return _MENTION.search(text) is not None


def without_mentions(text: str, skills: set[str] | None) -> str:
    """Codex loads a skill for `$name` anywhere in a prompt, unless a word joiner parts the two. `None` is any name."""

    def part(found: re.Match[str]) -> str:
        return found[0] + "\u2060" if found[1] is None or skills is None or found[1] in skills else found[0]

    return _MENTION.sub(part, text)


def turn_params(setup: Setup, prompt: Prompt, options: Mapping[str, Any], policy: Json) -> Json:
    items: list[Json] = [{"type": "text", "text": prompt.text}] if prompt.text or not prompt.attachments else []
    for image in prompt.attachments:
        # As data: for a path that it cannot read, Codex tells only the model.
        data = b2a_base64(image.data, newline=False).decode("ascii")
        items.append({"type": "image", "url": f"data:{image.media_type};base64,{data}"})
    params: Json = {"input": items, **policy}
    if setup.output_schema:
        params["outputSchema"] = setup.output_schema
    if setup.model:
        params["model"] = setup.model
    return params | {name: options[name] for name in ("effort", "summary") if name in options}
