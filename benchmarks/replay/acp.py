"""The Agent Client Protocol. A delta has the fields, and so the size, of one from OpenCode."""

import json
import uuid
from collections.abc import Iterable
from typing import Any, BinaryIO

from benchmarks.replay.workload import DELTA, Workload

_SESSION = str(uuid.uuid4())
_RESULTS = {
    "initialize": {"protocolVersion": 1, "agentCapabilities": {}},
    "session/new": {"sessionId": _SESSION},
    "session/prompt": {"stopReason": "end_turn"},
}


def serve(argv: list[str], requests: Iterable[Any], out: BinaryIO) -> None:
    for request in requests:
        if request["method"] == "session/prompt":
            Workload.from_prompt(request["params"]["prompt"][0]["text"]).play(_Frames(), out)
        if "id" in request:
            out.write(_line(id=request["id"], result=_RESULTS.get(request["method"], {})))
        out.flush()


def _line(**frame: Any) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **frame}, separators=(",", ":")).encode() + b"\n"


def _update(kind: str, /, **fields: Any) -> bytes:
    return _line(method="session/update", params={"sessionId": _SESSION, "update": {"sessionUpdate": kind, **fields}})


class _Frames:
    def block(self, number: int, deltas: int) -> tuple[bytes, bytes, bytes]:
        text = {"type": "text", "text": DELTA}
        return b"", _update("agent_message_chunk", messageId=f"msg_{uuid.uuid4().hex[:26]}", content=text), b""

    def tool_call(self, number: int, output: str) -> bytes:
        call = {"toolCallId": f"call_{uuid.uuid4().hex}", "title": "make", "kind": "execute"}
        content = [{"type": "content", "content": {"type": "text", "text": output}}]
        started = _update("tool_call", **call, status="in_progress", rawInput={"command": "make"})
        return started + _update("tool_call_update", **call, status="completed", content=content)
