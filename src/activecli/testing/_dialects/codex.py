"""Codex: OpenAI's Responses API."""

from __future__ import annotations

import json
import math
import re
import secrets
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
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

MARKS_COMMENTARY = True
REPEATED = ()
SUBSCRIPTION: Mapping[str, str | None] = {}

_CONFIG = """\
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
_FULL_CONTEXT = 1_000_000
_WEEK = 10_080  # minutes
_TODO_STATUSES = {"pending": "pending", "in-progress": "in_progress", "done": "completed"}
_INCOMPLETE = {"length": "max_output_tokens", "refusal": "content_filter"}
_FAILED = {
    "blocked": ("invalid_prompt", "Invalid prompt: your prompt was flagged as potentially violating our usage policy."),
    "error": ("server_error", "An error occurred while processing your request. You can retry your request."),
}
# Most models reach their tools through `exec`, which runs JavaScript. Left alone it would return after 30 s, and the
# next step would be taken while the tool still ran.
_SCRIPT = """\
// @exec: {"yield_time_ms": 3600000}
const result = await tools[%s](%s);
if (result?.image_url) image(result);
else if (!Array.isArray(result?.content)) text(result?.output ?? result);
else for (const part of result.content) part.type === "image" ? image(part) : text(part.text ?? part);
"""
_CALLS = "function_call", "custom_tool_call"
_OUTPUTS = "function_call_output", "custom_tool_call_output"


def configure(url: str, home: Path) -> dict[str, str]:
    folder = home / ".codex"
    folder.mkdir(exist_ok=True)
    (folder / "config.toml").write_text(_CONFIG.format(url=url), encoding="utf-8")
    return {"CODEX_HOME": str(folder), "SCRIPTED_API_KEY": DUMMY_KEY}


def read(http: HttpRequest) -> Request | Compaction | Response:
    body = http.body
    if http.path != "/v1/responses" or not isinstance(body, dict):
        return error(Fail(404, f"{http.path} is not part of the scripted API"))
    items: list[Json] = body["input"]
    about = json.loads((body.get("client_metadata") or {}).get("x-codex-turn-metadata", "{}"))
    if about.get("request_kind") == "compaction":
        # Also before a change of model. Codex keeps the user's messages, so the answers are all that a summary needs.
        answers = Say(_text([item for item in items if item.get("role") == "assistant"]) or "ok")
        return Compaction(lambda summary: EventStream(_events([summary or answers], {}, Ending())))
    replies = (n for n, item in enumerate(items, 1) if item.get("role") == "assistant" or item.get("type") in _CALLS)
    new = items[max(replies, default=0) :]
    return Request(
        model=body["model"],
        text=_text([item for item in new if item.get("role") == "user" or item.get("type") == "agent_message"]),
        tool_results=[_text([item]) for item in new if item.get("type") in _OUTPUTS],
        transcript=_text([item for item in items if item.get("role") != "developer"]),
        system="\n".join([body.get("instructions", ""), _text([i for i in items if i.get("role") == "developer"])]),
        tool_names=_tool_names(_tools(body)),
        body=body,
    )


def tool_call(step: Action, request: Request) -> Call:
    match step:
        case Run():
            return Call("exec_command", {"cmd": step.command})
        case Write():
            return _patch(f"Add File: {step.path}", _marked("+", step.content))
        case Edit():
            return _patch(f"Update File: {step.path}", f"@@\n{_marked('-', step.old)}{_marked('+', step.new)}")
        case Todos():
            plan = [{"step": text, "status": _TODO_STATUSES[status]} for text, status in step.items]
            return Call("update_plan", {"plan": plan})
        case Subagent():
            if "collaboration__spawn_agent" not in request.tool_names:
                return Call("multi_agent_v1__spawn_agent", {"message": step.prompt})
            # A name is all that this tool has for a description, and no two subagents may share one.
            name = "_".join([*re.findall(r"[a-z0-9]+", step.description.lower()), secrets.token_hex(2)])
            return Call("collaboration__spawn_agent", {"message": step.prompt, "task_name": name, "fork_turns": "none"})


def _patch(action: str, lines: str) -> Call:
    return Call("apply_patch", {"input": f"*** Begin Patch\n*** {action}\n{lines}*** End Patch\n"})


def _marked(mark: str, text: str) -> str:
    return "".join(f"{mark}{line}\n" for line in text.removesuffix("\n").split("\n") if text)


def quota_headers(quota: Quota) -> dict[str, str]:
    resets_at = math.ceil(time.time() + quota.resets_in)
    return {
        **_window("primary", quota.five_hour, 300, resets_at),
        **_window("secondary", quota.seven_day, _WEEK, resets_at + 86_400),
    }


def _window(which: str, used: float, minutes: int, resets_at: int) -> dict[str, str]:
    fields = {"used-percent": f"{used * 100:.1f}", "window-minutes": minutes, "reset-at": resets_at}
    return {f"x-codex-{which}-{name}": str(value) for name, value in fields.items()}


def idle_call(request: Request) -> Call:
    if "exec" in _tools(request.body):
        return Call("exec", {"input": 'text("ok")'})
    return tool_call(Run("ls"), request)


def reply(blocks: Sequence[Block], request: Request, ending: Ending) -> Response:
    return EventStream(_events(blocks, _tools(request.body), ending), dropped=ending.kind == "dropped")


def error(failure: Fail) -> Response:
    body: Json = {"message": failure.message, "type": "scripted", "code": None}
    headers = {}
    if failure.resets_in is not None:
        resets_at = math.ceil(time.time() + failure.resets_in)
        body = {"message": failure.message, "type": "usage_limit_reached", "plan_type": "plus", "resets_at": resets_at}
        headers = _window("primary", 1, _WEEK, resets_at)
    elif failure.retry_after is not None:
        message = f"{failure.message}. Please try again in {failure.retry_after:g}s."
        body = {"message": message, "type": "tokens", "code": "rate_limit_exceeded"}
        headers = {"retry-after": str(math.ceil(failure.retry_after))}
    return JsonResponse(failure.status, {"error": body}, headers)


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


def _tool_names(tools: dict[str, Json]) -> list[str]:
    """With those that `exec` lists for its scripts."""
    return [*tools, *re.findall(r"(?m)^### `(\w+)`", tools.get("exec", {}).get("description", ""))]


def _text(items: list[Json]) -> str:
    texts: list[str] = []
    for item in items:
        content = item.get("content") or item.get("output") or []
        parts = [{"text": content}] if isinstance(content, str) else content
        # Codex takes what one agent writes to another for encrypted.
        texts += [part[key] for part in parts for key in ("text", "encrypted_content") if key in part]
    return "\n".join(texts)


def _call(block: Call, tools: dict[str, Json]) -> Json:
    if block.name not in tools and "exec" in tools:
        given = block.arguments.get("input", "") if block.name == "apply_patch" else block.arguments
        name = re.sub(r"\W", "_", block.name)
        if name.startswith("mcp__activecli__") and name[5:] in _tool_names(tools):  # A Python tool with `-` in its name
            name = name[5:]
        block = Call("exec", {"input": _SCRIPT % (json.dumps(name), json.dumps(given))})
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


def _malformed(tools: dict[str, Json]) -> Json:
    if "exec_command" not in tools and "exec" in tools:
        return _call(Call("exec", {"input": 'await tools.exec_command({cmd: "ls'}), tools)
    return {**_call(Call("exec_command", {}), tools), "arguments": '{"cmd": "ls'}


def _events(blocks: Sequence[Block], tools: dict[str, Json], ending: Ending) -> Iterator[Json | Pause]:
    response: Json = {"id": new_id("resp")}
    yield {"type": "response.created", "response": response}
    for at, block in enumerate(blocks, 1):
        if isinstance(block, Call | Malformed):
            item = _call(block, tools) if isinstance(block, Call) else _malformed(tools)
            yield {"type": "response.output_item.done", "item": item}
            continue
        *streamed, done = _stream(block, any(isinstance(later, Call | Malformed) for later in blocks[at:]))
        yield from streamed
        if at < len(blocks) or ending.kind in ("normal", "full"):
            yield done
        elif ending.kind in _INCOMPLETE and isinstance(done, dict):
            yield {**done, "item": {**done["item"], "status": "incomplete"}}
    given = _FULL_CONTEXT if ending.kind == "full" else INPUT_TOKENS
    usage = {"input_tokens": given, "output_tokens": OUTPUT_TOKENS, "total_tokens": given + OUTPUT_TOKENS}
    if ending.kind in _FAILED:
        code, message = _FAILED[ending.kind]
        failed = {"status": "failed", "error": {"code": code, "message": message}, "usage": None}
        yield {"type": "response.failed", "response": response | failed}
    elif ending.kind in _INCOMPLETE:
        cut = {"status": "incomplete", "incomplete_details": {"reason": _INCOMPLETE[ending.kind]}, "usage": usage}
        yield {"type": "response.incomplete", "response": response | cut}
    elif ending.kind != "dropped":
        yield {"type": "response.completed", "response": response | {"status": "completed", "usage": usage}}


def _stream(block: Say | Think, before_a_call: bool) -> Iterator[Json | Pause]:
    item: Json
    if isinstance(block, Think):
        item = {"type": "reasoning", "id": new_id("rs"), "summary": []}
        delta = {"type": "response.reasoning_summary_text.delta", "item_id": item["id"], "summary_index": 0}
        whole = {"summary": [{"type": "summary_text", "text": block.text}]}
    else:
        phase = "commentary" if block.commentary or before_a_call else "final_answer"
        item = {"type": "message", "id": new_id("msg"), "role": "assistant", "phase": phase, "content": []}
        delta = {"type": "response.output_text.delta", "item_id": item["id"]}
        whole = {"content": [{"type": "output_text", "text": block.text}]}
    yield {"type": "response.output_item.added", "item": item}
    for chunk in chunks(block):
        yield chunk if isinstance(chunk, Pause) else {**delta, "delta": chunk}
    yield {"type": "response.output_item.done", "item": {**item, **whole}}
