"""Codex's app-server. A delta has the fields, and so the size, of one from the real CLI."""

import json
import uuid
from collections.abc import Iterable
from typing import Any, BinaryIO

from benchmarks.replay.workload import DELTA, Workload

_THREAD = str(uuid.uuid4())
_RESULTS = {
    "initialize": {"userAgent": "replay/0.177.3"},
    "account/read": {"account": None, "requiresOpenaiAuth": False},
    "thread/start": {
        "thread": {
            **dict.fromkeys(("id", "sessionId"), _THREAD),
            **dict.fromkeys(("createdAt", "updatedAt"), 0),
            "cliVersion": "0.177.3",
            "cwd": "/",
            "ephemeral": True,
            "modelProvider": "replay",
            "preview": "",
            "source": "appServer",
            "status": {"type": "idle"},
            "turns": [],
        },
        "model": "replay",
        "modelProvider": "replay",
        "cwd": "/",
        "sandbox": {"type": "readOnly"},
        "approvalPolicy": "never",
        "approvalsReviewer": "user",
    },
}


def serve(argv: list[str], requests: Iterable[Any], out: BinaryIO) -> None:
    for request in requests:
        if request.get("method") == "turn/start":
            frames = _Frames()
            turn = {"id": frames.turn, "items": [], "status": "inProgress"}
            out.write(_line(id=request["id"], result={"turn": turn}) + frames.note("turn/started", turn=turn))
            Workload.from_prompt(request["params"]["input"][0]["text"]).play(frames, out)
            out.write(frames.note("turn/completed", turn={**turn, "status": "completed"}))
        elif "id" in request:
            out.write(_line(id=request["id"], result=_RESULTS.get(request["method"], {})))
        out.flush()


def _line(**frame: Any) -> bytes:
    return json.dumps(frame, separators=(",", ":")).encode() + b"\n"


class _Frames:
    def __init__(self) -> None:
        self.turn = str(uuid.uuid4())

    def note(self, method: str, **params: Any) -> bytes:
        return _line(method=method, params={"threadId": _THREAD, "turnId": self.turn, **params})

    def block(self, number: int, deltas: int) -> tuple[bytes, bytes, bytes]:
        item = {"type": "agentMessage", "id": f"msg_{number}", "text": ""}
        return (
            self.note("item/started", item=item),
            self.note("item/agentMessage/delta", itemId=item["id"], delta=DELTA),
            self.note("item/completed", item={**item, "text": DELTA * deltas}),
        )

    def tool_call(self, number: int, output: str) -> bytes:
        item = {"type": "commandExecution", "id": f"call_{number}", "command": "make", "status": "inProgress"}
        ended = {**item, "status": "completed", "aggregatedOutput": output, "exitCode": 0}
        return self.note("item/started", item=item) + self.note("item/completed", item=ended)
