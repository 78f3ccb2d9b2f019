"""Codex: OpenAI's Responses API."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

from activecli.testing._dialects.base import DUMMY_KEY, INPUT_TOKENS, OUTPUT_TOKENS, Block, chunks, new_id
from activecli.testing._server import EventStream, HttpRequest, JsonResponse, Pause, Response
from activecli.testing._steps import Call, Ending, Fail, Request, Run, Say, Think, Write

Json = dict[str, Any]

MARKS_COMMENTARY = True
REPEATED = ()

# gpt-5.5 calls its tools one by one. The default model calls them from scripts.
_CONFIG = """\
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"

[analytics]
enabled = false

[feedback]
enabled = false

[features]
plugins = false
apps = false
daemon_auto_start = false
unbounded_connection_retries = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "SCRIPTED_API_KEY"
request_max_retries = 0
stream_max_retries = 0
"""
_USAGE = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
_CALLS = "function_call", "custom_tool_call"
_OUTPUTS = "function_call_output", "custom_tool_call_output"


def configure(url: str, home: Path) -> dict[str, str]:
    folder = home / ".codex"
    folder.mkdir(exist_ok=True)
    (folder / "config.toml").write_text(_CONFIG.format(url=url), encoding="utf-8")
    return {"CODEX_HOME": str(folder), "SCRIPTED_API_KEY": DUMMY_KEY}


def read(http: HttpRequest) -> Request | Response:
    body = http.body
    if http.path != "/v1/responses" or not isinstance(body, dict):
        return error(Fail(404, f"{http.path} is not part of the scripted API"))
    items: list[Json] = body["input"]
    about = json.loads((body.get("client_metadata") or {}).get("x-codex-turn-metadata", "{}"))
    if about.get("request_kind") == "compaction":
        # As before a change of model. Codex keeps the user's messages, so the answers are all that a summary needs.
        return EventStream(_events([Say(_text([item for item in items if item.get("role") == "assistant"]) or "ok")]))
    replies = (n for n, item in enumerate(items, 1) if item.get("role") == "assistant" or item.get("type") in _CALLS)
    new = items[max(replies, default=0) :]
    return Request(
        model=body["model"],
        text=_text([item for item in new if item.get("role") == "user"]),
        tool_results=[_text([item]) for item in new if item.get("type") in _OUTPUTS],
        transcript=_text([item for item in items if item.get("role") != "developer"]),
        system="\n".join([body.get("instructions", ""), _text([i for i in items if i.get("role") == "developer"])]),
        tool_names=list(_tools(body)),
        body=body,
    )


def tool_call(step: Run | Write, request: Request) -> Call:
    if isinstance(step, Run):
        return Call("exec_command", {"cmd": step.command})
    lines = "".join(f"+{line}\n" for line in step.content.removesuffix("\n").split("\n") if step.content)
    return Call("apply_patch", {"input": f"*** Begin Patch\n*** Add File: {step.path}\n{lines}*** End Patch\n"})


def idle_call(request: Request) -> Call:
    return tool_call(Run("ls"), request)


def reply(blocks: Sequence[Block], request: Request, ending: Ending) -> Response:
    return EventStream(_events(blocks, _tools(request.body)))


def error(failure: Fail) -> Response:
    return JsonResponse(failure.status, {"error": {"message": failure.message, "type": "scripted", "code": None}})


def repeat_key(http: HttpRequest) -> Hashable:
    return None


def _tools(body: Json) -> dict[str, Json]:
    """The tools on offer. One in a namespace, as an MCP server's is, goes by `namespace__name`."""
    offered = [*(body.get("tools") or ()), *(tool for item in body["input"] for tool in item.get("tools") or ())]
    tools = {}
    for tool in offered:
        if tool["type"] != "namespace":
            tools[tool.get("name", tool["type"])] = tool
            continue
        prefix = "" if tool["name"] == "functions" else f"{tool['name'].rstrip('_')}__"
        tools |= {prefix + inner["name"]: {**inner, "namespace": tool["name"]} for inner in tool["tools"]}
    return tools


def _text(items: list[Json]) -> str:
    texts: list[str] = []
    for item in items:
        content = item.get("content") or item.get("output") or []
        texts += [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]
    return "\n".join(texts)


def _call(block: Call, tools: dict[str, Json]) -> Json:
    tool = tools.get(block.name)
    if tool is None:  # Codex also runs a tool that it has left for the model to search for.
        namespace, _, name = block.name.rpartition("__")
        tool = {"type": "custom" if name == "apply_patch" else "function", "name": name, "namespace": namespace}
    item = {"call_id": new_id("call"), "name": tool.get("name", block.name)}
    if tool.get("namespace"):
        item["namespace"] = tool["namespace"]
    if tool["type"] == "custom":
        return {**item, "type": "custom_tool_call", "input": block.arguments.get("input", "")}
    return {**item, "type": "function_call", "arguments": json.dumps(block.arguments)}


def _events(blocks: Sequence[Block], tools: dict[str, Json] | None = None) -> Iterator[Json | Pause]:
    response = new_id("resp")
    yield {"type": "response.created", "response": {"id": response}}
    for block in blocks:
        if isinstance(block, Call):
            yield {"type": "response.output_item.done", "item": _call(block, tools or {})}
        else:
            yield from _stream(block)
    yield {"type": "response.completed", "response": {"id": response, "usage": _USAGE}}


def _stream(block: Say | Think) -> Iterator[Json | Pause]:
    item: Json
    if isinstance(block, Think):
        item = {"type": "reasoning", "id": new_id("rs"), "summary": []}
        delta = {"type": "response.reasoning_summary_text.delta", "item_id": item["id"], "summary_index": 0}
        whole = {"summary": [{"type": "summary_text", "text": block.text}]}
    else:
        item = {"type": "message", "id": new_id("msg"), "role": "assistant", "content": []}
        delta = {"type": "response.output_text.delta", "item_id": item["id"]}
        whole = {"content": [{"type": "output_text", "text": block.text}]}
    yield {"type": "response.output_item.added", "item": item}
    for chunk in chunks(block):
        yield chunk if isinstance(chunk, Pause) else {**delta, "delta": chunk}
    yield {"type": "response.output_item.done", "item": {**item, **whole}}
