"""OpenCode: an OpenAI-compatible chat API, with the models `scripted/one` (the default) and `scripted/two`."""

from __future__ import annotations

import json
import math
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

from activecli._wire import Json
from activecli.testing._dialects.base import DUMMY_KEY, INPUT_TOKENS, OUTPUT_TOKENS, Block, Compaction, chunks, new_id
from activecli.testing._server import EventStream, HttpRequest, JsonResponse, Pause, Response
from activecli.testing._steps import (
    Action,
    Call,
    Edit,
    Ending,
    Fail,
    Malformed,
    Quota,
    Request,
    Run,
    Say,
    Subagent,
    Think,
    Todos,
    Write,
)

MARKS_COMMENTARY = False
REPEATED = 404, 408, 409, 429, *range(500, 600)
SUBSCRIPTION: dict[str, str | None] = {}

_WINDOW = 1_000_000
_MODEL = {
    "tool_call": True,
    "attachment": True,
    "modalities": {"input": ["text", "image"], "output": ["text"]},
    "limit": {"context": _WINDOW, "output": 8_000},
    "cost": {"input": 1, "output": 10},  # Dollars for a million tokens.
}
_SWITCHED_OFF = "AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE", "SHARE"
_FINISH_REASONS = {"length": "length", "refusal": "content_filter"}
_TODO_STATUSES = {"pending": "pending", "in-progress": "in_progress", "done": "completed"}
_ASKS_FOR_SUMMARY = "Here is the conversation so far:"
_SERVER_ERROR = "The server had an error while processing your request. Sorry about that!"


def configure(url: str, home: Path) -> dict[str, str]:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": DUMMY_KEY},
        "models": dict.fromkeys(("one", "two", "title"), _MODEL),
    }
    config = {
        "$schema": "https://opencode.ai/config.json",
        "model": "scripted/one",
        "small_model": "scripted/title",
        "enabled_providers": ["scripted"],
        "provider": {"scripted": provider},
        "autoupdate": False,
        "share": "disabled",
    }
    folder = home / ".config" / "opencode"
    (folder / "node_modules").mkdir(parents=True, exist_ok=True)
    (folder / "opencode.json").write_text(json.dumps(config, indent=2))
    # It installs its plugin package at each start unless that seems done, and does without when the registry fails.
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    (folder / "package-lock.json").write_text(json.dumps(lock))
    return {"npm_config_registry": f"{url}/npm/", **{f"OPENCODE_DISABLE_{name}": "1" for name in _SWITCHED_OFF}}


def read(http: HttpRequest) -> Request | Compaction | Response:
    body = http.body
    if http.path != "/v1/chat/completions" or not isinstance(body, dict):
        return error(Fail(404, f"{http.path} is not part of the scripted API"))
    if body["model"] == "title":
        return EventStream(_events([Say("A title")], Ending()))
    seen = [message for message in body["messages"] if message["role"] != "system"]
    if not body.get("tools") and _text(seen).startswith(_ASKS_FOR_SUMMARY):
        return Compaction(lambda summary: EventStream(_events([summary or Say("A summary.")], Ending())))
    replied = max((index + 1 for index, message in enumerate(seen) if message["role"] == "assistant"), default=0)
    return Request(
        model=body["model"],
        text=_text([message for message in seen[replied:] if message["role"] == "user"]),
        tool_results=[_text([message]) for message in seen[replied:] if message["role"] == "tool"],
        transcript=_text(seen),
        system=_text([message for message in body["messages"] if message["role"] == "system"]),
        tool_names=[tool["function"]["name"] for tool in body.get("tools", [])],
        body=body,
    )


def tool_call(step: Action, request: Request) -> Call:
    match step:
        case Run(command):
            return Call("bash", {"command": command, "description": "Run a command"})
        case Write(path, content):
            return Call("write", {"filePath": path, "content": content})
        case Edit(path, old, new):
            return Call("edit", {"filePath": path, "oldString": old, "newString": new})
        case Todos(items):
            todos = [
                {"content": text, "status": _TODO_STATUSES[status], "priority": "medium"} for text, status in items
            ]
            return Call("todowrite", {"todos": todos})
        case Subagent(prompt, description):
            return Call("task", {"description": description, "prompt": prompt, "subagent_type": "general"})


def quota_headers(quota: Quota) -> dict[str, str]:
    return {}


def idle_call(request: Request) -> Call:
    return Call("read", {"filePath": "."})


def reply(blocks: Sequence[Block], request: Request, ending: Ending) -> Response:
    if ending.kind == "blocked":
        words = "Invalid prompt: your prompt was flagged as potentially violating our usage policy."
        return JsonResponse(400, _error(words, "invalid_request_error", "invalid_prompt"))
    return EventStream(_events(blocks, ending), dropped=ending.kind == "dropped")


def error(failure: Fail) -> Response:
    if failure.resets_in is not None:
        seconds = math.ceil(failure.resets_in)
        body = _error(failure.message, "usage_limit_reached", resets_in_seconds=seconds)
        return JsonResponse(failure.status, body, {"retry-after": str(seconds)})
    if failure.retry_after is not None:
        wait = {
            "retry-after": str(math.ceil(failure.retry_after)),
            "retry-after-ms": f"{failure.retry_after * 1000:.0f}",
        }
        return JsonResponse(failure.status, _error(failure.message, "requests", "rate_limit_exceeded"), wait)
    # Its retries cannot be switched off, but the API may say how long each waits.
    return JsonResponse(failure.status, {"error": {"message": failure.message}}, {"retry-after-ms": "1"})


def _error(message: str, kind: str, code: str | None = None, **more: object) -> Json:
    return {"error": {"message": message, "type": kind, "param": None, "code": code, **more}}


def repeat_key(http: HttpRequest) -> Hashable:
    return http.headers.get("x-session-affinity"), json.dumps(http.body["messages"])


def _text(messages: list[Json]) -> str:
    texts = []
    for message in messages:
        content = message.get("content") or []
        texts += [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]
    return "\n".join(texts)


def _events(blocks: Sequence[Block], ending: Ending) -> Iterator[Json | str | Pause]:
    reply_id, calls = new_id("chat"), 0

    def chunk(delta: Json, finish: str | None = None) -> Json:
        return {"id": reply_id, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    for block in blocks:
        if isinstance(block, Call | Malformed):
            function = {"name": "bash", "arguments": '{"command": "ls'}
            if isinstance(block, Call):
                function = {"name": block.name, "arguments": json.dumps(block.arguments)}
            call = {"index": calls, "id": new_id("call"), "type": "function", "function": function}
            yield chunk({"tool_calls": [call]})
            calls += 1
        else:
            field = "reasoning_content" if isinstance(block, Think) else "content"
            for piece in chunks(block):
                yield piece if isinstance(piece, Pause) else chunk({field: piece})
    if ending.kind == "error":
        yield _error(_SERVER_ERROR, "server_error")
    elif ending.kind != "dropped":
        read = _WINDOW - 5_000 if ending.kind == "full" else INPUT_TOKENS
        usage = {"prompt_tokens": read, "completion_tokens": OUTPUT_TOKENS, "total_tokens": read + OUTPUT_TOKENS}
        yield {**chunk({}, _FINISH_REASONS.get(ending.kind, "tool_calls" if calls else "stop")), "usage": usage}
        yield "[DONE]"
