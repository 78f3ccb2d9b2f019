"""Gemini CLI: the Gemini API."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from pathlib import Path

from activecli._wire import Json
from activecli.testing._dialects.base import DUMMY_KEY, INPUT_TOKENS, OUTPUT_TOKENS, Block, Compaction, chunks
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
REPEATED = ()
SUBSCRIPTION: dict[str, str | None] = {}

_SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 1},
    "model": {"disableLoopDetection": True},
    "privacy": {"usageStatisticsEnabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "telemetry": {"enabled": False},
}
# One answer that satisfies each side request: the model router's, and the check of who speaks next.
_SIDE_ANSWER = {
    "reasoning": "scripted",
    "model_choice": "flash",
    "complexity_reasoning": "scripted",
    "complexity_score": 1,
    "next_speaker": "user",
}
_FULL_CONTEXT = 900_000  # The CLI compacts at half of its models' 1,048,576 tokens.
_FOREVER = 86_400.0
_FINISH_REASONS = {"normal": "STOP", "full": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}
_TODO_STATUSES = {"pending": "pending", "in-progress": "in_progress", "done": "completed"}
_STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def configure(url: str, home: Path) -> dict[str, str]:
    (home / ".gemini").mkdir(exist_ok=True)
    (home / ".gemini" / "settings.json").write_text(json.dumps(_SETTINGS, indent=2))
    return {
        "GEMINI_API_KEY": DUMMY_KEY,
        "GOOGLE_GEMINI_BASE_URL": url,
        "METADATA_SERVER_DETECTION": "none",  # Keeps Google's auth library off the network.
    }


def read(http: HttpRequest) -> Request | Compaction | Response:
    body = http.body
    model, _, action = http.path.rpartition("/")[2].rpartition(":")
    if action == "countTokens":
        return JsonResponse(200, {"totalTokens": INPUT_TOKENS})
    if action == "generateContent" and isinstance(body, dict):
        if "<state_snapshot>" in _text(body.get("systemInstruction", {}).get("parts", [])):
            # The CLI asks twice: for a summary, and for a better one.
            return Compaction(partial(_summary, again="Critically evaluate" in _text(body["contents"][-1]["parts"])))
        # It reports no tokens, so that a turn's usage is that of its steps.
        return JsonResponse(200, _chunk({"text": json.dumps(_SIDE_ANSWER)}, finishReason="STOP"))
    if action != "streamGenerateContent" or not isinstance(body, dict):
        return error(Fail(404, f"{http.path} is not part of the scripted API"))
    seen: list[Json] = []
    replied = 0
    for content in body["contents"]:
        seen += content.get("parts", [])
        if content.get("role") == "model":
            replied = len(seen)
    new = seen[replied:]
    return Request(
        model=model,
        text=_text([part for part in new if "text" in part]),
        tool_results=[_text([part]) for part in new if "functionResponse" in part],
        transcript=_text(seen),
        system=_text(body.get("systemInstruction", {}).get("parts", [])),
        tool_names=[each["name"] for tool in body.get("tools", []) for each in tool.get("functionDeclarations", [])],
        body=body,
    )


def tool_call(step: Action, request: Request) -> Call:
    match step:
        case Run(command):
            return Call("run_shell_command", {"command": command})
        case Write(path, content):
            return Call("write_file", {"file_path": path, "content": content})
        case Edit(path, old, new):
            return Call("replace", {"file_path": path, "instruction": "Edit it", "old_string": old, "new_string": new})
        case Todos(items):
            if "write_todos" not in request.tool_names:
                raise ValueError(
                    "todos() needs Gemini CLI's tool write_todos, which it has only if it starts with a Gemini 2 "
                    'model. Pass Gemini(env={"GEMINI_MODEL": "gemini-2.5-pro"}).'
                )
            todos = [{"description": text, "status": _TODO_STATUSES[status]} for text, status in items]
            return Call("write_todos", {"todos": todos})
        case Subagent(prompt):  # Over ACP the CLI refuses its `generalist`.
            return Call("invoke_agent", {"agent_name": "codebase_investigator", "prompt": prompt})


def quota_headers(quota: Quota) -> dict[str, str]:
    return {}


def idle_call(request: Request) -> Call:
    return Call("list_directory", {"dir_path": "."})


def reply(blocks: Sequence[Block], request: Request, ending: Ending) -> Response:
    is_answer = blocks and isinstance(blocks[-1], Say) and all(isinstance(block, Say | Think) for block in blocks)
    if is_answer and ending.kind == "normal" and "SummaryOfFindings" in json.dumps(request.body.get("tools")):
        # The subagent of `subagent()` can end only by handing in a report.
        text = "".join(block.text for block in blocks if isinstance(block, Say))
        report = {"SummaryOfFindings": text, "ExplorationTrace": [], "RelevantLocations": []}
        blocks = [*blocks, Call("complete_task", {"report": report})]
    return EventStream(_events(blocks, request, ending), dropped=ending.kind == "dropped")


def error(failure: Fail) -> Response:
    return JsonResponse(failure.status, _error(failure))


def repeat_key(http: HttpRequest) -> Hashable:
    return None


def _text(parts: list[Json]) -> str:
    texts: list[str] = []
    for part in parts:
        if "functionResponse" in part:
            texts += map(str, part["functionResponse"].get("response", {}).values())
        elif "text" in part:
            texts.append(part["text"])
    return "\n".join(texts)


def _chunk(part: Json, **candidate: str) -> Json:
    return {"candidates": [{"content": {"role": "model", "parts": [part]}, **candidate}]}


def _usage(given: int = INPUT_TOKENS) -> Json:
    return {"promptTokenCount": given, "candidatesTokenCount": OUTPUT_TOKENS, "totalTokenCount": given + OUTPUT_TOKENS}


def _error(failure: Fail) -> Json:
    body = {"code": failure.status, "message": failure.message, "status": _STATUS_NAMES.get(failure.status, "UNKNOWN")}
    wait = failure.retry_after if failure.resets_in is None else failure.resets_in
    if wait is not None:
        period = "Minute" if failure.resets_in is None else "Day"
        violation = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel"}
        body["details"] = [
            {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]},
            {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{wait:.3f}s"},
        ]
    return {"error": body}


def _summary(summary: Say | None, *, again: bool) -> Response:
    summary = summary or Say("A summary of the conversation.")
    whole = {**_chunk({"text": summary.text}, finishReason="STOP"), "usageMetadata": _usage()}
    return JsonResponse(200, whole, delay=_FOREVER if summary.hangs else 0 if again else summary.delay)


def _events(blocks: Sequence[Block], request: Request, ending: Ending) -> Iterator[Json | bytes | Pause]:
    if ending.kind == "blocked":
        yield {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}, "modelVersion": request.model}
        return
    for block in blocks:
        if isinstance(block, Call):
            yield _chunk({"functionCall": {"name": block.name, "args": block.arguments}})
        elif isinstance(block, Think):  # The API sends each thought whole.
            yield _chunk({"text": block.text, "thought": True})
        elif isinstance(block, Say):
            for chunk in chunks(block):
                yield chunk if isinstance(chunk, Pause) else _chunk({"text": chunk})
    if ending.kind == "error":
        yield json.dumps(_error(Fail(500, "An internal error has occurred."))).encode()  # The API does not frame it.
    elif ending.kind != "dropped":
        # The API parses a call itself, and sends none of one that is malformed.
        malformed = any(isinstance(block, Malformed) for block in blocks)
        last = _chunk(
            {"text": ""}, finishReason="MALFORMED_FUNCTION_CALL" if malformed else _FINISH_REASONS[ending.kind]
        )
        yield {**last, "usageMetadata": _usage(_FULL_CONTEXT if ending.kind == "full" else INPUT_TOKENS)}
