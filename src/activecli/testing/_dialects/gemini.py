"""Gemini CLI: the Gemini API."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

from activecli.testing._dialects.base import DUMMY_KEY, INPUT_TOKENS, OUTPUT_TOKENS, Block, chunks
from activecli.testing._server import EventStream, HttpRequest, JsonResponse, Pause, Response
from activecli.testing._steps import Call, Ending, Fail, Request, Run, Think, Write

Json = dict[str, Any]

MARKS_COMMENTARY = False
REPEATED = ()

_SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 1},
    "model": {"name": "gemini-2.5-flash", "disableLoopDetection": True},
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
_USAGE = {
    "promptTokenCount": INPUT_TOKENS,
    "candidatesTokenCount": OUTPUT_TOKENS,
    "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
}


def configure(url: str, home: Path) -> dict[str, str]:
    (home / ".gemini").mkdir(exist_ok=True)
    (home / ".gemini" / "settings.json").write_text(json.dumps(_SETTINGS, indent=2))
    return {
        "GEMINI_API_KEY": DUMMY_KEY,
        "GOOGLE_GEMINI_BASE_URL": url,
        "METADATA_SERVER_DETECTION": "none",  # Keeps Google's auth library off the network.
    }


def read(http: HttpRequest) -> Request | Response:
    body = http.body
    model, _, action = http.path.rpartition("/")[2].rpartition(":")
    if action == "countTokens":
        return JsonResponse(200, {"totalTokens": INPUT_TOKENS})
    if action == "generateContent":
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


def tool_call(step: Run | Write, request: Request) -> Call:
    if isinstance(step, Run):
        return Call("run_shell_command", {"command": step.command})
    return Call("write_file", {"file_path": step.path, "content": step.content})


def idle_call(request: Request) -> Call:
    return tool_call(Run("ls"), request)


def reply(blocks: Sequence[Block], request: Request, ending: Ending) -> Response:
    return EventStream(_events(blocks))


def error(failure: Fail) -> Response:
    return JsonResponse(failure.status, {"error": {"code": failure.status, "message": failure.message}})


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


def _events(blocks: Sequence[Block]) -> Iterator[Json | Pause]:
    for block in blocks:
        if isinstance(block, Call):
            yield _chunk({"functionCall": {"name": block.name, "args": block.arguments}})
        elif isinstance(block, Think):  # The API sends each thought whole.
            yield _chunk({"text": block.text, "thought": True})
        else:
            for chunk in chunks(block):
                yield chunk if isinstance(chunk, Pause) else _chunk({"text": chunk})
    yield {**_chunk({"text": ""}, finishReason="STOP"), "usageMetadata": _USAGE}
