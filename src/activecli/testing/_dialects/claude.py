"""Claude Code, and the stand-in for it: Anthropic's Messages API."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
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
)

MARKS_COMMENTARY = False
# It tries again with fewer features (400) or without streaming (404), and then with older models.
REPEATED = 400, 404
SUBSCRIPTION = {"ANTHROPIC_API_KEY": None, "CLAUDE_CODE_OAUTH_TOKEN": DUMMY_KEY}

_SIGNATURE = "c2NyaXB0ZWQ="
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_STOP_REASONS = {"length": "max_tokens", "refusal": "refusal", "blocked": "refusal"}
_TODO_STATUSES = {"pending": "pending", "in-progress": "in_progress", "done": "completed"}
_DAY = 86_400
_FULL_CONTEXT = 990_000  # Past the point at which the CLI compacts, in the largest window that it knows.
_BEFORE_DROP = 0.1  # Seconds. The CLI throws away what it has not yet read of a connection that breaks.


def configure(url: str, home: Path) -> dict[str, str]:
    return {
        "ANTHROPIC_API_KEY": DUMMY_KEY,
        "ANTHROPIC_BASE_URL": url,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",  # One of them marks a request for a summary.
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "CLAUDE_CONFIG_DIR": str(home / ".claude"),
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "DISABLE_TELEMETRY": "1",
    }


def read(http: HttpRequest) -> Request | Compaction | Response:
    body = http.body
    if http.path == "/v1/messages/count_tokens":
        return JsonResponse(200, {"input_tokens": INPUT_TOKENS})
    if http.path != "/v1/messages" or not isinstance(body, dict):
        return error(Fail(404, f"{http.path} is not part of the scripted API"))
    if "x-claude-code-compaction" in http.headers:
        return Compaction(partial(_summary, body))
    # Checks of a model's name ask for one token, and titles offer no tools.
    if "tools" not in body or body.get("max_tokens") == 1:
        return _answer([Say("ok")], body)
    seen: list[Json] = []
    replied = 0
    for message in body["messages"]:
        seen += _blocks(message["content"])
        if message["role"] == "assistant":
            replied = len(seen)
    new = seen[replied:]
    return Request(
        model=body["model"],
        text=_text([block for block in new if block["type"] == "text"]),
        tool_results=[_text([block]) for block in new if block["type"] == "tool_result"],
        transcript=_text(seen),
        system=_text(body.get("system", [])),
        tool_names=[tool["name"] for tool in body["tools"]],
        body=body,
    )


def tool_call(step: Action, request: Request) -> Call:
    if isinstance(step, Run):
        return Call("Bash", {"command": step.command})
    if isinstance(step, Edit):
        return Call("Edit", {"file_path": step.path, "old_string": step.old, "new_string": step.new})
    if isinstance(step, Todos):
        todos = [{"content": text, "activeForm": text, "status": _TODO_STATUSES[status]} for text, status in step.items]
        return Call("TodoWrite", {"todos": todos})
    if isinstance(step, Subagent):
        return Call("Agent", {"prompt": step.prompt, "description": step.description})
    return Call("Write", {"file_path": step.path, "content": step.content})


def quota_headers(quota: Quota) -> dict[str, str]:
    reset = math.ceil(time.time() + quota.resets_in)
    plan = {"status": "allowed", "reset": reset, "representative-claim": "five_hour"}
    plan |= {"5h-utilization": quota.five_hour, "5h-reset": reset}
    plan |= {"7d-utilization": quota.seven_day, "7d-reset": reset + _DAY}
    return {f"anthropic-ratelimit-unified-{name}": str(value) for name, value in plan.items()}


def idle_call(request: Request) -> Call:
    return tool_call(Run("ls"), request)


def reply(blocks: Sequence[Block], request: Request, ending: Ending) -> Response:
    return _answer(blocks, request.body, ending.kind)


def error(failure: Fail) -> Response:
    detail = {"type": _ERROR_TYPES.get(failure.status, "api_error"), "message": failure.message}
    if failure.resets_in is not None:  # The headers are for a subscription, and these words for an API key.
        when = time.strftime("%Y-%m-%d at %H:%M", time.gmtime(time.time() + failure.resets_in + 59))
        detail["message"] = f"You have reached your API usage limits. You will regain access on {when} UTC."
    return JsonResponse(failure.status, {"type": "error", "error": detail}, _limit_headers(failure))


def repeat_key(http: HttpRequest) -> Hashable:
    # A repeat may move the CLI's own notes between system messages and reminders, and join blocks differently.
    messages = (message for message in http.body["messages"] if message["role"] != "system")
    marks = (str(block.get("text", block["type"])).strip() for one in messages for block in _blocks(one["content"]))
    session = json.dumps(http.body.get("metadata"))
    return session, *(mark for mark in marks if not mark.startswith("<system-reminder>"))


def _summary(body: Json, given: Say | None) -> Response:
    """Without the tags, the CLI would ask again."""
    summary = given or Say("A summary of the conversation.")
    return _answer([replace(summary, text=f"<summary>{summary.text}</summary>")], body)


def _limit_headers(failure: Fail) -> dict[str, str]:
    wait = failure.retry_after if failure.resets_in is None else failure.resets_in
    headers = {} if wait is None else {"retry-after": str(math.ceil(wait))}
    if failure.resets_in is not None:
        reset = str(math.ceil(time.time() + failure.resets_in))
        claim, window = ("five_hour", "5h") if failure.resets_in <= 5 * 3600 else ("seven_day", "7d")
        plan = {"status": "rejected", "reset": reset, "representative-claim": claim}
        plan |= {f"{window}-status": "rejected", f"{window}-utilization": "1.0", f"{window}-reset": reset}
        headers |= {f"anthropic-ratelimit-unified-{name}": value for name, value in plan.items()}
    return headers


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(content: str | list[Json]) -> str:
    return "\n".join(
        block["text"] if block["type"] == "text" else _text(block.get("content", ""))
        for block in _blocks(content)
        if block["type"] in ("text", "tool_result")
    )


def _answer(blocks: Sequence[Block], body: Json, ending: str = "normal") -> Response:
    calls = any(isinstance(block, Call | Malformed) for block in blocks)
    usage = {"input_tokens": _FULL_CONTEXT if ending == "full" else INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    message = {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": body.get("model"),
        "content": [_content(block) for block in blocks],
        "stop_reason": _STOP_REASONS.get(ending, "tool_use" if calls else "end_turn"),
        "stop_sequence": None,
        "usage": usage | {"output_tokens": 0} if ending == "blocked" else usage,
    }
    if body.get("stream"):
        return EventStream(_events(blocks, message, ending), dropped=ending == "dropped")
    if ending in ("dropped", "error"):
        return EventStream((), dropped=True) if ending == "dropped" else error(Fail(500, "scripted server error"))
    return JsonResponse(200, message)


def _content(block: Block) -> Json:
    if isinstance(block, Malformed):  # In a reply that is not streamed, the input is always an object.
        block = Call("Bash", {})
    if isinstance(block, Call):
        return {"type": "tool_use", "id": new_id("toolu"), "name": block.name, "input": block.arguments}
    if isinstance(block, Think):
        return {"type": "thinking", "thinking": block.text, "signature": _SIGNATURE}
    return {"type": "text", "text": block.text}


def _events(blocks: Sequence[Block], message: Json, ending: str) -> Iterator[Json | Pause]:
    usage = message["usage"] | {"output_tokens": min(message["usage"]["output_tokens"], 1)}
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None, "usage": usage}}
    breaks = ending in ("dropped", "error")
    for index, (block, content) in enumerate(zip(blocks, message["content"], strict=True)):
        kind = content["type"]
        opening = {**content, "input": {}} if kind == "tool_use" else {"type": kind, kind: ""}
        yield {"type": "content_block_start", "index": index, "content_block": opening}
        for delta in _deltas(block, kind):
            yield delta if isinstance(delta, Pause) else {"type": "content_block_delta", "index": index, "delta": delta}
        if not breaks or index < len(blocks) - 1:
            yield {"type": "content_block_stop", "index": index}
    if ending == "dropped":
        yield Pause(_BEFORE_DROP)
    if ending == "error":
        yield {"type": "error", "error": {"type": "api_error", "message": "scripted server error"}}
    if not breaks:
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": message["stop_reason"], "stop_sequence": None},
            "usage": {"output_tokens": message["usage"]["output_tokens"]},
        }
        yield {"type": "message_stop"}


def _deltas(block: Block, kind: str) -> Iterator[Json | Pause]:
    if isinstance(block, Call | Malformed):
        arguments = json.dumps(block.arguments) if isinstance(block, Call) else '{"command": ls}'
        yield {"type": "input_json_delta", "partial_json": arguments}
        return
    for chunk in chunks(block):
        yield chunk if isinstance(chunk, Pause) else {"type": f"{kind}_delta", kind: chunk}
    if isinstance(block, Think):
        yield {"type": "signature_delta", "signature": _SIGNATURE}
